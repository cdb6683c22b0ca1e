"""XLA's handlers: their view of its structs, and the CUDA one against a stand-in for the driver."""

import ctypes
import shutil
import struct
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from programs import Batch, random_batch, random_program, run

jax = pytest.importorskip("jax")

from qdp.backends.cuda import runtime  # noqa: E402
from qdp.backends.devices import PlainDevice  # noqa: E402
from qdp.backends.executable import Array  # noqa: E402
from qdp.backends.xla import cuda as xla_cuda  # noqa: E402
from qdp.backends.xla import frame as xla_frame  # noqa: E402
from qdp.frameworks.jax import adapter, xla  # noqa: E402

WORD, STREAM, ORDINAL = ctypes.c_int64, 0xABCD, 1


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_structs_are_laid_out_as_in_the_installed_header(tmp_path):
    lines = ["#include <cstddef>", '#include "xla/ffi/api/c_api.h"']
    for name, dtype in xla_frame.STRUCTS.items():
        for field, (kind, offset) in dtype.fields.items():
            if field.startswith("unused"):
                continue
            member = field.replace("__", ".")
            if name == "Metadata_Extension" and field != "metadata":
                member = f"extension_base.{field}"
            size = f"sizeof(((XLA_FFI_{name}*)0)->{member})"
            lines.append(f"static_assert(offsetof(XLA_FFI_{name}, {member}) == {offset});")
            lines.append(f"static_assert({size} == {kind.itemsize});")
    lines.append(f"static_assert(XLA_FFI_API_MAJOR == {xla_frame.MAJOR});")
    lines.append(f"static_assert(XLA_FFI_API_MINOR >= {xla_frame.MINOR});")
    command = ["g++", "-std=c++17", "-fsyntax-only", "-I", jax.ffi.include_dir(), "-x", "c++", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def view(address, name):
    dtype = xla_frame.STRUCTS[name]
    return np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(int(address)), dtype)


def c_function(count, function):
    return ctypes.CFUNCTYPE(WORD, *[WORD] * count)(function)


class Driver:
    """Stands between XLA's CPU runtime and the CUDA handler, and sends launches to the shim."""

    def __init__(self):
        self.gpu, self.executables, self.handles = None, {}, {}
        self.waits = self.status = self.major = 0
        self.faults = []
        self.library = SimpleNamespace(
            cuLaunchKernel=c_function(11, self._launch),
            cuMemsetD8Async=c_function(4, lambda to, byte, n, _: ctypes.memset(to, byte, n) * 0),
            cuMemcpyDtoHAsync_v2=c_function(4, lambda to, at, n, _: ctypes.memmove(to, at, n) * 0),
            cuStreamSynchronize=c_function(1, self._wait),
        )
        self._answers = {
            "Stream_Get": c_function(
                1, lambda a: view(a, "Stream_Get_Args")["stream"].fill(STREAM) or 0
            ),
            "DeviceOrdinal_Get": c_function(
                1, lambda a: view(a, "DeviceOrdinal_Get_Args")["device_ordinal"].fill(ORDINAL) or 0
            ),
        }
        self.entry = c_function(1, self._handle)

    def _handle(self, address):
        frame = view(address, "CallFrame").copy()
        if not frame["extension_start"][0]:
            api = view(frame["api"][0], "Api").copy()
            for name, function in self._answers.items():
                api[f"XLA_FFI_{name}"] = ctypes.cast(function, ctypes.c_void_p).value
            api["api_version__major_version"], frame["api"] = self.major, api.ctypes.data
            span = view(WORD.from_address(int(frame["attrs__attrs"][0]) + 8).value, "ByteSpan")[0]
            self._launches = iter(
                self.executables[ctypes.string_at(int(span["ptr"]), int(span["len"]))].launches
            )
        return xla_cuda.handler().call(frame.ctypes.data)

    def _wait(self, stream):
        self.waits += stream == STREAM
        return 0

    def _launch(self, handle, *arguments):
        *shape, shared, stream, places, _ = arguments
        try:
            launch, values = next(self._launches), []
            assert (self.handles[handle], stream) == ((launch.kernel, ORDINAL), STREAM)
            for place, model in zip(
                (WORD * 64).from_address(places), launch.arguments, strict=False
            ):
                word = WORD.from_address(place).value
                if isinstance(model, Array) or model is None:
                    values.append(runtime.Pointer(word, model) if word else None)
                elif isinstance(model, float):
                    values.append(struct.unpack("d", struct.pack("q", word))[0])
                else:
                    values.append(type(model)(word))
            self.gpu.launch(launch.kernel, None, tuple(shape[:3]), tuple(shape[3:]), values, shared)
        except Exception as fault:  # ctypes would only print it.
            self.faults.append(fault)
        return self.status

    def load(self, kernels, device):
        handles = {kernel: len(self.handles) + 1 + n for n, kernel in enumerate(kernels)}
        self.handles |= {handle: (kernel, device.index) for kernel, handle in handles.items()}
        return handles


