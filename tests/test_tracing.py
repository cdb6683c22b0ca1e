"""A trace is never stale: what could change the answer is followed, or nothing is traced."""

import argparse
import array
import collections
import contextvars
import dataclasses
import datetime
import functools
import itertools
import operator
import os
import random
import sys
import threading
import time
import types
import warnings
import weakref

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import assert_layers_match, layer_pair, rand

from qdp.nn import QuantumLayer

SCALE = 1.0


def rotation_by(angle):
    """A circuit that turns by `angle(inputs[:, 0])`."""

    def circuit(inputs, w):
        qml.RX(angle(inputs[:, 0]) + w, 0)
        return qml.expval(qml.Z(0))

    return circuit


def scaled_by_the_global(x):
    return x * SCALE


class ReadsTheGlobal:
    def __init__(self):
        self.factor = SCALE


@qml.for_loop(0, 1)
def looped(_):
    qml.RX(SCALE, 0)


conditional = qml.cond(True, lambda: qml.RX(SCALE, 0))


class ScaledGate(qml.operation.Operation):
    @staticmethod
    def compute_decomposition(wires):
        return [qml.RX(SCALE, wires)]


def raise_the_global():
    globals()["SCALE"] = SCALE % 3 + 1


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


@dataclasses.dataclass
class Config:
    scale: float = 1.0


class Settings:
    shared = 1.0

    def __init__(self):
        self.scale = 1.0

    @property
    def doubled(self):
        return 2 * self.scale

    def __call__(self, x):
        return x * self.scale

    def __float__(self):
        return self.scale

    def __rmul__(self, other):
        return other * self.scale

    def __enter__(self):
        return self.scale

    def __exit__(self, *_):
        pass


def changing_state():
    """Pairs of an angle function and a change that it must notice."""
    scale, tensor = 1.0, torch.tensor(1.0)
    items, table, array = [1.0], {"a": {"b": 1.0}}, np.ones(2)
    settings, slotted, holder = Settings(), Slotted(), types.SimpleNamespace(t=torch.tensor(1.0))
    module = types.ModuleType("users_module")
    module.scale = 1.0
    dropout, linear = torch.nn.Dropout(1.0), torch.nn.Linear(1, 1).double()
    bound = functools.partial(lambda x, by: x * by, by=1.0)

    def with_default(x, by=1.0):
        return x * by

    def rebind():
        nonlocal scale, tensor
        scale, tensor = 2.0, torch.tensor(2.0)

    def setter(target, name, value=2.0):
        return lambda: setattr(target, name, value)

    return {
        "closure": (lambda x: x * scale, rebind),
        "global": (scaled_by_the_global, raise_the_global),
        "list item": (lambda x: x * items[0], lambda: items.__setitem__(0, 2.0)),
        "list length": (lambda x: x * len(items), lambda: items.append(0)),
        "nested dict": (lambda x: x * table["a"]["b"], lambda: table["a"].update(b=2.0)),
        "array": (lambda x: x * float(array[1]), lambda: array.fill(2)),
        "attribute": (lambda x: x * settings.scale, setter(settings, "scale")),
        "by getattr": (lambda x: x * getattr(settings, "new", 1), setter(settings, "new")),
        "property": (lambda x: x * settings.doubled, setter(settings, "scale")),
        "callable object": (settings, setter(settings, "scale")),
        "class attribute": (
            lambda x: x * settings.shared,
            setter(Settings, "shared", time.time() % 1),
        ),
        "shadowed attribute": (lambda x: x * settings.shared, setter(settings, "shared", 3.0)),
        "slot": (lambda x: x * slotted.scale, setter(slotted, "scale")),
        "module": (lambda x: x * module.scale, setter(module, "scale")),
        "default": (with_default, setter(with_default, "__defaults__", (2.0,))),
        "partial": (bound, lambda: bound.keywords.update(by=2.0)),
        "tensor in place": (lambda x: x * tensor, lambda: tensor.add_(1)),
        "tensor rebound": (lambda x: x * tensor, rebind),
        "tensor attribute": (lambda x: x * holder.t, setter(holder, "t", torch.tensor(3.0))),
        "eval": (dropout, dropout.eval),
        "parameter replaced": (
            lambda x: linear(x[:, None])[:, 0],
            setter(linear, "bias", torch.nn.Parameter(torch.ones(1).double())),
        ),
    }


