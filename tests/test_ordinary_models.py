"""The ways in which people usually write a circuit are all replayed, with no warning."""

import argparse
import collections
import copy
import dataclasses
import enum
import functools
import itertools
import logging
import math
import pathlib
import sys
import types
import typing
import warnings

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats
import torch
from circuits import assert_layers_match, layer_pair, rand
from pennylane import numpy as pnp

WIRES = 3
LOG = logging.getLogger(__name__)
MODELS = {}


def model(function):
    MODELS[function.__name__] = function
    return function


class Entangler(enum.Enum):
    RING, LINE = "ring", "line"


@dataclasses.dataclass
class Config:
    wires: int = WIRES
    entangler: Entangler = Entangler.RING
    folder: pathlib.Path = pathlib.Path("runs")
    device: torch.device = dataclasses.field(default_factory=lambda: torch.device("cpu"))
    scales: list = dataclasses.field(default_factory=lambda: [0.5, 1.0, 1.5])


class Sizes(typing.NamedTuple):
    wires: int = WIRES


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


def parsed():
    parser = argparse.ArgumentParser()
    parser.add_argument("--wires", type=int, default=WIRES)
    parser.add_argument("--gate", default="RY")
    parser.add_argument("--log", type=argparse.FileType("w"), default=sys.stderr)
    with warnings.catch_warnings(action="ignore"):
        return parser.parse_args([])


CONFIG, SIZES, ARGUMENTS = Config(), Sizes(), parsed()
NAMESPACE, ATTRIBUTES = types.SimpleNamespace(wires=WIRES), AttributeDict(wires=WIRES)
TABLE = {
    "model": {"wires": WIRES, "gate": "RX"},
    "log": sys.stderr,
    "seed": np.random.default_rng(),
}
GRAPH, DIRECTED = (
    nx.cycle_graph(WIRES),
    nx.DiGraph([(0, 1, {"weight": 0.3}), (1, 2, {"weight": 2})]),
)
COST, MIXER = qml.qaoa.maxcut(GRAPH)
MATRIX = np.array([[0.3, 0.2], [0.2, -0.1]])
DROPOUT, NORM = torch.nn.Dropout(0.5).eval(), torch.nn.LayerNorm(WIRES, elementwise_affine=False)


@model
def dataclass(x, w):
    for wire, scale in enumerate(CONFIG.scales):
        qml.RY(x[:, wire].to(CONFIG.device) * scale + w[wire], wire)
    for wire in range(CONFIG.wires - (CONFIG.entangler is not Entangler.RING)):
        qml.CNOT([wire, (wire + 1) % CONFIG.wires])


@model
def other_configs(x, w):
    for config in (SIZES, NAMESPACE, ATTRIBUTES, copy.copy(CONFIG), dataclasses.replace(CONFIG)):
        qml.AngleEmbedding(x * w, range(config.wires))


@model
def nested_dict(x, w):
    for wire in range(TABLE["model"]["wires"]):
        getattr(qml, TABLE["model"]["gate"])(x[:, wire] * w[wire], wire)


@model
def dict_get(x, w):
    qml.AngleEmbedding(x * w * TABLE.get("scale", 1.0), range(TABLE.get("model")["wires"]))


@model
def command_line(x, w):
    for wire in range(ARGUMENTS.wires):
        getattr(qml, ARGUMENTS.gate)(x[:, wire] * getattr(ARGUMENTS, "scale", 1), wire)
        qml.RX(w[wire], wire)


@model
def graph_edges(x, w):
    for node in GRAPH.nodes:
        qml.RY(x[:, node] / GRAPH.degree[node], node)
    for first, second in GRAPH.edges():
        qml.IsingZZ(w[first], [first, second])
    for first, second, data in DIRECTED.edges(data=True):
        qml.CRX(w[second] * data["weight"], [first, second])


@model
def graph_algorithms(x, w):
    adjacency, colours = nx.to_numpy_array(GRAPH), nx.greedy_color(GRAPH)
    for node in nx.topological_sort(DIRECTED):
        qml.RY(x[:, node] * adjacency[0, node] + colours[node], node)
        for other in GRAPH.neighbors(node):
            qml.CRZ(w[node] * nx.shortest_path_length(GRAPH, node, other), [node, other])


@model
def graph_made_inside(x, w):
    qml.AngleEmbedding(x, range(WIRES))
    for edge in nx.complete_graph(WIRES).edges:
        qml.IsingXX(w[edge[0]], edge)


@model
def qaoa(x, w):
    qml.AngleEmbedding(x, range(WIRES), "Y")
    qml.qaoa.cost_layer(w[0], COST)
    qml.qaoa.mixer_layer(w[1], MIXER)