@pytest.fixture(scope="module")
def _driver():
    driver = Driver()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xla_cuda, "driver_library", lambda: driver.library)
        xla_cuda.handler.cache_clear()
        xla_cuda.handler()
    name = f"stand_in_{id(driver)}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(driver.entry), platform="cpu")
    yield driver, name
    xla_cuda.handler.cache_clear()


@pytest.fixture
def driver(_driver, cuda_host, monkeypatch):
    """JAX's CPU arrays go the way that its GPU arrays would."""
    (driver, name), call = _driver, xla.call
    driver.gpu, driver.waits, driver.status, driver.major = cuda_host, 0, 0, 0

    def remembering(executable, *args):
        driver.executables[executable.words.tobytes()] = executable
        return call(executable, *args)

    monkeypatch.setattr(xla, "call", remembering)
    monkeypatch.setattr(xla, "_target", lambda _: name)
    monkeypatch.setattr(xla, "_gpus", lambda: [PlainDevice("cuda", index) for index in range(2)])
    monkeypatch.setattr(runtime, "load", driver.load)
    monkeypatch.setattr(adapter, "_on", lambda _: adapter.Jax("cuda"))
    yield driver
    assert not driver.faults


def case(wires, size, validate=True):
    """A loss in JAX, its arguments, and its gradients and their derivatives from the twin."""
    rng = np.random.default_rng(wires)
    program = random_program(rng, wires, gates=15, prepare="normalised", returns_state=False)
    batch = random_batch(rng, program, size, torch.complex64)
    batch = batch._replace(rows=batch.rows.detach().real.contiguous().requires_grad_())

    def loss(*arrays):
        values, _ = run(program, Batch(*batch[:3], *arrays), validate, xp=adapter.adapter())
        return (values**2).mean()

    gradient = jax.grad(loss, (0, 1, 2))
    step = jax.jit(lambda *a: (gradient(*a), jax.grad(lambda *a: gradient(*a)[2].sum(), 1)(*a)))
    first = torch.autograd.grad(
        run(program, batch, is_twin=True)[0].square().mean(), batch[3:], create_graph=True
    )
    expected = [*first, *torch.autograd.grad(first[2].sum(), batch.shared)]
    return step, [t.detach().numpy() for t in batch[3:]], [t.detach().numpy() for t in expected]


def assert_right(step, arguments, expected):
    for ours, theirs in zip(jax.tree.leaves(step(*arguments)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("validate", [True, False])
@pytest.mark.parametrize(("wires", "size"), [(4, 5), (11, 2)])
def test_the_cuda_handler_launches_the_real_kernels(wires, size, validate, driver):
    driver.gpu.shared_bytes = 16 * 1024
    assert_right(*case(wires, size, validate))
    assert len(driver.gpu.launches) > 5 and bool(driver.waits) == validate


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("row", "row 12 is all zeros"),
        ("status", "driver gave error 701"),
        ("major", "know this XLA's FFI"),
    ],
)
def test_the_cuda_handler_reports_faults(fault, message, driver):
    step, arguments, _ = case(4, 15)
    arguments[0][12] = np.nan if fault == "row" else 1
    driver.status, driver.major = 701 * (fault == "status"), int(fault == "major")
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=message):
        jax.block_until_ready(step(*arguments))


