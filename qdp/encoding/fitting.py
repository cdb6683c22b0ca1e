"""Fitting loading circuits to real states, and measuring how near they come."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from qdp.backends import backend_for
from qdp.backends.memory import require_memory
from qdp.circuits.loading import angle_count, circuit_gates
from qdp.encoding.arguments import checked_whole
from qdp.encoding.feature_maps import column, states_of
from qdp.encoding.staircases import angles_of, atan2, stairs_of
from qdp.engine.builder import Builder
from qdp.engine.program import Program

LAYERS, SWEEPS = 4, 200
MAX_LAYERS = 1000
# Each sweep starts this far beyond the last one's gates, in the direction that they moved.
_MOMENTUM = 0.95
# A new layer starts this far from the identity, where a symmetric state would leave it stuck.
_JITTER = 0.01
# The last layer gets this many times the sweeps of each earlier one.
_EARLY_SHARE = 10
_PIECE_NUMBERS, _CPU_PIECE_ROWS = 1 << 24, 1024
_MEASURED_AMPLITUDES = 1 << 19


@dataclass(frozen=True)
class Fitter:
    layers: int
    sweeps: int
    seed: int

    def __post_init__(self) -> None:
        checked_whole("layers", self.layers, 1, MAX_LAYERS)
        checked_whole("sweeps", self.sweeps, 1, 10**9)
        checked_whole("seed", self.seed, 0, 2**64 - 1)

    def piece_rows(self, size: int, device: torch.device) -> int:
        """How many states of this size to fit at a time. Raises if not even one has room."""
        qubits = size.bit_length() - 1
        # Measuring takes the most: the target, and two copies of a state in complex128.
        what, remedy = f"Fitting a state of {qubits} qubits", "Use fewer qubits."
        require_memory(64 * size, device, what, remedy)
        rows = max(1, _PIECE_NUMBERS // (size + 16 * angle_count(qubits, self.layers)))
        return min(rows, _CPU_PIECE_ROWS) if device.type == "cpu" else rows

    def __call__(
        self, states: torch.Tensor, progress: Callable[[float], object]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The angles and fidelities for the real parts of `states`. `progress` is told of each
        step, in rows."""
        targets = states.real.contiguous()
        qubits = targets.shape[1].bit_length() - 1
        if qubits == 1:
            angles = 2 * atan2(targets[:, 1:], targets[:, :1])
            progress(len(targets))
        else:
            angles = angles_of(self._gates(targets, qubits, progress), qubits).to(targets.dtype)
        step = max(1, _MEASURED_AMPLITUDES >> qubits)
        return angles, torch.cat(list(map(_fidelity, angles.split(step), targets.split(step))))

    def _gates(
        self, targets: torch.Tensor, qubits: int, progress: Callable[[float], object]
    ) -> torch.Tensor:
        """Add a layer at a time, each undoing what the others leave, and sweep over them all."""
        fit, rows = backend_for(targets.device).fit_staircases, len(targets)
        # Every row starts from the same numbers, so its place in the batch does not matter.
        starts = np.random.default_rng(self.seed).normal(
            0, _JITTER, (self.layers, qubits - 1, 2, 4)
        )
        starts[..., 0] += 1
        schedule = [-(-self.sweeps // _EARLY_SHARE)] * (self.layers - 1) + [self.sweeps]
        work = sum(layers * sweeps for layers, sweeps in enumerate(schedule, start=1))
        best, losses = targets.new_empty(rows, 0, 2, 4), targets.new_empty(rows)
        for layers, (start, sweeps) in enumerate(zip(starts, schedule, strict=True), start=1):
            stairs = torch.tensor(stairs_of(qubits, layers), device=targets.device)
            gates = torch.cat([best, targets.new_tensor(start).expand(rows, -1, -1, -1)], 1)
            fit(targets, gates, stairs, qubits - 1, losses)
            fit(targets, gates, stairs, 0, losses)
            best, previous, lowest = gates.clone(), gates.clone(), losses.clone()
            progress(rows * layers / work)
            for _ in range(sweeps - 1):
                # One operation at a time: a fused one rounds differently at a tensor's end.
                gates, previous = previous.sub_(gates).mul_(-_MOMENTUM).add_(gates), gates
                fit(targets, gates, stairs, 0, losses)
                # Momentum can overshoot, so each row keeps the best that it has had.
                torch.where((losses < lowest).view(-1, 1, 1, 1), gates, best, out=best)
                torch.minimum(losses, lowest, out=lowest)
                progress(rows * layers / work)
        return best


@lru_cache(maxsize=16)
def _loading_program(qubits: int, angles: int) -> Program:
    builder = Builder(qubits)
    for wires, place in circuit_gates(qubits, angles):
        if place is None:
            builder.x(wires[1], ((wires[0], 1),))
        else:
            builder.pauli_rotation(column(place), {wires[0]: "Y"})
    return builder.program(returns_state=True)


def _fidelity(angles: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Of the states that these very angles load, in double precision."""
    program = _loading_program(targets.shape[1].bit_length() - 1, angles.shape[1])
    loaded = states_of(program, angles.double(), torch.complex128, None).real
    wide = targets.double()
    fidelity: torch.Tensor = (loaded * wide).sum(1).square() / wide.square().sum(1)
    return fidelity.clamp(max=1).to(angles.dtype)
