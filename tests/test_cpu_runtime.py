"""The CPU kernels in forked workers, on threads, and with and without a disk cache."""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import output_of
from programs import assert_matches_twin, random_batch, random_program

import qdp
from qdp.backends.native import openmp, workspace


def python(code, **environment):
    return output_of("-c", f"if True:\n{code}", **environment)


def unforked_python(code, **environment):
    command, environment = [sys.executable, "-c", f"if True:\n{code}"], os.environ | environment
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("warm_up", ["qdp.encode(x)", "x * 2"], ids=["after qdp", "after torch"])
def test_forked_children_encode_on_several_threads(warm_up):
    code = f"""
        import os, qdp, torch
        torch.set_num_threads(2)
        x = torch.ones(512, 1024)
        {warm_up}
        if os.fork() == 0:
            print(qdp.encode(x)[-1, 0].item(), flush=True)
            os._exit(0)
        os.wait()
        loader = torch.utils.data.DataLoader(
            x, 256, num_workers=2, collate_fn=qdp.encode, multiprocessing_context="fork"
        )
        print([batch[-1, 0].item() for batch in loader], torch.get_num_threads())
    """
    assert unforked_python(code) == "(0.03125+0j)\n[(0.03125+0j), (0.03125+0j)] 2"


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
@pytest.mark.parametrize("asked", ["", "1", "1000"])
def test_without_torch_the_kernels_take_the_threads_that_torch_would(asked):
    code = """
        import sys
        from qdp.backends.native import cores, openmp
        before = cores.usable(), openmp.parallel() is not None, "torch" in sys.modules
        import torch
        runtimes = {line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}
        print(before == (torch.get_num_threads(), True, False), len(runtimes), end=" ")
        torch.set_num_threads(7)
        print(cores.usable())
    """
    if int(asked or 0) > 1 and not torch.backends.mkl.is_available():
        pytest.skip("only with MKL does torch keep to the number of cores")
    assert unforked_python(code, **({"OMP_NUM_THREADS": asked} if asked else {})) == "True 1 7"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_traces_a_new_shape_while_the_parent_is_in_pennylane():
    code = """
        import os, signal, threading, pennylane as qml, qdp, torch
        torch.set_num_threads(2)

        def circuit(inputs, weights):
            qml.AmplitudeEmbedding(inputs, range(10), normalize=True)
            qml.StronglyEntanglingLayers(weights, range(10))
            return qml.expval(qml.Z(0))

        qnode = qml.QNode(circuit, qml.device("qdp.qubit"))
        layer, x = qdp.nn.QuantumLayer(qnode, {"weights": (2, 10, 3)}), torch.rand(512, 1024) * 2
        expected = layer(x)[:300]
        is_inside, has_forked = threading.Event(), threading.Event()

        def record():
            with qml.queuing.AnnotatedQueue():
                is_inside.set()
                has_forked.wait()

        threading.Thread(target=record).start()
        is_inside.wait()
        if os.fork() == 0:
            signal.alarm(120)
            results = [layer(x[:300] * 2) for _ in range(2)]
            print([torch.allclose(r, expected, atol=1e-6) for r in results], flush=True)
            os._exit(0)
        has_forked.set()
        os.wait()
    """
    assert unforked_python(code) == "[True, True]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX signals")
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_ctrl_c_stops_a_long_kernel_part_way_and_leaves_the_next_one_right(direction):
    code = f"""
        import os, signal, pennylane as qml, qdp, torch
        from qdp.backends.native import threads

        @qml.qnode(qml.device("qdp.qubit"))
        def circuit(inputs, weights):
            qml.AngleEmbedding(inputs, range(10))
            qml.StronglyEntanglingLayers(weights, range(10))
            return qml.expval(qml.Z(0))

        x, w = torch.rand(2048, 10), torch.rand(1000, 10, 3, requires_grad=True)
        expected = circuit(x[:2], w)
        run, jobs = threads.run_interruptibly, []

        def interrupted(kernel, job, count):
            jobs.append(job)
            if len(jobs) == {1 + (direction == "backward")}:
                signal.setitimer(signal.ITIMER_REAL, 0.02)
            run(kernel, job, count)

        threads.run_interruptibly = interrupted
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            circuit(x, w).sum().backward()
        except KeyboardInterrupt:
            print(jobs[-1].done < jobs[-1].tickets, end=" ")
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        print(torch.equal(circuit(x[:2], w), expected))
    """
    assert python(code) == "True True"


def test_concurrent_threads_get_their_own_states():
    batches = torch.rand(8, 300, 784, generator=torch.Generator().manual_seed(0))
    expected = list(map(qdp.encode, batches))
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(qdp.encode, [*batches] * 5), expected * 5))


