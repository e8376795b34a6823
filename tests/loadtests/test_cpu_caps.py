"""Version 2 is tried on a folder of ordinary files, since a machine has one version only."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from sharding.local import cpu_caps
from sharding.local.installation import LocalClusterError


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 0.5),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/a", {}, None),
        (
            "2:cpu,cpuacct:/docker/1\n0::/",
            {"cpu/cpu.cfs_quota_us": "4000", "cpu/cpu.cfs_period_us": "20000"},
            0.2,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_cap_is_read_from_either_version(membership, files, cores):
    seen = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    seen["/proc/self/cgroup"] = membership
    assert cpu_caps.read_cap(lambda path: seen.get(path, "")) == cores


def test_version_2_empties_its_group_before_it_shares_out_the_cpu(tmp_path, monkeypatch):
    removed = []
    monkeypatch.setattr(cpu_caps, "_remove", lambda *groups: removed.append(groups))
    (control := tmp_path / "cgroup.subtree_control").touch()
    pid = os.getpid()
    rest, own = tmp_path / f"bolso-{pid}-rest", tmp_path / f"bolso-{pid}-{pid}"
    with ExitStack() as undo, cpu_caps.CpuCaps(2, tmp_path, undo).capped(pid, 0.2):
        assert (rest / "cgroup.procs").exists()
        assert (control.read_text(), (own / "cpu.max").read_text()) == ("+cpu", "4000 20000")
    assert (control.read_text(), removed) == ("-cpu", [(own, rest), (rest, tmp_path)])


def test_with_no_group_of_ours_it_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_caps, "MOUNT", tmp_path / "none")
    with pytest.raises(LocalClusterError, match="Delegate=yes"), cpu_caps.cpu_caps():
        pass


def test_a_real_cap_holds_one_process_for_a_while():
    with ExitStack() as stack:
        try:
            caps = stack.enter_context(cpu_caps.cpu_caps())
        except LocalClusterError:
            pytest.skip("this user may not cap a process's CPU")
        child = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE
            )
        )

        def read(path):
            file = Path(path.replace("/self/", f"/{child.pid}/"))
            return file.read_text() if file.exists() else ""

        before = cpu_caps.read_cap(read)
        with caps.capped(child.pid, 0.15):
            assert cpu_caps.read_cap(read) == 0.15
        assert cpu_caps.read_cap(read) == before
