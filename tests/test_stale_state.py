"""A warm layer's very next call after a change is right, wherever the changed value is kept.

The oracle is the audit that a user would make: the same function, run again by PennyLane.
"""

import ast
import configparser
import ctypes
import decimal
import enum
import functools
import importlib
import inspect
import io
import json
import linecache
import logging
import mmap
import multiprocessing
import os
import queue
import shelve
import sqlite3
import string
import struct
import sys
import threading
import types
import warnings
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing

import networkx as nx
import numpy as np
import pandas as pd
import pennylane as qml
import pytest
import scipy.interpolate
import scipy.sparse
import sklearn.preprocessing
import torch
from circuits import replays

import qdp
from qdp.nn import QuantumLayer

WARM_CALLS = 20
STORES = {}


def store(function):
    """It takes a folder and an ExitStack. It gives what reads a 1, and what makes that a 2."""
    STORES[function.__name__] = function
    return function


def item_of(container, key, new=2.0):
    return lambda: float(container[key]), lambda: container.__setitem__(key, new)


def attribute_of(owner, read):
    owner.k = 1.0
    return read, lambda: setattr(owner, "k", 2.0)


def file_with(path, read):
    path.write_text("1.0")
    return read, lambda: path.write_text("2.0")


def module_with(stack, read):
    module = sys.modules["users_settings"] = types.ModuleType("users_settings")
    stack.callback(sys.modules.pop, "users_settings")
    return attribute_of(module, read)


class Plain:
    def __repr__(self):
        return repr(self.k)


STORES |= {
    "a key that comes": lambda *_: (lambda d={}: (lambda: d.get("k", 1), lambda: d.update(k=2)))(),
    "Series": lambda *_: item_of(pd.Series({"p": 1.0}), "p"),
    "ctypes array": lambda *_: item_of((ctypes.c_double * 1)(1.0), 0),
    "bytearray": lambda *_: item_of(bytearray([1]), 0, 2),
    "memoryview": lambda *_: item_of(memoryview(bytearray([1])), 0, 2),
    "mmap": lambda _, s: (m := s.enter_context(mmap.mmap(-1, 1))).write(b"\1") and item_of(m, 0, 2),
    "record": lambda *_: item_of(np.ones(1, [("p", float)])[0], "p"),
    "masked array": lambda *_: item_of(np.ma.ones(2), 0),
    "object array": lambda *_: item_of(np.array([1.0, None]), 0),
    "flat iterator": lambda *_: item_of(np.ones(2).flat, 0),
    "sparse matrix": lambda *_: item_of(scipy.sparse.csr_array(np.eye(2)), (0, 0)),
    "lil matrix": lambda *_: item_of(scipy.sparse.lil_array(np.eye(2)), (0, 0)),
    "tensor's item": lambda *_: item_of(torch.ones(1), 0),
    "autograd tensor": lambda *_: item_of(qml.numpy.ones(1), 0),
    "weak dict": lambda *_: item_of(weakref.WeakKeyDictionary({Plain: 1.0}), Plain),
    "json file": lambda d, _: file_with(d / "k", lambda: json.loads((d / "k").read_text())),
    "loadtxt": lambda d, _: file_with(d / "k", lambda p=str(d / "k"): float(np.loadtxt(p))),
    "fromfile": lambda d, _: file_with(d / "k", lambda p=str(d / "k"): np.fromfile(p, sep=" ")[0]),
    "read_csv": lambda d, _: file_with(
        d / "k", lambda p=str(d / "k"): pd.read_csv(p, header=None).iloc[0, 0]
    ),
    "import_module": lambda _, s: module_with(
        s, lambda: importlib.import_module("users_settings").k
    ),
    "__import__": lambda _, s: module_with(s, lambda: __import__("users_settings").k),
    "eval": lambda _, s: module_with(s, lambda: eval("__import__('users_settings').k")),
    "format": lambda *_: attribute_of(o := Plain(), lambda t="{0.k}": float(t.format(o))),
    "Formatter": lambda *_: attribute_of(
        o := Plain(), lambda: float(string.Formatter().format("{0.k}", o))
    ),
    "repr": lambda *_: attribute_of(o := Plain(), lambda: float(f"{o}")),
    "a namespace's text": lambda *_: attribute_of(
        o := types.SimpleNamespace(), lambda: float(str(o)[12:-1])
    ),
    "getmembers": lambda *_: attribute_of(o := Plain(), lambda: dict(inspect.getmembers(o))["k"]),
    "reduce of getattr": lambda *_: attribute_of(
        o := Plain(), lambda: functools.reduce(getattr, ["k"], o)
    ),
    "__getattribute__": lambda *_: attribute_of(
        o := Plain(), lambda: object.__getattribute__(o, "K".lower())
    ),
    "a library's attribute": lambda _, s: (
        s.callback(delattr, qml, "k") and attribute_of(qml, lambda: qml.k)
    ),
    "a logger's attribute": lambda *_: attribute_of(
        logging.getLogger("users"), lambda: logging.getLogger("users").k
    ),
    "a thread's attribute": lambda _, s: (
        s.callback(delattr, threading.current_thread(), "k")
        and attribute_of(threading.current_thread(), lambda: threading.current_thread().k)
    ),
}


