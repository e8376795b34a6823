from pydantic import BaseModel, Field

from app.employers.fields import Cnpj
from app.platform.fields import Amount, Body, Centavos, EmployerId, ExternalId, Name


class NewEmployer(Body):
    external_id: ExternalId
    name: Name
    cnpj: Cnpj


class EmployerCreated(BaseModel):
    id: EmployerId


class Employer(BaseModel):
    id: EmployerId
    name: Name
    available: Centavos = Field(description="Prefunded centavos that no order has reserved.")


class NewDeposit(Body):
    external_id: ExternalId
    amount: Amount
