from app.ledger.commands import Answer, Find, Origin, Request, fingerprint
from app.ledger.ids import WALLET
from app.ledger.wallet import Kind
from app.services import Services
from app.wallets.directory import Employee
from app.wallets.rules import OpenWallet
from app.wallets.schemas import NewWallet


async def open_wallet(services: Services, origin: Origin, wallet: NewWallet) -> Answer:
    """Claims the CPF first. If we die after that, a repeat or a credit opens the wallet."""
    employer_id = wallet.employer_id
    wallet_id = WALLET.derive(employer_id, wallet.external_id)
    request = Request("wallet", wallet.external_id, fingerprint(wallet))
    await services.ledger.submit(Find(wallet_id=employer_id, kind=Kind.EMPLOYER, origin=origin))
    await services.employees.claim(
        Employee(
            employer_id, wallet_id, request.fingerprint, wallet.cpf, wallet.name, wallet.external_id
        )
    )
    return await services.ledger.submit(
        OpenWallet(wallet_id=wallet_id, employer_id=employer_id, origin=origin, request=request)
    )
