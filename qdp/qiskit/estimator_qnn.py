"""`qdp.qiskit.EstimatorQNN`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from qiskit.primitives import ObservablesArray
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit_machine_learning import QiskitMachineLearningError, neural_networks

from qdp.engine.framework import Framework
from qdp.qiskit.estimator import Estimator
from qdp.qiskit.network import EngineNetwork, Function
from qdp.qiskit.simulation import Means
from qdp.qiskit.translation.observables import terms_of
from qdp.qiskit.translation.outline import Outline


class EstimatorQNN(EngineNetwork, neural_networks.EstimatorQNN):
    """Qiskit Machine Learning's `EstimatorQNN`, with the same arguments and adjoint gradients.

    It runs on the engine with no `estimator`, or with a `qdp.qiskit.Estimator`. With one of those,
    `default_precision` is the estimator's own unless it is given. Any other estimator, and any
    `gradient`, is used as Qiskit uses it.
    """

    __module__ = "qdp.qiskit"  # For pickles.

    def __init__(
        self,
        *,
        circuit: Any,
        estimator: Any = None,
        observables: Any = None,
        input_params: Any = None,
        weight_params: Any = None,
        gradient: Any = None,
        input_gradients: bool = False,
        default_precision: float | None = None,
        pass_manager: Any = None,
    ) -> None:
        if default_precision is not None and not default_precision >= 0:
            raise ValueError(f"default_precision must be 0 or more, not {default_precision!r}.")
        super().__init__(
            circuit=circuit,
            estimator=estimator,
            observables=observables,
            input_params=input_params,
            weight_params=weight_params,
            gradient=gradient,
            input_gradients=input_gradients,
            pass_manager=pass_manager,
            **({} if default_precision is None else {"default_precision": default_precision}),
        )
        self._note_defaults(estimator, gradient)
        self._has_precision = default_precision is not None
        # The parent would measure the first qubits, wherever the transpiler has put the user's.
        layout, count = self._circuit.layout, self.num_virtual_qubits
        if layout is not None and observables is None:
            self._observables = (SparsePauliOp("Z" * count).apply_layout(layout),)
        elif layout is not None and circuit.layout is None:
            sums = map(ObservablesArray.coerce_observable, self._observables)
            self._observables = tuple(
                SparsePauliOp.from_sparse_observable(
                    each.apply_layout(layout) if each.num_qubits == count else each
                )
                for each in sums
            )

    @property
    def default_precision(self) -> float:
        """The precision that is asked of the estimator."""
        is_its_own = self._has_our_primitive and not self._has_precision
        return float(self.estimator.default_precision if is_its_own else self._default_precision)

    @property
    def _primitive(self) -> Any:
        return self.estimator

    @property
    def _has_our_primitive(self) -> bool:
        return isinstance(self.estimator, Estimator) and type(self.estimator).run is Estimator.run

    def _key(self) -> Hashable:
        return tuple(map(_contents, self._observables))

    def _make_function(self, outline: Outline, xp: Framework) -> Function:
        sums = list(map(ObservablesArray.coerce_observable, self._observables))
        for number, each in enumerate(sums):
            if each.num_qubits != self._circuit.num_qubits:
                raise QiskitMachineLearningError(
                    f"observable {number} is on {each.num_qubits} qubits, but the circuit has "
                    f"{self._circuit.num_qubits}. After transpiling, use "
                    "observable.apply_layout(circuit.layout)."
                )
        means = Means(outline, xp, list(map(terms_of, sums)))
        return Function(means, means.most_rows)

    def _with_noise(self, xp: Framework, outputs: Any) -> Any:
        if not (self._has_our_primitive and (precision := self.default_precision)):
            return outputs
        # Qiskit sends each observable as a pub, which starts from the seed again.
        generators = (np.random.default_rng(self.estimator.seed) for _ in self._observables)
        noise = np.transpose([each.normal(0, precision, len(outputs)) for each in generators])
        return outputs + xp.array(noise)


def _contents(observable: Any) -> Hashable:
    if isinstance(observable, SparsePauliOp):  # The usual kind, and quick to read.
        paulis = observable.paulis
        return observable.coeffs.tobytes(), paulis.x.tobytes(), paulis.z.tobytes()
    found: SparseObservable = ObservablesArray.coerce_observable(observable)
    return terms_of(found)
