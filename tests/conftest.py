"""Fixtures for the whole suite. It imports with only torch and pytest, as on a bare GPU box."""

import gc
import importlib.util
import os
import runpy
import shutil
import sys
import zlib
from pathlib import Path

import pytest

# Libraries read these as they load, so this file imports torch and qdp only inside functions.
SETTINGS = {
    # JAX would otherwise take most of a GPU's memory from the other tests.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # Idle threads would spin on the core that another worker needs.
    "OMP_WAIT_POLICY": "passive",
    "OPENBLAS_NUM_THREADS": "1",
    # Quicker ways to make machine code. The passes that rearrange a program all still run.
    "XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    " --xla_backend_optimization_level=0",
    # Inductor's pool of compilers would import torch again.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}
for name, value in SETTINGS.items():
    os.environ.setdefault(name, value)

# These start processes, compile much, or draw many shots.
SLOW_FILES = tuple(
    """
    arm benchmark cli compile cpu_runtime cuda dense device_contract distributed draws drop_in
    fidelity gpu_check jax known_gradients matrices noise_frameworks pretend_device processes
    recording right_gradients staircases synthesize wheel xla
    """.split()
)

STARTUP = Path(__file__).parent / "startup"
runpy.run_path(str(STARTUP / "sitecustomize.py"))
if str(STARTUP) not in (_path := os.environ.get("PYTHONPATH", "")):
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_path, str(STARTUP)]))
# Or each new process would compile qdp's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    # No deadline: a first example may compile a kernel. Our fixtures may be shared by examples.
    settings.register_profile(
        "quick",
        max_examples=40,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[
            HealthCheck.function_scoped_fixture,
            HealthCheck.differing_executors,
            HealthCheck.too_slow,
        ],
    )
    settings.register_profile(
        "thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False
    )
    settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Lets `-k cuda-host` find every test that uses the shim, and marks what `--quick` skips."""
    for item in items:
        if "_host_worker" in getattr(item, "fixturenames", ()):
            item.extra_keyword_matches.add("cuda-host")
        if "cuda-host" in (*item.extra_keyword_matches, *_parameters(item)):
            item.add_marker("slow")
        if item.path.stem.removeprefix("test_").startswith(SLOW_FILES):
            item.add_marker("slow")


def _parameters(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return [value for value in values if isinstance(value, str)]


def pytest_collection_finish():
    gc.freeze()  # What has been imported is never garbage, and takes a second to search.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        from qdp.backends import backend_for

        try:
            backend_for(torch.device("cuda"))
        except RuntimeError as error:
            pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def _usual_caches():
    """Circuits are cut up in the same way on every machine."""
    from qdp.backends.cpu import sizes
    from qdp.backends.native.caches import Caches

    sizes.of_host = Caches


@pytest.fixture
def default_xla(monkeypatch):
    """Processes that the test starts compile with XLA's own settings, as a user's do."""
    monkeypatch.delenv("XLA_FLAGS")


@pytest.fixture(scope="session")
def _host_worker():
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("running CUDA kernels on the host needs Linux and g++")
    from cuda_host import Worker

    worker = Worker()
    yield worker
    worker.close()


@pytest.fixture
def cuda_host(_host_worker, monkeypatch, request):
    """Sends CPU tensors to the CUDA launchers, and their launches to the host shim."""
    from cuda_host import HostGpu

    from qdp.backends import Backend, cpu, cuda
    from qdp.backends.cuda import runtime

    # Each test has a thread order of its own, the same on every run.
    gpu = HostGpu(_host_worker, seed=zlib.crc32(request.node.nodeid.encode()))
    for name in ("launch", "limits", "available_bytes"):
        monkeypatch.setattr(runtime, name, getattr(gpu, name))
    monkeypatch.setattr(cuda, "available_bytes", gpu.available_bytes)
    for name in vars(Backend):
        if not name.startswith("_"):
            monkeypatch.setattr(cpu, name, getattr(cuda, name))
    return gpu


@pytest.fixture(params=["cpu", "cuda-host", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Where to put tensors, once for each backend."""
    import torch

    if request.param == "cuda":
        return torch.device("cuda", torch.cuda.current_device())
    if request.param == "cuda-host":
        request.getfixturevalue("cuda_host")
    return torch.device("cpu")


@pytest.fixture
def seen(monkeypatch):
    """The parts of every circuit that runs in parts."""
    from wide import watch

    yield from watch(monkeypatch)


@pytest.fixture
def small_blocks(device, monkeypatch):
    """Blocks of 32 amplitudes, so that small states take many passes."""
    from qdp.backends import backend_for

    writer = backend_for(device).Writer
    usual = writer.geometry

    def geometry(*args):
        found = usual(*args)
        return found._replace(whole_bits=5, block_bits=5, line_bits=min(found.line_bits, 3))

    monkeypatch.setattr(writer, "geometry", geometry)


@pytest.fixture
def kernel_runs(monkeypatch):
    """The Executables that torch and NumPy have run, in order."""
    from qdp.frameworks.numpy import NumPy
    from qdp.frameworks.torch.adapter import Torch

    runs = []
    for adapter in (NumPy, Torch):

        def execute(xp, executable, *args, usual=adapter.execute):
            runs.append(executable)
            return usual(xp, executable, *args)

        monkeypatch.setattr(adapter, "execute", execute)
    return runs
