"""The guide's examples run, and give the answers that it shows."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from app import settings
from app.purchases.declines import DECLINES
from app.telemetry import settings as telemetry

DOCS = Path(__file__).parents[2] / "docs"
MARK = "--- end of block ---"


def shortened(answer, shown):
    """The part of the answer that has the shape of `shown`."""
    if isinstance(shown, dict):
        return {key: shortened(answer[key], part) for key, part in shown.items()}
    if isinstance(shown, list):
        return [shortened(*pair) for pair in zip(answer, shown, strict=True)]
    return answer


def test_the_integrators_guide(deploy, servers):
    deployment = deploy(servers)
    deployment.start("worker")
    text = (DOCS / "integrating.md").read_text()
    examples = re.findall(r"```sh\n(.*?)```\n(?:\n```json\n(.*?)```)?", text, re.DOTALL)
    environment = deployment.environment | {
        "BOLSO_API_URL": deployment.start_api().url,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "*",
    }
    script = "".join(f"{commands}echo {MARK}\n" for commands, _ in examples)
    run = subprocess.run(
        ["sh", "-ec", script], env=environment, capture_output=True, text=True, timeout=120
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert len(examples) > 10
    for (commands, shown), output in zip(examples, run.stdout.split(MARK), strict=False):
        answers = json.loads("[" + re.sub(r"}\s*{", "},{", output) + "]")
        if shown:
            assert shortened(answers.pop(), json.loads(shown)) == json.loads(shown), commands
        assert not [answer for answer in answers if "code" in answer], commands


def test_the_reference_has_every_setting_and_decline():
    text = (DOCS / "reference.md").read_text()
    models = [
        m
        for m in (vars(settings) | vars(telemetry)).values()
        if isinstance(m, type) and issubclass(m, settings.Environment)
    ]
    wanted = [f"`BOLSO_{name.upper()}`" for model in models for name in model.model_fields]
    wanted += [f"`{code}` | {d.problem.response_code}" for code, d in DECLINES.items()]
    assert [words for words in wanted if words not in text] == []
