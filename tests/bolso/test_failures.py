import subprocess

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from bolso.failures import explain
from sharding.local.ports import free_port


def failure(result):
    assert result.returncode == 1
    assert result.stderr.startswith("bolso: ")
    assert "Traceback" not in result.stderr
    assert "hunter" not in result.stdout + result.stderr
    return result.stderr


def test_missing_settings_are_named(bolso):
    message = failure(bolso("migrate", database_url="postgresql://api:hunter2@127.0.0.1/bolso"))
    assert "BOLSO_ADMIN_DATABASE_URL is not set" in message


def test_there_is_no_default_key(bolso):
    result = bolso("serve", database_url="password=hunter2", jwt_issuer="a", jwt_audience="b")
    assert "set one of BOLSO_JWKS_URL and BOLSO_JWKS_FILE" in failure(result)


def test_a_database_that_is_down(bolso):
    url = f"postgresql://api:hunter2@127.0.0.1:{free_port()}/bolso"
    assert "Connection refused" in failure(bolso("worker", database_url=url))


def test_a_wrong_password(bolso, postgres_servers):
    url = make_conninfo(postgres_servers.urls[0], password="hunter2")
    result = bolso("migrate", database_url=url, admin_database_url=url)
    assert "password authentication failed" in failure(result)


def test_a_database_that_is_not_migrated(bolso, postgres_servers):
    result = bolso("worker", database_url=postgres_servers.new_database().admin_url)
    assert "Run `bolso migrate`" in failure(result)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+psycopg://api:hunter2@127.0.0.1/bolso",
        "postgresql://api:hunter%zz@127.0.0.1/bolso",
        "postgresql://127.0.0.1:hunter/2@127.0.0.1/bolso",
        "host=127.0.0.1 password=my hunter",
    ],
)
def test_a_malformed_url_is_not_quoted(monkeypatch, url):
    monkeypatch.setenv("BOLSO_DATABASE_URL", url)
    with pytest.raises(psycopg.Error, match="hunter") as raised:
        psycopg.connect(url)
    message = explain(raised.value)
    assert message.startswith("BOLSO_DATABASE_URL is not of the form")
    assert "hunter" not in message


@pytest.mark.parametrize("login", ["postgresql://api:a@hunter@db/x", "password='my hunter' port=1"])
def test_a_password_in_any_other_error_is_hidden(login):
    error = subprocess.CalledProcessError(1, f"pgbench {login}")
    message = explain(ExceptionGroup("", [error]))
    assert "pgbench" in message
    assert "hunter" not in message
