from tests.support.client import Client
from tests.support.deployment import eventually


def test_bolso_keys_rotates_the_keys_of_a_running_api(deploy, postgres_servers):
    deployment = deploy(postgres_servers)
    api = Client(deployment, [deployment.start_api(jwks_refresh_seconds=1).url])

    def keys(*options):
        lines = deployment.run("keys", deployment.folder, *options).stderr.splitlines()
        return dict(line.split(" key: ") for line in lines)

    def status(token):
        return api.get("/v1/program", token).status_code

    old = deployment.token()
    assert status(old) == 200
    prepared = keys("--prepare")
    rotated = {"signing": prepared["next"], "former": prepared["signing"]}
    assert keys("--rotate") == keys() == rotated
    new = deployment.token()
    eventually(lambda: status(new) == 200)
    assert status(old) == 200
    assert keys("--withdraw") == {"signing": prepared["next"]}
    eventually(lambda: status(old) == 401)
    assert status(new) == 200

    assert list(keys("--rotate", "--withdraw")) == ["signing"]
    eventually(lambda: status(new) == 401)
    assert deployment.run("keys", deployment.folder / "typo", "--rotate").returncode == 2
