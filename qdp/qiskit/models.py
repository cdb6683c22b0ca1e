"""`qdp.qiskit.VQC` and `qdp.qiskit.VQR`."""

import inspect
import warnings
from typing import Any, Self

import numpy as np
from qiskit_machine_learning import algorithms
from sklearn.base import BaseEstimator

from qdp.qiskit.estimator_qnn import EstimatorQNN
from qdp.qiskit.sampler_qnn import SamplerQNN

# The arguments that may also be set as attributes.
_SETTABLE = ("optimizer", "warm_start", "initial_point", "callback")


class _Clonable(BaseEstimator):
    """scikit-learn's `clone` makes a model again from its arguments, which Qiskit does not keep."""

    __signature__: inspect.Signature
    _neural_network: Any

    def _keep_arguments(self, args: Any, kwargs: Any) -> dict[str, Any]:
        given = self.__signature__.bind(*args, **kwargs)
        given.apply_defaults()
        self._arguments = dict(given.arguments)
        return dict(given.arguments)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _SETTABLE and "_fit_result" in vars(self):
            self._arguments = {**self._arguments, name: value}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._arguments)

    def set_params(self, **params: Any) -> Self:
        for name in params.keys() - self._arguments.keys():
            raise ValueError(f"{name!r} is not among the arguments {', '.join(self._arguments)}.")
        if params.keys() <= set(_SETTABLE):
            for name, value in params.items():
                setattr(self, name, value)
        else:
            self.__dict__ = dict(vars(type(self)(**self._arguments | params)))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._fit_result is not None

    def __repr__(self, *_: Any, **__: Any) -> str:
        return object.__repr__(self)


class VQC(algorithms.VQC, _Clonable):
    """Qiskit Machine Learning's `VQC`, with the same arguments, on a `qdp.qiskit.SamplerQNN`.

    It is also a scikit-learn estimator, so it can be cloned and cross-validated.
    """

    __module__ = "qdp.qiskit"  # For pickles.
    __signature__ = inspect.signature(algorithms.VQC)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = self._keep_arguments(args, kwargs)
        if given["interpret"] is not None and given["output_shape"] is None:
            given["output_shape"] = 2  # Without one the parent drops `interpret`. `fit` resets it.
        super().__init__(**given)
        self._neural_network = SamplerQNN(
            circuit=self._neural_network.circuit,
            sampler=given["sampler"],
            input_params=self.feature_map.parameters,
            weight_params=self.ansatz.parameters,
            interpret=self.interpret,
            output_shape=self.output_shape,
            pass_manager=given["pass_manager"],
        )

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        if not self.__sklearn_is_fitted__():
            raise AttributeError("classes_ is known only after fit.")
        labels = getattr(self._target_encoder, "categories_", [range(self.num_classes)])
        return np.asarray(labels[0])

    def _create_objective(self, X: np.ndarray, y: np.ndarray) -> Any:
        if self._arguments["interpret"] is None and self.num_classes > self.output_shape:
            warnings.warn(
                f"there are {self.num_classes} classes, but as in Qiskit this VQC can predict only "
                f"the first {self.output_shape}. Pass output_shape={self.num_classes}.",
                stacklevel=4,
            )
        return super()._create_objective(X, y)


class VQR(algorithms.VQR, _Clonable):
    """Qiskit Machine Learning's `VQR`, with the same arguments, on a `qdp.qiskit.EstimatorQNN`.

    It is also a scikit-learn estimator, so it can be cloned and cross-validated.
    """

    __module__ = "qdp.qiskit"  # For pickles.
    __signature__ = inspect.signature(algorithms.VQR)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = self._keep_arguments(args, kwargs)
        super().__init__(**given)
        circuit, observables = self._neural_network.circuit, self._neural_network.observables
        if given["pass_manager"]:
            # The parent has measured every qubit, which would leave X and Y with no mean.
            circuit = circuit.remove_final_measurements(inplace=False)
        self._neural_network = EstimatorQNN(
            circuit=circuit,
            estimator=given["estimator"],
            observables=None if given["observable"] is None else observables,
            input_params=self._neural_network.input_params,
            weight_params=self._neural_network.weight_params,
            pass_manager=given["pass_manager"],
        )
