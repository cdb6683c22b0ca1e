"""A few quick cases that between them reach every CUDA kernel and every kind of step.

scripts/gpu-check runs these first, and then under the sanitizers. They need no PennyLane.
"""

import pytest
import test_amplitude
import test_dense
import test_derivatives
import test_draw_kernels
import test_engine
import test_formulas
import test_reals
import test_staircases
import torch
from programs import COMPLEX_DTYPES, assert_matches_twin
from test_cuda_circuit import stock_batch

from harness.programs import stock_program
from qdp.backends import cuda, plan
from qdp.backends.writer import BaseWriter


def encoder(device, dtype):
    for shape in (33, 5), (3, 784), (1, test_amplitude.WIDE):
        test_amplitude.check(test_amplitude.sample(*shape, dtype.to_real(), device))


def stock_circuit(device, dtype):
    for qubits in 4, 10, 14:
        assert_matches_twin(stock_program(qubits, 2), stock_batch(qubits, 2, 2, device, dtype))


def random_gates(device, dtype):
    for wires, size in (3, 9), (9, 2), (14, 1):
        assert_matches_twin(*test_engine.make(wires, size, dtype, device, gates=15))


def matrices(device, dtype):
    assert_matches_twin(*test_dense.make(7, 3, dtype, device))


def second_derivatives(device, dtype):
    ours, twin, x = test_derivatives.make(5, 3, device, dtype)
    way, tolerance = test_derivatives.reverse(2), test_derivatives.TOLERANCE[dtype]
    v = test_derivatives.noise(x, 0) / len(x) ** 0.5
    torch.testing.assert_close(way(ours, x, v), way(twin, x, v), atol=tolerance, rtol=tolerance)


def noise(device, dtype):
    for qubits, size in (3, 5), (7, 1):
        assert_matches_twin(*test_reals.make(qubits, size, dtype, device, count=5))


def formulas(device, dtype):
    for kind in "alone", "pure":
        assert_matches_twin(*test_formulas.make(kind, 5, dtype, device))


def staircases(device, dtype):
    test_staircases.assert_matches_twin(device, 8, 2, 2, dtype.to_real())


def draws(device, dtype):
    test_draw_kernels.assert_matches_twin(1, device, dtype.to_real())
    assert test_draw_kernels.written_words(1 << 32, device) == [0, 1]


CASES = [
    encoder,
    stock_circuit,
    random_gates,
    matrices,
    second_derivatives,
    noise,
    formulas,
    staircases,
    draws,
]


@pytest.mark.gpu
@COMPLEX_DTYPES
@pytest.mark.parametrize("case", CASES)
def test_on_a_gpu(case, dtype):
    case(torch.device("cuda", torch.cuda.current_device()), dtype)


def test_the_cases_reach_every_kernel_and_kind_of_step(cuda_host, monkeypatch):
    kinds = {"forward_route": set(), "backward_route": set()}
    for name, seen in kinds.items():

        def route(writer, plan, *args, seen=seen, usual=getattr(BaseWriter, name)):  # noqa: B008
            seen.update(kind for each in plan.passes for kind in each.steps["kind"].tolist())
            return usual(writer, plan, *args)

        monkeypatch.setattr(BaseWriter, name, route)
    cuda_host.become("H100")
    for case in CASES:
        case(torch.device("cpu"), torch.complex64)

    def functions(kernels):
        return {kernel.name.split("<")[0] for kernel in kernels}

    assert functions(launch.kernel for launch in cuda_host.launches) == functions(cuda.KERNELS)
    assert kinds["forward_route"] == set(plan.STEP_KINDS)
    assert kinds["backward_route"] == set(plan.STEP_KINDS) - {plan.CHECK}
