"""Which kind of Circuit runs a bound tape."""

from collections.abc import Sequence

from qdp.circuits.circuit import Circuit, PureCircuit
from qdp.circuits.mixed.circuit import NoisyCircuit
from qdp.circuits.pure.lowering import Moves
from qdp.circuits.shots.circuit import SampledCircuit
from qdp.pennylane.binding import Binding


def circuit_for(
    binding: Binding,
    validate: bool,
    moves: Moves | None = None,
    is_per_sample: Sequence[bool] | None = None,
) -> Circuit:
    """A tracer `moves` the angles into fewer operands, and says which of those are batched."""
    if is_per_sample is None:
        is_per_sample = binding.sources.is_per_sample
    if binding.sampling is not None:
        return SampledCircuit(binding, validate, moves, is_per_sample, circuit_for)
    kind = PureCircuit if binding.structure.noisy_nodes is None else NoisyCircuit
    return kind(binding, validate, moves, is_per_sample)
