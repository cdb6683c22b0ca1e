"""The kernels that fit staircases, against their twin. PennyLane is not needed."""

import math

import pytest
import torch
from torch.nn.functional import normalize

import qdp
from qdp.backends import backend_for
from qdp.backends.reference import staircases as twin
from qdp.encoding.staircases import stairs_of


def problem(qubits, layers, rows, dtype):
    torch.manual_seed(qubits)
    targets = normalize(torch.randn(rows, 1 << qubits, dtype=dtype))
    gates = torch.randn(rows, layers * (qubits - 1), 2, 4, dtype=dtype)
    return targets, gates, torch.tensor(stairs_of(qubits, layers))


def fitted(fit, targets, gates, stairs, new, device="cpu"):
    gates, losses = gates.clone().to(device), targets.new_empty(len(targets)).to(device)
    fit(targets.to(device), gates, stairs.to(device), new, losses)
    return gates.cpu(), losses.cpu()


def assert_matches_twin(device, qubits, layers, rows, dtype):
    arguments, tolerance = (
        problem(qubits, layers, rows, dtype),
        1e-9 if dtype.itemsize > 4 else 2e-3,
    )
    ours = fitted(backend_for(device).fit_staircases, *arguments, 0, device)
    torch.testing.assert_close(
        ours, fitted(twin.fit_staircases, *arguments, 0), atol=tolerance, rtol=0
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("qubits", "layers", "rows"), [(2, 1, 1), (3, 1, 17), (5, 2, 3), (8, 2, 2)]
)
def test_a_sweep_matches_the_twin(device, qubits, layers, rows, dtype):
    assert_matches_twin(device, qubits, layers, rows, dtype)


@pytest.mark.parametrize("qubits", [11, 13])
def test_states_that_take_several_warps_and_long_sums(device, qubits):
    assert_matches_twin(device, qubits, 1, 2, torch.float64)


def test_a_state_too_large_for_shared_memory(cuda_host):
    cuda_host.shared_bytes = 2048
    assert_matches_twin(torch.device("cpu"), 7, 2, 3, torch.float64)
    assert [launch.shared_bytes for launch in cuda_host.launches] == [0]


@pytest.mark.parametrize(("qubits", "layers"), [(2, 1), (3, 1), (6, 2), (7, 1)])
def test_a_new_layer_matches_the_twin(device, qubits, layers):
    """A new gate is free to turn the wire that it keeps, so only what is left over is compared.
    Its 40 squarings magnify rounding by 1e12 along that freedom."""
    arguments = *problem(qubits, layers, 3, torch.float64), qubits - 1
    gates, losses = fitted(backend_for(device).fit_staircases, *arguments, device)
    torch.testing.assert_close(
        losses, fitted(twin.fit_staircases, *arguments)[1], atol=1e-3, rtol=0
    )
    old = slice((layers - 1) * (qubits - 1))
    torch.testing.assert_close(gates[:, old], normalize(arguments[1][:, old], dim=-1))


def test_the_twins_gate_is_the_best_by_singular_values():
    environment = torch.randn(50, 4, 4, dtype=torch.float64, generator=torch.manual_seed(0))
    gate = twin._best(
        normalize(torch.randn(50, 2, 4, dtype=torch.float64), dim=-1), environment, 20
    )
    values = torch.linalg.svdvals(environment)
    most = values[:, :3].sum(1) + values[:, 3] * torch.linalg.det(environment).sign()
    torch.testing.assert_close((twin.matrix_of(gate) * environment).sum((1, 2)), most)


def test_sweeps_never_lose_ground(device):
    targets, gates, stairs = problem(5, 2, 4, torch.float64)
    history = []
    for _ in range(6):
        gates, losses = fitted(
            backend_for(device).fit_staircases, targets, gates, stairs, 0, device
        )
        history.append(losses)
    assert (torch.stack(history).diff(dim=0) < 0).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_product_basis_and_ghz_states_are_exact_on_every_backend(device, dtype):
    states = torch.zeros(3, 32, dtype=dtype)
    states[0], states[1, 22], states[2, [0, -1]] = 1, -1, 1
    fidelity = qdp.synthesize(states.to(device), layers=1, sweeps=2).fidelity
    assert fidelity.device == device and (1 - fidelity <= 4 * torch.finfo(dtype).eps).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_row_gets_the_same_bits_in_any_batch(device, dtype):
    rows = torch.randn(19, 13, dtype=dtype, generator=torch.manual_seed(1)).to(device)
    whole = qdp.synthesize(rows, layers=2, sweeps=4)
    for chosen in ([18], [7, 0, 17]):
        part = qdp.synthesize(rows[chosen], layers=2, sweeps=4)
        assert torch.equal(part.angles, whole.angles[chosen])
        torch.testing.assert_close(part.fidelity, whole.fidelity[chosen])


def test_every_vector_width_and_number_of_threads_gives_the_same_bits(monkeypatch):
    from qdp.backends.cpu import staircases

    targets, gates, stairs = problem(4, 2, 35, torch.float32)
    usual = fitted(staircases.fit_staircases, targets, gates, stairs, 0)[0]
    monkeypatch.setattr(staircases, "_LARGE_STATE", 1)
    assert torch.equal(
        fitted(staircases.fit_staircases, targets[:1], gates[:1], stairs, 0)[0], usual[:1]
    )
    monkeypatch.setattr(staircases, "_LONG_WORK", 0)
    monkeypatch.setattr(staircases.cores, "usable", lambda: 3)
    for floats in (4, 16):
        monkeypatch.setattr(staircases.host, "vector_unit", lambda floats=floats: ("", floats))
        assert torch.equal(fitted(staircases.fit_staircases, targets, gates, stairs, 0)[0], usual)


def test_an_unchecked_bad_row_is_nan_and_spoils_no_other(device):
    rows = torch.tensor([[1, 2, 3, 4, 5], [0] * 5, [math.nan] * 5], device=device)
    angles, fidelity = qdp.synthesize(rows, layers=1, sweeps=2, validate=False)
    assert fidelity[0] > 0.9999 and fidelity[1:].isnan().all() and angles[1:].isnan().all()
