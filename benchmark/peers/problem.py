"""What every library is asked to do: one step of fitting ⟨Z₀⟩ to ±1 by mean squared error."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pennylane as qml

STOCK, GATES, REUPLOADING, ANGLES = "stock", "gate by gate", "re-uploading", "angles"
EVERY_WIRE, ANGLE_GATES = "every wire measured", "angles, gate by gate"
# What a step is: a loss and its gradient; the same for a loss on the inputs' gradient; or one
# sample's value alone.
GRADIENT, SECOND_ORDER, VALUE = "gradient", "second order", "value only"


@dataclass(frozen=True)
class Problem:
    qubits: int
    layers: int
    batch: int
    circuit: str = STOCK
    task: str = GRADIENT

    def __str__(self) -> str:
        shape = f"{self.qubits} qubits, {self.layers} layers, batch {self.batch}"
        return ", ".join(s for s in (shape, self.circuit, self.task) if s not in (STOCK, GRADIENT))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.qubits, self.layers, self.batch

    def first(self, samples: int) -> "Problem":
        return replace(self, batch=min(samples, self.batch))

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Inputs, weights and targets in float32. A smaller batch gets the same first rows."""
        generator = np.random.default_rng(0)
        weights = 2 * np.pi * generator.random((self.layers, self.qubits, 3), np.float32)
        features = 1 << self.qubits if self.circuit in (STOCK, GATES, EVERY_WIRE) else self.qubits
        inputs = generator.random((self.batch, features), np.float32)
        shape = (self.batch, self.qubits) if self.circuit == EVERY_WIRE else self.batch
        return inputs, weights, np.resize(np.array([1, 1, -1], np.float32), shape)

    def ring(self, layer: int) -> list[tuple[int, int]]:
        """The CNOTs of that layer of StronglyEntanglingLayers."""
        if self.qubits == 1:
            return []
        reach = layer % (self.qubits - 1) + 1
        return [(wire, (wire + reach) % self.qubits) for wire in range(self.qubits)]

    def pennylane(self) -> Any:
        """The quantum function, as a user would write it."""
        wires, layers = range(self.qubits), self.layers
        rings = tuple(tuple(self.ring(layer)) for layer in range(layers))

        def stock(inputs: Any, weights: Any) -> Any:
            qml.AmplitudeEmbedding(inputs, wires, normalize=True)
            qml.StronglyEntanglingLayers(weights, wires)
            return qml.expval(qml.Z(0))

        def every_wire(inputs: Any, weights: Any) -> Any:
            qml.AmplitudeEmbedding(inputs, wires, normalize=True)
            qml.StronglyEntanglingLayers(weights, wires)
            return [qml.expval(qml.Z(wire)) for wire in wires]

        def gates(inputs: Any, weights: Any) -> Any:
            qml.AmplitudeEmbedding(inputs, wires, normalize=True)
            return layers_by_gates(weights)

        def angle_gates(inputs: Any, weights: Any) -> Any:
            for wire in wires:
                qml.RX(inputs[..., wire], wire)
            return layers_by_gates(weights)

        def layers_by_gates(weights: Any) -> Any:
            for layer in range(layers):
                for wire in wires:
                    qml.Rot(*weights[layer, wire], wires=wire)
                for pair in rings[layer]:
                    qml.CNOT(pair)
            return qml.expval(qml.Z(0))

        def reuploading(inputs: Any, weights: Any) -> Any:
            for layer in range(layers):
                qml.AngleEmbedding(inputs, wires)
                qml.StronglyEntanglingLayers(weights[layer : layer + 1], wires)
            return qml.expval(qml.Z(0))

        def angles(inputs: Any, weights: Any) -> Any:
            qml.AngleEmbedding(inputs, wires)
            qml.StronglyEntanglingLayers(weights, wires)
            return qml.expval(qml.Z(0))

        circuits = {STOCK: stock, GATES: gates, REUPLOADING: reuploading, ANGLES: angles}
        return (circuits | {EVERY_WIRE: every_wire, ANGLE_GATES: angle_gates})[self.circuit]
