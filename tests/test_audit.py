"""When a layer records its circuit again: audits, new shapes, and state that keeps changing."""

import cProfile
import gc
import random
import re
import sqlite3
import subprocess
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
import torch.utils.checkpoint
from circuits import assert_layer_matches, layer_pair, rand

from qdp.nn import QuantumLayer, trace, tracer

pytestmark = pytest.mark.filterwarnings("error:QuantumLayer")


@pytest.fixture
def clock(monkeypatch):
    """Time moves when a test moves it, and a recording takes `cost` of it."""
    clock = types.SimpleNamespace(now=0.0, cost=0.005, recordings=0)

    class Timed(trace.Recording):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.seconds = clock.cost
            clock.now, clock.recordings = clock.now + clock.cost, clock.recordings + 1

    monkeypatch.setattr(tracer, "Recording", Timed)
    monkeypatch.setattr(tracer, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def layer_of(body, name="qdp.qubit"):
    def circuit(inputs, w):
        qml.RZ(inputs[:, 0], 0)
        return body(w) or qml.expval(qml.Z(0))

    return QuantumLayer(qml.QNode(circuit, qml.device(name)), {"w": 1}, torch.nn.init.ones_)


def turn(angle):
    qml.RY(angle, 0)


HIDDEN_USES = {
    "factor": lambda w, k: turn(w * k),
    "constant": lambda w, k: turn(k),
    "tensor": lambda w, k: turn(w * torch.tensor(k)),
    "from_numpy": lambda w, k: turn(w * torch.from_numpy(np.array(k))),
    "depth": lambda w, k: [turn(w) for _ in range(int(k))] and None,
    "matrix": lambda w, k: (
        qml.QubitUnitary(np.kron(qml.RY.compute_matrix(k), np.eye(4)), range(3)) and None
    ),
    "observable": lambda w, k: qml.expval(np.cos(k) * qml.Z(0) + qml.X(1)),
}


@pytest.mark.parametrize("use", HIDDEN_USES)
@pytest.mark.parametrize("calls_before", [1, 40])
def test_state_that_no_guard_sees_is_found_within_a_second_and_counted(
    use, calls_before, clock, request
):
    database = sqlite3.connect(":memory:")
    request.addfinalizer(database.close)  # Python 3.13 would warn of it during a later test.
    database.execute("create table settings as select 1.0 as k")

    def body(w):
        return HIDDEN_USES[use](w, database.execute("select k from settings").fetchone()[0])

    layer, inputs = layer_of(body), torch.zeros(1, 1)
    assert [layer(inputs).item() for _ in range(calls_before)] == pytest.approx(
        [np.cos(1)] * calls_before
    )
    database.execute("update settings set k = 2.0")
    results = []
    with pytest.warns(UserWarning, match="may have been stale") as caught:
        for _ in range(12):
            clock.now += 0.1
            results.append(layer(inputs).item())
    stale = results.index(results[-1])
    assert stale <= (calls_before > 1) * 9
    assert results[stale:] == pytest.approx([np.cos(2)] * (12 - stale), abs=1e-6)
    (warning,) = caught
    assert stale <= int(re.search(r"Up to (\d+)", str(warning.message))[1]) < stale + calls_before
    assert warning.filename == __file__


def test_an_audit_notices_a_change_that_only_the_gradient_shows(tmp_path):
    path = tmp_path / "k"
    path.write_text("1")
    layer = layer_of(lambda w: turn(1 + (w - 1) * float(path.read_text())))
    layer(torch.zeros(1, 1))
    path.write_text("2")
    with pytest.warns(UserWarning, match="cannot be watched"):
        layer(torch.zeros(1, 1)).backward()
    assert layer.w.grad.item() == pytest.approx(-2 * np.sin(1))


@pytest.mark.parametrize("sizes", [1, 32])
@pytest.mark.parametrize("cost", [0.005, 0.1])
def test_audits_take_two_percent_at_most_and_come_each_second_if_that_allows(cost, sizes, clock):
    layer, batches = layer_of(turn), [torch.zeros(size + 1, 1) for size in range(sizes)]
    clock.cost = cost
    for step in range(2100):
        if step == 100:
            start, recordings = clock.now, clock.recordings
        clock.now += 0.01
        layer(batches[step % sizes])
    seconds, audits = clock.now - start, clock.recordings - recordings
    assert (audits - 1) * cost <= 0.02 * clock.now
    assert audits >= min(seconds, 0.01 * seconds / cost)


def test_32_batch_sizes_in_turn_are_each_traced_once(clock):
    layer, clock.cost = layer_of(turn), 1e-9
    for step in range(320):
        layer(torch.zeros(step % 32 + 1, 1))
    assert clock.recordings <= 32 + 5


def test_a_layer_that_keeps_tracing_says_so_once_and_stays_right():
    settings = types.SimpleNamespace(scale=0.0)
    layer = layer_of(lambda w: turn(w * settings.scale))
    with pytest.warns(UserWarning, match=r"keeps tracing.*settings\.scale") as caught:
        for settings.scale in np.linspace(0, 3, 30):
            assert layer(torch.zeros(1, 1)).item() == pytest.approx(
                np.cos(settings.scale), abs=1e-6
            )
    assert len(caught) == 1


def test_so_does_one_that_never_meets_a_shape_again():
    layer = layer_of(turn)
    with pytest.warns(UserWarning, match="keeps tracing.*shapes") as caught:
        for size in range(1, 120):
            layer(torch.zeros(size, 1))
    assert len(caught) == 1


@pytest.mark.usefixtures("no_audits")
def test_an_ordinary_model_is_traced_once_while_its_other_state_moves(clock):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.n_qubits, self.config = 2, types.SimpleNamespace(scale=0.5, epoch=0)
            self.history, self.data = [], np.zeros(1 << 20)
            qnode = qml.QNode(self.circuit, qml.device("default.qubit"))
            self.layer = QuantumLayer(qnode, {"weights": (1, 2)})

        def block(self, weights):
            qml.BasicEntanglerLayers(weights, self.wires)

        def circuit(self, inputs, weights):
            qml.AngleEmbedding(inputs * self.config.scale, range(self.n_qubits))
            qml.adjoint(self.block)(weights)
            return [qml.expval(qml.Z(wire)) for wire in self.wires]

        def forward(self, inputs):
            self.inputs, self.wires = inputs, list(range(self.n_qubits))
            self.config.epoch += 1
            self.history.append(self.layer(inputs))

    model = Model()
    for _ in range(5):
        model(rand(3, 2))
    assert clock.recordings == 1


def test_what_the_garbage_collector_runs_is_not_the_circuits_doing():
    class Timer:
        def __del__(self):
            times.append(time.time())

    def callback(*_):
        times.append(time.time())

    def body(w):
        Timer()
        gc.collect(0)

    times, layer = [], layer_of(body)
    gc.callbacks.append(callback)
    try:
        layer(torch.zeros(1, 1))
    finally:
        gc.callbacks.remove(callback)
    assert len(times) >= 3 and layer._tracer.traces


def test_a_trace_keeps_no_batch_alive():
    layer, inputs = layer_of(lambda w: turn(w) or qml.vn_entropy(0)), torch.zeros(4, 1)
    reference = weakref.ref(inputs.untyped_storage())
    layer(inputs)
    del inputs
    assert reference() is None and layer._tracer.traces


@pytest.mark.parametrize("library", ["torch", "numpy", "random"])
def test_another_threads_draws_are_neither_repeated_nor_blamed(library):
    seed, draw = {
        "torch": (torch.manual_seed, lambda: torch.rand(()).item()),
        "numpy": (np.random.seed, np.random.rand),
        "random": (random.seed, random.random),
    }[library]
    draws = []

    def work():
        draws.append(draw())
        np.random.default_rng()

    def body(w):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        turn(w * np.pi)

    layer = layer_of(body)
    seed(0)
    for _ in range(3):
        layer(torch.zeros(1, 1))
        work()
    seed(0)
    assert draws == [draw() for _ in range(5)]


def test_another_thread_sees_pennylane_unchanged_during_tracing():
    seen, original = {}, vars(qml.StatePrep)["_preprocess"]

    def look():
        seen.update(
            hooks=(sys.gettrace(), sys.getprofile()), method=vars(qml.StatePrep)["_preprocess"]
        )

    def body(w):
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()

    look()
    before = dict(seen)
    layer_of(body)(torch.zeros(1, 1))
    assert seen == before and seen["method"] is original


@pytest.mark.usefixtures("no_audits")
@pytest.mark.parametrize("has_profiler", [False, True])
def test_a_debugger_and_a_profiler_keep_their_hooks(has_profiler):
    def debugger(*_):
        return None

    settings, profiler, before = types.SimpleNamespace(), cProfile.Profile(), sys.gettrace()
    layer = layer_of(lambda w: turn(w * settings.scale))
    sys.settrace(debugger)
    try:
        for settings.scale in (1.0, 2.0):
            result = (
                profiler.runcall(layer, torch.zeros(1, 1))
                if has_profiler
                else layer(torch.zeros(1, 1))
            )
            assert result.item() == pytest.approx(np.cos(settings.scale))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)


