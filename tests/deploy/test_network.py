"""Who can reach whom, by the rendered policies and Kubernetes's rules for them."""

from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from itertools import product

import pytest

from tests.deploy.chart import NAMESPACE, PARTS, Release, needs_helm, selects

pytestmark = [needs_helm, pytest.mark.service]


@dataclass
class Host:
    namespace: str | None = None
    labels: dict = field(default_factory=dict)
    address: str | None = None

    def is_among(self, peers):
        return not peers or any(map(self._is, peers))

    def _is(self, peer):
        if block := peer.get("ipBlock"):
            return self.address and ip_address(self.address) in ip_network(block["cidr"])
        return (
            self.namespace
            and selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": self.namespace})
            and selects(peer["podSelector"], self.labels)
        )


OTHERS = {
    "proxy": Host("edge", {"app.kubernetes.io/name": "proxy"}),
    "node": Host("citus", {"application": "patroni"}),
    "prometheus": Host("monitoring", {"app.kubernetes.io/name": "prometheus"}),
    "dns": Host("kube-system", {"k8s-app": "kube-dns"}),
    "neighbour": Host(NAMESPACE, {"app.kubernetes.io/name": "proxy"}),
    "grafana": Host("monitoring", {"app.kubernetes.io/name": "grafana"}),
    "issuer": Host(address="198.51.100.10"),
    "kafka": Host(address="203.0.113.1"),
    "outsider": Host(address="203.0.113.200"),
}
PORTS = (53, 443, 5432, 8000, 8001, 8443, 9093)


def connections(values=""):
    """Each (from, to, port) that is open."""
    release = Release(values)
    hosts = OTHERS | {p: Host(NAMESPACE, release.pod(p)["metadata"]["labels"]) for p in PARTS}

    def lets(host, direction, side, other, port):
        policies = [
            policy["spec"]
            for policy in release.all("NetworkPolicy")
            if policy["metadata"]["namespace"] == host.namespace
            and selects(policy["spec"]["podSelector"], host.labels)
            and direction.title() in policy["spec"]["policyTypes"]
        ]
        return not policies or any(
            other.is_among(rule.get(side))
            and (not rule.get("ports") or port in [one["port"] for one in rule["ports"]])
            for policy in policies
            for rule in policy.get(direction, [])
        )

    return {
        (source, target, port)
        for source, target, port in product(hosts, hosts, PORTS)
        if lets(hosts[source], "egress", "to", hosts[target], port)
        and lets(hosts[target], "ingress", "from", hosts[source], port)
    }


def touching(names, found):
    return {one for one in found if set(names) & set(one[:2])}


def test_each_tier_reaches_only_what_it_needs():
    confined = [*PARTS, "proxy", "node"]
    assert touching(confined, connections()) == {
        *((name, "proxy", 8443) for name in OTHERS if name not in confined),
        ("proxy", "api", 8000),
        ("prometheus", "api", 8000),
        ("prometheus", "worker", 8001),
        ("api", "issuer", 443),
        ("worker", "kafka", 9093),
        *((part, "node", 5432) for part in PARTS),
        *(("node", "node", port) for port in PORTS),
        *((name, "dns", 53) for name in confined),
    }


def test_a_shared_proxy_and_a_database_outside_the_cluster():
    found = connections("""
        networkPolicy:
          edge: {isolate: false}
          data: {namespace: "", isolate: false, cidrs: [203.0.113.200/32]}
    """)
    assert {("proxy", "api", 8000), ("proxy", "grafana", 443)} <= found
    assert touching(["node", "outsider"], touching(PARTS, found)) == {
        (part, "outsider", 5432) for part in PARTS
    }


def test_the_migrations_policy_is_there_before_it():
    release = Release()
    job, policy = (
        release.one("migration", kind)["metadata"]["annotations"]
        for kind in ("Job", "NetworkPolicy")
    )
    assert policy["helm.sh/hook"] == job["helm.sh/hook"]
    assert int(policy["helm.sh/hook-weight"]) < int(job.get("helm.sh/hook-weight", 0))
