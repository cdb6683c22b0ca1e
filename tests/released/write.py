"""Store files with the qdp that is on the path. From a checkout of the released commit:

PYTHONPATH=.:benchmark:NEW/tests python -m released.write NEW/tests/released/format_N

Use the oldest torch that qdp supports, since torch opens no program from a later version of itself.
"""

import json
import pickle
import sys
from pathlib import Path

import pennylane as qml
import torch

import benchmark_training
import qdp
from qdp import cli
from released import interface, models

TABLE = "x,y,z,kind\n1,2,2,cat\n2,3,6,dog\n0,3,4,cat\n"
TRAINING_FLAGS = ["--n-qubits", "4", "--batch-size", "3", "--limit-batches", "4"]


def export(layer, inputs, path):
    program = torch.export.export(layer, (inputs,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It names this machine's folders.
    torch.export.save(program, path)


def write_since_format_2(folder):
    inputs, weights = torch.rand(5, 3), torch.rand(2, 3, 3, requires_grad=True)
    layers = {
        "pure": models.single_layer(models.assorted, "qdp.qubit"),
        "noisy": models.single_layer(models.noisy, "qdp.mixed", readout_prob=0.02),
    }
    values = {name: models.with_gradients(layer, inputs) for name, layer in layers.items()}
    for name, layer in layers.items():
        export(layer, inputs, folder / f"{name}.pt2")
    torch.save(layers["noisy"], folder / "noisy_layer.pt")

    jitted = qdp.jit(qml.QNode(models.amplitudes, qml.device("qdp.qubit", wires=3)), validate=False)
    values["jit"] = models.with_gradients(jitted, inputs, weights)
    (folder / "jit.pickle").write_bytes(pickle.dumps(jitted))

    rows = torch.rand(4, 16)
    torch.save(rows, folder / "rows.pt")
    cli.main(["synthesize", f"{folder}/rows.pt", "-o", f"{folder}/angles.npy", "--layers", "1"])
    torch.save([inputs, weights, values], folder / "later_values.pt")


def write(folder):
    folder.mkdir()
    torch.manual_seed(0)
    model, inputs = models.build(), torch.rand(5, 4)
    outputs = model(inputs)
    gradients = torch.autograd.grad(outputs.square().sum(), list(model.parameters()))
    torch.save(model.state_dict(), folder / "state_dict.pt")
    torch.save(model, folder / "model.pt")
    torch.save([inputs, outputs.detach(), gradients], folder / "values.pt")

    (folder / "table.csv").write_text(TABLE)
    cli.main(["encode", f"{folder}/table.csv", "-o", f"{folder}/states.npy", "--label", "kind"])
    benchmark_training.main([*TRAINING_FLAGS, "--json", f"{folder}/training.json"])
    write_since_format_2(folder)

    offered = {"callables": interface.callables(), "flags": interface.flags()}
    sections = (
        f'"{title}": {{\n'
        + ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in items.items())
        + "\n}"
        for title, items in offered.items()
    )
    (folder / "interface.json").write_text("{" + ",\n".join(sections) + "}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
