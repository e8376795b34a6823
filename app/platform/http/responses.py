"""Turns answers and errors into HTTP responses."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import psycopg
import sqlalchemy.exc
import structlog
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from app.platform.answers import Answer
from app.platform.problems import (
    RefusedError,
    bad_field,
    fault_at,
    malformed,
    not_found,
    unavailable,
)
from sharding.batching import UnavailableError, is_transient

PROBLEM_JSON = "application/problem+json"
_REPLAYED = {"Idempotent-Replayed": "true"}

log = structlog.get_logger()


def respond(answer: Answer, headers: dict[str, str] | None = None) -> Response:
    return Response(
        answer.body,
        answer.status,
        _REPLAYED if answer.replayed else headers,
        "application/json" if answer.status < 400 else PROBLEM_JSON,
    )


def attachment(name: str, csv: str) -> Response:
    return Response(csv, 200, {"Content-Disposition": f'attachment; filename="{name}"'}, "text/csv")


def respond_to_error(error: Exception, correlation_id: str) -> Response:
    refusal = _refusal_for(error)
    if refusal is None:
        log.error("request_failed", correlation_id=correlation_id, exc_info=error)
        refusal = RefusedError(
            500, "internal_error", "Bolso failed. Repeating the request is safe."
        )
    else:
        # The path and the detail are not logged: they can hold a card token or the caller's own
        # text.
        problem = refusal.problem
        log.info(
            "request_refused",
            correlation_id=correlation_id,
            status=problem.status,
            code=problem.code,
        )
    return respond(Answer.refusing(refusal), refusal.headers)


def _refusal_for(error: BaseException) -> RefusedError | None:
    match error:
        case RefusedError():
            return error
        case UnavailableError():
            return unavailable(str(error))
        case RequestValidationError():
            return _invalid(error.errors())
        case HTTPException(status_code=400):
            return bad_field("body", "not valid JSON")
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            headers = dict(error.headers or {})
            return RefusedError(error.status_code, code, f"{error.detail}.", headers=headers)
        case sqlalchemy.exc.TimeoutError():
            return unavailable("Too many reads are waiting.")
        case sqlalchemy.exc.DBAPIError() if error.orig:
            return _refusal_for(error.orig)
        case psycopg.Error() if is_transient(error):
            return unavailable("The database did not answer.")
    return None


def _invalid(errors: Sequence[Any]) -> RefusedError:
    """Names each field, and never repeats its value, which could be a card number."""
    faults = []
    for error in errors:
        location, *path = error["loc"]
        if location == "path" and error["type"] == "id":
            return not_found(error["ctx"]["thing"])
        if error["type"] == "json_invalid":
            return bad_field("body", "not valid JSON")
        faults.append(fault_at(path or [location], error["msg"]))
    return malformed(faults)
