"""A log line and a count for each card message."""

import os
from datetime import UTC, datetime
from functools import cache

import msgspec
import structlog
from prometheus_client import Counter

from app.cards.purchases.messages import CardMessage
from app.cards.purchases.rules import Authorize
from app.ledger.wallet import Kind
from app.platform.answers import Answer
from app.platform.ids import WALLET
from app.platform.logs import STDERR, log_writer
from app.platform.problems import RefusedError
from app.platform.telemetry.per_second import PerSecond
from app.platform.telemetry.settings import telemetry_settings
from app.platform.telemetry.traffic import traffic
from sharding.batching import UnavailableError

# More would only scroll past, and slow the terminal down.
TERMINAL_LINES_PER_SECOND = 10

DECISIONS = Counter(
    "bolso_decisions", "Card messages, by what became of them.", ["type", "outcome", "reason"]
)

log = structlog.get_logger()


class DecisionLine(msgspec.Struct, gc=False):
    """It leaves out the card, and the merchant, whose id can be a CPF."""

    event: str
    level: str
    timestamp: datetime
    correlation_id: str
    external_id: str
    actor: str
    wallet_id: str | None
    type: str
    amount: int | None
    mcc: str | None
    outcome: str
    reason: str
    trace_id: str | None


class _Decline(msgspec.Struct):
    code: str


class _FollowUp(msgspec.Struct):
    # An answer from before release 0.3.0 has none.
    outcome: str = "posted"


_decline = msgspec.json.Decoder(_Decline).decode
_follow_up = msgspec.json.Decoder(_FollowUp).decode


class Decisions:
    def __init__(self) -> None:
        self._writer = log_writer() if telemetry_settings().log_decisions else None
        self._on_terminal = os.isatty(STDERR)
        self._this_second = PerSecond()

    def answered(self, command: CardMessage, answer: Answer) -> None:
        if answer.status >= 400:
            outcome, reason = "declined", _decline(answer.body).code
        elif command.scope != Authorize.scope:
            outcome, reason = "accepted", _follow_up(answer.body).outcome
        elif '"response_code":"10"' in answer.body:
            outcome, reason = "accepted", "partially_approved"
        else:
            outcome, reason = "accepted", "approved"
        self._record(command, "replayed" if answer.replayed else outcome, reason)

    def failed(self, command: CardMessage, error: Exception) -> None:
        if isinstance(error, RefusedError):
            reason = error.problem.code
        else:
            reason = "unavailable" if isinstance(error, UnavailableError) else "internal_error"
        self._record(command, "failed", reason)

    def _record(self, command: CardMessage, outcome: str, reason: str) -> None:
        traffic.count(DECISIONS, command.scope, outcome, reason)
        if not self._writer or (self._on_terminal and self._is_one_too_many()):
            return
        origin, message = command.origin, command.message
        # A stray card's wallet is named after the hash of its token.
        wallet_id = WALLET.format(command.wallet_id) if command.kind is Kind.EMPLOYEE else None
        self._writer.add(
            DecisionLine(
                "decision",
                "info",
                datetime.now(UTC),
                origin.correlation_id,
                message.external_id,
                origin.actor,
                wallet_id,
                command.scope,
                command.amount,
                vars(message).get("mcc"),
                outcome,
                reason,
                origin.traceparent and origin.traceparent.split("-")[1],
            )
        )

    def _is_one_too_many(self) -> bool:
        if (number := self._this_second.count_one()) == TERMINAL_LINES_PER_SECOND + 1:
            log.info("decisions_left_out", hint="A file or a pipe gets them all.")
        return number > TERMINAL_LINES_PER_SECOND


decisions = cache(Decisions)
