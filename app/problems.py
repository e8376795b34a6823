"""Refusals, as RFC 9457 problem documents."""

from http import HTTPStatus

from pydantic import BaseModel, Field

MAX_FAULTS = 100


class Fault(BaseModel):
    field: str = Field(description="The path to the field, such as `items.3.amount`.")
    message: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable: programs should branch on this.")
    detail: str = Field(description="For people. It may be reworded.")
    response_code: str | None = Field(None, description="ISO 8583, on a declined card message.")
    errors: list[Fault] | None = Field(None, description=f"The first {MAX_FAULTS} faulty fields.")


class RefusedError(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        *,
        response_code: str | None = None,
        errors: list[Fault] | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.headers = headers
        self.problem = Problem(
            title=HTTPStatus(status).phrase,
            status=status,
            code=code,
            detail=detail,
            response_code=response_code,
            errors=errors,
        )


def malformed(faults: list[Fault]) -> RefusedError:
    more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
    detail = f"{faults[0].field}: {faults[0].message}{more}"
    return RefusedError(400, "invalid_request", detail, errors=faults[:MAX_FAULTS])


def bad_field(field: str, message: str) -> RefusedError:
    return malformed([Fault(field=field, message=message)])


def forbidden(detail: str) -> RefusedError:
    return RefusedError(403, "forbidden", detail)


def not_found(thing: str) -> RefusedError:
    """Also for someone else's resource, which must look the same as none."""
    return RefusedError(404, "not_found", f"There is no such {thing}.")


def idempotency_conflict() -> RefusedError:
    return RefusedError(
        409, "idempotency_conflict", "This external_id was already used with different content."
    )


def unavailable(reason: str) -> RefusedError:
    return RefusedError(
        503, "unavailable", f"{reason} Send the same request again.", headers={"Retry-After": "1"}
    )