@store
def data_frame(*_):
    frame = pd.DataFrame({"p": [1.0]})
    return lambda: frame.loc[0, "p"], lambda: frame.loc.__setitem__((0, "p"), 2.0)


@store
def ctypes_value(*_):
    cell = ctypes.c_double(1)
    return lambda: cell.value, lambda: setattr(cell, "value", 2)


@store
def shared_value(*_):
    cell = multiprocessing.RawValue("d", 1)
    return lambda: cell.value, lambda: setattr(cell, "value", 2)


@store
def database(_, stack):
    connection = stack.enter_context(closing(sqlite3.connect(":memory:")))
    connection.execute("create table settings as select 1.0 as k")
    return (
        lambda: connection.execute("select k from settings").fetchone()[0],
        lambda: connection.execute("update settings set k = 2.0"),
    )


@store
def shelf(folder, stack):
    table = stack.enter_context(shelve.open(str(folder / "shelf")))  # noqa: SIM115
    table["k"] = 1.0
    return item_of(table, "k")


@store
def open_file(folder, _):
    def read(path=str(folder / "k")):
        with open(path) as file:
            return float(file.read())

    return file_with(folder / "k", read)


@store
def file_exists(folder, _):
    return lambda path=str(folder / "k"): 1.0 + os.path.exists(path), (folder / "k").touch


@store
def saved_array(folder, _):
    np.save(path := str(folder / "k.npy"), 1.0)
    return lambda: float(np.load(path)), lambda: np.save(path, 2.0)


@store
def saved_tensor(folder, _):
    torch.save(torch.tensor(1.0), path := str(folder / "k.pt"))
    return lambda: torch.load(path), lambda: torch.save(torch.tensor(2.0), path)


@store
def memory_map(folder, _):
    mapped = np.memmap(folder / "k", float, "w+", shape=1)
    mapped[0] = 1
    return item_of(mapped, 0)


@store
def text_buffer(*_):
    text = io.StringIO("1")
    return lambda: float(text.getvalue()), lambda: text.write("2")


@store
def packed_bytes(*_):
    data = bytearray(struct.pack("d", 1))
    return lambda: struct.unpack("d", data)[0], lambda: struct.pack_into("d", data, 0, 2)


@store
def config_parser(*_):
    parser = configparser.ConfigParser({"k": "1"})
    return lambda: parser.getfloat("DEFAULT", "k"), lambda: parser.set("DEFAULT", "k", "2")


@store
def waiting_line(*_):
    line = queue.SimpleQueue()
    return lambda: 1.0 + line.qsize(), lambda: line.put(0)


@store
def event(*_):
    flag = threading.Event()
    return lambda: 1.0 + flag.is_set(), flag.set


@store
def lock(*_):
    held = threading.Lock()
    return lambda: 1.0 + held.locked(), held.acquire


@store
def future(*_):
    pending = Future()
    return lambda: 1.0 + pending.done(), lambda: pending.set_result(0)