def indirect_state():
    """The same, for code that runs without being named and for state behind other objects."""
    settings, config, arguments = Settings(), Config(), argparse.Namespace(scale=1.0)
    listed, chained = collections.UserList([1.0]), collections.ChainMap({}, {"scale": 1.0})
    table, queue, numbers = {"scale": 1.0}, collections.deque([1.0]), array.array("d", [1])
    view, values, reference = types.MappingProxyType(table), table.values(), weakref.ref(settings)
    variable, local = contextvars.ContextVar("scale", default=1.0), threading.local()
    getter, cached = operator.attrgetter("scale"), functools.cache(lambda: settings)
    module, owner = types.ModuleType("users_settings"), torch.nn.Module()
    matrix, field, tensor = np.eye(2), "scale", torch.ones(1)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 2.0)
    hamiltonian, sequence = qml.Hermitian(matrix, 0), torch.nn.Sequential(torch.nn.Identity())
    module.scale = local.scale = owner.scale_1 = tensor.scale = 1.0
    sys.modules["users_settings"], os.environ["QDP_TEST_SCALE"] = module, "1"
    cached()

    def helper(scale):
        return scale

    def imports():
        from users_settings import scale

        return scale

    def enters():
        with settings as scale:
            return scale

    def step():
        optimizer.step()
        scheduler.step()

    def double(target, name="scale"):
        return lambda: setattr(target, name, 2.0)

    def by(read):
        return lambda x: x * read()

    helper.scale = 1.0
    return {
        "__init__": (by(lambda: ReadsTheGlobal().factor), raise_the_global),
        "for_loop": (lambda x: looped() or x, raise_the_global),
        "cond": (lambda x: (conditional(), x)[1], raise_the_global),
        "decomposition": (lambda x: (ScaledGate(wires=0), x)[1], raise_the_global),
        "globals()": (by(lambda: globals()["SCALE"]), raise_the_global),
        "eval()": (by(lambda: eval("SCALE")), raise_the_global),
        "function attribute": (by(lambda: helper.scale), double(helper)),
        "code": (
            by(lambda: helper(1.0)),
            lambda: setattr(helper, "__code__", (lambda _: 2).__code__),
        ),
        "scheduler": (by(lambda: scheduler.get_last_lr()[0]), step),
        "optimizer": (by(lambda: optimizer.param_groups[0]["lr"]), step),
        "vars": (by(lambda: helper(**vars(arguments))), double(arguments)),
        "__dict__": (by(lambda: helper(**config.__dict__)), double(config)),
        "asdict": (by(lambda: helper(**dataclasses.asdict(config))), double(config)),
        "UserList": (by(lambda: listed[0]), lambda: listed.insert(0, 2.0)),
        "ChainMap": (by(lambda: chained["scale"]), lambda: chained.update(scale=2.0)),
        "deque": (by(lambda: queue[0]), lambda: queue.appendleft(2.0)),
        "array.array": (by(lambda: numbers[0]), lambda: numbers.__setitem__(0, 2)),
        "mapping proxy": (by(lambda: view["scale"]), lambda: table.update(scale=2.0)),
        "dict view": (by(lambda: sum(values)), lambda: table.update(scale=2.0)),
        "__float__": (by(lambda: float(settings)), double(settings)),
        "__rmul__": (by(lambda: 1.0 * settings), double(settings)),
        "__enter__": (by(enters), double(settings)),
        "weak reference": (by(lambda: reference().scale), double(settings)),
        "cached getter": (by(lambda: cached().scale), double(settings)),
        "attrgetter": (by(lambda: getter(settings)), double(settings)),
        "name in a variable": (by(lambda: getattr(settings, field)), double(settings)),
        "computed name": (by(lambda: getattr(owner, f"scale_{1}")), double(owner, "scale_1")),
        "context variable": (by(variable.get), lambda: variable.set(2.0)),
        "thread local": (by(lambda: local.scale), double(local)),
        "import": (by(imports), double(module)),
        "sys.modules": (by(lambda: sys.modules["users_settings"].scale), double(module)),
        "environment": (
            by(lambda: float(os.getenv("QDP_TEST_SCALE"))),
            lambda: os.environ.update(QDP_TEST_SCALE="2"),
        ),
        "tensor's attribute": (by(lambda: tensor.scale), double(tensor)),
        "operator's array": (by(lambda: hamiltonian.data[0][0, 0]), lambda: matrix.fill(2)),
        "submodule": (sequence, lambda: sequence.append(torch.nn.Tanh())),
        "hook": (sequence, lambda: sequence[0].register_forward_hook(lambda *a: 2 * a[2])),
        "class": (
            settings,
            lambda: setattr(settings, "__class__", type("S", (), {"__call__": lambda _, x: -x})),
        ),
    }


