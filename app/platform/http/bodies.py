"""Reads a request's body within a size limit, and refuses JSON that repeats a key."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from app.platform.problems import RefusedError, fault_at, malformed

MAX_BODY_BYTES = 64 * 1024


def announced_size(headers: dict[bytes, bytes]) -> int | None:
    """Returns None for a chunked body, whose size is known only at its end."""
    return None if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RefusedError(413, "body_too_large", f"The body may have at most {limit} bytes.")


def check_encoding(encoding: bytes) -> None:
    if encoding.lower() not in (b"", b"identity"):
        detail = "Send the body as it is, with no Content-Encoding."
        headers = {"Accept-Encoding": "identity"}
        raise RefusedError(415, "unsupported_encoding", detail, headers=headers)


async def read_body(headers: dict[bytes, bytes], receive: Receive, limit: int) -> bytes:
    # The announced size is checked first, so a client that waits for "100 Continue" sends nothing.
    check_size(int(headers.get(b"content-length", 0)), limit)
    body = b""
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        part: bytes = message["body"]
        body += part
        check_size(len(body), limit)
        if not message.get("more_body"):
            return body


def check_keys(content: bytes) -> None:
    """Refuses a repeated key, of which a parser would silently keep the last value.

    Invalid JSON passes here, and the route's parser reports it.
    """
    with suppress(ValueError, RecursionError):
        json.loads(content, object_pairs_hook=_refuse_repeats)


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise malformed([fault_at([key], "is given more than once")])


class BodyLimit:
    """A dependency that sets a route's own limit. With None, the route reads its body itself."""

    def __init__(self, most_bytes: int | None) -> None:
        self.most_bytes = most_bytes

    async def __call__(self) -> None:
        """Does nothing, because the gateway applies the limit before the route runs."""
