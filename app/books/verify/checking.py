"""Checks all that is stored about a range of wallets against their events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from app.books.history import Programs, RowKind, WalletRange, read_history
from app.books.verify.positions import ExpectedRequests
from app.books.verify.replay import BrokenHistoryError, Damage, WalletReplay
from app.ledger.wallet import Wallet
from sharding.connections import Connection


@dataclass
class CheckedWallet:
    """The result for one wallet. If its history is sound, `state` is what should be stored."""

    requests: ExpectedRequests
    events: int = 0
    state: Wallet | None = None
    damage: list[Damage] = field(default_factory=list)
    # The versions of the snapshots that are wrong.
    wrong_snapshots: list[int] = field(default_factory=list)


def check_range(
    connection: Connection, id_range: WalletRange, archived_before: datetime | None, deep: bool
) -> Iterator[CheckedWallet]:
    """Call it in a transaction. With `deep`, it checks the stored answers and positions too."""
    programs = Programs(connection)
    for wallet_id, history_rows in read_history(
        connection, id_range, archived_before, with_requests=deep
    ):
        checked = CheckedWallet(ExpectedRequests(wallet_id))
        try:
            _check_wallet(checked, wallet_id, history_rows, programs, deep)
        except BrokenHistoryError as error:
            # Any other damage to this wallet would only be a result of this one.
            checked.damage = [error.damage]
        yield checked


def _check_wallet(
    checked: CheckedWallet,
    wallet_id: UUID,
    history_rows: Iterable[tuple[UUID, int, int, str]],
    programs: Programs,
    deep: bool,
) -> None:
    replay, stored, newest = WalletReplay(wallet_id, None, programs), None, 0
    ahead: list[int] = []
    snapshots: dict[int, str] = {}
    for _, kind, row_version, content in history_rows:
        if kind == RowKind.EVENTS:
            for event in replay.read(content):
                replay.apply(event)
                checked.events += 1
                if deep:
                    checked.requests.expect(event, programs[event.program_version])
                if snapshots and event.sequence in snapshots:
                    _check_snapshot(checked, replay, event.sequence, snapshots.pop(event.sequence))
                for version in ahead:
                    # A snapshot with this event's hash only has a wrong version. No event is
                    # missing.
                    if (event.hash or "")[2:] in snapshots.get(version, ""):
                        _check_snapshot(checked, replay, version, snapshots.pop(version))
        elif kind == RowKind.WALLET:
            stored, newest = content, row_version
        elif kind == RowKind.SNAPSHOT:
            snapshots[row_version] = content
            ahead += [row_version] * (row_version > newest)
        elif kind == RowKind.ARCHIVED_STATE:
            replay = WalletReplay.after_archive(wallet_id, content, programs)
        else:
            checked.requests.match_stored(content)
    for version, content in snapshots.items():
        _check_snapshot(checked, replay, version, content)
    if damage := replay.compare("wallet", stored):
        checked.damage.append(damage)
    checked.damage += checked.requests.damage()
    checked.state = replay.state


def _check_snapshot(
    checked: CheckedWallet, replay: WalletReplay, version: int, content: str
) -> None:
    if damage := replay.compare("snapshot", content):
        checked.damage.append(damage)
        checked.wrong_snapshots.append(version)
