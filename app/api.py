"""Puts the features' routes together as the HTTP API."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from app.cards.routes import router as cards
from app.cluster.routes import router as cluster
from app.console.routes import router as console
from app.corrections.routes import router as corrections
from app.employers.routes import router as employers
from app.funding.routes import router as funding
from app.identity.verifier import Verifier
from app.logs import configure_logs
from app.program.routes import router as program
from app.purchases.routes import router as purchases
from app.reports.routes import router as reports
from app.services import open_services
from app.settings import DatabaseSettings, VerifierSettings
from app.statements.routes import router as statements
from app.wallets.routes import router as wallets
from app.web.gateway import Gateway
from app.web.health import router as health
from app.web.lean import lean_routes
from app.web.openapi import DESCRIPTION, complete_openapi


def create_api() -> ASGIApp:
    configure_logs()
    api = FastAPI(
        title="Bolso",
        version=version("bolso"),
        description=DESCRIPTION,
        lifespan=_lifespan,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _to_gateway, RequestValidationError: _to_gateway},
        # Its spans would carry paths, and a path can hold a card token.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    setup = (employers, wallets, cards, funding, program)
    for router in (purchases, *setup, statements, corrections, reports, cluster, console, health):
        api.include_router(router)
    verifier, lean = Verifier(VerifierSettings()), lean_routes(purchases)
    api.add_middleware(Gateway, verifier=verifier, lean={})
    complete_openapi(api)
    shortcut = Gateway(api, verifier, lean)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        """Lean routes skip FastAPI's own middleware too."""
        is_lean = (scope.get("method"), scope.get("path")) in lean
        await (shortcut if is_lean else api)(scope, receive, send)

    return serve


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with open_services(DatabaseSettings()) as services:
        # Spares the collector from walking the libraries' objects in the middle of a purchase.
        gc.freeze()
        gc.set_threshold(20_000)
        yield {"services": services}


async def _to_gateway(_: Request, error: Exception) -> NoReturn:
    raise error
