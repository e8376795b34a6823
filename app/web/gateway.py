"""What every request passes first: correlation id, authentication, body limit and errors."""

import re
import secrets
from collections.abc import Awaitable

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.identity.verifier import Verifier
from app.ledger.commands import Origin
from app.problems import RefusedError, bad_field
from app.web.calls import Call
from app.web.lean import LeanRoute
from app.web.responses import respond_to_error

MAX_BODY_BYTES = 64 * 1024
# By the end of the path.
LARGE_BODY_BYTES = {"/funding-orders": 16 * 1024 * 1024}

_valid_correlation_id = re.compile(rb"[ -~]{1,128}").fullmatch


class Gateway:
    def __init__(
        self, app: ASGIApp, verifier: Verifier, lean: dict[tuple[str, str], LeanRoute]
    ) -> None:
        self._app = app
        self._verifier = verifier
        self._lean = lean

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        given = headers.get(b"x-correlation-id")
        valid = given and _valid_correlation_id(given)
        correlation_id: str = given.decode() if given and valid else secrets.token_hex(8)

        def send_with_id(message: Message) -> Awaitable[None]:
            if "headers" in message:
                message["headers"] = [
                    *message["headers"],
                    (b"x-correlation-id", correlation_id.encode()),
                ]
            return send(message)

        try:
            if not scope["path"].startswith("/v1/"):
                return await self._app(scope, receive, send_with_id)
            caller = await self._verifier.caller(headers.get(b"authorization", b""))
            if given and not valid:
                raise bad_field("X-Correlation-ID", "at most 128 printable ASCII characters")
            call = Call(caller, Origin(caller.sub, correlation_id), scope["state"]["services"])
            body = await _read_body(scope, headers, receive)
            lean = self._lean.get((scope["method"], scope["path"]))
            if lean is None:
                return await self._route(scope, headers, body, call, send_with_id)
            response = await lean(body, call)
        except ClientDisconnect:
            return None
        except Exception as error:
            response = respond_to_error(error, correlation_id)
        await response(scope, receive, send_with_id)

    async def _route(
        self, scope: Scope, headers: dict[bytes, bytes], body: bytes, call: Call, send: Send
    ) -> None:
        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        # As on a lean route, the body is JSON whatever its label says, such as curl's default.
        scope["headers"] = [*{**headers, b"content-type": b"application/json"}.items()]
        scope["state"]["call"] = call
        await self._app(scope, receive, send)


async def _read_body(scope: Scope, headers: dict[bytes, bytes], receive: Receive) -> bytes:
    limit = LARGE_BODY_BYTES.get(scope["path"][scope["path"].rfind("/") :], MAX_BODY_BYTES)
    chunks, size = [], 0
    while max(size, int(headers.get(b"content-length", 0))) <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message["body"])
        size += len(message["body"])
        if size <= limit and not message.get("more_body"):
            return b"".join(chunks)
    raise RefusedError(413, "body_too_large", f"The body may have at most {limit} bytes.")
