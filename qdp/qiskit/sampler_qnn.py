"""`qdp.qiskit.SamplerQNN`."""

import math
from collections.abc import Callable, Hashable
from copy import copy
from typing import Any

import numpy as np
from qiskit_machine_learning import QiskitMachineLearningError, neural_networks

from qdp.engine.framework import Framework
from qdp.qiskit.network import EngineNetwork, Function
from qdp.qiskit.sampler import Sampler
from qdp.qiskit.simulation import Chances
from qdp.qiskit.translation.outline import Outline

_MOST_MATRIX_ENTRIES = 1 << 16


class SamplerQNN(EngineNetwork, neural_networks.SamplerQNN):
    """Qiskit Machine Learning's `SamplerQNN`, with the same arguments and adjoint gradients.

    It runs on the engine: exactly with no `sampler`, and with a `qdp.qiskit.Sampler` on that one's
    shots and noise. Shots have gradients by parameter shift. Any other sampler, and any `gradient`,
    is used as Qiskit uses it.
    """

    __module__ = "qdp.qiskit"  # For pickles.

    def __init__(
        self,
        *,
        circuit: Any,
        sampler: Any = None,
        input_params: Any = None,
        weight_params: Any = None,
        sparse: bool = False,
        interpret: Callable[[int], Any] | None = None,
        output_shape: Any = None,
        gradient: Any = None,
        input_gradients: bool = False,
        pass_manager: Any = None,
    ) -> None:
        super().__init__(
            circuit=circuit,
            sampler=sampler,
            input_params=input_params,
            weight_params=weight_params,
            sparse=sparse,
            interpret=interpret,
            output_shape=output_shape,
            gradient=gradient,
            input_gradients=input_gradients,
            pass_manager=pass_manager,
        )
        self._note_defaults(sampler, gradient)

    @property
    def _primitive(self) -> Any:
        return self.sampler

    @property
    def _has_our_primitive(self) -> bool:
        return isinstance(self.sampler, Sampler) and type(self.sampler).run is Sampler.run

    def _key(self) -> Hashable:
        return self._interpret, self._output_shape

    def _measures_the_device(self) -> bool:
        """Whether the circuit was transpiled first, and then had every qubit measured."""
        circuit = self._circuit
        if circuit.layout is None or circuit.num_clbits != circuit.num_qubits:
            return False
        pairs = ((*item.qubits, *item.clbits) for item in circuit.data if item.name == "measure")
        numbers = [tuple(circuit.find_bit(bit).index for bit in pair) for pair in pairs]
        return sorted(numbers) == [(number, number) for number in range(circuit.num_qubits)]

    def _clbits(self) -> list[int]:
        """Those that make up the number which `interpret` is given, least significant first."""
        circuit = self._circuit
        if self._measures_the_device():
            return list(circuit.layout.final_index_layout(filter_ancillas=True))
        registers = [each for each in circuit.cregs if each.name == "meas"] or circuit.cregs
        bits = [bit for each in registers for bit in each] or circuit.clbits
        return [circuit.find_bit(bit).index for bit in bits]

    def _postprocess(self, num_samples: int, result: Any) -> Any:
        """The parent undoes the layout even where the transpiler has moved the measurements too."""
        network = copy(self)
        network._org_circuit = self._org_circuit if self._measures_the_device() else None
        return neural_networks.SamplerQNN._postprocess(network, num_samples, result)

    def _make_function(self, outline: Outline, xp: Framework) -> Function:
        is_ours, clbits = self._has_our_primitive, self._clbits()
        shots, seed = (self.sampler.default_shots, self.sampler.seed) if is_ours else (None, None)
        chances = Chances(outline, xp, clbits, True, shots, seed)
        add_up = _adding_up(xp, self._outputs_of(chances), math.prod(self.output_shape))
        return Function(lambda *given: add_up(chances(*given)), chances.most_rows, bool(shots))

    def _outputs_of(self, chances: Chances) -> np.ndarray:
        """For each outcome, the place of its output once those are flattened."""
        outcomes = np.arange(1 << chances.bits).astype(int if len(chances.places) < 63 else object)
        numbers = 0 * outcomes
        for bit, place in enumerate(chances.places):
            numbers += 0 if place is None else (outcomes >> place & 1) << bit
        shape = tuple(self.output_shape)
        indices = np.array([self._interpret(number) for number in numbers.tolist()])
        indices = indices.reshape(len(numbers), -1)
        is_bad: Any = np.ones(len(numbers), bool)
        if indices.shape[1] == len(shape) and indices.dtype.kind in "biu":
            is_bad = ((indices >= shape) | (indices < np.negative(shape))).any(1)
        for place in np.flatnonzero(is_bad)[:1]:
            raise QiskitMachineLearningError(
                f"the outcome {numbers[place]} is interpreted as {indices[place].tolist()}, which "
                f"is no index of the output shape {shape}. Pass an interpret and an output_shape "
                "that cover every outcome."
            )
        found: Any = np.ravel_multi_index(tuple(indices.T.astype(int)), shape, "wrap")
        return np.asarray(found)


def _adding_up(xp: Framework, targets: np.ndarray, count: int) -> Callable[[Any], Any]:
    """From (rows, outcomes) to (rows, count), where outcome n adds to column targets[n]."""
    if np.array_equal(targets, np.arange(count)):
        return lambda chances: chances
    if len(targets) * count <= _MOST_MATRIX_ENTRIES:
        matrix = xp.array((targets[:, None] == np.arange(count)).astype(float))
        return lambda chances: xp.matmul(chances, matrix)
    # Row c of `picks` lists the outcomes of column c, and then a spare zero as often as it must.
    order, sizes = np.argsort(targets, kind="stable"), np.bincount(targets, minlength=count)
    table = np.full((count, sizes.max()), len(targets))
    table[np.arange(sizes.max()) < sizes[:, None]] = order
    picks = xp.array(table.ravel())

    def add_up(chances: Any) -> Any:
        padded = xp.concatenate([chances, 0 * chances[:, :1]], -1)
        return xp.pick(padded, picks).reshape((len(chances), *table.shape)).sum(-1)

    return add_up
