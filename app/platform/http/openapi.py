"""Adds the gateway's refusals and headers to the OpenAPI document, and adapts it to generators."""

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.platform.http.responses import PROBLEM_JSON
from app.platform.problems import (
    Problem,
    RefusedError,
    archived,
    bad_field,
    certificate_required,
    forbidden,
    headers_too_large,
    idempotency_conflict,
    not_found,
    rate_limited,
    timed_out,
    unauthenticated,
    unavailable,
)

DESCRIPTION = """
The ledger and real-time authorizer for multi-benefit cards.

- An amount is a whole number of centavos. Times are RFC 3339.
- Every `/v1` call needs a bearer JWT. An `admin` may make any call; each one names its other roles.
- A token that is bound to a client certificate (RFC 8705) works only with that certificate.
- Repeating a write with its `external_id` gets the first answer again, a decline too, with
  `Idempotent-Replayed: true`. So after a 429, a 5xx or a time-out, send the same request again.
- An unknown, repeated or empty query parameter gets 400, as an unknown or repeated field does.
- An error is an RFC 9457 problem document with a stable `code`.
"""


_SCHEMA_REF = "#/components/schemas/{model}"
_TEXT = {"type": "string"}
_EVERYWHERE = [
    bad_field("amount", "Input should be a valid integer"),
    unauthenticated("Send a JWT as `Authorization: Bearer <token>`."),
    certificate_required("The token is bound to another certificate."),
    forbidden("This needs one of these roles: admin."),
    not_found("wallet"),
    timed_out("The request stalled."),
    RefusedError(413, "body_too_large", "The body may have at most 65536 bytes."),
    RefusedError(415, "unsupported_encoding", "Send the body with no Content-Encoding."),
    headers_too_large(32768, 100),
    rate_limited(),
    RefusedError(500, "internal_error", "Repeating the request is safe."),
    unavailable("The queue is full."),
]


def refusals(*examples: RefusedError) -> dict[int | str, dict[str, Any]]:
    """Builds a route's `responses`, with each refusal as an example."""
    responses: dict[int | str, dict[str, Any]] = {}
    for refusal in examples:
        problem = refusal.problem
        content = {"schema": {"$ref": "#/components/schemas/Problem"}, "examples": {}}
        response = responses.setdefault(
            str(problem.status),
            {"description": HTTPStatus(problem.status).phrase, "content": {PROBLEM_JSON: content}},
        )
        example = {"value": problem.model_dump(exclude_none=True)}
        response["content"][PROBLEM_JSON]["examples"][problem.code] = example
        if refusal.headers:
            response["headers"] = {name: {"schema": _TEXT} for name in refusal.headers}
    return responses


ARCHIVED = refusals(archived())
CSV = {"content": {"text/csv": {"schema": _TEXT}}}


def idempotent(*examples: RefusedError) -> dict[int | str, dict[str, Any]]:
    """Builds the `responses` of a write that takes an external id."""
    return refusals(idempotency_conflict(), *examples)


def json_body(model: type[BaseModel]) -> dict[str, Any]:
    """Builds the `openapi_extra` of a route that parses its body itself."""
    references, definitions = models_json_schema([(model, "validation")], ref_template=_SCHEMA_REF)
    schema = references[model, "validation"] | definitions
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def file_body(example: str) -> dict[str, Any]:
    """Builds the `openapi_extra` of a route that takes a spreadsheet."""
    file = {"schema": {"type": "string", "format": "binary", "examples": [example]}}
    return {"requestBody": {"required": True, "content": {"application/octet-stream": file}}}


def complete_openapi(api: FastAPI) -> None:
    document = api.openapi()
    schemas = document["components"]["schemas"]
    _, problem = models_json_schema([(Problem, "serialization")], ref_template=_SCHEMA_REF)
    schemas.update(problem["$defs"])
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    for path, operations in document["paths"].items():
        if path.startswith("/v1/"):
            for operation in operations.values():
                _complete(operation)
                for body in operation.get("requestBody", {}).get("content", {}).values():
                    schemas.update(body["schema"].pop("$defs", {}))
    document["components"]["schemas"] = {
        _plain_name(name): schema for name, schema in schemas.items()
    }
    for part in _parts(document):
        _suit_generators(part)


def _parts(node: object) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _parts(child)


def _plain_name(name: str) -> str:
    """Pydantic's Page_Wallet_ and Page[Wallet] become WalletPage."""
    return re.sub(r"([A-Za-z]+)[_\[]([A-Za-z]+)[_\]]$", r"\2\1", name)


def _suit_generators(part: dict[str, Any]) -> None:
    for key in ("$ref", "title"):
        if isinstance(part.get(key), str):
            part[key] = _plain_name(part[key])
    if part.get("type") == "integer":
        # Without a format, many generators use 32-bit integers, which overflow at R$ 21 million.
        part["format"] = "int64"
        part.update({bound: int(part[bound]) for bound in ("minimum", "maximum") if bound in part})
    # Generators ignore this keyword, and would leave a map's values untyped.
    for pattern, values in part.pop("patternProperties", {}).items():
        part["additionalProperties"] = values
        part.setdefault("propertyNames", {})["pattern"] = pattern
    # A query parameter is never null. A client leaves it out.
    match part:
        case {"in": "query", "schema": {"anyOf": [value, {"type": "null"}], **rest}}:
            part["schema"] = value | rest


def _complete(operation: dict[str, Any]) -> None:
    responses = operation["responses"]
    # FastAPI documents a malformed request as 422, but Bolso answers it with 400.
    if PROBLEM_JSON not in responses.get("422", {}).get("content", {}):
        responses.pop("422", None)
    replays = "idempotency_conflict" in str(responses.get("409"))
    responses = operation["responses"] = dict(sorted((refusals(*_EVERYWHERE) | responses).items()))
    for status, response in responses.items():
        headers = response.setdefault("headers", {})
        headers["X-Correlation-ID"] = {"schema": _TEXT}
        if replays and (status < "300" or status == "422"):
            headers["Idempotent-Replayed"] = {"schema": _TEXT, "description": "`true` on a repeat."}
    operation.setdefault("parameters", []).append(
        {
            "name": "X-Correlation-ID",
            "in": "header",
            "description": "Returned, and stored with the event. Made up if you send none.",
            "schema": {**_TEXT, "pattern": "^[ -~]{0,128}$", "examples": ["9f2c41d07be35a18"]},
        }
    )
