"""An adapter in front of one wallet in memory."""

import json
import os
from functools import cache
from unittest.mock import patch

from app.cards.ids import CARD
from app.cards.inquiries.rules import Inquire
from app.cards.inquiries.schemas import Inquiry
from app.ledger.commands import Origin
from app.processors.commands import command_for
from app.processors.folders import class_of
from tests.support.deployment import PROCESSOR_SECRETS
from tests.support.memory import Memory, program_with

PROGRAM = program_with(allow_cash=True)


def with_settings(name, part, **settings):
    with patch.dict(os.environ, PROCESSOR_SECRETS | settings):
        return class_of(name, part)()


usual = cache(with_settings)


def headers_of(request):
    return {name.lower().encode(): value.encode() for name, value in request.headers.items()}


class Behind(Memory):
    """All messages go to this wallet, whatever card they name."""

    def __init__(self, name, adapter=None, **pockets):
        super().__init__(PROGRAM, **pockets)
        self.name, self.adapter = name, adapter or usual(name, "adapter")

    @property
    def processor(self):
        return usual(self.name, "simulator")

    def receive(self, request):
        """Returns the reply's body."""
        adapter, headers = self.adapter, headers_of(request)
        adapter.check(request.path, headers, request.body)
        asked = adapter.translate(request.path, request.body)
        answers = [self.submit(self._command(message)) for message in asked.messages]
        assert all(answer.status in (200, 201, 422) for answer in answers), answers
        return json.loads(adapter.reply(request.path, headers, asked, answers).body or "null")

    def _command(self, message):
        origin, card_ref = Origin(f"adapter:{self.name}", "test"), CARD.derive("card")
        if isinstance(message, Inquiry):
            place = message.model_dump(exclude={"card_token"})
            return Inquire(wallet_id=self.wallet_id, origin=origin, card_ref=card_ref, **place)
        return command_for(message, origin).for_wallet(self.wallet_id)
