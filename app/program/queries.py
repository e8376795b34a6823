from sqlalchemy import select

from app.ledger.database import Database
from app.ledger.program import Program
from app.ledger.tables import benefit_groups, benefit_mcc_configs, programs


async def latest_program(database: Database) -> Program:
    [(version, fallback)] = await database.run(
        select(programs).order_by(programs.c.program_version.desc()).limit(1)
    )
    groups = await database.run(
        select(benefit_groups)
        .where(benefit_groups.c.program_version == version)
        .order_by(benefit_groups.c.position)
    )
    routes = await database.run(
        select(benefit_mcc_configs).where(benefit_mcc_configs.c.program_version == version)
    )
    return Program(
        version=version,
        pockets=tuple(group.pocket for group in groups),
        mcc_pockets={route.mcc: tuple(route.pockets) for route in routes},
        fallback_pocket=fallback,
    )
