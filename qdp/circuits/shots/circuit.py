"""A bound tape with shots, ready to run."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pennylane.exceptions import DeviceError

from qdp.backends.plan import Preparation
from qdp.circuits.circuit import Circuit, prepared_states
from qdp.circuits.matrix_steps import surviving
from qdp.circuits.pure.lowering import Moves
from qdp.circuits.shots.draws import Draws
from qdp.circuits.shots.estimator import Estimator, Model
from qdp.circuits.shots.shift_rules import ENTRY, Uses, untied
from qdp.circuits.sources import Arguments
from qdp.circuits.structure import Matrix, Structure
from qdp.pennylane.binding import Binding, StateInput
from qdp.pennylane.embedding import Embedding

# The axes of the arrays that the framework applies, and whose entries can be shifted.
_AXES = {"dense": 2, "diagonal": 1, "preparation": 1}


def _matrix_steps(structure: Structure) -> list[Matrix]:
    nodes = (*structure.nodes, *(structure.noisy_nodes or ()))
    return [node for node in nodes if isinstance(node, Matrix)]


def postselects(binding: Binding) -> bool:
    return any(step.is_postselection for step in _matrix_steps(binding.structure))


def _unnormalised(structure: Structure) -> Structure:
    """Its postselections only project, so its probabilities sum to the chance of passing."""

    def projections(nodes: Any) -> Any:
        return nodes and tuple(
            node._replace(is_postselection=False) if isinstance(node, Matrix) else node
            for node in nodes
        )

    return structure._replace(
        nodes=projections(structure.nodes), noisy_nodes=projections(structure.noisy_nodes)
    )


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
        steps = _matrix_steps(structure)
        self._batched_extras = sources.batched_extras
        self._matrices = {
            step.extra: tuple(sources.extras[step.extra].shape[-_AXES[step.form] :])
            for step in steps
            if step.form in _AXES and step.extra not in sources.constant_extras
        }
        self._fixed_extras = {step.extra for step in steps} - self._matrices.keys()
        structure = _unnormalised(structure) if self._postselects else structure
        starts = []
        if self._starts:
            # The estimator is given the prepared states, so that it can shift their amplitudes.
            preparation = Preparation(len(structure.prepared_wires), 0j, False)
            structure = structure._replace(preparation=preparation)
            embedding = Embedding(preparation, False)
            starts = [StateInput(structure.prepared_wires, len(sources.extras), embedding)]
        readings = self._sampling.distributions
        self._inner = binding._replace(
            structure=structure, starts=starts, readings=readings, sampling=None, reading_bytes=0
        )
        self._estimator: Estimator | None = None

    def _circuit(self, size: int, is_per_sample: tuple[bool, ...], validate: bool) -> Circuit:
        flags = is_per_sample[: len(self._uses)]
        return self._exact(self._inner._replace(batch_size=size), validate, None, flags)

    def evolve(self, arguments: Arguments) -> tuple[Any, Any]:
        """The values are the draws' columns, and the states are the Draws."""
        xp, sampling = self.xp, self._sampling
        tables, flags = self._tables(arguments)
        places = range(len(arguments.extras))
        extras = [arguments.extras[n] if n in self._fixed_extras else None for n in places]
        flags += [n in self._fixed_extras and n in self._batched_extras for n in places]
        key = (
            xp.unseeded_key() if sampling.settings.key is None else xp.array(sampling.settings.key)
        )
        arrays = (*tables, *extras, key)

        def estimator(draws: Draws) -> Estimator:
            widths = [int(table.shape[-1]) for table in tables[len(self._uses) :]]
            uses = self._uses + [Uses(range(width), (ENTRY,) * width) for width in widths]
            states = bool(self._starts), self._starts_complex(arguments.extras)
            generator = sampling.settings.generator
            model = Model(uses, self._matrices, *states, draws, generator, self._circuit)
            return Estimator(model, self._size, tuple(flags), self._validate)

        if self._estimator is None:
            self._estimator = estimator(sampling.draws)
        if self._postselects:
            return self._postselected(self._estimator, estimator, arrays)
        return self._estimator(arrays), sampling.draws

    def _tables(self, arguments: Arguments) -> tuple[list[Any], list[bool]]:
        """All that can be shifted, as the estimator takes it, and which of it differs by sample."""
        xp, extras, flags = self.xp, arguments.extras, list(self._is_per_sample)
        layouts = self._layouts(arguments.angles, (self._size,))
        tables = [
            xp.pick(layout.flat(array), picks)
            for array, layout, picks in zip(arguments.angles, layouts, self._picks, strict=True)
        ]
        for place, shape in self._matrices.items():
            # The product leaves no lazy conjugate, whose parts torch cannot view.
            matrices = xp.cast(extras[place], self.dtype) * 1
            tables.append(xp.as_real(matrices.reshape((-1, math.prod(shape)))))
            flags.append(place in self._batched_extras)
        if self._starts:
            states = prepared_states(self, self._starts, extras, self._validate)
            flags.append(states.ndim == 2)
            states = states.reshape((-1, states.shape[-1]))[:, : self._amplitudes(extras)]
            tables.append(xp.as_real(states) if self._starts_complex(extras) else xp.real(states))
        return tables, flags

    def _starts_complex(self, extras: Sequence[Any]) -> bool:
        return not all(start.is_real(self.xp, extras) for start in self._starts)

    def _postselected(
        self, plain: Estimator, estimator: Callable[[Draws], Estimator], arrays: Sequence[Any]
    ) -> tuple[Any, Draws]:
        """An estimate is a ratio, which has no shift rule. Its two parts each have one."""
        xp, draws, settings = self.xp, self._sampling.draws, self._sampling.settings
        joint = plain.probabilities(arrays)
        chance = joint[:, : 1 << draws.group_bits[0]].sum(1)
        joint, chance = surviving(xp, joint, chance, settings.is_mixed, self._validate)
        draws = draws if settings.fills_shots else self._surviving(chance)
        values = plain.drawn(joint / chance[:, None], arrays[-1], draws)
        chance = xp.cast(chance, xp.dtype_of(values))[:, None]
        slopes = estimator(draws._replace(gives_sum=True))
        parts = xp.with_slopes(xp.concatenate([values * chance, chance], -1), slopes, arrays)
        ratios = parts[:, :-1] / parts[:, -1:]
        # The values stay as they were drawn, to the bit.
        return values + (ratios - xp.detach(ratios)), draws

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
