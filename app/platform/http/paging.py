"""Keyset pagination: a cursor holds the key of the last row, so no row is skipped or repeated."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, Query
from pydantic import Field, TypeAdapter

from app.platform.fields import Page
from app.platform.problems import bad_field

Key = TypeVar("Key")
Row = TypeVar("Row")
Item = TypeVar("Item")

SequenceKey: Any = Annotated[int, Field(strict=True, ge=1, le=10**18)]

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass
class PageRequest:
    limit: int
    cursor: str | None

    def after(self, key_type: type[Key]) -> Key | None:
        if self.cursor is None:
            return None
        try:
            key: Key = _adapter(key_type).validate_json(
                base64.urlsafe_b64decode(self.cursor + "==")
            )
        except ValueError:
            raise bad_field("cursor", "not a cursor of this list") from None
        return key

    def page(
        self,
        rows: Sequence[Row],
        item: Callable[[Row], Item],
        key: Callable[[Row], object],
    ) -> Page[Item]:
        """`rows` must be read with `limit + 1`. The extra row shows that another page follows."""
        cursor = encode_cursor(key(rows[self.limit - 1])) if len(rows) > self.limit else None
        return Page(data=[item(row) for row in rows[: self.limit]], next_cursor=cursor)


def encode_cursor(key: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(key)).decode().rstrip("=")


async def _page_request(
    limit: Annotated[
        int, Query(ge=1, le=1000, description="Rows on a page.", examples=[100])
    ] = 100,
    cursor: Annotated[
        str | None, Query(description="The last page's `next_cursor`.", examples=["NDI"])
    ] = None,
) -> PageRequest:
    return PageRequest(limit, cursor)


Paging = Annotated[PageRequest, Depends(_page_request)]
