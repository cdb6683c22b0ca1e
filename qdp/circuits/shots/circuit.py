"""A circuit with shots, ready to run."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qdp.circuits.circuit import Binding, Circuit, Stage
from qdp.circuits.matrix_steps import surviving
from qdp.circuits.shots.estimator import Estimator, Model
from qdp.circuits.shots.readings import Sampling
from qdp.circuits.shots.shift_rules import ENTRY, Uses, untied
from qdp.circuits.sources import Arguments
from qdp.circuits.starts import Embedding, Start
from qdp.circuits.structure import Matrix, Structure
from qdp.engine.draws import Draws
from qdp.engine.evaluation import Evaluation

# The axes of the arrays that the framework applies, and whose entries can be shifted.
_AXES = {"dense": 2, "diagonal": 1, "preparation": 1}


def _matrix_steps(structure: Structure) -> list[Matrix]:
    return [node for node in structure.nodes if isinstance(node, Matrix)]


def postselects(binding: Binding) -> bool:
    return any(step.is_postselection for step in _matrix_steps(binding.structure))


class SampledCircuit(Circuit):
    """It gives the results of each number of shots in turn. Its values are the draws' columns, and
    its states are the Draws."""

    def __init__(self, binding: Binding, validate: bool) -> None:
        super().__init__(binding, validate)
        self._sampling: Sampling = binding.sampling
        self._starts, self._postselects = binding.starts, postselects(binding)
        sources = binding.sources
        structure, self._uses = untied(binding.structure)
        steps, self._settings = _matrix_steps(structure), sources.settings
        self._batched_arrays = sources.batched_arrays
        self._matrices = {
            step.array: tuple(sources.arrays[step.array].shape[-_AXES[step.form] :])
            for step in steps
            if step.form in _AXES and step.array not in sources.constant_arrays
        }
        self._fixed_arrays = {step.array for step in steps} - self._matrices.keys()
        # A postselection only projects, so that the probabilities sum to the chance of passing.
        structure = structure.with_nodes(Matrix, lambda step: step._replace(is_postselection=False))
        # The estimator is given the prepared states, so that it can shift their amplitudes.
        starts = [
            Start(wires, place, Embedding.as_given(len(wires)))
            for place, (wires, *_) in enumerate(self._starts, len(sources.arrays))
        ]
        if len(starts) == 1:
            structure = structure._replace(preparation=starts[0].embedding.preparation)
        self._exact = binding._replace(
            circuits=binding.circuits[1:],
            structure=structure,
            starts=starts,
            readings=self._sampling.distributions,
            reading_bytes=0,
        )
        self._estimator: Estimator | None = None

    def _circuit(self, size: int, is_per_sample: tuple[bool, ...], validate: bool) -> Circuit:
        flags = is_per_sample[: len(self._uses)]
        return self._exact._replace(batch_size=size, is_per_sample=flags).circuit(validate)

    def stages(self, arguments: Arguments) -> list[Stage]:
        layouts = self._layouts(arguments, (self._size,))
        angles = [Evaluation(self.xp, self.dtype, u.angles, layouts) for u in self._uses]
        return [lambda _, given: [each(given.angles) for each in angles], self._drawn]

    def _drawn(self, angles: list[Any], arguments: Arguments) -> tuple[Any, Any]:
        xp, sampling, settings = self.xp, self._sampling, self._settings
        tables, flags = self._tables(angles, arguments.arrays)
        places = range(len(arguments.arrays))
        fixed = [arguments.arrays[n] if n in self._fixed_arrays else None for n in places]
        flags += [n in self._fixed_arrays and n in self._batched_arrays for n in places]
        arrays = (*tables, *fixed, settings.key_in(xp))

        def estimator(draws: Draws) -> Estimator:
            widths = [int(table.shape[-1]) for table in tables[len(self._uses) :]]
            uses = self._uses + [Uses((), (ENTRY,) * width) for width in widths]
            states = [not start.is_real(xp, arguments.arrays) for start in self._starts]
            model = Model(
                uses, self._matrices, states, draws, sampling.numbers, settings, self._circuit
            )
            return Estimator(model, self._size, tuple(flags), self._validate)

        if self._estimator is None:
            self._estimator = estimator(sampling.draws)
        if self._postselects:
            return self._postselected(self._estimator, estimator, arrays)
        return self._estimator(arrays), sampling.draws

    def _tables(self, angles: list[Any], arrays: Sequence[Any]) -> tuple[list[Any], list[bool]]:
        """All that can be shifted, as the estimator takes it, and which of it differs by sample."""
        xp, tables = self.xp, list(angles)
        flags = [any(self._is_per_sample[n - 1] for n in u.angles[0].operands) for u in self._uses]
        for place, shape in self._matrices.items():
            # The product leaves no lazy conjugate, whose parts torch cannot view.
            matrices = xp.cast(arrays[place], self.dtype) * 1
            tables.append(xp.as_real(matrices.reshape((-1, math.prod(shape)))))
            flags.append(place in self._batched_arrays)
        for start in self._starts:
            features, embedding = arrays[start.array], start.embedding
            states = embedding.states(xp, features, self.dtype, self._validate)
            flags.append(states.ndim == 2)
            # Only these amplitudes can be other than zero.
            width = None if embedding.preparation.pad_with else features.shape[-1]
            states = states.reshape((-1, states.shape[-1]))[:, :width]
            tables.append(xp.real(states) if start.is_real(xp, arrays) else xp.as_real(states))
        return tables, flags

    def _postselected(
        self, plain: Estimator, estimator: Callable[[Draws], Estimator], arrays: Sequence[Any]
    ) -> tuple[Any, Draws]:
        """An estimate is a ratio, which has no shift rule. Its two parts each have one."""
        xp, draws, settings = self.xp, self._sampling.draws, self._settings
        joint = plain.probabilities(arrays)
        chance = joint[:, : 1 << draws.group_bits[0]].sum(1)
        joint, chance = surviving(xp, joint, chance, plain.has_amplitudes, self._validate)
        draws = draws if settings.fills_shots else self._surviving(chance)
        values = plain.drawn(joint / chance[:, None], arrays[-1], draws)
        chance = xp.cast(chance, xp.dtype_of(values))[:, None]
        slopes = estimator(draws._replace(gives_sum=True))
        (parts,) = xp.apply(slopes, (xp.concatenate([values * chance, chance], -1), *arrays))
        ratios = parts[:, :-1] / parts[:, -1:]
        # The values stay as they were drawn, to the bit.
        return values + (ratios - xp.detach(ratios)), draws

    def _surviving(self, survival: Any) -> Draws:
        settings, draws = self._settings, self._sampling.draws
        if not self.xp.is_concrete(survival):
            raise settings.error(
                'jit needs a fixed number of shots. Pass postselect_mode="fill-shots".'
            )
        if self.batch_size is not None:
            raise settings.error(
                "postselection would leave each sample of the batch its own number of shots. "
                'Pass postselect_mode="fill-shots", or use qml.transforms.broadcast_expand.'
            )
        key = None if settings.key is None else np.append(settings.key, [0, 1])
        generator = settings.generator_for(key)
        counts = generator.binomial(draws.shots, min(1.0, float(survival[0]))).tolist()
        if 0 in counts:
            raise settings.error(
                'no shot passed postselection. Use more shots, or postselect_mode="fill-shots".'
            )
        return draws._replace(shots=tuple(counts))

    def read(self, values: Any, states: Any, arguments: Arguments) -> list[Any]:
        draws, estimates, results, start = states, self._sampling.estimates, [], 0
        for shots in draws.shots:
            widths, parts = [tally.width(shots) for tally in draws.tallies], []
            for width in (sum(widths[:estimates]), *widths[estimates:]):
                is_all = width == values.shape[1]
                parts.append(values if is_all else values[:, start : start + width])
                start += width
            results += super().read(parts[0], parts[1:], arguments)
        return results
