"""Checks a whole file, and then enrols each row as single requests would. It is safe to repeat."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path
from uuid import UUID

from more_itertools import chunked

from app.cards.ids import CARD
from app.cards.registry.directory import card_directory
from app.cards.registry.rules import IS_THE_CPF, MAX_CARDS, UNUSABLE, ListCards, too_many_cards
from app.cards.registry.service import add_card, list_cards, starts_inactive
from app.employers.employees.schemas import Enrolled, NewWallet, WalletCreated
from app.employers.employees.service import open_wallet, possible_ids
from app.employers.enrolment.sheet import EnrolmentRow, read_enrolment_sheet
from app.ledger.commands import Origin
from app.ledger.queries import named
from app.ledger.services import Services
from app.platform.concurrency import for_each
from app.platform.cpfs import cpfs_in
from app.platform.identity.callers import Caller
from app.platform.problems import cell_fault, faulty_file
from app.platform.sheets.subprocess import read_in_subprocess

LOOKUP_ROWS = 500
# Purchases share the same queues, so this is kept small enough not to delay them.
AT_ONCE = 100


@dataclass(slots=True)
class ListedEmployee:
    cpf: str
    name: str
    external_id: str
    # It is set only if the employee is already enrolled.
    wallet_id: UUID | None = None
    # For each card token, the first row that has it.
    cards: dict[str, EnrolmentRow] = field(default_factory=dict)


async def enrol(
    services: Services,
    origin: Origin,
    caller: Caller,
    employer_id: UUID,
    file: Path,
    dry_run: bool,
) -> Enrolled:
    records, faults, titles = await read_in_subprocess(read_enrolment_sheet, file)
    enrolment, employees = Enrolment(services, origin, caller, employer_id), _by_employee(records)
    for some in chunked(employees, LOOKUP_ROWS):
        await enrolment.look_up(some)
    await for_each([one for one in employees if one.cards], enrolment.check_cards, AT_ONCE)
    faults += [
        cell_fault(record.row, titles["external_id"], "belongs to an employee with another CPF")
        for record in records
        if record.cpf in enrolment.with_taken_ids
    ]
    faults += [cell_fault(row, titles["card_token"], why) for row, why in enrolment.card_faults]
    if faults:
        raise faulty_file(faults)
    if not dry_run:
        await for_each(employees, enrolment.enrol, AT_ONCE)
    existing = sum(one.wallet_id is not None for one in employees)
    return Enrolled(
        created=len(employees) - existing,
        existing=existing,
        cards=sum(len(one.cards) for one in employees),
        inactive_cards=enrolment.inactive_cards,
    )


def _by_employee(records: list[EnrolmentRow]) -> list[ListedEmployee]:
    employees: dict[str, ListedEmployee] = {}
    for record in records:
        if record.cpf not in employees:
            external_id = record.external_id or secrets.token_hex(12)
            employees[record.cpf] = ListedEmployee(record.cpf, record.name, external_id)
        if record.card_token:
            employees[record.cpf].cards.setdefault(record.card_token, record)
    return list(employees.values())


class Enrolment:
    """The checks change nothing, and find every reason for which `enrol` could be refused."""

    def __init__(
        self, services: Services, origin: Origin, caller: Caller, employer_id: UUID
    ) -> None:
        self._services, self._origin, self._caller = services, origin, caller
        self._employer_id = employer_id
        # The CPFs of new employees whose staff number is someone else's.
        self.with_taken_ids: set[str] = set()
        self.card_faults: list[tuple[int, str]] = []
        self.inactive_cards = 0

    async def look_up(self, employees: list[ListedEmployee]) -> None:
        read, employer_id = self._services.database.read, self._employer_id
        by_cpf = named(employer_id, "cpf", (one.cpf for one in employees))
        by_id = named(employer_id, "wallet_id", (w for e in employees for w in self._ids_of(e)))
        known = {row.cpf: row for row in await read(employer_id, by_cpf)}
        taken = {row.external_id for row in await read(employer_id, by_id)}
        for one in employees:
            # An enrolled employee keeps the stored name and id, whatever the file says.
            if row := known.get(one.cpf):
                one.wallet_id, one.name, one.external_id = row.wallet_id, row.name, row.external_id
            elif one.external_id in taken:
                self.with_taken_ids.add(one.cpf)

    async def check_cards(self, employee: ListedEmployee) -> None:
        had = await self._cards_of(employee.wallet_id) if employee.wallet_id else set()
        new = [record for token, record in employee.cards.items() if CARD.derive(token) not in had]
        for count, record in enumerate(new, len(had) + 1):
            if count > MAX_CARDS:
                self.card_faults.append((record.row, too_many_cards().problem.detail))
                return
            if employee.cpf in cpfs_in(record.card_token):
                self.card_faults.append((record.row, IS_THE_CPF))
                continue
            card = await card_directory(self._services).find(CARD.derive(record.card_token))
            if card and card.wallet_id not in (None, *self._ids_of(employee)):
                self.card_faults.append((record.row, UNUSABLE))
        if new and employee.wallet_id and await self._starts_inactive(employee.wallet_id):
            self.inactive_cards += len(new)

    async def enrol(self, employee: ListedEmployee) -> None:
        services, origin = self._services, self._origin
        wallet = NewWallet.model_construct(
            external_id=employee.external_id,
            employer_id=self._employer_id,
            name=employee.name,
            cpf=employee.cpf,
        )
        opened = await open_wallet(services, origin, wallet, employee.wallet_id)
        if not employee.cards:
            return
        wallet_id = WalletCreated.model_validate_json(opened.body).id
        # This is checked again, since an order may have funded the wallet during a long enrolment.
        is_new = not (employee.wallet_id or opened.replayed)
        inactive = not is_new and await self._starts_inactive(wallet_id)
        for token in employee.cards:
            await add_card(services, origin, self._caller, wallet_id, CARD.derive(token), inactive)

    def _ids_of(self, employee: ListedEmployee) -> tuple[UUID, UUID]:
        return possible_ids(self._services, self._employer_id, employee.external_id)

    async def _starts_inactive(self, wallet_id: UUID) -> bool:
        return await starts_inactive(self._services, self._caller, self._employer_id, wallet_id)

    async def _cards_of(self, wallet_id: UUID) -> set[UUID]:
        # With `opens`, a wallet that a crash left unopened reads as an empty one.
        command = ListCards(
            wallet_id=wallet_id,
            employer_id=self._employer_id,
            opens=True,
            origin=self._origin,
            caller=self._caller,
        )
        return (await list_cards(self._services, command)).cards
