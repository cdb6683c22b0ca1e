"""NVRTC builds every kernel variant to machine code. No GPU is needed."""

import re
import sys
from pathlib import Path

import pytest

import qdp.backends.cuda
from qdp.backends.cuda import KERNELS
from qdp.backends.cuda.kernel import Kernel, source_text

if sys.platform != "linux":
    pytest.skip("only torch's Linux wheel brings NVRTC", allow_module_level=True)

from nvrtc_report import ARCHITECTURES, CompileError, ptx, ptxas_reports

SOURCES = sorted(path.name for path in Path(qdp.backends.cuda.__file__).parent.glob("*.cu"))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("file", SOURCES)
def test_every_variant_compiles_and_single_precision_does_not_spill(file, architecture):
    kernels = [kernel for kernel in KERNELS if kernel.file == file]
    reports = ptxas_reports(kernels, architecture)
    assert kernels
    for kernel in kernels:
        assert reports[kernel].registers > 0, kernel
        assert "double" in kernel.name or reports[kernel].spill_bytes == 0, kernel


@pytest.mark.parametrize("file", SOURCES)
def test_every_kernel_is_declared_by_a_launcher(file):
    text = re.sub(r"__launch_bounds__\(.*?\)\s", "", source_text(file))
    defined = set(re.findall(r"__global__\s+void\s+(\w+)", text))
    assert defined == {k.name.split("<")[0] for k in KERNELS if k.file == file}


@pytest.mark.parametrize("real", ["float", "double"])
def test_the_encoder_stores_vectors_and_keeps_denormal_input(real):
    """Neither shows on the host, which has no flush to zero and does not care about width."""
    code = ptx(Kernel("amplitude.cu", f"encode_rows<float, {real}>"), "sm_90")
    stores = set(re.findall(r"st\.global\.(v\d|)", code))
    assert stores == ({"v4", "v2"} if real == "float" else {"v2"})
    if real == "double":
        assert set(re.findall(r"\S*\.ftz\S*", code)) <= {"cvt.rn.ftz.f32.f64"}
    # Only the padding's factor and the quick way's sums are widened by a cast, which would flush.
    assert code.count("cvt.ftz.f64.f32") <= (3 if real == "float" else 0)


def test_the_report_shows_shared_memory_and_spills(tmp_path):
    source = tmp_path / "hungry.cu"
    source.write_text("""
        template <int COUNT>
        __global__ void __launch_bounds__(1024, 2) hungry(volatile float* data) {
            __shared__ float tile[100];
            float held[COUNT];
            #pragma unroll
            for (int i = 0; i < COUNT; ++i) held[i] = data[i];
            tile[threadIdx.x] = held[0];
            __syncthreads();
            #pragma unroll
            for (int i = 0; i < COUNT; ++i) data[i] = held[i] + tile[i];
        }""")
    small, large = (Kernel(str(source), f"hungry<{count}>") for count in (2, 100))
    reports = ptxas_reports([small, large], "sm_80")
    assert reports[small].shared_bytes == 400
    assert reports[small].spill_bytes == 0 < reports[large].spill_bytes
    assert reports[large].registers <= 32


def test_an_error_names_the_line_of_its_own_file(tmp_path):
    (tmp_path / "header.cuh").write_text("#pragma once\nconstexpr int ONE = 1;\n")
    source = tmp_path / "broken.cu"
    source.write_text(
        '#include "header.cuh"\n#include "header.cuh"\n'
        "__global__ void broken(int* out) { *out = ONE + TWO; }\n"
    )
    with pytest.raises(CompileError, match=r'(?s)broken\.cu\(3\).*"TWO".*1 error'):
        ptxas_reports([Kernel(str(source), "broken")], "sm_80")
