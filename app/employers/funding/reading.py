"""Parses an order's JSON in slices. Parsing a large order at once would delay all purchases."""

import asyncio
from collections.abc import AsyncIterator
from itertools import islice
from typing import Annotated, Any

import msgspec
from pydantic import Field, TypeAdapter, ValidationError

from app.employers.funding.rules import PAGE_ITEMS
from app.employers.funding.schemas import MAX_ITEMS, CheckedItem, Item
from app.platform.fields import Body, ExternalId
from app.platform.http.bodies import check_keys
from app.platform.problems import MAX_FAULTS, Fault, bad_field, fault_at, malformed

# Each item has up to four fields. The rest is for the order's own fields.
MAX_COMMAS = 4 * MAX_ITEMS + 200
# No valid item is this long, even with every character escaped.
MAX_ITEM_BYTES = 1024

_slice = TypeAdapter(list[CheckedItem])


class _Envelope(Body):
    external_id: ExternalId
    items: Annotated[list[Any], Field(strict=True, min_length=1, max_length=MAX_ITEMS)]


def read_order(content: bytes) -> tuple[str, AsyncIterator[list[Item]]]:
    """Returns the external id, and slices of items that are validated as they are consumed."""
    # Millions of tiny values fit in the body's limit, and would not fit in memory once parsed.
    if content.count(b",") > MAX_COMMAS:
        raise bad_field("items", f"an order may have at most {MAX_ITEMS} items")
    try:
        fields = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
        # Each unknown field causes an error, so only as many are kept as an answer can list.
        names = [*islice(fields, MAX_FAULTS), *(fields.keys() & _Envelope.model_fields)]
        order = _Envelope.model_validate(
            {name: _open(name, fields[name]) for name in dict.fromkeys(names)}
        )
    except ValidationError as error:
        raise malformed(_faults(error)) from None
    except (ValueError, RecursionError):
        raise bad_field("body", "not a valid JSON object") from None
    # The parser would keep the last value of a repeated field. Each field has one colon outside the
    # values, so extra colons reveal a repeat.
    if content.count(b":") - sum(bytes(raw).count(b":") for raw in fields.values()) > len(fields):
        raise bad_field("body", "a field is given more than once")
    return order.external_id, _slices(order.items)


def _open(name: str, raw: msgspec.Raw) -> Any:
    """Parses one top-level field. A wrong type becomes None, which `_Envelope` then refuses."""
    try:
        return msgspec.json.decode(raw, type=list[msgspec.Raw] if name == "items" else str)
    except msgspec.ValidationError:
        return None


async def _slices(items: list[msgspec.Raw]) -> AsyncIterator[list[Item]]:
    faults: list[Fault] = []
    for first in range(0, len(items), PAGE_ITEMS):
        part = items[first : first + PAGE_ITEMS]
        # An item full of nested lists would take a hundred times its size once it is parsed.
        if too_long := [n for n, item in enumerate(part, first) if len(item) > MAX_ITEM_BYTES]:
            message = f"an item may have at most {MAX_ITEM_BYTES} bytes"
            faults += [fault_at(("items", n), message) for n in too_long]
            break
        content = b"[%b]" % b",".join(part)
        try:
            checked = _slice.validate_json(content)
        except ValidationError as error:
            faults += _faults(error, first)
        else:
            # A valid item has a colon for each field, so more of them may mean a repeated field.
            if content.count(b":") > sum(map(len, checked)):
                check_keys(content)
        if len(faults) >= MAX_FAULTS:
            break
        if faults:
            await asyncio.sleep(0)
        else:
            yield checked
    if faults:
        raise malformed(faults)


def _faults(error: ValidationError, first_item: int | None = None) -> list[Fault]:
    faults = []
    for fault in error.errors(include_url=False, include_input=False)[:MAX_FAULTS]:
        path = fault["loc"]
        if first_item is not None:
            path = ("items", first_item + int(path[0]), *path[1:]) if path else ("items",)
        faults.append(fault_at(path, fault["msg"]))
    return faults
