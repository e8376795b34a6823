"""Runs the SQL files. As in psql, :"name" stands for an identifier and :'name' for a string."""

from dataclasses import asdict, dataclass
from pathlib import Path

from alembic import context
from psycopg import sql

from schema import NAMESPACE
from schema.roles import Connection, Roles

ROOT = Path(__file__).parent


def files_in(folder: str) -> list[str]:
    return sorted(f"{folder}/{path.name}" for path in (ROOT / folder).glob("*.sql"))


def read(file: str) -> str:
    return (ROOT / file).read_text(encoding="utf-8")


@dataclass(frozen=True)
class Scripts:
    connection: Connection
    roles: Roles

    def run(self, *files: str, **variables: str) -> None:
        for file in files:
            self.connection.execute(self.expand(read(file), **variables).encode())

    def expand(self, script: str, **variables: str) -> str:
        """Every script has the variables `writer`, `reader` and `namespace`."""
        for name, value in (asdict(self.roles) | {"namespace": NAMESPACE} | variables).items():
            script = script.replace(f':"{name}"', sql.Identifier(value).as_string())
            script = script.replace(f":'{name}'", sql.Literal(value).as_string())
        return script


def run_migration(module_path: str) -> None:
    """Runs the SQL file that has the same name as a module of versions/."""
    context.config.attributes["scripts"].run(f"versions/{Path(module_path).stem}.sql")
