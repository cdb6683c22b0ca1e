"""A Run on the reference backend, in double precision and plain torch.

It checks the kernels, and their derivatives are checked against what torch makes of it.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from qdp.backends.reference import circuit, formulas
from qdp.backends.reference.amplitude import amplitude
from qdp.engine.formulas import formulas_in
from qdp.engine.operations import Run
from qdp.engine.program import Angle, Dense, Formula, Phase, Pick, Sparse, Twist
from qdp.frameworks.torch.rows import TORCH_DTYPES


def run_twin(run: Run, arrays: Sequence[Any], device: torch.device) -> tuple[torch.Tensor, Any]:
    """For a batch of one axis at most."""
    program, size, dtype = run.program, math.prod(run.batch), TORCH_DTYPES[run.dtype]
    rows, *tables = (
        array.reshape(-1, operand.width) if operand else array
        for operand, array in zip(run.operands, arrays, strict=True)
    )
    if program.preparation is None or rows is None:
        states = torch.ones((1, 1), dtype=torch.complex128, device=device)
    elif program.preparation.normalize:
        qubits, pad_with, _, grounds = program.preparation
        states = amplitude(rows, 1 << qubits, torch.complex128, pad_with, grounds)
    else:
        states = rows.to(torch.complex128)
    states = torch.nn.functional.pad(states, (0, (1 << program.num_qubits) - states.shape[1]))
    states = states.expand(size, -1)

    found: dict[Formula, torch.Tensor] = {}

    def value(angle: Angle) -> torch.Tensor:
        offset, scale, slot, operand = angle
        constant = torch.full((1, 1), offset, dtype=torch.float64, device=device)
        if operand is None:
            return constant
        table = found[operand] if isinstance(operand, Formula) else tables[operand - 1]
        return constant + scale * table[:, slot, None].double()

    for item in formulas_in(program.angles):
        products = (weight * value(left) * value(right) for weight, left, right in item.products)
        found[item] = formulas.evaluate(item.function, products, item.exponent)
    for angle in program.checked:
        states = states + 0 * value(angle)
    picked = {-1: circuit.reals(states)[:, :0]}
    for gate in program.gates:
        if isinstance(gate, Pick):
            picked[gate.first] = circuit.reals(states)[:, list(gate.reals)]
        elif isinstance(gate, Dense):
            parts = torch.cat(torch.broadcast_tensors(*map(value, gate.angles)), dim=1)
            entries = torch.complex(parts[:, ::2], parts[:, 1::2])
            states = circuit.dense(states, gate.flips, gate.wires, entries, gate.controls)
        elif isinstance(gate, Sparse):
            parts = torch.cat(torch.broadcast_tensors(*map(value, gate.angles)), dim=1)
            states = circuit.sparse(states, gate.bits, gate.places, parts)
        elif isinstance(gate, Twist):
            states = circuit.twist(states, gate.half)
        elif isinstance(gate, Phase):
            states = circuit.phase(states, gate.sign, value(gate.angle), gate.controls)
        else:
            states = circuit.rotate(states, gate.flip, gate.sign, value(gate.angle), gate.controls)
    sums: list[torch.Tensor] = []
    for flip, sign, factor, is_added in program.words:
        sums.append(circuit.word(states, flip, sign, factor) + (sums.pop() if is_added else 0))
    columns = [
        *(picked[first] for first in sorted(picked)),
        *(value(angle).expand(size, 1) for angle in program.computed),
        *sums,
        *(circuit.marginal(states, bits) for bits in program.marginals),
    ]
    values = torch.cat(columns, dim=1).to(dtype.to_real()).reshape(run.values_shape)
    return values, program.readout and states.to(dtype).reshape(*run.batch, states.shape[1])
