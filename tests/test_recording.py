"""When a layer records its circuit again, and what a recording leaves as it was."""

import cProfile
import gc
import random
import signal
import subprocess
import sys
import threading
import time
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pennylane as qml
import pytest
import torch
import torch.utils.checkpoint
from circuits import assert_layer_matches, layer_pair, rand, replays

from qdp.circuits.circuit import Circuit
from qdp.nn import QuantumLayer
from qdp.tracing import tracer
from qdp.tracing.record import trace
from qdp.tracing.record.saving import has_hooks


@pytest.fixture
def recordings(monkeypatch):
    made = []

    def record(*arguments):
        made.append(None)
        return trace.Recording(*arguments)

    monkeypatch.setattr(tracer, "Recording", record)
    return made


def layer_of(body, name="qdp.qubit"):
    def circuit(inputs, w):
        qml.RZ(inputs[:, 0], 0)
        return body(w) or qml.expval(qml.Z(0))

    return QuantumLayer(qml.QNode(circuit, qml.device(name)), {"w": 1}, torch.nn.init.ones_)


def turn(angle):
    qml.RY(angle, 0)


def test_32_batch_sizes_in_turn_are_each_traced_once(recordings):
    layer = layer_of(turn)
    for step in range(320):
        layer(torch.zeros(step % 32 + 1, 1))
    assert len(recordings) == 32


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


def test_an_ordinary_model_is_traced_once_while_its_other_state_moves(recordings):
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
    assert len(recordings) == 1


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


@pytest.fixture
def meanwhile(monkeypatch):
    """Has another thread call a function while a recording is under way, between two gates."""

    def arrange(function):
        def enter(reach, frame, usual=trace.Reach.enter):
            if frame.f_code is turn.__code__:
                pool.submit(function).result()
            return usual(reach, frame)

        monkeypatch.setattr(trace.Reach, "enter", enter)

    with ThreadPoolExecutor(1) as pool:
        yield arrange


@pytest.mark.parametrize("library", ["torch", "numpy", "random"])
def test_another_threads_draws_are_neither_repeated_nor_blamed(library, meanwhile):
    seed, draw = {
        "torch": (torch.manual_seed, lambda: torch.rand(()).item()),
        "numpy": (np.random.seed, np.random.rand),
        "random": (random.seed, random.random),
    }[library]
    draws = []

    def work():
        draws.append(draw())
        np.random.default_rng()

    layer = layer_of(lambda w: turn(w * np.pi))
    meanwhile(work)
    seed(0)
    for _ in range(3):
        layer(torch.zeros(1, 1))
        work()
    seed(0)
    assert draws == [draw() for _ in range(4)] and replays(layer) == 2


def test_another_thread_sees_pennylane_unchanged_during_tracing(meanwhile):
    seen = []

    def look():
        seen.append((sys.gettrace(), sys.getprofile(), vars(qml.StatePrep)["_preprocess"]))

    look()
    meanwhile(look)
    layer_of(turn)(torch.zeros(1, 1))
    assert seen == [seen[0]] * 2


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that sends a signal")
def test_ctrl_c_at_any_moment_of_a_recording_interrupts_it_and_leaves_torch_working():
    def body(w):
        for _ in range(3):
            turn(torch.sin(w) * getattr(w, "scale", 1))

    def hooks():
        modes = torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()
        modes += torch._C._is_torch_function_enabled(), torch.is_grad_enabled(), has_hooks()
        queuing = qml.QueuingManager.recording()
        return modes, queuing, sys.gettrace(), [*gc.callbacks], "getattr" in globals()

    inputs, chance, before, finished = torch.zeros(1, 1), random.Random(0), hooks(), 0
    layer_of(body)(inputs)
    start = time.perf_counter()
    layer_of(body)(inputs)
    seconds = time.perf_counter() - start
    # A shell's background job starts with Ctrl-C ignored.
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    usual = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        for _ in range(300):
            layer = layer_of(body)
            gc.collect(0)  # Python itself swallows an interrupt that lands in a finaliser.
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, seconds * chance.uniform(1e-3, 1))
                layer(inputs)
                finished += 1
                time.sleep(10)
            assert hooks() == before
            output = layer(inputs)
            assert output.item() == pytest.approx(np.cos(3 * np.sin(1)), abs=1e-6)
            assert output.requires_grad
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
        signal.signal(signal.SIGINT, on_interrupt)
    assert finished < 300


@pytest.mark.parametrize("name", ["qdp.qubit", "default.qubit"])
@pytest.mark.parametrize("error", [RuntimeError, ValueError, IndexError])
def test_a_fault_of_the_engine_is_raised_and_not_made_a_warning(name, error, monkeypatch):
    def fail(*_):
        raise error("a fault of the engine")

    layer = layer_of(turn, name)
    with monkeypatch.context() as patch, pytest.raises(error, match="a fault of the engine"):
        patch.setattr(Circuit, "__init__", fail)
        layer(torch.zeros(1, 1))
    assert [layer(torch.zeros(1, 1)).item() for _ in "ab"] == pytest.approx([np.cos(1)] * 2)
    assert replays(layer) == 1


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


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was_even_after_a_fault(is_enabled, request):
    request.addfinalizer(gc.enable)
    gc.enable() if is_enabled else gc.disable()
    layer_of(turn)(torch.zeros(1, 1))
    with pytest.raises(ZeroDivisionError):
        layer_of(lambda w: turn(w * (1 / 0)))(torch.zeros(1, 1))
    assert gc.isenabled() == is_enabled
