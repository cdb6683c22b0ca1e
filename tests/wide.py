"""Wide circuits for the tests, and seeing or forcing the route that a circuit takes."""

import math

import pennylane as qml

from peers.wide_circuits import block
from qdp.circuits import readings
from qdp.circuits.wide import circuit as wide_circuit
from qdp.circuits.wide import planner, routes
from qdp.circuits.wide.parts import Cone, Network, Overlap, Sweep
from qdp.circuits.wide.slots import Cup


class Seen(list):
    """The parts of every circuit that has run in parts."""

    @property
    def kinds(self):
        return {type(part) for part in self}

    @property
    def live(self):
        return max(p.structure.num_wires if type(p) is Cone else p.schedule.slots for p in self)

    @property
    def has_cuts(self):
        return any(type(e) is Cup for p in self if type(p) is Overlap for e in p.schedule.events)

    @property
    def has_branches(self):
        return any(type(need) is Sweep for p in self if type(p) is Sweep for need in p.needs)


def watch(monkeypatch):
    found, lowered = Seen(), wide_circuit.lowered

    def spy(answer, *rest):
        found.extend(part for part in answer.parts if part not in found)
        return lowered(answer, *rest)

    monkeypatch.setattr(wide_circuit, "lowered", spy)
    planner.answer_to.cache_clear()
    yield found
    planner.answer_to.cache_clear()


ROUTES = {"cones": Cone, "apart": Cone, "sweep": Sweep, "network": Network, "overlap": Overlap}


def force(monkeypatch, route):
    """Every circuit is past the limits, and takes this route."""
    monkeypatch.setattr(readings, "MAX_QUBITS", 0)
    monkeypatch.setattr(readings, "MAX_MIXED_WIRES", 0)
    router = routes.Router

    def best(self, steps, words, is_alone):
        if route == "overlap":
            return self._overlap(steps, words)
        if route == "cones":
            return self._cone(steps, words)._replace(cost=1)
        if route == "apart":  # Each word counts for more than the last.
            return self._cone(steps, words)._replace(cost=len(words) ** 2)
        if route == "sweep":
            return next(self._sweeps(steps, words, is_alone))._replace(cost=1)
        return self.network(steps, words, math.inf)._replace(cost=1)

    monkeypatch.setattr(routes, "_MAX_OPEN_WIRES", 10)
    monkeypatch.setattr("qdp.circuits.wide.joins._MOST_ROUNDS", 40)
    monkeypatch.setattr(router, "best", best)


def brickwork(inputs, weights):
    layers, wires = weights.shape
    qml.AngleEmbedding(inputs, range(wires), "Y")
    for layer in range(layers):
        for wire in range(layer % 2, wires - 1, 2):
            qml.RX(weights[layer, wire], wire)
            qml.CNOT([wire, wire + 1])
            qml.RY(weights[layer, wire + 1], wire + 1)
            qml.CNOT([wire + 1, wire])


def tree(inputs, weights):
    wires = range(len(weights) + 1)
    qml.AngleEmbedding(inputs, wires, "Y")
    qml.TTN(wires, 2, block, 2, weights)


def feature_map(x, wires):
    for wire in range(wires):
        qml.Hadamard(wire)
        qml.RZ(x[..., wire], wire)
        qml.RY(x[..., wire], wire)
    for wire in range(wires - 1):
        qml.CNOT([wire, wire + 1])
    for wire in range(wires):
        qml.RZ(x[..., wire], wire)
