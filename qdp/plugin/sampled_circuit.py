"""A bound tape with shots, ready to run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError

from qdp.backends.plan import Preparation
from qdp.engine.draws import Draws
from qdp.plugin.binding import Binding, StateInput
from qdp.plugin.circuit import Circuit, prepared_states
from qdp.plugin.embedding import Embedding
from qdp.plugin.estimator import AMPLITUDE, Estimator, Model
from qdp.plugin.instructions import Matrix
from qdp.plugin.lowering import Moves
from qdp.plugin.shift_rules import MATRIX, Uses, untied
from qdp.plugin.sources import Arguments


def postselects(binding: Binding) -> bool:
    nodes = (*binding.structure.nodes, *(binding.structure.noisy_nodes or ()))
    return any(isinstance(node, Matrix) and node.is_postselection for node in nodes)


def needs_pennylanes_shifts(binding: Binding) -> bool:
    """Whether the gradient is one that only PennyLane's own transform may know how to take."""
    sources, starts = binding.sources, {start.extra for start in binding.starts}
    _, uses = untied(binding.structure, None, len(sources.operands))
    arrays = [a for a, each in zip(sources.operands, uses, strict=True) if each.obstacle == MATRIX]
    arrays += [extra for index, extra in enumerate(sources.extras) if index not in starts]
    owned = filter(sources.xp.owns, arrays + binding.held_arrays)
    return postselects(binding) or any(map(qml.math.requires_grad, owned))


class SampledCircuit(Circuit):
    """It gives the results of each number of shots in turn."""

    def __init__(
        self,
        binding: Binding,
        validate: bool,
        moves: Moves | None,
        is_per_sample: Sequence[bool],
        exact: Callable[..., Circuit],
    ) -> None:
        """`exact` makes a Circuit of a Binding with no shots."""
        super().__init__(binding, validate, is_per_sample)
        assert binding.sampling is not None
        self._sampling, self._starts, self._exact = binding.sampling, binding.starts, exact
        self._postselects, sources = postselects(binding), binding.sources
        structure, self._uses = untied(binding.structure, moves, len(self._is_per_sample))
        self._picks = [self.xp.array(np.array(uses.slots, np.int64)) for uses in self._uses]
        self._batched_extras = [n in sources.batched_extras for n in range(len(sources.extras))]
        starts = []
        if self._starts:
            # The estimator is given the prepared states, so that it can shift their amplitudes.
            preparation = Preparation(len(structure.prepared_wires), 0j, False)
            structure = structure._replace(preparation=preparation)
            embedding = Embedding(preparation, False)
            starts = [StateInput(structure.prepared_wires, len(sources.extras), embedding)]
        readings = self._sampling.distributions
        self._inner = binding._replace(
            structure=structure, starts=starts, readings=readings, sampling=None
        )
        self._estimator: Estimator | None = None

    def _circuit(self, size: int, is_per_sample: tuple[bool, ...], validate: bool) -> Circuit:
        flags = is_per_sample[: len(self._uses)]
        return self._exact(self._inner._replace(batch_size=size), validate, None, flags)

    def evolve(self, arguments: Arguments) -> tuple[Any, Any, Any]:
        """The values are the draws' columns, and the states are the Draws."""
        xp, sampling, flags = self.xp, self._sampling, list(self._is_per_sample)
        layouts = self._layouts(arguments.angles, (self._size,))
        tables = [
            xp.pick(layout.flat(array), picks)
            for array, layout, picks in zip(arguments.angles, layouts, self._picks, strict=True)
        ]
        extras, is_complex = list(arguments.extras), False
        if self._starts:
            states = prepared_states(self, self._starts, extras, self._validate)
            is_complex = not all(start.is_real(xp, extras) for start in self._starts)
            flags.append(states.ndim == 2)
            states = states.reshape((-1, states.shape[-1]))[:, : self._amplitudes(extras)]
            tables.append(xp.as_real(states) if is_complex else xp.real(states))
        flags += self._batched_extras
        for start in self._starts:
            extras[start.extra], flags[len(tables) + start.extra] = None, False
        if self._estimator is None:
            count = int(tables[-1].shape[-1]) if self._starts else 0
            uses = self._uses + [Uses(tuple(range(count)), (AMPLITUDE,) * count)] * bool(count)
            generator = sampling.settings.generator
            model = Model(uses, bool(count), is_complex, sampling.draws, generator, self._circuit)
            self._estimator = Estimator(model, self._size, tuple(flags), self._validate)
        key = None if sampling.settings.key is None else xp.array(sampling.settings.key)
        arrays = (*tables, *extras, key)
        if not self._postselects:
            return self._estimator(arrays), sampling.draws, None
        probabilities, survival = self._estimator.probabilities(arrays)
        draws = sampling.draws if sampling.settings.fills_shots else self._surviving(survival)
        return self._estimator.drawn(probabilities, key, draws), draws, survival

    def _amplitudes(self, extras: Sequence[Any]) -> int | None:
        """How many of the prepared state's can be other than zero."""
        (_, extra, embedding), *others = self._starts
        return None if others or embedding.preparation.pad_with else extras[extra].shape[-1]

    def _surviving(self, survival: Any) -> Draws:
        settings, draws = self._sampling.settings, self._sampling.draws
        if not self.xp.is_concrete(survival):
            raise DeviceError(
                'jit needs a fixed number of shots. Pass postselect_mode="fill-shots".'
            )
        if self.batch_size is not None:
            raise DeviceError(
                "postselection would leave each sample of the batch its own number of shots. "
                'Pass postselect_mode="fill-shots", or use qml.transforms.broadcast_expand.'
            )
        generator = settings.generator()
        if settings.key is not None:
            generator = np.random.default_rng([*np.asarray(settings.key), 0, 1])
        counts = generator.binomial(draws.shots, min(1.0, float(survival[0]))).tolist()
        if 0 in counts:
            raise DeviceError(
                'no shot passed postselection. Use more shots, or postselect_mode="fill-shots".'
            )
        return draws._replace(shots=tuple(counts))

    def read(self, values: Any, states: Any, arguments: Arguments) -> list[Any]:
        draws, estimates, results, start = states, self._sampling.estimates, [], 0
        for shots in draws.shots:
            widths, parts = [tally.width(shots) for tally in draws.tallies], []
            for width in (sum(widths[:estimates]), *widths[estimates:]):
                parts.append(
                    values if width == values.shape[1] else values[:, start : start + width]
                )
                start += width
            results += super().read(parts[0], parts[1:], arguments)
        return results
