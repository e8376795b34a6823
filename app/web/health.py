from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from app.problems import unavailable
from app.services import Services
from app.web.openapi import refusals

router = APIRouter(tags=["Health"])


class Health(BaseModel):
    status: str = Field(default="ok", examples=["ok"])


@router.get("/healthz")
async def check_alive() -> Health:
    """The process is serving."""
    return Health()


@router.get("/readyz", responses=refusals(unavailable("No database node answers.")))
async def check_ready(request: Request) -> Health:
    """Some node that holds wallets answers. So one dead worker leaves the API in service."""
    services: Services = request.state.services
    if not await services.router.any_node_answers():
        raise unavailable("No database node answers.")
    return Health()
