"""A card's id is a hash of its token, so the token itself is never stored."""

import re
from typing import Annotated
from uuid import UUID

from pydantic import AfterValidator, Field

from app.platform.fields import IdField
from app.platform.ids import IdFormat

CARD = IdFormat("crd_", "card")

CardId = Annotated[UUID, IdField(CARD)]

_looks_like_a_card_number = re.compile(r"[0-9]{13,19}").fullmatch


def _not_a_card_number(token: str) -> str:
    if _looks_like_a_card_number(token):
        raise ValueError("13 to 19 digits could be a card number: add a prefix to the token")
    return token


CardToken = Annotated[
    str,
    Field(
        pattern=r"^[!-~]{1,256}$",
        description="The processor's token: visible ASCII, and never just 13 to 19 digits.",
        examples=["tok_demo_1"],
    ),
    AfterValidator(_not_a_card_number),
]
