"""What Estimator and Sampler share: settings, a job, and running a circuit's pubs as one batch."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any
from uuid import uuid4

import numpy as np
from qiskit.primitives import BasePrimitiveJob, PrimitiveResult
from qiskit.providers import JobStatus

from qdp.qiskit.translation.noise import Noise, checked
from qdp.qiskit.translation.outline import Outline, outline_of, without_numbers


class Primitive:
    def __init__(self, seed: Any, noise_model: Any) -> None:
        self._seed, self._noise_model = seed, checked(noise_model)

    @property
    def seed(self) -> Any:
        return self._seed

    @property
    def noise_model(self) -> Any:
        return self._noise_model


class Job(BasePrimitiveJob):
    """It has run by the time that it is returned. As in Qiskit, `result` raises its error."""

    def __init__(self, run: Callable[[], list[Any]]) -> None:
        super().__init__(str(uuid4()))
        self._error: Exception | None = None
        try:
            self._result = PrimitiveResult(run(), metadata={"version": 2})
        except Exception as error:
            self._error = error

    def result(self) -> PrimitiveResult:
        if self._error is not None:
            raise self._error
        return self._result

    def status(self) -> JobStatus:
        return JobStatus.DONE if self._error is None else JobStatus.ERROR

    def done(self) -> bool:
        return self._error is None

    def running(self) -> bool:
        return False

    def cancelled(self) -> bool:
        return False

    def in_final_state(self) -> bool:
        return True

    def cancel(self) -> bool:
        return False


def batches_of(
    pubs: Sequence[Any], noise_model: Any, keys: Iterable[Hashable]
) -> list[tuple[Outline, Any, list[int], np.ndarray]]:
    """For each Outline and key: the numbers of its pubs, and all their rows of values in turn."""
    noise = None if noise_model is None else Noise(noise_model)
    # An Outline takes long to hash, so each circuit's is looked up once.
    outlines: dict[Outline, int] = {}
    circuits: dict[int, tuple[int, Any, np.ndarray | None]] = {}
    batches: dict[Any, dict[int, np.ndarray]] = {}
    for number, (pub, key) in enumerate(zip(pubs, keys, strict=True)):
        if id(pub.circuit) not in circuits:
            outline, numbers = outline_of(pub.circuit, noise), None
            if not (parameters := outline.groups[0]):
                outline, found = without_numbers(outline)
                numbers = np.array(found)
            known = outlines.setdefault(outline, len(outlines))
            circuits[id(pub.circuit)] = known, parameters, numbers
        (known, parameters, numbers), values = circuits[id(pub.circuit)], pub.parameter_values
        if numbers is None:
            # Most pubs have one array in the circuit's own order, which then needs no copy.
            rows = values.data.get(tuple([parameter.name for parameter in parameters]))
            rows = values.as_array(parameters) if rows is None else rows
            rows = rows.reshape(values.size, len(parameters))
        else:
            rows = np.broadcast_to(numbers, (values.size, len(numbers)))
        batches.setdefault((known, key), {})[number] = rows
    in_order = list(outlines)
    return [
        (in_order[known], key, list(members), _joined(list(members.values())))
        for (known, key), members in batches.items()
    ]


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
