"""What the two networks share: running on the engine where they may, and whole Jacobians."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from autograd import make_jvp, make_vjp
from qiskit_machine_learning import QiskitMachineLearningError
from qiskit_machine_learning.neural_networks import NeuralNetwork

from qdp.engine.framework import Framework
from qdp.frameworks.numpy import autograd, numpy
from qdp.qiskit.simulation import numbered_from, parts_of
from qdp.qiskit.translation.noise import Noise
from qdp.qiskit.translation.outline import Outline, outline_of


class Function(NamedTuple):
    """A network in one framework. `run` is called as a Simulation is, with the inputs and weights,
    and gives (rows, outputs)."""

    run: Callable[[Sequence[Any], int], Any]
    most_rows: int
    has_shots: bool = False


class _Translation(NamedTuple):
    primitive: Any
    noise: Noise | None
    key: Hashable
    outline: Outline
    functions: dict[Framework, Function]


class EngineNetwork(NeuralNetwork):
    """It comes before one of Qiskit's networks among a class's bases."""

    _translation: _Translation | None = None

    def _reparameterize_circuit(self, circuit: Any, inputs: Any = None, weights: Any = None) -> Any:
        """The parent's renaming misses the definitions within annotated gates, so the engine takes
        the circuit as it was."""
        self._given_circuit = circuit.copy()
        self._groups = tuple(self._input_params), tuple(self._weight_params)
        return super()._reparameterize_circuit(circuit, inputs, weights)

    def _note_defaults(self, primitive: Any, gradient: Any) -> None:
        """Call it with the arguments, once the parent has filled in those that were None."""
        self._default_primitive = self._primitive if primitive is None else None
        self._default_gradient = self.gradient if gradient is None else None

    @property
    @abstractmethod
    def _primitive(self) -> Any: ...

    @property
    @abstractmethod
    def _has_our_primitive(self) -> bool: ...

    @abstractmethod
    def _key(self) -> Hashable:
        """All else that `_make_function` reads, and that a user could change."""

    @abstractmethod
    def _make_function(self, outline: Outline, xp: Framework) -> Function: ...

    def _with_noise(self, xp: Framework, outputs: Any) -> Any:
        return outputs

    @property
    def _runs_on_engine(self) -> bool:
        return self._has_our_primitive or self._primitive is self._default_primitive

    @property
    def _differentiates_on_engine(self) -> bool:
        return self._runs_on_engine and self.gradient is self._default_gradient

    def _function(self, xp: Framework) -> Function:
        known, primitive, key = self._translation, self._primitive, self._key()
        is_current = known and known.primitive is primitive and known.key == key
        if known is None or not is_current or (known.noise and not known.noise.is_current()):
            model = primitive.noise_model if self._has_our_primitive else None
            noise = None if model is None else Noise(model)
            outline = outline_of(self._given_circuit, noise)._replace(groups=self._groups)
            known = self._translation = _Translation(primitive, noise, key, outline, {})
        if xp not in known.functions:
            known.functions[xp] = self._make_function(known.outline, xp)
        return known.functions[xp]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_translation"}

    def _arrays(self, inputs: Any, weights: Any) -> tuple[np.ndarray, np.ndarray]:
        counts = {"input_data": self.num_inputs, "weights": self.num_weights}
        for (name, count), given in zip(counts.items(), (inputs, weights), strict=True):
            if count and given is None:
                raise QiskitMachineLearningError(f"{name} is None, but must have {count} values.")
        return np.empty((1, 0)) if inputs is None else inputs, np.ravel(
            weights if self.num_weights else []
        )

    def _forward(self, input_data: Any, weights: Any) -> Any:
        if not self._runs_on_engine:
            return super()._forward(input_data, weights)
        (inputs, weights), function = self._arrays(input_data, weights), self._function(numpy())
        outputs = np.empty((len(inputs), int(np.prod(self.output_shape))))
        for part in parts_of(len(inputs), function.most_rows):
            with numbered_from(part.start):
                outputs[part] = function.run([inputs[part], weights], part.stop - part.start)
        return self._shaped(self._with_noise(numpy(), outputs))

    def _backward(self, input_data: Any, weights: Any) -> Any:
        if not self._differentiates_on_engine:
            return super()._backward(input_data, weights)
        arrays, counts = self._arrays(input_data, weights), (self.num_inputs, self.num_weights)
        wanted = [n for n in (0, 1) if counts[n] and (n or self.input_gradients)]
        size, outputs = len(arrays[0]), int(np.prod(self.output_shape))
        jacobians = {n: np.empty((size, outputs, counts[n])) for n in wanted}
        function = self._function(autograd())
        for part in parts_of(size if wanted else 0, function.most_rows):
            # With a copy of the weights in each row, one pass gives every row's gradient.
            rows = [arrays[0][part], np.tile(arrays[1], (part.stop - part.start, 1))]
            with numbered_from(part.start):
                _fill_in(function, rows, {n: whole[part] for n, whole in jacobians.items()})
        return tuple(self._shaped(jacobians[n]) if n in wanted else None for n in (0, 1))

    def _shaped(self, array: np.ndarray) -> Any:
        array = array.reshape(len(array), *self.output_shape, *array.shape[2:])
        if not self.sparse:
            return array
        from sparse import COO

        return COO.from_numpy(array)


def _fill_in(function: Function, rows: list[np.ndarray], jacobians: dict[int, np.ndarray]) -> None:
    """Each Jacobian is (rows, outputs, values), by the array of that number. They take a pass for
    each output, or for each value if those are fewer."""
    size, given = len(rows[0]), [rows[n] for n in jacobians]
    outputs = next(iter(jacobians.values())).shape[1]

    def run(arrays: Any) -> Any:
        changed = {n: arrays[place] for place, n in enumerate(jacobians)}
        return function.run([changed.get(n, array) for n, array in enumerate(rows)], size)

    if function.has_shots or outputs <= sum(array.shape[1] for array in given):
        pull, _ = make_vjp(run)(given)
        for output in range(outputs):
            cotangent = np.zeros((size, outputs))
            cotangent[:, output] = 1
            for jacobian, gradient in zip(jacobians.values(), pull(cotangent), strict=True):
                jacobian[:, output] = gradient
        return
    for place, jacobian in enumerate(jacobians.values()):
        for column in range(jacobian.shape[2]):
            tangents = list(map(np.zeros_like, given))
            tangents[place][:, column] = 1
            jacobian[:, :, column] = make_jvp(run)(given)(tangents)[1]
