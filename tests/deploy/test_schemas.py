"""What the chart renders, and the pipeline, against their makers' schemas."""

import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from kubernetes_validate.utils import latest_version

from tests.deploy.chart import DEPLOY, Release, needs_helm

pytestmark = pytest.mark.service

CRDS = Path(os.environ.get("CRD_FOLDER", "/usr/local/share/crds"))
DEFINITIONS = {
    "ScaledObject": "keda.sh_scaledobjects.yaml",
    "PodMonitor": "monitoring.coreos.com_podmonitors.yaml",
}
OLDEST = yaml.safe_load((DEPLOY / "chart/Chart.yaml").read_text())["kubeVersion"].lstrip(">=")

LEAST = """
migration: {enabled: false}
verify: {enabled: false}
autoscaling: {enabled: false}
podMonitor: {enabled: false}
ingress: {enabled: false}
networkPolicy: {enabled: false}
"""
MOST = f"""
image: {{digest: "sha256:{"0" * 64}", pullSecrets: [registry]}}
database: {{replicaUrl: {{secret: bolso-database, key: replica}}}}
priorityClassName: high
nodeSelector: {{pool: ledger}}
tolerations: [{{key: ledger, operator: Exists}}]
podAnnotations: {{team: cards}}
api:
  tlsSecret: api-tls
  mutualTls:
    authority: {{configMap: processors, key: ca.crt}}
    header: ssl-client-cert
    trustedProxies: [192.0.2.0/25, "2001:db8::/64"]
  service: {{type: LoadBalancer, annotations: {{internal: "true"}}}}
autoscaling: {{authentication: {{name: prometheus}}, warmUp: {{days: 1-5}}}}
podMonitor:
  labels: {{release: prometheus}}
  tlsConfig: {{serverName: bolso.example.com, ca: {{secret: {{name: api-tls, key: ca.crt}}}}}}
networkPolicy:
  edge: {{cidrs: [192.0.2.0/25]}}
  data: {{ports: [5432, 6432], ingress: [{{from: [{{ipBlock: {{cidr: 192.0.2.9/32}}}}]}}]}}
"""
RELEASES = pytest.mark.parametrize("values", ["", LEAST, MOST], ids=["example", "least", "most"])


def closed(schema):
    """A cluster drops a custom resource's unknown fields, which is how a typo would go unseen."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


def validate_custom(resource):
    if not (path := CRDS / DEFINITIONS[resource["kind"]]).exists():
        pytest.skip(f"{resource['kind']} NOT VALIDATED: {path} is missing. Set CRD_FOLDER.")
    spec = yaml.load(path.read_text(), yaml.CSafeLoader)["spec"]
    served = {f"{spec['group']}/{v['name']}": v["schema"] for v in spec["versions"] if v["served"]}
    schema = closed(served[resource["apiVersion"]]["openAPIV3Schema"])
    jsonschema.Draft4Validator(schema).validate(resource)


@needs_helm
@RELEASES
@pytest.mark.parametrize("version", [OLDEST, latest_version()])
def test_built_in_kinds_fit_kubernetes(values, version):
    resources = [one for one in Release(values).objects if one["kind"] not in DEFINITIONS]
    assert len(resources) >= 5
    for resource in resources:
        kubernetes_validate.validate(resource, version, strict=True)


@needs_helm
def test_a_misspelt_field_of_a_container_is_found():
    release = Release()
    release.container("api")["readynessProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError, match="readynessProbe"):
        kubernetes_validate.validate(release.one("api", "Deployment"), OLDEST, strict=True)


@needs_helm
@pytest.mark.parametrize("kind", DEFINITIONS)
def test_custom_kinds_fit_their_definitions_and_a_misspelt_field_does_not(kind):
    resources = Release().all(kind) + Release(MOST).all(kind)
    for resource in resources:
        validate_custom(resource)
    resources[0]["spec"]["misspelt"] = 1
    with pytest.raises(jsonschema.ValidationError, match="misspelt"):
        validate_custom(resources[0])


@needs_helm
def test_helm_lint_passes():
    command = ["helm", "lint", "--strict", "chart", "--values=values.example.yaml"]
    run = subprocess.run(command, cwd=DEPLOY, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize(("addition", "status"), [("", 0), ("job: {scripts: [x]}", 1)])
def test_the_pipeline_fits_gitlab_and_a_misspelt_job_does_not(addition, status, tmp_path):
    path = tmp_path / "pipeline.yml"
    path.write_text((DEPLOY.parent / ".gitlab-ci.yml").read_text() + addition)
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema=gitlab-ci", path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == status, run.stdout + run.stderr
    assert ("scripts" in run.stdout) == bool(addition)
