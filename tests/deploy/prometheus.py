"""A real Prometheus, on loopback."""

import json
import subprocess
from contextlib import contextmanager, suppress

import httpx

from sharding.local.ports import free_port


@contextmanager
def running_prometheus(folder, static_configs):
    """Gives a function from a query to its values, or to None until Prometheus answers."""
    config = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{"job_name": "bolso", "static_configs": static_configs}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    command = [
        *("prometheus", f"--config.file={folder}/prometheus.yml"),
        *(f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"),
    ]

    def values(query):
        with suppress(httpx.TransportError):
            answer = http.get(f"http://{address}/api/v1/query", params={"query": query})
            if answer.status_code != 503:
                assert answer.is_success, (query, answer.text)
                return [float(one["value"][1]) for one in answer.json()["data"]["result"]]

    with httpx.Client(timeout=60, trust_env=False) as http, subprocess.Popen(command) as process:
        try:
            yield values
        finally:
            process.kill()
