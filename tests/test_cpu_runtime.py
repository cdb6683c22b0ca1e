"""The CPU kernels in forked workers, on threads, and with and without a disk cache."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from programs import assert_matches_twin, random_batch, random_program

import qdp
from qdp.backends import workspace
from qdp.backends.cpu import threads


def python(code, **environment):
    result = subprocess.run(
        [sys.executable, "-c", f"if True:\n{code}"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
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
    assert python(code) == "(0.03125+0j)\n[(0.03125+0j), (0.03125+0j)] 2"


def test_concurrent_threads_get_their_own_states():
    batches = torch.rand(8, 300, 784, generator=torch.Generator().manual_seed(0))
    expected = list(map(qdp.encode, batches))
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(qdp.encode, [*batches] * 5), expected * 5))


def test_our_own_pool_and_any_thread_count(monkeypatch):
    monkeypatch.setattr(threads, "_openmp", None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    rng = np.random.default_rng(0)
    for wires, size in [(9, 65), (13, 3)]:
        program = random_program(rng, wires, gates=15, prepare="normalised")
        assert_matches_twin(program, random_batch(rng, program, size, torch.complex64))


def test_a_large_output_is_streamed_whole():
    rows = torch.rand(2100, 781, generator=torch.Generator().manual_seed(0))
    expected = torch.cat([qdp.encode(part, pad_with=0.5j) for part in rows.split(100)])
    assert torch.equal(qdp.encode(rows, pad_with=0.5j), expected)


ENCODE = """
        import qdp
        from qdp.backends.cpu.amplitude_kernel import encode_kernel
        from qdp.backends.cpu.host import vector_unit
        print(qdp.encode([3.0, 4.0])[0].real.round(decimals=6).item())
        print(encode_kernel("float64", 1, "float64", vector_unit()[1]).owner.cache_hits)
"""


def test_a_second_process_loads_the_kernel_from_disk(tmp_path):
    runs = [python(ENCODE, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == ["0.6\n0", "0.6\n1"]


def test_it_works_where_no_cache_folder_is_writable():
    # Permissions would not stop root, so every write of a probe file fails instead.
    refuse = """
        import tempfile
        def refuse(*args, **kwargs):
            raise PermissionError
        tempfile.TemporaryFile = refuse
    """
    assert python(refuse + ENCODE) == "0.6\n0"


def test_work_memory_is_reused_only_after_its_last_view_has_gone():
    def allocate():
        return workspace.work_array((3, 1 << 16), torch.complex64, torch.device("cpu"))

    first = allocate()
    address, view = first.data_ptr(), first[1:]
    del first
    second = allocate()
    assert second.data_ptr() != address
    del view
    assert allocate().data_ptr() == address
