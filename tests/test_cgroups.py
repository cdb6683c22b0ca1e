"""The memory check under the control groups that Slurm and containers set up, in made-up trees."""

import math

import pytest
import torch

import qdp
from qdp.backends.native import cgroups

GIB = 1 << 30
JOB = "slurm/uid_7/job_42"


@pytest.fixture
def system(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)

    def make(version, own, groups, root="/"):
        """`groups` has the limit, the usage and the file cache for each folder under the mount."""
        if " " in str(tmp_path):
            pytest.skip("Linux mounts its control groups at paths with no spaces")
        names = {
            1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
            2: ("memory.max", "memory.current", ""),
        }[version]
        kind = "cgroup cgroup rw,memory" if version == 1 else "cgroup2 cgroup2 rw"
        (tmp_path / "mountinfo").write_text(
            "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
            f"37 22 0:33 / {tmp_path}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
            f"40 22 0:36 {root} {tmp_path}/groups rw shared:9 master:2 - {kind}\n"
        )
        lines = f"4:memory:{own}\n3:cpu,cpuacct:/\n0::/\n" if version == 1 else f"0::{own}\n"
        (tmp_path / "cgroup").write_text(lines)
        for path, (limit, used, cached) in groups.items():
            folder = tmp_path / "groups" / path
            folder.mkdir(parents=True, exist_ok=True)
            (folder / names[0]).write_text(f"{limit}\n")
            (folder / names[1]).write_text(f"{used}\n")
            files = (f"{names[2]}{kind}_file {cached // 2}\n" for kind in ("active", "inactive"))
            (folder / "memory.stat").write_text("shmem 4096\n" + "".join(files))

    return make


@pytest.mark.parametrize(("version", "unlimited"), [(1, 9223372036854771712), (2, "max")])
def test_a_slurm_job_has_its_limit_above_its_task(version, unlimited, system):
    groups = {JOB: (4 * GIB, 3 * GIB, GIB // 2), f"{JOB}/step_0/task_0": (unlimited, GIB, 0)}
    system(version, f"/{JOB}/step_0/task_0", groups)
    assert cgroups.room() == 1.5 * GIB


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("root", ["/", "/docker/abc"])
def test_a_container_sees_its_own_group_at_the_top(root, version, system):
    system(version, root, {".": (2 * GIB, GIB // 2, 0)}, root)
    assert cgroups.room() == 1.5 * GIB


def test_the_tightest_group_counts(system):
    system(2, "/a/b", {"a": (8 * GIB, 7 * GIB, 0), "a/b": (4 * GIB, GIB, 0), "c": (0, 0, 0)})
    assert cgroups.room() == GIB


def test_with_no_limit_or_no_control_groups(system):
    assert cgroups.room() == math.inf
    system(2, "/a", {"a": ("max", GIB, 0)})
    assert cgroups.room() == math.inf


def test_work_past_the_limit_is_a_memory_error(system):
    system(1, f"/{JOB}", {JOB: (GIB, GIB // 2, 0)})
    with pytest.raises(MemoryError, match="would need 1 GiB, but cpu has 512 MiB free"):
        qdp.encode(torch.ones(1, 3), 27)
