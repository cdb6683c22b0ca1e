"""The CPU kernels compile for 64-bit ARM, whatever this machine is."""

import re
from pathlib import Path

from llvmlite import binding
from processes import output_of

# In a new process with no cache. It is told of a CPU with no extensions, so that the kernels take
# the portable way.
WRITE_CODE = """
import os, sys
os.environ["QDP_CACHE_DIR"] = sys.argv[1]
from pathlib import Path
from qdp.backends.native import driver, host
from qdp.backends.native.language import translator
from qdp.backends.cpu import amplitude_kernel, circuit_kernel, draws, steps, sums
from qdp.backends.cpu.staircases import fit_kernel
host.processor, translate = lambda: ("generic", ""), translator.module_for
def translate_and_write(kernel, symbol):
    Path(sys.argv[1], f"{symbol}.ll").write_text(text := translate(kernel, symbol))
    return text
translator.module_for = translate_and_write
assert host.vector_unit()[1] == 4
driver.driver(), sums.sum_kernel(), amplitude_kernel.encode_kernel("float32", 1, "float32", 4)
for real, width in (("float32", 4), ("float64", 2)):
    circuit_kernel.pass_kernel(False, real, width)
circuit_kernel.pass_kernel(True, "float32", 4), fit_kernel("float32", 4)
draws.draw_kernel("float32", "float32")
for kind in steps._ROUTINES:
    if kind[1] < 3:
        steps.step_kernel(*kind, "float32", 4)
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
    assert len(files) == 20 and with_multiply_adds >= 10
