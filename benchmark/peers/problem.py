"""What every library is asked to do: one step of fitting ⟨Z₀⟩ to ±1 by mean squared error."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pennylane as qml

STOCK, GATES, REUPLOADING, ANGLES = "stock", "gate by gate", "re-uploading", "angles"


@dataclass(frozen=True)
class Problem:
    qubits: int
    layers: int
    batch: int
    circuit: str = STOCK

    def __str__(self) -> str:
        shape = f"{self.qubits} qubits, {self.layers} layers, batch {self.batch}"
        return shape if self.circuit == STOCK else f"{shape}, {self.circuit}"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.qubits, self.layers, self.batch

    def first(self, samples: int) -> "Problem":
        return replace(self, batch=min(samples, self.batch))

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Inputs, weights and targets in float32. A smaller batch gets the same first rows."""
        generator = np.random.default_rng(0)
        weights = 2 * np.pi * generator.random((self.layers, self.qubits, 3), np.float32)
        features = 1 << self.qubits if self.circuit in (STOCK, GATES) else self.qubits
        inputs = generator.random((self.batch, features), np.float32)
        return inputs, weights, np.resize(np.array([1, 1, -1], np.float32), self.batch)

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

        def gates(inputs: Any, weights: Any) -> Any:
            qml.AmplitudeEmbedding(inputs, wires, normalize=True)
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

        return {STOCK: stock, GATES: gates, REUPLOADING: reuploading, ANGLES: angles}[self.circuit]
