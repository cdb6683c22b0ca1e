"""`qdp.qiskit.Sampler`."""

import math
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from qiskit.primitives import BaseSamplerV2, BitArray, DataBin, SamplerPubResult
from qiskit.primitives.containers.sampler_pub import SamplerPub

from qdp.backends.devices import CPU
from qdp.backends.memory import require_memory
from qdp.frameworks.numpy import numpy
from qdp.qiskit.primitives import Job, Primitive, batches_of
from qdp.qiskit.simulation import Chances
from qdp.qiskit.translation.outline import Outline


class Sampler(Primitive, BaseSamplerV2):
    """Stands in for `StatevectorSampler`, and runs all the rows of a circuit at once.

    Args:
        default_shots: The number of shots, where a pub or a call gives none. With `None`, a network
            or a kernel on this sampler takes exact probabilities.
        seed: An integer or a NumPy generator. As in Qiskit, an integer gives every row the same
            random numbers, and a generator gives each its own.
        noise_model: Aer's `NoiseModel`, readout error included.
    """

    __module__ = "qdp.qiskit"  # For pickles.

    def __init__(
        self, *, default_shots: int | None = 1024, seed: Any = None, noise_model: Any = None
    ) -> None:
        is_count = isinstance(default_shots, int | np.integer) and default_shots > 0
        if not (is_count or default_shots is None):
            raise ValueError(f"default_shots must be a positive integer, not {default_shots!r}.")
        super().__init__(seed, noise_model)
        self._default_shots = default_shots

    @property
    def default_shots(self) -> int | None:
        return self._default_shots

    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> Job:
        """Each pub is `(circuit, parameter_values, shots)`, as in Qiskit."""
        shots = self._default_shots if shots is None else shots
        coerced = [SamplerPub.coerce(pub, shots) for pub in pubs]
        if any(pub.shots is None for pub in coerced):
            raise ValueError("this Sampler has no default_shots, so run() needs shots=.")
        if not all(pub.circuit.cregs for pub in coerced):
            message = "a circuit has no classical registers, so its result is empty. Measure it."
            warnings.warn(message, UserWarning, stacklevel=2)
        return Job(lambda: self._results(coerced))

    def _results(self, pubs: list[SamplerPub]) -> list[SamplerPubResult]:
        results = list[Any]([None] * len(pubs))
        keys = (pub.circuit.num_clbits for pub in pubs)
        for outline, count, members, rows in batches_of(pubs, self._noise_model, keys):
            simulation = _simulation(outline, count)
            chances = (row for block in simulation.blocks(rows) for row in block)
            for member in members:
                results[member] = self._result(pubs[member], simulation, chances)
        return results

    def _result(self, pub: SamplerPub, simulation: Chances, chances: Iterator[Any]) -> Any:
        """Takes the pub's rows from `chances`."""
        circuit, shots = pub.circuit, pub.shots
        registers = {r.name: [circuit.find_bit(bit).index for bit in r] for r in circuit.cregs}
        shapes = {name: (shots, -(-len(clbits) // 8)) for name, clbits in registers.items()}
        needed = pub.size * sum(map(math.prod, shapes.values())) + shots * (
            32 + 2 * circuit.num_clbits
        )
        require_memory(needed, CPU, f"{shots} shots of {pub.size} row(s)", "Use fewer shots.")
        arrays = {name: np.empty((pub.size, *shape), np.uint8) for name, shape in shapes.items()}
        for row in range(pub.size):
            bits = _drawn(next(chances), simulation, shots, np.random.default_rng(self._seed))
            for name, clbits in registers.items():
                arrays[name][row] = np.packbits(bits[clbits], 0, "little")[::-1].T
        data = {
            name: BitArray(array.reshape(*pub.shape, *shapes[name]), len(registers[name]))
            for name, array in arrays.items()
        }
        metadata = {"shots": shots, "circuit_metadata": circuit.metadata}
        return SamplerPubResult(DataBin(**data, shape=pub.shape), metadata=metadata)


def _drawn(chances: np.ndarray, simulation: Chances, shots: int, generator: Any) -> np.ndarray:
    """(clbits, shots). It takes the random numbers that `StatevectorSampler` does, and so from
    the same seed gives the same shots."""
    outcomes = generator.choice(len(chances), shots, p=chances)
    bits = np.zeros((len(simulation.places), shots), bool)
    for clbit, place in enumerate(simulation.places):
        if place is not None:
            bits[clbit] = outcomes >> place & 1
        if misreading := simulation.misreadings[clbit]:
            bits[clbit] ^= generator.random(shots) < np.where(bits[clbit], *misreading[::-1])
    return bits


@lru_cache(maxsize=64)
def _simulation(outline: Outline, clbits: int) -> Chances:
    return Chances(outline, numpy(), range(clbits), False)
