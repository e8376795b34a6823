"""The endpoints for probes and Prometheus. None of them needs a token."""

import asyncio
from typing import Literal

import jwt
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from pydantic import BaseModel, Field

from app.operations.ledger_figures import LedgerFigures
from app.operations.readiness import NodeChecks
from app.platform.http.openapi import refusals
from app.platform.identity.verifier import Verifier
from app.platform.problems import RefusedError, not_found, unavailable
from app.platform.telemetry.processes import metrics_of_all_processes
from app.platform.telemetry.settings import telemetry_settings
from app.platform.telemetry.traffic import traffic

_METRICS_TYPE = "text/plain; version=0.0.4"
_NO_NODE = "No database node answers."
_UNSIGNED = f"Bearer {jwt.encode({}, '', algorithm='none')}".encode()

router = APIRouter(tags=["Health"])


class Health(BaseModel):
    status: str = Field(default="ok", examples=["ok"])


class Readiness(BaseModel):
    status: Literal["ok", "degraded"]
    nodes: int = Field(description="Those that hold wallets.", examples=[2])
    nodes_answering: int = Field(examples=[2])


class KeyCheck:
    """Fails until the process has read the issuer's keys once. After that it keeps them."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self._passed = False

    async def __call__(self) -> None:
        if self._passed:
            return
        try:
            # A 401 for this token shows that the keys were read.
            await self._verifier.verify(_UNSIGNED)
        except RefusedError as refusal:
            if refusal.problem.status != 401:
                raise
        self._passed = True


@router.get("/healthz")
async def check_alive() -> Health:
    """The process is serving."""
    return Health()


@router.get("/readyz", responses=refusals(unavailable(_NO_NODE)))
async def check_ready(request: Request) -> Readiness:
    """It can check tokens, and some node that holds wallets can take a write.

    So one dead worker leaves the API in service, as `degraded`.
    """
    await request.state.check_keys()
    nodes: NodeChecks = request.state.nodes
    answers = (await nodes.answering()).values()
    obstacles = nodes.obstacles()
    if sum(answers) == len(obstacles):
        raise unavailable(obstacles[0] if obstacles else _NO_NODE)
    status: Literal["ok", "degraded"] = "ok" if all(answers) and not obstacles else "degraded"
    return Readiness(status=status, nodes=len(answers), nodes_answering=sum(answers))


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(request: Request) -> Response:
    """For Prometheus: the sums of all this server's processes, and the state of the ledger."""
    if not telemetry_settings().metrics:
        raise not_found("page while BOLSO_METRICS is false")
    nodes: NodeChecks = request.state.nodes
    figures: LedgerFigures = request.state.figures
    await asyncio.gather(nodes.answering(), figures.refresh())
    traffic.publish()
    parts = (metrics_of_all_processes(), nodes, figures)
    return Response(b"".join(map(generate_latest, parts)), media_type=_METRICS_TYPE)
