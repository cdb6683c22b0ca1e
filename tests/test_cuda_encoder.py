"""The CUDA encoder keeps ordinary float32 rows out of double precision, and loses nothing."""

import re
import sys
from pathlib import Path

import pytest
import torch

import qdp
from qdp.backends import cuda
from qdp.backends.cuda.kernel import Kernel


def rows_of(shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    kind = dtype if dtype.is_complex else torch.float32
    return (50 * torch.rand(shape, generator=generator, dtype=kind)).to(dtype)


def doubles_made(gpu):
    made = sum(counts.doubles_made for counts in gpu.counts)
    gpu.counts.clear()
    return made


def assert_rounded_once(states, rows, pad_with=0.0):
    """Within 0.5001 of the last place."""
    exact = torch.full(states.shape, pad_with, dtype=torch.complex128)
    exact[:, : rows.shape[1]] = rows
    exact = torch.view_as_real(exact / torch.linalg.vector_norm(exact, dim=1, keepdim=True))
    last_place = torch.exp2(exact.abs().log2().floor() - 23)
    assert ((torch.view_as_real(states) - exact).abs() <= 0.5001 * last_place).all()


@pytest.mark.parametrize("pad_with", [0.0, 0.3 - 2j])
@pytest.mark.parametrize("shape", [(33, 5), (3, 784), (1, 40_000)])
@pytest.mark.parametrize("dtype", ["float32", "complex64", "uint8", "float16", "bfloat16"])
def test_ordinary_rows(dtype, shape, pad_with, cuda_host):
    rows = rows_of(shape, getattr(torch, dtype))
    assert_rounded_once(qdp.encode(rows, pad_with=pad_with), rows, pad_with)
    assert doubles_made(cuda_host) == 0


@pytest.mark.parametrize("features", [5, 784, 40_000])
@pytest.mark.parametrize("factor", [1e-41, 1e-20, 1e-15, 1e13, 1e36])
def test_an_extreme_row_takes_the_long_way_and_leaves_its_neighbours_alone(
    factor, features, cuda_host
):
    rows = rows_of((2, features))
    usual = qdp.encode(rows)
    rows[1] *= factor
    states = qdp.encode(rows)
    assert doubles_made(cuda_host) > features
    assert_rounded_once(states, rows)
    assert torch.equal(states[0], usual[0])


def test_one_denormal_value_in_one_part_of_a_row_is_read(cuda_host):
    rows = 1e-12 * (1 + rows_of((1, 40_000)))
    rows[0, 777] = 1e-42
    assert_rounded_once(qdp.encode(rows), rows)


def test_every_finite_half_is_read_exactly(cuda_host):
    rows = torch.arange(-(1 << 15), 1 << 15).to(torch.int16).view(torch.float16).view(-1, 1024)
    rows = rows[rows.isfinite().all(1)]
    assert_rounded_once(qdp.encode(rows), rows)


@pytest.mark.skipif(sys.platform != "linux", reason="only torch's Linux wheel brings NVRTC")
def test_the_quick_way_compiles_to_single_precision_alone(tmp_path):
    from nvrtc_report import ptx

    for header in Path(cuda.__file__).parent.glob("*.cuh"):
        (tmp_path / header.name).write_text(header.read_text())
    (tmp_path / "quick.cu").write_text("""#include "row_norm.cuh"
        __global__ void quick(const float* data, int features, int size, float2* out) {
            const Row<float> row{data, 1, features, {}};
            const TwoFloats sum = merge_over_group(row.quick_squares(threadIdx.x, 128), 128);
            out[threadIdx.x] = row.quick_amplitude(threadIdx.x, row.quick_norm(sum, size, true));
        }""")
    code = ptx(Kernel(str(tmp_path / "quick.cu"), "quick"), "sm_75")
    assert "fma.rn.ftz.f32" in code and not re.search(r"\.f64", code)
