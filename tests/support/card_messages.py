"""The kinds of card message. They are read from the routes, so a new kind needs no change here."""

import secrets
from typing import NamedTuple, get_type_hints

from app.cards.purchases.messages import CardMessage
from app.cards.purchases.routes import router

USUAL_FIELDS = {"mcc": "5812", "merchant_id": "shop"}


class MessageKind(NamedTuple):
    schema: type
    command: type


def _subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _kind_of(route):
    """A route's command is the one whose `message` has the type of the route's body."""
    schema = get_type_hints(route.endpoint)["body"]
    commands = [c for c in _subclasses(CardMessage) if get_type_hints(c)["message"] is schema]
    assert len(commands) == 1, f"{route.path} needs a schema that exactly one command takes"
    return MessageKind(schema, commands[0])


# By endpoint, such as `refunds`.
KINDS = {route.path.removeprefix("/v1/"): _kind_of(route) for route in router.routes}


def with_usual_fields(endpoint, card, fields):
    known = KINDS[endpoint].schema.model_fields
    usual = {name: value for name, value in USUAL_FIELDS.items() if name in known}
    return {"external_id": secrets.token_hex(8), "card_token": card, **usual, **fields}
