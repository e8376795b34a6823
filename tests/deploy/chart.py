"""Renders the chart with Helm, over the example's values."""

import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"
NAMESPACE = "payments"
PARTS = ("api", "worker", "migration", "verify")

needs_helm = pytest.mark.skipif(
    not shutil.which("helm"), reason="CHART NOT TESTED: helm is not installed"
)


@cache
def template(*values, release="bolso"):
    """Each of `values` is YAML. Helm merges them in order."""
    command = ["helm", "template", release, DEPLOY / "chart", f"--namespace={NAMESPACE}"]
    command.append(f"--values={DEPLOY}/values.example.yaml")
    with TemporaryDirectory() as folder:
        for number, text in enumerate(values):
            (path := Path(folder, f"{number}.yaml")).write_text(text)
            command.append(f"--values={path}")
        return subprocess.run(command, capture_output=True, text=True)


class Release:
    def __init__(self, values=""):
        run = template(values)
        assert run.returncode == 0, run.stderr
        self.objects = list(filter(None, yaml.load_all(run.stdout, yaml.CSafeLoader)))

    def all(self, *kinds):
        return [one for one in self.objects if one["kind"] in kinds]

    def one(self, part, *kinds):
        [found] = [one for one in self.all(*kinds) if one["metadata"]["name"] == f"bolso-{part}"]
        return found

    def pod(self, part):
        spec = self.one(part, "Deployment", "Job", "CronJob")["spec"]
        return spec.get("jobTemplate", {"spec": spec})["spec"]["template"]

    def container(self, part):
        [container] = self.pod(part)["spec"]["containers"]
        return container

    def trigger(self, kind):
        triggers = self.one("api", "ScaledObject")["spec"]["triggers"]
        [found] = [trigger["metadata"] for trigger in triggers if trigger["type"] == kind]
        return found


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert {expression["operator"] for expression in expressions} <= {"In"}
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(expression["key"]) in expression["values"] for expression in expressions
    )
