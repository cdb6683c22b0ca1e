"""What a front end fills in: a circuit's starts and gates, and then its readings.

draft = new_draft(Sources(range(2), xp, dtype))
draft.add(gate(draft.sources, "RY", (0,), [angle]))
readings = draft.readings()
binding = draft.finish([readings.moment([PauliTerm(1, None, ((0, "Z"),))])])
(mean,) = binding.run()
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

from qdp.backends.plan import Preparation
from qdp.circuits.circuit import Binding, Circuit
from qdp.circuits.matrices import GivenMatrix, matrix_node
from qdp.circuits.pure.circuit import PureCircuit
from qdp.circuits.pure.readings import PureReadings
from qdp.circuits.readings import ExactReadings, Reading, Readings, is_wide
from qdp.circuits.refusals import refusing
from qdp.circuits.shots.circuit import SampledCircuit
from qdp.circuits.shots.readings import SampledReadings
from qdp.circuits.sources import Sources
from qdp.circuits.starts import Embedding, Start
from qdp.circuits.structure import Matrix, Node, Structure, Wires
from qdp.circuits.wide.circuit import routed
from qdp.circuits.wide.readings import WideReadings

AnyNode = Node | Matrix | GivenMatrix


class Draft:
    """A circuit on state vectors, while it is being written. Make one with `new_draft`."""

    _circuit: type[Circuit] = PureCircuit

    def __init__(self, sources: Sources) -> None:
        self.sources, self._starts = sources, list[Start]()
        self._nodes, self._noisy_nodes = list[Node | Matrix](), list[Node | Matrix]()

    def prepare(self, wires: Wires, features: Any, embedding: Embedding) -> None:
        """Starts these wires in the features' state. Nothing may have acted on them yet."""
        self._starts.append(Start(wires, self.sources.array(features, 1), embedding))

    def add(self, *nodes: AnyNode) -> None:
        for node in nodes:
            if node.is_channel:
                raise self.sources.error("a channel needs density matrices. Use a mixed simulator.")
            if isinstance(node, GivenMatrix):
                node = matrix_node(node, self.sources)
            self._nodes.append(node)

    def readings(self) -> Readings:
        """Where to ask for measurements. Call it once every node has been added."""
        self.sources.finish()
        self._exact = (
            WideReadings(self.sources) if is_wide(self.sources) else self._exact_readings()
        )
        self._asked = SampledReadings(self.sources) if self.sources.shots else self._exact
        return self._asked

    def _exact_readings(self) -> ExactReadings:
        return PureReadings(self.sources)

    def finish(self, readings: Iterable[Reading]) -> Binding:
        sources, starts, asked, sampling = self.sources, self._starts, self._asked, None
        circuits: list[Any] = [partial(routed, self._circuit)]
        if isinstance(asked, SampledReadings):
            sampling, circuits = asked.sampling(self._exact), [SampledCircuit, *circuits]
        wires = tuple(wire for start in starts for wire in start.wires)
        preparation = Preparation(len(wires), 0j, False) if wires else None
        structure = Structure(
            len(sources.axes.wires),
            wires,
            starts[0].embedding.preparation if len(starts) == 1 else preparation,
            (*self._nodes, *self._noisy_nodes),
            self._exact.finish(),
            len(self._noisy_nodes),
        )
        return Binding(
            circuits,
            structure,
            sources,
            starts,
            sources.axes.batch_size,
            sources.is_per_sample,
            [refusing(reading, sources) for reading in readings],
            sampling,
            sum(part.row_bytes for part in {self._exact, asked}),
        )
