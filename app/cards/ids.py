"""A card's id is a hash of its token, so the token itself is never stored."""

from app.platform.ids import IdFormat

CARD = IdFormat("crd_", "card")
