"""A circuit that is ready to run, in its framework, on any values of the same shapes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from copy import copy
from typing import Any, NamedTuple

from qdp.backends.memory import require_memory
from qdp.circuits.readings import Reading, Selection
from qdp.circuits.sources import Arguments, Sources
from qdp.circuits.starts import Start
from qdp.circuits.structure import Structure
from qdp.engine.errors import Wording
from qdp.engine.operands import Operand, Shape
from qdp.engine.operations import Run, run_of
from qdp.engine.program import Program

# From the states so far, or None, to the next. The last gives the values and the states.
Stage = Callable[[Any, Arguments], Any]
_WITH_MATRICES = Wording(
    angle_problem=Wording().angle_problem.replace("an angle", "a matrix entry or an angle")
)


class Binding(NamedTuple):
    """A Structure, with the values of one call and the readings of its results."""

    # What makes each. Each but the last runs the next within it.
    circuits: Sequence[Callable[["Binding", bool], "Circuit"]]
    structure: Structure
    sources: Sources
    starts: list[Start]
    batch_size: int | None
    is_per_sample: Sequence[bool]  # For each operand from 1 on.
    readings: list[Reading]
    sampling: Any  # See shots/readings.py.
    reading_bytes: int  # About what the readings hold for each sample.

    def circuit(self, validate: bool = True) -> "Circuit":
        return self.circuits[0](self, validate)

    def run(self, validate: bool = True) -> list[Any]:
        return self.circuit(validate)(self.sources.arguments())


class Circuit(ABC):
    values_shape: tuple[int, ...]
    row_bytes: int  # About what the framework holds for each sample, beyond its arguments.
    # Whether the batch shares all that comes after noise. Then it can be run `in_variants`, each of
    # which holds about `variant_bytes`.
    shares_work, variant_bytes = False, 0
    # Whether a chance is found as a square, and so keeps its relative accuracy when it is small.
    has_amplitudes = False

    def __init__(self, binding: Binding, validate: bool) -> None:
        sources = binding.sources
        self.xp, self.dtype, self.batch_size = sources.xp, sources.dtype, binding.batch_size
        self.readings, self._validate = binding.readings, validate
        self._is_per_sample, self._stages = binding.is_per_sample, list[Stage]()
        self._size = 1 if self.batch_size is None else self.batch_size
        if binding.reading_bytes and self.xp.device.type == "cpu":
            what = f"The measurements of {self._size} sample(s)"
            remedy = "Measure fewer wires, or use a smaller batch."
            require_memory(self._size * binding.reading_bytes, self.xp.device, what, remedy)

    def reshaped(self, values_shape: tuple[int, ...], arguments: Arguments) -> "Circuit":
        """One whose `evolve` gives the values in this shape, and so saves its caller a reshape."""
        other = copy(self)
        other.values_shape = values_shape
        other._stages = other.stages(arguments)  # Now, and not under a compiler's fake tensors.
        return other

    def in_variants(self, count: int, operands: frozenset[int]) -> "Circuit":
        """One that gives the batch's values `count` times over. These operands are read only after
        noise, and have a row for each time."""
        raise TypeError("only a circuit that shares its work has variants.")

    def __call__(self, arguments: Arguments) -> list[Any]:
        """One result for each reading, with a batch axis if the circuit has one."""
        values, states = self.evolve(arguments)
        return self.read(values, states, arguments)

    def read(self, values: Any, states: Any, arguments: Arguments) -> list[Any]:
        run = values, states, arguments
        if self.batch_size is not None:
            return [reading(*run) for reading in self.readings]
        return [r.of_first(values) if type(r) is Selection else r(*run)[0] for r in self.readings]

    def evolve(self, arguments: Arguments) -> tuple[Any, Any]:
        """The values and the states."""
        found: Any = None
        if not self._stages:
            self._stages = self.stages(arguments)
        for stage in self._stages:
            found = stage(found, arguments)
        return found  # type: ignore[no-any-return]

    @abstractmethod
    def stages(self, arguments: Arguments) -> list[Stage]:
        """For arguments of these shapes. The stages must keep none of the arrays."""

    def _layouts(self, arguments: Arguments, batch: Shape) -> list[Operand]:
        pairs = zip(arguments.angles, self._is_per_sample, strict=True)
        kinds = [(tuple(array.shape), flag) for array, flag in pairs]
        # A circuit that is written gate by gate has many operands, of few kinds.
        layouts = {kind: Operand.of(kind[0], batch, kind[1]) for kind in set(kinds)}
        return [layouts[kind] for kind in kinds]

    def _running(
        self,
        program: Program,
        layouts: Sequence[Operand],
        batch: Shape,
        values_shape: Shape,
        is_first: bool,
        given: Container[int] | None = None,
        detached: Container[int] = (),
    ) -> Stage:
        """A stage that gives the Program's values and states. It may be `given` only some operands,
        and of those the `detached` get no gradient.

        After the first Program, a state of zero is a matrix's doing, and no fault of the data.
        """
        xp, dtype, runs = self.xp, self.dtype, list[Run]()
        checks = _WITH_MATRICES if program.matrices or program.is_real else Wording()
        wording = checks if is_first and self._validate else None
        operands = [o if given is None or n in given else None for n, o in enumerate(layouts, 1)]

        def run(rows: Any, arguments: Arguments) -> Any:
            if not runs:
                first = None if rows is None else Operand.of(rows.shape, batch, rows.ndim == 2)
                every = first, *operands
                runs.append(run_of(program, dtype, batch, every, values_shape, wording))
            angles = arguments.angles
            if given is not None:
                angles = [
                    (xp.detach(array) if n in detached else array) if n in given else None
                    for n, array in enumerate(angles, 1)
                ]
            return xp.apply(runs[0], (rows, *angles))

        return run