@store
def another_thread(_, stack):
    pool, box = stack.enter_context(ThreadPoolExecutor(1)), [1.0]
    return lambda: pool.submit(lambda: box[0]).result(), lambda: box.insert(0, 2.0)


@store
def running_generator(*_):
    box = [1.0]
    values = (box[0] for _ in range(1000))
    return lambda: next(values), lambda: box.insert(0, 2.0)


@store
def decimal_context(_, stack):
    context = stack.enter_context(decimal.localcontext(prec=1))
    return lambda: float(len(str(decimal.Decimal(1) / 3)) - 2), lambda: setattr(context, "prec", 2)


@store
def print_options(_, stack):
    stack.enter_context(np.printoptions(precision=1))
    return lambda: float(np.get_printoptions()["precision"]), lambda: np.set_printoptions(2)


@store
def thread_count(_, stack):
    stack.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(1)
    return lambda: float(torch.get_num_threads()), lambda: torch.set_num_threads(2)


@store
def logging_level(*_):
    logger = logging.getLogger("users.level")
    logger.setLevel(logging.ERROR)
    return lambda: 1.0 + logger.isEnabledFor(logging.INFO), lambda: logger.setLevel(logging.INFO)


@store
def arguments(_, stack):
    stack.callback(setattr, sys, "argv", sys.argv)
    sys.argv = ["script", "1"]
    return lambda: float(sys.argv[1]), lambda: sys.argv.insert(1, "2")


@store
def builtin(_, stack):
    stack.callback(vars(sys.modules["builtins"]).pop, "k")
    return attribute_of(sys.modules["builtins"], lambda: k)  # noqa: F821


@store
def callers_frame(*_):
    def read():
        frames = (record.frame for record in inspect.stack(0))
        return next(f.f_locals["state"][0] for f in frames if "state" in f.f_locals)

    return read, lambda: sys._getframe(1).f_locals["state"].insert(0, 2.0)


@store
def graph_weight(*_):
    graph = nx.Graph([(0, 1, {"weight": 1.0})])
    return lambda: graph.size("weight"), lambda: graph[0][1].update(weight=2.0)


@store
def graph_edges(*_):
    graph = nx.Graph([(0, 1)])
    return lambda: float(len(list(graph.edges))), lambda: graph.add_edge(1, 2)


@store
def graph_matrix(*_):
    graph = nx.Graph([(0, 1)])
    return lambda: nx.to_numpy_array(graph).sum() / 2, lambda: graph.add_edge(1, 2)


@store
def spline(*_):
    curve = scipy.interpolate.CubicSpline([0, 1, 2], [1, 1, 1])
    return lambda: float(curve(0.5)), lambda: np.multiply(curve.c, 2, out=curve.c)


@store
def polynomial(*_):
    curve = np.polynomial.Polynomial([1.0])
    return lambda: curve(0.5), lambda: curve.coef.fill(2)


@store
def scaler(*_):
    fitted = sklearn.preprocessing.MaxAbsScaler().fit([[2.0]])
    return lambda: fitted.transform([[2.0]])[0, 0], lambda: fitted.fit([[1.0]])


@store
def dispatch_registry(*_):
    choose = functools.singledispatch(lambda _: 1.0)
    return lambda: choose(0), lambda: choose.register(int, lambda _: 2.0)


@store
def cleared_cache(*_):
    box = [1.0]
    cached = functools.lru_cache(4)(lambda: box[0])
    cached()
    return cached, lambda: (box.insert(0, 2.0), cached.cache_clear())


@store
def enum_member(*_):
    member = enum.Enum("Choice", {"A": [1.0]}).A
    return lambda: member.value[0], lambda: member.value.insert(0, 2.0)


@store
def exception(*_):
    error = ValueError(1.0)
    return lambda: error.args[0], lambda: setattr(error, "args", (2.0,))


@store
def subclasses(*_):
    base, kept = type("Base", (), {}), []
    return lambda: 1.0 + len(base.__subclasses__()), lambda: kept.append(type("S", (base,), {}))


