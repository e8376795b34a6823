import subprocess
import sys

import pytest

from app.platform.cpfs import without_cpfs


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("52998224725", "***"),
        ("BAR DO TITULAR 529.982.247-25", "BAR DO TITULAR ***"),
        ("cpf52998224725, CPF:529 982 247 25", "cpf***, CPF:***"),
        ("user_52998224725@example.com", "user_***@example.com"),
    ],
)
def test_a_cpf_is_masked_however_it_is_written(text, masked):
    assert without_cpfs(text) == masked


@pytest.mark.parametrize("text", ["52998224726", "152998224725", "a052998224725e1f", "Ticket 4711"])
def test_other_numbers_stay(text):
    assert without_cpfs(text) == text


def test_a_log_line_has_no_cpf_even_from_a_librarys_error():
    program = """
import logging, structlog
from app.platform.logs import configure_logs
configure_logs()
error = ValueError("Key (cpf)=(52998224725) already exists")
structlog.get_logger().error("ours", client="529.982.247-25", exc_info=error)
logging.getLogger("library").error("theirs %s", "52998224725", exc_info=error)
"""
    lines = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert lines.count("***") == 4, lines
