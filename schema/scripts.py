"""Runs the SQL files, which name the ledger's two roles as :"writer" and :"reader", as in psql."""

from dataclasses import asdict, dataclass
from pathlib import Path

from psycopg import sql
from sqlalchemy import Connection

ROOT = Path(__file__).parent


@dataclass(frozen=True)
class Roles:
    writer: str
    reader: str


def run_scripts(connection: Connection, folder: str, roles: Roles) -> None:
    """Runs the files of one folder in the order of their names."""
    for path in sorted((ROOT / folder).glob("*.sql")):
        script = path.read_text(encoding="utf-8")
        for variable, role in asdict(roles).items():
            script = script.replace(f':"{variable}"', sql.Identifier(role).as_string())
        connection.exec_driver_sql(script, execution_options={"no_parameters": True})
