"""A status and a JSON body, as they are stored and sent."""

import msgspec
from pydantic import BaseModel

from app.platform.problems import RefusedError


class Answer(msgspec.Struct, frozen=True, gc=False):
    status: int
    body: str
    replayed: bool = False

    @classmethod
    def of(cls, status: int, body: BaseModel) -> "Answer":
        return cls(status, body.model_dump_json(exclude_none=True))

    @classmethod
    def refusing(cls, refusal: RefusedError) -> "Answer":
        return cls.of(refusal.problem.status, refusal.problem)
