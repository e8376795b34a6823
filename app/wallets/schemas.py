from pydantic import BaseModel

from app.fields import Body, Cpf, EmployerId, ExternalId, Name, WalletId


class NewWallet(Body):
    external_id: ExternalId
    employer_id: EmployerId
    name: Name
    cpf: Cpf


class WalletCreated(BaseModel):
    id: WalletId
