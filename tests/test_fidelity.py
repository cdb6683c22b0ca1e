"""qdp.fidelity."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import qdp
from qdp.encoding import fidelity as module


def states(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return qdp.encode(torch.randn(count, 4, dtype=torch.complex128, generator=generator))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(module, "_BLOCK_ENTRIES", 1)


@pytest.mark.parametrize("count", [0, 1, 17, 40])
def test_values(count):
    a, b = states(count), states(5, seed=1)
    torch.testing.assert_close(qdp.fidelity(a, b.numpy()), (a.conj() @ b.T).abs() ** 2)
    gram = qdp.fidelity(a)
    torch.testing.assert_close(gram, (a.conj() @ a.T).abs() ** 2)
    assert torch.equal(gram, gram.T)


def test_gradients():
    a, b = states(18).requires_grad_(), states(3, seed=1).requires_grad_()
    for arguments in ([a, b], [a]):
        assert torch.autograd.gradcheck(qdp.fidelity, arguments, fast_mode=True)
        assert torch.autograd.gradgradcheck(qdp.fidelity, arguments, fast_mode=True)


def test_scikit_learn_takes_it_as_a_precomputed_kernel():
    svm = pytest.importorskip("sklearn.svm")
    x = np.random.default_rng(0).uniform(0, 3, (60, 2))
    y, encoded = x[:, 0] > 1.5, qdp.encode(x, method="angle")
    model = svm.SVC(kernel="precomputed").fit(qdp.fidelity(encoded[:40]), y[:40])
    assert model.score(qdp.fidelity(encoded[40:], encoded[:40]), y[40:]) >= 0.9


def test_errors():
    with pytest.raises(ValueError, match=r"a has 4 amplitudes a state, but b has 2"):
        qdp.fidelity(states(2), torch.ones(2, 2))
    with pytest.raises(ValueError, match=r"b must have shape"):
        qdp.fidelity(states(2), states(2)[0])
    with pytest.raises(MemoryError, match="kernel matrix would need"):
        qdp.fidelity(torch.ones(1, 2).expand(10**7, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_5000_states_of_10_qubits_take_under_a_gib_with_their_gradient():
    code = """if True:
        import qdp, torch
        def kib(name):
            return int(open("/proc/self/status").read().split(name + ":")[1].split()[0])
        before = kib("VmRSS")
        states = torch.randn(5000, 1024, dtype=torch.complex64, requires_grad=True)
        qdp.fidelity(states).sum().backward()
        print(kib("VmHWM") - before)
    """
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 1 << 20
