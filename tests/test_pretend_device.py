"""Runs the tests in pretend/, which need a process of their own."""

from pathlib import Path

import pytest
from processes import run_python
from torch.utils import backend_registration


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot have a device written in Python",
)
def test_host_logic():
    folder = Path(__file__).parent / "pretend"
    child = run_python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", folder)
    assert child.returncode == 0, child.stdout + child.stderr