@model
def numpy_maths(x, w):
    grid = np.linspace(0, np.pi, WIRES) / np.sqrt(np.linalg.norm(MATRIX)) + np.arange(WIRES).mean()
    for wire in np.argsort(np.abs(np.fft.fft(grid)) + np.array([0, 1, 2])):
        qml.RY(x[:, wire] * float(np.clip(np.cos(grid[wire]), -0.5, 0.5)) + w[wire], int(wire))
    qml.QubitUnitary(np.linalg.eigh(np.kron(MATRIX, MATRIX.T))[1], [0, 1])
    qml.RX(pnp.arcsin(0.3) * math.tau / np.log2(8) * np.polyval([1, 2], 0.1), 0)


@model
def scipy_maths(x, w):
    qml.AngleEmbedding(x * w * scipy.special.erf(0.5), range(WIRES))
    qml.QubitUnitary(scipy.linalg.expm(1j * MATRIX), 0)
    qml.RY(scipy.stats.norm.cdf(0.3) * scipy.special.comb(4, 2), 1)
    qml.RX(scipy.sparse.csr_array(MATRIX).sum() * scipy.linalg.sqrtm(MATRIX @ MATRIX)[0, 0].real, 2)


@model
def seeded_structure(x, w):
    qml.AngleEmbedding(x * float(np.random.default_rng(7).uniform()), range(WIRES))
    qml.RandomLayers(w[None], range(WIRES), seed=3)


@model
def torch_modules(x, w):
    x = torch.nn.functional.normalize(NORM(DROPOUT(x)), dim=-1)
    qml.AngleEmbedding(torch.einsum("bi,i->bi", torch.nn.Tanh()(x), w.softmax(0)), range(WIRES))


@model
def messages(x, w):
    print("shape", x.shape, f"on {NAMESPACE.wires} wires")
    print(f"layer %d of {CONFIG.wires}" % 1, file=sys.stderr, flush=True)
    LOG.debug("%s wires", WIRES)
    LOG.warning("%s wires", WIRES)
    assert x.ndim == 2 and isinstance(w, torch.Tensor), "a batch"
    qml.AngleEmbedding(x * w, range(WIRES))


@model
def printed_values(x, w):
    print(x, "and", w[0].item(), w.tolist(), sep="; ")
    print(f"{x.mean():.2f} at {w!r} and {x.max().item()}")
    LOG.warning("%s", x)
    qml.AngleEmbedding(x * w, range(WIRES))


@model
def imports_inside(x, w):
    from os import sep

    from pennylane.qchem import hf_state

    qml.BasisState(hf_state(len(sep), Config(**CONFIG.__dict__).wires), range(WIRES))
    qml.AngleEmbedding(x * w, range(WIRES))


@functools.cache
def pairs(wires):
    return list(itertools.combinations(range(wires), 2))


@model
def standard_library(x, w):
    counts = collections.Counter(itertools.chain.from_iterable(pairs(WIRES)))
    turn = functools.partial(qml.RY, wires=0)
    turn(functools.reduce(torch.add, x.T) / counts[0])
    for angle, pair in zip(w, sorted(pairs(WIRES), key=sum), strict=True):
        qml.CRY(angle, pair)


@pytest.mark.parametrize("name", MODELS)
def test_it_is_replayed(name):
    def circuit(inputs, w):
        MODELS[name](inputs, w)
        return [qml.expval(qml.Z(wire)) for wire in range(WIRES)]

    assert_layers_match(*layer_pair(circuit, {"w": WIRES}), rand(4, WIRES))


def test_a_hamiltonian_of_many_terms_is_replayed_with_a_few_reads_for_each(monkeypatch):
    monkeypatch.setattr("qdp.tracing.guard.known._MAX_VALUES", 100)
    words = [qml.Z(term % WIRES) @ qml.X((term + 1) % WIRES) for term in range(300)]
    hamiltonian = qml.Hamiltonian(np.linspace(0, 0.01, 300).tolist(), words)

    def circuit(inputs, w):
        qml.AngleEmbedding(inputs * w, range(WIRES), "Y")
        return qml.expval(hamiltonian)

    ours, theirs = layer_pair(circuit, {"w": WIRES})
    assert_layers_match(ours, theirs, rand(4, WIRES))
    (entry,) = ours._tracer.traces.values()
    assert len(entry.trace.guard) < 4 * len(words)


def test_dropout_is_drawn_afresh_in_each_replay():
    dropout = torch.nn.Dropout(0.5)

    def circuit(inputs, w):
        qml.AngleEmbedding(dropout(inputs) * torch.nn.functional.dropout(w, 0.3), range(WIRES))
        return [qml.expval(qml.Z(wire)) for wire in range(WIRES)]

    histories = []
    for layer in layer_pair(circuit, {"w": WIRES}):
        torch.manual_seed(1)
        histories.append([layer(rand(4, WIRES)) for _ in range(3)])
    assert not torch.equal(*histories[0][1:])
    torch.testing.assert_close(*histories)
