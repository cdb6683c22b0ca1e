import pytest
from elsewhere import DEVICE, counts

from qdp.backends import backend_for, cpu
from qdp.frameworks.torch import adapter


@pytest.fixture
def elsewhere(monkeypatch):
    monkeypatch.setattr(adapter, "backend_for", lambda d: cpu if d == DEVICE else backend_for(d))
    return DEVICE


@pytest.fixture
def traffic():
    counts.clear()
    return counts


@pytest.fixture
def places(monkeypatch):
    """The devices on which kernels have run."""
    found, usual = set(), cpu.run

    def run(executable, device, *args):
        found.add(device)
        return usual(executable, device, *args)

    monkeypatch.setattr(cpu, "run", run)
    return found
