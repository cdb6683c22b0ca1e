"""The CPU kernels compile for 64-bit ARM, whatever this machine is."""

import re
from pathlib import Path

from llvmlite import binding
from processes import output_of

# In a new process with no cache, since a kernel from the disk has no LLVM code to show. Numba is
# told of a CPU with no extensions, so that the kernels take the portable way.
WRITE_CODE = """
import os, sys
os.environ |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": sys.argv[1]}
from qdp.backends.native import driver
from qdp.backends.native import host
from qdp.backends.native import jit
from qdp.backends.cpu import amplitude_kernel, circuit_kernel, steps, sums
from qdp.backends.cpu.staircases import fit_kernel
assert host.vector_unit()[1] == 4
driver.driver(), sums.sum_kernel(), amplitude_kernel.encode_kernel("float32", 1, "float32", 4)
for real, width in (("float32", 4), ("float64", 2)):
    circuit_kernel.pass_kernel(False, real, width)
circuit_kernel.pass_kernel(True, "float32", 4), fit_kernel("float32", 4)
for kind in steps._ROUTINES:
    if kind[1] < 3:
        steps.step_kernel(*kind, "float32", 4)
for number, kernel in enumerate(jit._compiled):
    with open(f"{sys.argv[1]}/{number}.ll", "w") as file:
        file.write(kernel.inspect_llvm())
"""


def test_every_kind_of_kernel_becomes_neon_code(tmp_path):
    output_of("-c", WRITE_CODE, tmp_path)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    files, with_multiply_adds = list(Path(tmp_path).glob("*.ll")), 0
    for file in files:
        code = re.sub(r"(?m)^target (triple|datalayout).*", "", file.read_text())
        assert "llvm.x86" not in code
        assembly = machine.emit_assembly(binding.parse_assembly(code))
        with_multiply_adds += bool(re.search(r"fmla\s+v\d+\.4s", assembly))
    assert len(files) == 19 and with_multiply_adds >= 10