@pytest.mark.parametrize("name", changing_state() | indirect_state())
def test_a_change_of_python_state_is_followed(name):
    angle, change = (changing_state() | indirect_state())[name]
    ours, theirs = layer_pair(rotation_by(angle), {"w": 1})
    assert_layers_match(ours, theirs, rand(3, 1))
    before = theirs(rand(3, 1))
    change()
    assert not torch.allclose(theirs(rand(3, 1)), before)
    assert_layers_match(ours, theirs, rand(3, 1))


@pytest.mark.parametrize("module", ["__main__", "code", None])
def test_the_globals_of_a_script_or_notebook_are_followed(module, monkeypatch):
    monkeypatch.setitem(sys.modules, "code", types.SimpleNamespace(__file__="/home/user/code.py"))
    namespace = {"__name__": module, "scale": 1.0}
    pair = layer_pair(rotation_by(eval("lambda x: x * scale", namespace)), {"w": 1})
    for namespace["scale"] in (1.0, 2.0):
        assert_layers_match(*pair, rand(3, 1))


def test_state_behind_a_pennylane_wrapper_is_followed():
    settings = Settings()
    inverse = qml.adjoint(lambda: qml.RX(settings.scale, 0))

    def circuit(inputs):
        qml.RX(inputs[:, 0], 0)
        inverse()
        return qml.expval(qml.Z(0))

    pair = layer_pair(circuit, {})
    for settings.scale in (1.0, 2.0):
        assert_layers_match(*pair, rand(3, 1))


def test_a_model_whose_method_is_the_circuit_traces_once_and_trains_its_own_parameters():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.steps = torch.nn.Parameter(torch.tensor(0.5)), 0
            self.layer = QuantumLayer(qml.QNode(self.circuit, qml.device("qdp.qubit")), {})

        def circuit(self, inputs):
            qml.RX(inputs[:, 0] * self.gain, 0)
            return qml.expval(qml.Z(0))

        def forward(self, inputs):
            self.steps += 1
            return self.layer(inputs)

    model, inputs = Model(), torch.tensor([[2.0]])
    model(inputs)
    (trace,) = model.layer._tracer.traces.values()
    model.gain.data.fill_(0.25)
    model(inputs).backward()
    assert trace.replays == 1
    assert model.gain.grad.item() == pytest.approx(-2 * np.sin(0.5))


def test_an_outside_hamiltonian_keeps_its_live_coefficients():
    coefficients = torch.tensor([1.0, 2.0], dtype=torch.float64, requires_grad=True)
    hamiltonian = qml.Hamiltonian(coefficients, [qml.Z(0), qml.Y(0)])

    def circuit(inputs):
        qml.RX(inputs[:, 0], 0)
        return qml.expval(hamiltonian)

    pair = layer_pair(circuit, {})
    for _ in range(2):
        assert_layers_match(*pair, rand(3, 1))
        coefficients.data += 1


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


HAS_TORCHSCRIPT = hasattr(torch.jit, "trace")


@functools.cache
def scripted_sine():
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(torch.sin, torch.ones(3))


