"""Store files with the qdp that is on the path. From a checkout of the released commit:

PYTHONPATH=.:benchmark:NEW/tests python -m released.write NEW/tests/released/format_N
"""

import json
import sys
from pathlib import Path

import torch

import benchmark_training
from qdp import cli
from released import interface, models

TABLE = "x,y,z,kind\n1,2,2,cat\n2,3,6,dog\n0,3,4,cat\n"
TRAINING_FLAGS = ["--n-qubits", "4", "--batch-size", "3", "--limit-batches", "4"]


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
