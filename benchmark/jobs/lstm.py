"""A quantum LSTM, with a circuit for each of its four gates, that predicts a damped wave."""

import sys

import pennylane as qml
import torch

steps, qubits, layers, hidden, length, batch_size = int(sys.argv[1]), 4, 2, 8, 8, 16
torch.set_default_dtype(torch.float64)
dev = qml.device("default.qubit", wires=qubits)


def quantum_gate():
    @qml.qnode(dev, interface="torch")
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, wires=range(qubits))
        qml.BasicEntanglerLayers(weights, wires=range(qubits))
        return [qml.expval(qml.Z(wire)) for wire in range(qubits)]

    return qml.qnn.TorchLayer(circuit, {"weights": (layers, qubits)})


class QuantumLSTM(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.before = torch.nn.Linear(1 + hidden, qubits)
        self.gates = torch.nn.ModuleList(quantum_gate() for _ in range(4))
        self.after = torch.nn.Linear(qubits, hidden)
        self.head = torch.nn.Linear(hidden, 1)

    def forward(self, series):
        state = memory = series.new_zeros(len(series), hidden)
        for values in series.T:
            angles = self.before(torch.cat([values[:, None], state], 1))
            forget, take, new, show = (self.after(gate(angles)) for gate in self.gates)
            memory = forget.sigmoid() * memory + take.sigmoid() * new.tanh()
            state = show.sigmoid() * memory.tanh()
        return self.head(state)[:, 0]


torch.manual_seed(0)
times = torch.linspace(0, 20, 200)
windows = (torch.sin(2 * times) * torch.exp(-times / 10)).unfold(0, length + 1, 1)
model = QuantumLSTM()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
result = []
for _ in range(steps):
    batch = windows[torch.randint(len(windows), (batch_size,))]
    loss = torch.nn.functional.mse_loss(model(batch[:, :-1]), batch[:, -1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    result.append(loss.item())