@store
def gradient(*_):
    weight = torch.zeros((), requires_grad=True)
    weight.grad = torch.ones(())
    return lambda: weight.grad, lambda: setattr(weight, "grad", torch.tensor(2.0))


@store
def tensors_data(*_):
    tensor = torch.ones(())
    return lambda: tensor * 1, lambda: setattr(tensor, "data", torch.tensor(2.0))


@store
def shared_memory(*_):
    array = np.ones(())
    return lambda: torch.from_numpy(array) * 1, lambda: array.fill(2)


@store
def array_on_a_tensor(*_):
    tensor = torch.ones(1)
    view = tensor.numpy()
    return lambda: float(view[0]), lambda: tensor.fill_(2)


@store
def global_hook(_, stack):
    module, hook = torch.nn.Identity(), torch.nn.modules.module.register_module_forward_hook

    def double(layer, _, output):
        return 2 * output if layer is module else None

    return lambda: module(torch.ones(())), lambda: stack.enter_context(hook(double))


@store
def replaced_function(_, stack):
    stack.callback(setattr, np, "cosh", np.cosh)
    return lambda: np.cosh(0.0), lambda: setattr(np, "cosh", lambda _: 2.0)


@store
def literal_in_a_file(folder, _):
    def read(path=str(folder / "k")):
        linecache.clearcache()
        return ast.literal_eval(linecache.getline(path, 1))

    return file_with(folder / "k", read)


def layer_of(circuit, name="qdp.qubit"):
    return QuantumLayer(qml.QNode(circuit, qml.device(name)), {})


def jit_of(circuit, name="qdp.qubit"):
    return qdp.jit(qml.QNode(circuit, qml.device(name)))


def warm(function, *arguments):
    return [function(*arguments).item() for _ in range(WARM_CALLS)]


@pytest.mark.filterwarnings("ignore:QuantumLayer")
@pytest.mark.parametrize("name", STORES)
def test_the_next_call_after_a_change_is_right(name, tmp_path):
    state, inputs = [1.0], torch.zeros(1)  # `callers_frame` finds `state`.
    with ExitStack() as stack:
        read, change = STORES[name](tmp_path, stack)

        def circuit(inputs):
            qml.RY(inputs[0] + read(), 0)
            return qml.expval(qml.Z(0))

        layer = layer_of(circuit)
        assert warm(layer, inputs) == pytest.approx([np.cos(state[0])] * WARM_CALLS, abs=1e-6)
        change()
        assert layer(inputs).item() == pytest.approx(np.cos(2), abs=1e-6)


def test_a_sweep_of_noise_in_a_series_is_right_and_the_warning_names_the_object_and_line():
    cfg = pd.Series({"p": 0.0})

    def circuit(inputs):
        qml.RX(inputs[0], 0)
        qml.BitFlip(cfg["p"], 0)
        return qml.expval(qml.Z(0))

    layer, inputs = layer_of(circuit, "qdp.mixed"), torch.zeros(1)
    with pytest.warns(UserWarning, match=r'on cfg.*\(`qml.BitFlip\(cfg\["p"\], 0\)`\)') as caught:
        assert warm(layer, inputs) == [1] * WARM_CALLS
    assert len(caught) == 1
    for cfg["p"], expected in [(0.3, 0.4), (0.1, 0.8), (0.2, 0.6), (0.5, 0)]:
        assert layer(inputs).item() == pytest.approx(expected, abs=1e-6)


def changed_operators():
    rotation, word = qml.PauliRot(1.0, "X", 0), qml.PauliRot(1.0, "X", 0)
    turn, power, product = qml.RX(1.0, 0), qml.pow(qml.RX(1.0, 0), 1), qml.prod(qml.X(0), qml.S(0))
    multiple = qml.s_prod(1.0, qml.RX(1.0, 0))
    controlled = qml.ctrl(qml.H(0), [1, 2], [False, False])
    return {
        "hyperparameter": (rotation, lambda: rotation.hyperparameters.update(pauli_word="Z")),
        "nested": (qml.adjoint(word), lambda: word.hyperparameters.update(pauli_word="Z")),
        "data": (turn, lambda: setattr(turn, "data", (2.0,))),
        "exponent": (power, lambda: power.hyperparameters.update(z=2)),
        "operands": (product, lambda: setattr(product, "operands", (qml.H(0), qml.S(0)))),
        "multiple": (multiple, lambda: multiple.hyperparameters.update(base=qml.RX(2.0, 0))),
        "control value": (controlled, lambda: controlled.control_values.__setitem__(0, True)),
    }


