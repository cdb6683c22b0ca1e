"""Running a Program on the reference backend, in double precision.

It checks the kernels, and stands in where they have no derivative to offer: higher orders, forward
mode and the `torch.func` transforms.
"""

import torch

from qdp.backends.plan import CONSTANT, SHARED, Batch
from qdp.backends.reference import circuit
from qdp.backends.reference.amplitude import amplitude
from qdp.engine.program import Angle, Program


def run_twin(program: Program, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """The values, and the final states in memory order."""
    states = _prepare(program, batch)
    for flip, sign, angle, controls in program.gates:
        radians = _evaluate(angle, batch)
        if flip:
            states = circuit.rotate(states, flip, sign, radians, controls)
        else:
            states = circuit.phase(states, sign, radians)
    columns = [
        states.real[:, :0],
        *(circuit.word(states, *word) for word in program.words),
        *(circuit.marginal(states, bits) for bits in program.marginals),
    ]
    return torch.cat(columns, dim=1).to(batch.dtype.to_real()), states.to(batch.dtype)


def _prepare(program: Program, batch: Batch) -> torch.Tensor:
    if program.preparation is None or batch.rows is None:
        states = torch.ones((batch.size, 1), dtype=torch.complex128, device=batch.device)
    elif program.preparation.normalize:
        qubits, pad_with, _ = program.preparation
        states = amplitude(batch.rows, 1 << qubits, torch.complex128, pad_with)
    else:
        states = batch.rows.to(torch.complex128)
    return torch.nn.functional.pad(states, (0, (1 << program.num_qubits) - states.shape[1]))


def _evaluate(angle: Angle, batch: Batch) -> torch.Tensor:
    if angle.source == CONSTANT:
        return torch.full((1, 1), angle.offset, dtype=torch.float64, device=batch.device)
    table = batch.shared if angle.source == SHARED else batch.per_sample
    assert table is not None
    if angle.source == SHARED:
        table = table.reshape(1, -1)
    return angle.offset + angle.scale * table[:, angle.slot, None].double()