def test_our_own_pool_and_any_thread_count(monkeypatch):
    monkeypatch.setattr(openmp, "parallel", lambda: None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    rng = np.random.default_rng(0)
    for wires, size in [(9, 65), (13, 3)]:
        program = random_program(rng, wires, gates=15, prepare="normalised")
        assert_matches_twin(program, random_batch(rng, program, size, torch.complex64))


def test_a_large_output_is_streamed_whole():
    rows = torch.rand(2100, 781, generator=torch.Generator().manual_seed(0))
    expected = torch.cat([qdp.encode(part, pad_with=0.5j) for part in rows.split(100)])
    assert torch.equal(qdp.encode(rows, pad_with=0.5j), expected)


# It prints a value, and how many kernels it compiled.
ENCODE = """
        from unittest import mock
        import qdp
        from qdp.backends.native import jit
        with mock.patch.object(jit, "_object_code", wraps=jit._object_code) as compiled:
            print(qdp.encode([3.0, 4.0])[0].real.round(decimals=6).item(), compiled.call_count)
"""
COLD, WARM = "0.6 2", "0.6 0"


def test_a_second_process_loads_the_kernels_from_disk_with_no_translator(tmp_path):
    assert python(ENCODE, QDP_CACHE_DIR=str(tmp_path)) == COLD
    check = "        import sys; assert not [m for m in sys.modules if m.endswith('.translator')]"
    assert python(ENCODE + check, QDP_CACHE_DIR=str(tmp_path)) == WARM


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbled": lambda data: data[:-300] + bytes(byte ^ 1 for byte in data[-300:-200]) + data[-200:],
}


def test_a_damaged_cache_file_is_compiled_again_and_replaced(tmp_path):
    python(ENCODE, QDP_CACHE_DIR=str(tmp_path))
    for damage in DAMAGE.values():
        (path,) = tmp_path.glob("encode*")
        path.write_bytes(damage(path.read_bytes()))
        assert python(ENCODE, QDP_CACHE_DIR=str(tmp_path)) == "0.6 1"
    assert python(ENCODE, QDP_CACHE_DIR=str(tmp_path)) == WARM


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits")
def test_a_cache_write_that_fails_is_no_error_and_leaves_nothing(tmp_path):
    full_disk = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
    """
    assert python(full_disk + ENCODE, QDP_CACHE_DIR=str(tmp_path)) == COLD
    assert not list(tmp_path.iterdir())


def test_another_install_shares_the_cache_until_a_layout_is_edited(tmp_path, monkeypatch):
    package, cache = Path(qdp.__file__).parent, str(tmp_path / "cache")
    assert python(ENCODE, QDP_CACHE_DIR=cache) == COLD
    shutil.copytree(package, tmp_path / "qdp", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.chdir(tmp_path)
    assert python(ENCODE, QDP_CACHE_DIR=cache) == WARM
    with (tmp_path / "qdp/backends/plan.py").open("a") as source:
        source.write("# An edit.\n")
    assert python(ENCODE, QDP_CACHE_DIR=cache) == COLD


def test_it_works_and_says_so_once_where_the_cache_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()  # Permissions would not stop root.
    merged = "        import sys; sys.stderr = sys.stdout"
    notice, result = python(merged + ENCODE, QDP_CACHE_DIR=str(tmp_path / "file/a")).splitlines()
    assert "Set QDP_CACHE_DIR" in notice and result == COLD


# Some virtual machines take AVX away and leave AVX2.
@pytest.mark.parametrize("features", ["", "-avx,+avx2"])
def test_another_cpu_gets_kernels_of_its_own_with_its_own_instructions(features, tmp_path):
    if features and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("needs an x86 CPU")
    other = f"""
        from qdp.backends.native import host
        host.processor = lambda: ("generic", {features!r})
    """
    circuit = f"""
        import sys
        sys.path.append({str(Path(__file__).parent)!r})
        import numpy as np, torch
        from programs import assert_matches_twin, random_batch, random_program
        rng = np.random.default_rng(0)
        program = random_program(rng, 13, gates=6, prepare="none")
        assert_matches_twin(program, random_batch(rng, program, 1, torch.complex64))
        print(host.vector_unit()[1])
    """
    python(ENCODE, QDP_CACHE_DIR=str(tmp_path))
    assert python(other + ENCODE + circuit, QDP_CACHE_DIR=str(tmp_path)) == f"{COLD}\n4"


def test_work_memory_is_reused_only_after_its_last_view_has_gone():
    def allocate():
        return torch.frombuffer(workspace.work_bytes(3 << 19), dtype=torch.complex64)

    first = allocate()
    address, view = first.data_ptr(), first[1:]
    del first
    second = allocate()
    assert second.data_ptr() != address
    del view
    assert allocate().data_ptr() == address
