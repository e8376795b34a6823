from typing import Literal

from pydantic import Field, SecretStr

from app.platform.settings import Environment, SafeUrl


class ScorerSettings(Environment):
    fraud_url: SafeUrl | None = None
    fraud_token: SecretStr | None = None
    fraud_deadline_ms: int = Field(200, ge=1, le=10_000)
    fraud_on_failure: Literal["approve", "decline"] = "approve"
