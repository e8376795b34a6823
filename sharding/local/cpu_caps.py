"""Caps each server's CPU time, with Linux's control groups of version 1 or 2."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from sharding.local.installation import LocalClusterError

MOUNT = Path("/sys/fs/cgroup")
# A group that has used its quota waits for the next period. The usual 100 ms would show in p99.
PERIOD_MICROSECONDS = 20_000
REMOVE_SECONDS = 10

_NO_GROUP = (
    "Capping a server's CPU needs a control group that is yours, with the cpu controller. With "
    "systemd, put `systemd-run --user --scope -p Delegate=yes` before the command, or run it as "
    "root with `systemd-run --scope -p Delegate=yes`."
)


def read_cap(read: Callable[[str], str], mount: Path = MOUNT) -> float | None:
    """The cores that a process may use, from its own files. `read` gives "" for a missing one."""
    version, group = _cpu_group(read("/proc/self/cgroup"), mount)
    # Parents are tried too: with version 1, a container's group is mounted at the top, but
    # /proc/self/cgroup gives the host's path for it.
    for folder in (group, *(parent for parent in group.parents if parent.is_relative_to(mount))):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        match " ".join(read(str(folder / name)) for name in names).split():
            case [quota, period] if quota.isdecimal():
                return int(quota) / int(period)
    return None


def _cpu_group(membership: str, mount: Path) -> tuple[int, Path]:
    """The version of the groups that have the cpu controller, and the process's folder there."""
    groups = dict(line.split(":", 2)[1:] for line in membership.splitlines())
    for controllers, path in groups.items():
        if "cpu" in controllers.split(","):
            return 1, mount / "cpu" / path.lstrip("/")
    return 2, mount / groups.get("", "").lstrip("/")


class CpuCaps:
    """Makes groups only inside our own, so any limit on us still holds for the servers."""

    def __init__(self, version: int, home: Path, undo: ExitStack) -> None:
        self._version, self._home = version, home
        self._rest = undo.enter_context(self._group("rest", home))
        if version == 2 and "cpu" not in (home / "cgroup.subtree_control").read_text().split():
            # In version 2, a group that enables a controller for its children must be empty.
            _move_tree(psutil.Process(), self._rest)
            (home / "cgroup.subtree_control").write_text("+cpu")
            undo.callback((home / "cgroup.subtree_control").write_text, "-cpu")

    @contextmanager
    def capped(self, pid: int, cores: float) -> Iterator[None]:
        """The cap is for the process and all its children together."""
        quota = round(cores * PERIOD_MICROSECONDS)
        with self._group(str(pid), self._rest) as group:
            if self._version == 2:
                (group / "cpu.max").write_text(f"{quota} {PERIOD_MICROSECONDS}")
            else:
                (group / "cpu.cfs_period_us").write_text(str(PERIOD_MICROSECONDS))
                (group / "cpu.cfs_quota_us").write_text(str(quota))
            _move_tree(psutil.Process(pid), group)
            yield

    @contextmanager
    def _group(self, name: str, destination: Path) -> Iterator[Path]:
        group = self._home / f"bolso-{os.getpid()}-{name}"
        group.mkdir()
        try:
            yield group
        finally:
            _remove(group, destination)


@contextmanager
def cpu_caps() -> Iterator[CpuCaps]:
    """Refuses at once where caps can't be set. Removes its groups at the end."""
    with ExitStack() as undo:
        try:
            caps = CpuCaps(*_cpu_group(Path("/proc/self/cgroup").read_text(), MOUNT), undo)
        except OSError as error:
            raise LocalClusterError(f"{_NO_GROUP} ({error})") from None
        yield caps


def _move(pid: int | str, group: Path) -> None:
    with suppress(ProcessLookupError):
        (group / "cgroup.procs").write_text(str(pid))


def _move_tree(leader: psutil.Process, group: Path) -> None:
    # The leader moves first, so that a child forked meanwhile starts in the group.
    _move(leader.pid, group)
    for child in leader.children(recursive=True):
        _move(child.pid, group)


@retry(
    retry=retry_if_exception(lambda error: getattr(error, "errno", None) == errno.EBUSY),
    stop=stop_after_delay(REMOVE_SECONDS),
    wait=wait_fixed(0.02),
    reraise=True,
)
def _remove(group: Path, destination: Path) -> None:
    """It may be busy, since a process can start meanwhile, and an exiting one can't be moved."""
    for pid in (group / "cgroup.procs").read_text().split():
        _move(pid, destination)
    group.rmdir()