@pytest.mark.parametrize("name", changed_operators())
def test_a_change_to_an_operator_made_outside_is_followed(name):
    operator, change = changed_operators()[name]

    def circuit(inputs):
        qml.RY(inputs[0], 0)
        qml.apply(operator)
        return qml.expval(qml.Z(0))

    layer, inputs = layer_of(circuit), torch.tensor([0.3])
    before = warm(layer, inputs)[-1]
    assert replays(layer) >= WARM_CALLS - 2
    change()
    expected = layer.qnode(inputs).item()
    assert layer(inputs).item() == pytest.approx(expected, abs=1e-6) != before


@pytest.mark.parametrize("share", [torch.from_numpy, torch.as_tensor, torch.from_dlpack])
def test_a_constant_is_what_its_array_held_when_it_was_used(share):
    def circuit(inputs):
        factor = np.ones(1)
        for _ in range(2):
            qml.RY((inputs * share(factor))[0], 0)
            factor *= 2
        return qml.expval(qml.Z(0))

    layer = layer_of(circuit)
    assert warm(layer, torch.tensor([0.3])) == pytest.approx([0.62161] * WARM_CALLS, abs=1e-5)


def test_a_constant_does_not_follow_the_array_of_an_earlier_argument():
    def circuit(x, a):
        qml.RX(x, 0)
        qml.RY(torch.as_tensor(a)[0], 0)
        return qml.expval(qml.Z(0))

    function, x, first = jit_of(circuit), torch.tensor(0.0), np.zeros(1)
    assert warm(function, x, first) == [1] * WARM_CALLS
    first += np.pi
    assert function(x, np.zeros(1)).item() == 1
    assert function(x, first).item() == pytest.approx(-1)


@pytest.mark.parametrize("embedding", [qml.AmplitudeEmbedding, qdp.AmplitudeEmbedding])
def test_features_are_what_they_were_when_their_gate_was_made(embedding):
    def circuit(inputs):
        h = inputs.clone()
        embedding(h, [0], normalize=True)
        h += 1
        return qml.expval(qml.Z(0))

    layer = layer_of(circuit)
    assert warm(layer, torch.tensor([0.3, 0.4])) == pytest.approx([-0.28] * WARM_CALLS, abs=1e-6)
    assert replays(layer) == WARM_CALLS - 1


@pytest.mark.parametrize(
    "flat",
    [lambda x: x.contiguous().view(-1), lambda x: x.reshape(-1), lambda x: x.flatten().clone()],
)
def test_a_call_that_did_nothing_while_recording_still_happens(flat):
    def circuit(inputs):
        qml.RY(flat(inputs)[1], 0)
        return qml.expval(qml.Z(0))

    function, inputs = jit_of(circuit), torch.tensor([[0.1, 0.2], [0.3, 0.4]])
    assert warm(function, inputs) == pytest.approx([np.cos(0.2)] * WARM_CALLS)
    assert warm(function, inputs.T) == pytest.approx([np.cos(0.3)] * WARM_CALLS)


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        (lambda: np.random.normal(), "draws random numbers"),
        (lambda cfg=pd.Series([1.0]): cfg[0], "pandas"),  # noqa: B008
        (lambda log=[]: log.append(0) or len(log), "changes Python state"),
    ],
)
def test_export_refuses_what_a_trace_would(read, reason):
    def circuit(inputs):
        qml.RY(inputs[:, 0] + read(), 0)
        return qml.expval(qml.Z(0))

    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match=reason):
        torch.export.export(layer_of(circuit), (torch.zeros(2, 1),))