def untraceable():
    """Angle functions, made anew for each layer, with the reason that the warning must give."""
    generator, python_generator = np.random.default_rng(0), random.Random(0)
    counter, calls, log = itertools.count(), 0, []

    def count_calls(x):
        nonlocal calls
        calls += 1
        return x * calls

    def swallow(x):
        try:
            return x * float(x[0].detach())
        except Exception:
            return x

    return {
        "branch": (lambda x: x if x.max() > 100 else 2 * x, "reads a tensor's value"),
        "item": (lambda x: x * x[0].item(), "reads a tensor's value"),
        "text": (lambda x: x * len(f"{x[0]:.0f}"), "reads a tensor's value"),
        "printed and kept": (lambda x: print(k := x[0].item()) or x * k, "reads a tensor's value"),
        "printed gate": (lambda x: print(qml.RX(x[0].item(), 0)) or x, "reads a tensor's value"),
        "tolist": (lambda x: x * x.tolist()[0], "reads a tensor's value"),
        "numpy": (lambda x: x * x.detach().numpy().std(), "reads a tensor's value"),
        "mask": (lambda x: x * len(x[x > 0]), "reads a tensor's value"),
        "nonzero": (lambda x: x * len(x.relu().nonzero()), "reads a tensor's value"),
        "slice bound": (lambda x: x * len(x[: x.argmax()]), "reads a tensor's value"),
        "caught": (swallow, "reads a tensor's value"),
        "np.random": (lambda x: x + np.random.normal(), "draws random numbers"),
        "rare branch": (lambda x: -x if random.random() < 1e-9 else x, "draws random numbers"),
        "generator": (lambda x: x + generator.normal(), "draws random numbers"),
        "python generator": (lambda x: x + python_generator.random(), "draws random numbers"),
        "unseeded": (lambda x: x + 0 * np.random.default_rng().normal(), "draws random numbers"),
        "clock": (lambda x: x + 0 * time.time(), "reads the clock"),
        "iterator": (lambda x: x * next(counter), "iterator"),
        "counter": (count_calls, "changes Python state"),
        "log": (lambda x: log.append(0) or x * len(log), "changes Python state"),
        "legacy constructor": (
            lambda x: x * torch.Tensor([x[0].detach()]),
            "reads a tensor's value",
        ),
        "rewrapped": (lambda x: x * torch.nn.Parameter(x + 1, False), "cannot be recorded"),
        **({"TorchScript": (scripted_sine(), "cannot be recorded")} if HAS_TORCHSCRIPT else {}),
        "date": (lambda x: x + 0 * datetime.date.today().day, "reads the clock"),
        "seeding": (lambda x: torch.manual_seed(0) and x + torch.rand(3), "manual_seed"),
        "new generator": (lambda x: x + torch.rand(3, generator=torch.Generator()), "generator"),
        "no_grad": (torch.no_grad()(lambda x: 2 * x), "switches gradients"),
        "custom gradient": (StraightThrough.apply, "custom autograd.Function"),
    }


@pytest.mark.parametrize("name", untraceable())
def test_what_cannot_be_traced_runs_as_torchlayer_with_one_warning(name):
    def history(index):
        layer = layer_pair(rotation_by(untraceable()[name][0]), {"w": 1})[index]
        np.random.seed(0)
        results = []
        for inputs in (rand(3, 1), 200 * rand(3, 1, seed=1).abs(), rand(3, 1, seed=2)):
            output = layer(inputs.requires_grad_())
            results += [output, *torch.autograd.grad(output.sum(), inputs, materialize_grads=True)]
        return results

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        actual = history(0)
    (warning,) = [w for w in caught if "QuantumLayer" in str(w.message)]
    assert untraceable()[name][1] in str(warning.message)
    assert warning.filename == __file__
    torch.testing.assert_close(actual, history(1))


def test_torchs_random_numbers_are_drawn_afresh_and_in_the_same_order():
    def noisy(x):
        torch.rand(2)
        return x + torch.randn_like(x) + torch.rand(())

    histories = []
    for layer in layer_pair(rotation_by(noisy), {"w": 1}):
        torch.manual_seed(1)
        histories.append([layer(rand(3, 1)) for _ in range(3)])
    assert not torch.equal(*histories[0][:2])
    torch.testing.assert_close(*histories)


def test_an_outside_tensor_is_changed_once_by_each_call():
    total = torch.zeros(())
    layer = layer_pair(rotation_by(lambda x: x * total.add_(1)), {"w": 1})[0]
    with pytest.warns(UserWarning, match="in place"):
        layer(rand(3, 1))
    assert total == 1
