import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    (file,) = folder.glob("qdp-*-py3-none-any.whl")
    return file


def test_the_wheel_holds_the_package_with_its_cuda_sources_and_nothing_else(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "qdp").rglob("*")
        if path.suffix in (".py", ".cu", ".cuh", ".typed")
    }
    assert "qdp/backends/cuda/amplitude.cu" in packed
    assert packed == sources


def test_the_wheel_works_outside_the_checkout(wheel, tmp_path):
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    program = f"""
from importlib import metadata
import qdp, torch
assert qdp.__file__.startswith({str(site)!r}), qdp.__file__
torch.testing.assert_close(qdp.encode([3, 4]), torch.tensor([0.6, 0.8 + 0j]))
(distribution,) = metadata.distributions(name="qdp", path=[{str(site)!r}])
loaded = {{entry.name: entry.load() for entry in distribution.entry_points}}
assert set(loaded) == {{"qdp", "qdp.qubit", "qdp.mixed"}}, loaded
"""
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
