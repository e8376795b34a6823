import asyncio
import os
import time

import pytest

from app.platform.problems import RefusedError
from app.platform.sheets import subprocess


def refusal(read, *arguments):
    with pytest.raises(RefusedError) as refused:
        asyncio.run(subprocess.read_in_subprocess(read, *arguments))
    return refused.value.problem


@pytest.mark.parametrize("call", [(bytearray, subprocess.MAX_MEMORY_BYTES), (os.abort,)])
def test_a_reader_that_runs_out_of_memory_refuses_its_file(call):
    problem = refusal(*call)
    assert (problem.code, "too much memory" in problem.detail) == ("invalid_file", True)


def test_a_reader_that_runs_out_of_cpu_time_refuses_its_file(monkeypatch):
    monkeypatch.setattr(subprocess, "MAX_CPU_SECONDS", 1)
    problem = refusal(sum, range(10**15))
    assert (problem.code, "too long" in problem.detail) == ("invalid_file", True)


def test_a_reader_that_gets_no_cpu_time_does_not_blame_its_file(monkeypatch):
    monkeypatch.setattr(subprocess, "MAX_SECONDS", 0.1)
    assert refusal(time.sleep, 600).status == 503


def test_a_readers_failure_does_not_quote_the_file():
    with pytest.raises(RuntimeError, match="ValueError") as failure:
        asyncio.run(subprocess.read_in_subprocess(int, "529.982.247-25"))
    assert "529.982" not in str(failure.value)