def test_threads_share_a_layer():
    layer, results = layer_of(turn), []

    def work(size):
        results.extend(layer(torch.zeros(size + step % 5, 1))[0].item() for step in range(20))

    threads = [threading.Thread(target=work, args=(size,)) for size in (1, 3, 5)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert results == pytest.approx([np.cos(1)] * 60)


@pytest.mark.parametrize("angle", [torch.sin, lambda x: x * x[0].item()], ids=["traced", "not"])
def test_a_checkpoint_may_record_once_and_replay_once(angle):
    def circuit(inputs, w):
        qml.RX(angle(inputs[:, 0]) * w, 0)
        qml.RY(inputs.mean(1).exp(), 0)
        return qml.expval(qml.Z(0)), qml.expval(qml.X(0))

    ours, theirs = layer_pair(circuit, {"w": 1})
    for seed in range(4):
        x = rand(4, 2, seed=seed).requires_grad_()
        with warnings.catch_warnings(action="default" if angle is torch.sin else "ignore"):
            output = torch.utils.checkpoint.checkpoint(ours, x, use_reentrant=False)
            actual = torch.autograd.grad(output.square().sum(), [x, ours.w])
        torch.testing.assert_close(
            actual, torch.autograd.grad(theirs(x).square().sum(), [x, theirs.w])
        )


def test_a_stand_in_becomes_the_state_where_that_is_needed():
    def circuit(inputs, w):
        qml.RY(w, 0)
        embedding = qml.AmplitudeEmbedding(inputs, [1, 2], pad_with=0.5)
        qml.RX(embedding.data[0][:, 3], 0)
        return qml.probs([0, 1])

    assert_layer_matches(circuit, {"w": 1}, rand(3, 3), wires=3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of memory")
def test_tracing_builds_no_states():
    code = """if True:
        import resource, pennylane as qml, qdp, torch

        def layer(wires):
            def circuit(inputs):
                qml.AmplitudeEmbedding(inputs, range(wires), pad_with=0.0)
                return qml.expval(qml.Z(0))
            return qdp.nn.QuantumLayer(qml.QNode(circuit, qml.device("qdp.qubit")), {})

        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

        layer(16)(torch.ones(2, 4))
        before = peak()
        layer(16)(torch.ones(512, 4))
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
        for wires in (31, 70):
            try:
                layer(wires)(torch.ones(2, 4))
            except ValueError as error:
                assert f"uses {wires} wires, but the limit is 30" in str(error)
                print(peak() - before)
    """
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert len(output.stdout.split()) == 2, output.stderr
    assert int(output.stdout.split()[1]) < 64
