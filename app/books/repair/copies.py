"""Checks that the reference tables, which every Citus node has a copy of, agree."""

from collections.abc import AsyncIterator

from sqlalchemy import func, select, text

from app.books.repair.discrepancies import Discrepancy
from app.ledger.database import Database

_DIGEST = """
    SELECT concat_ws(', ',
        'program version ' || (SELECT max(program_version) FROM programs),
        (SELECT count(*) || ' sinks of which ' || count(removed_at) || ' removed' FROM sinks),
        (SELECT count(*) FROM archived_months) || ' archived months')
"""
_ON_WORKERS = text("SELECT nodename, nodeport, result FROM run_command_on_workers(:query)")


async def check_copies(database: Database) -> AsyncIterator[Discrepancy]:
    [(has_citus,)] = await database.run(select(func.to_regproc("run_command_on_workers")))
    if not has_citus:
        return
    [(here,)] = await database.run(text(_DIGEST))
    for host, port, there in await database.run(_ON_WORKERS.bindparams(query=_DIGEST)):
        if there != here:
            finding = f"The coordinator has {here}, and {host}:{port} has {there}."
            remedy = "None: a DBA must copy the missing rows of the reference tables."
            yield Discrepancy("copy_differs", None, finding, remedy, None)
