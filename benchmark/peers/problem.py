"""What every library is asked to do: one step of fitting ⟨Z₀⟩ to ±1 by mean squared error."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pennylane as qml

STOCK, GATES, REUPLOADING, ANGLES = "stock", "gate by gate", "re-uploading", "angles"
EVERY_WIRE, ANGLE_GATES = "every wire measured", "angles, gate by gate"
UNITARIES, MATRICES, QCNN = "unitary matrices", "other matrices", "QCNN of SpecialUnitary"
NOISY, NOISY_ANGLES = "noisy", "noisy, re-uploading"
DEPOLARIZING, DAMPING = 0.01, 0.02
# What a step is: a loss and its gradient; the same for a loss on the inputs' gradient; or the
# values alone.
GRADIENT, SECOND_ORDER, VALUE = "gradient", "second order", "value only"
# A gradient by parameter shift, from so many shots.
SAMPLED, SHOTS = "1,000 shots", 1000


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
        if self.circuit in (UNITARIES, MATRICES):
            real, imag = generator.normal(size=(2, self.layers * self.qubits, 4, 4))
            matrices = np.linalg.qr(real + 1j * imag)[0] + (self.circuit == MATRICES) * real / 50
            weights = np.stack([matrices.real, matrices.imag], 1).astype(np.float32)
        elif self.circuit == QCNN:
            weights = generator.random((self.layers * 3 * self.qubits, 15), np.float32) - 0.5
        is_angles = self.circuit in (REUPLOADING, ANGLES, ANGLE_GATES, NOISY_ANGLES)
        features = self.qubits if is_angles else 1 << self.qubits
        inputs = generator.random((self.batch, features), np.float32)
        shape = (self.batch, self.qubits) if self.circuit == EVERY_WIRE else self.batch
        return inputs, weights, np.resize(np.array([1, 1, -1], np.float32), shape)

    def ring(self, layer: int) -> list[tuple[int, int]]:
        """The CNOTs of that layer of StronglyEntanglingLayers."""
        if self.qubits == 1:
            return []
        reach = layer % (self.qubits - 1) + 1
        return [(wire, (wire + reach) % self.qubits) for wire in range(self.qubits)]

    def noisy_layer(self, weights: Any, layer: int) -> None:
        for wire in range(self.qubits):
            qml.Rot(*weights[layer, wire], wires=wire)
            qml.AmplitudeDamping(DAMPING, wire)
        for pair in self.ring(layer):
            qml.CNOT(pair)
            for wire in pair:
                qml.DepolarizingChannel(DEPOLARIZING, wire)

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

        def matrices(inputs: Any, weights: Any) -> Any:
            qml.AmplitudeEmbedding(inputs, wires, normalize=True)
            pairs = [pair for ring in rings for pair in ring]
            for matrix, pair in zip(weights[:, 0] + 1j * weights[:, 1], pairs, strict=False):
                qml.QubitUnitary(matrix, pair)
            return qml.expval(qml.Z(0))

        def qcnn(inputs: Any, weights: Any) -> Any:
            """At each level, `layers` brick walls; then every second wire is left behind."""
            qml.AmplitudeEmbedding(inputs, wires, normalize=True)
            thetas, level = iter(weights), wires
            while len(level) > 1:
                neighbours = list(pairwise(level))
                for pair in (neighbours[1::2] + neighbours[::2]) * layers:
                    qml.SpecialUnitary(next(thetas), pair)
                level = level[::2]
            return qml.expval(qml.Z(0))

        def noisy(inputs: Any, weights: Any) -> Any:
            qml.AmplitudeEmbedding(inputs, wires, normalize=True)
            for layer in range(layers):
                self.noisy_layer(weights, layer)
            return qml.expval(qml.Z(0))

        def noisy_angles(inputs: Any, weights: Any) -> Any:
            for layer in range(layers):
                qml.AngleEmbedding(inputs, wires)
                self.noisy_layer(weights, layer)
            return qml.expval(qml.Z(0))

        circuits = {STOCK: stock, GATES: gates, REUPLOADING: reuploading, ANGLES: angles}
        circuits |= {UNITARIES: matrices, MATRICES: matrices, QCNN: qcnn}
        circuits |= {NOISY: noisy, NOISY_ANGLES: noisy_angles}
        return (circuits | {EVERY_WIRE: every_wire, ANGLE_GATES: angle_gates})[self.circuit]