def test_lowering_for_cuda_calls_its_own_target(cuda_host, monkeypatch):
    monkeypatch.setattr(xla, "_gpus", lambda: [PlainDevice("cuda", 0)])
    monkeypatch.setattr(xla, "_target", lambda kind: f"qdp_{kind}")
    monkeypatch.setattr(runtime, "load", lambda kernels, _: dict.fromkeys(kernels, 1))
    step, arguments, _ = case(4, 5)
    text = step.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    assert "@qdp_cuda" in text and "@qdp_cpu" not in text


def test_a_large_noisy_batch_on_a_gpu_asks_torch_nothing(driver, monkeypatch):
    qml = pytest.importorskip("pennylane")

    def circuit(angles):
        qml.AngleEmbedding(angles, range(2))
        qml.AmplitudeDamping(0.2, 0)
        return qml.expval(qml.Z(0))

    monkeypatch.setattr("qdp.backends.memory.ALWAYS_FITS", 0)
    monkeypatch.setattr("qdp.backends.devices.gpu_owner", None)
    monkeypatch.setattr("qdp.backends.cuda.available_bytes", None)
    angles = jax.numpy.linspace(0, 1, 10).reshape(5, 2)
    found = jax.jit(qml.QNode(circuit, qml.device("qdp.mixed", wires=2)))(angles)
    np.testing.assert_allclose(found, 0.2 + 0.8 * np.cos(angles[:, 0]), atol=1e-6)
    assert driver.gpu.launches


def test_with_no_kernels_for_the_platform_the_host_does_the_work_and_says_so(monkeypatch):
    def missing(platform):
        raise RuntimeError("needs a working CuPy")

    monkeypatch.setattr(xla, "require_platform", missing)
    with pytest.warns(UserWarning, match="CuPy.*on the CPU"):
        assert_right(*case(3, 2))


@pytest.fixture
def real_gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plugin")


@pytest.mark.gpu
@pytest.mark.parametrize("validate", [True, False])
@pytest.mark.parametrize(("wires", "size"), [(4, 5), (15, 2)])
def test_on_a_real_gpu(wires, size, validate, real_gpu):
    """It needs no PennyLane, so it runs on any JAX."""
    step, arguments, expected = case(wires, size, validate)
    assert "@qdp_cuda" in step.lower(*arguments).as_text()
    assert_right(step, arguments, expected)


@pytest.mark.gpu
def test_a_real_gpu_names_a_bad_row(real_gpu):
    step, arguments, _ = case(4, 15)
    arguments[0][12] = np.nan
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="row 12 is all zeros"):
        jax.block_until_ready(step(*arguments))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["qubit", "mixed"])
def test_a_qnode_trains_on_a_real_gpu(name, real_gpu):
    qml = pytest.importorskip("pennylane")

    def circuit(rows, weights):
        qml.AmplitudeEmbedding(rows, range(6), normalize=True)
        qml.StronglyEntanglingLayers(weights, range(6))
        if name == "mixed":
            qml.AmplitudeDamping(0.2, 0)
        return qml.expval(qml.Z(0))

    ours, theirs = (
        qml.QNode(circuit, qml.device(f"{o}.{name}", wires=6)) for o in ("qdp", "default")
    )
    generator = torch.Generator().manual_seed(0)
    rows, weights = torch.rand(5, 64, generator=generator), torch.rand(2, 6, 3, generator=generator)
    arguments = [weights.numpy(), rows.numpy()]
    loss = theirs(rows, weights.requires_grad_()).square().sum()
    expected = loss.detach(), *torch.autograd.grad(loss, weights)
    step = jax.jit(jax.value_and_grad(lambda weights, rows: (ours(rows, weights) ** 2).sum()))
    assert "@qdp_cuda" in step.lower(*arguments).as_text()
    assert_right(step, arguments, expected)
