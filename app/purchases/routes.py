"""Card messages. All are lean routes: see `app.web.lean`."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response

from app.fields import Posted
from app.purchases.declines import DECLINES
from app.purchases.rules import Authorize, PostCapture, PostChargeback, PostRefund, PostReversal
from app.purchases.schemas import Approval, Authorization, Capture, Chargeback, Refund, Reversal
from app.purchases.service import send
from app.web.calls import AsProcessor
from app.web.openapi import idempotent
from app.web.responses import respond

router = APIRouter(tags=["Card messages"])


def _follow_up(path: str) -> Callable[[Any], Any]:
    return router.post(path, status_code=201, response_model=Posted, responses=idempotent())


@router.post(
    "/v1/authorizations",
    status_code=201,
    response_model=Approval,
    responses=idempotent(*DECLINES.values()),
)
async def authorize(body: Authorization, call: AsProcessor) -> Response:
    """For processors. A purchase, a hold, an increment, a verification or an advice.

    It draws on the MCC's pockets in order, and by default takes the rest from `free`.
    """
    return respond(await send(call.services, call.origin, Authorize, body))


@_follow_up("/v1/captures")
async def capture(body: Capture, call: AsProcessor) -> Response:
    """For processors. Pays from the hold, then from the pockets. What they lack becomes `owed`."""
    return respond(await send(call.services, call.origin, PostCapture, body))


@_follow_up("/v1/reversals")
async def reverse(body: Reversal, call: AsProcessor) -> Response:
    """For processors. Undoes a hold or an immediate purchase, even one that has yet to arrive."""
    return respond(await send(call.services, call.origin, PostReversal, body))


@_follow_up("/v1/refunds")
async def refund(body: Refund, call: AsProcessor) -> Response:
    """For processors. Returns money to the pockets that paid. Any excess goes to suspense."""
    return respond(await send(call.services, call.origin, PostRefund, body))


@_follow_up("/v1/chargebacks")
async def charge_back(body: Chargeback, call: AsProcessor) -> Response:
    """For processors. Like a refund, at the cost of the purchase's merchant."""
    return respond(await send(call.services, call.origin, PostChargeback, body))
