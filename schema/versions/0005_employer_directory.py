"""The schema of release 0.5.0."""

from schema.scripts import run_migration

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    run_migration(__file__)
