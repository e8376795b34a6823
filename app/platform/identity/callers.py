"""Who is calling, and whose resources they may touch."""

from enum import StrEnum
from typing import Self
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, model_validator

from app.platform.fields import EmployerId, WalletId
from app.platform.problems import not_found


class Role(StrEnum):
    ADMIN = "admin"
    PROCESSOR = "processor"
    EMPLOYER = "employer"
    CARDHOLDER = "cardholder"
    AUDITOR = "auditor"


class Confirmation(BaseModel):
    """The `cnf` claim. We can check only a certificate, so any other binding is refused."""

    model_config = ConfigDict(frozen=True)

    thumbprint: str = Field(alias="x5t#S256", pattern=r"^[A-Za-z0-9_-]{43}$")


class Caller(BaseModel):
    """The claims of a verified token."""

    model_config = ConfigDict(frozen=True)

    sub: str = Field(pattern=r"^[^\x00-\x1f\x7f]{1,255}$")
    role: Role
    exp: float
    employer_id: EmployerId | None = None
    wallet_id: WalletId | None = None
    cnf: Confirmation | None = None

    @model_validator(mode="after")
    def _names_its_tenant(self) -> Self:
        if self.role == Role.EMPLOYER and not self.employer_id:
            raise ValueError("the employer role needs an employer_id")
        if self.role == Role.CARDHOLDER and not self.wallet_id:
            raise ValueError("the cardholder role needs a wallet_id")
        return self

    @property
    def own_wallet(self) -> UUID | None:
        """The only wallet that this caller may read, or None if it may read any."""
        if self.role == Role.EMPLOYER:
            return self.employer_id
        return self.wallet_id if self.role == Role.CARDHOLDER else None

    def must_own(self, thing: str, wallet_id: UUID, employer_id: UUID | None = None) -> None:
        """An employer owns its own wallet and its employees'. A cardholder owns one wallet."""
        if self.own_wallet in (None, wallet_id):
            return
        if self.role != Role.EMPLOYER or self.employer_id != employer_id:
            raise not_found(thing)
