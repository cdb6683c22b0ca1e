"""Where PennyLane reads a tensor's value, and no value could change the circuit that comes of it.

Any other read means no trace, so a place that is missing here costs speed and nothing else.
"""

import linecache
import sys
from itertools import takewhile
from types import FrameType

import pennylane as qml
from pennylane.operation import _process_data
from pennylane.ops.functions.equal import _equal_operators

from qdp.circuits.mixed.maps import MAX_MAP_WIRES
from qdp.tracing.guard.frames import callers, is_aside
from qdp.tracing.guard.purity import is_library

_MERGE = qml.transforms.merge_rotations.tape_transform
_ADD_NOISE = qml.add_noise.tape_transform


def is_idle_read() -> bool:
    return any(map(_is_idle, callers(sys._getframe())))


def _is_idle(frame: FrameType) -> bool:
    if is_aside(frame):  # As for a log message.
        return True
    # An operator's hash. Operators whose hashes agree are then compared, which is another read.
    if frame.f_code is _process_data.__code__:
        return True
    # A tensor and a number are unequal as parameters, whatever their values.
    if frame.f_code is _equal_operators.__code__ and frame.f_locals["check_interface"]:
        pair = (frame.f_locals[name].data for name in ("op1", "op2"))
        first, second = ([qml.math.get_interface(value) for value in data] for data in pair)
        return (len(first) == len(second) and first != second) or _is_idle_in_add_noise(frame)
    # These check their values, as the engine will in every call.
    if frame.f_code is qml.PauliError.__init__.__code__:
        return True
    if frame.f_code is qml.QubitChannel.__init__.__code__:
        return len(frame.f_locals["wires"]) <= MAX_MAP_WIRES
    # A gate that is being trained is kept, even where its angles cancel.
    if frame.f_code is _MERGE.__code__ and "cumulative_angles" in frame.f_locals:
        return bool(qml.math.requires_grad(frame.f_locals["cumulative_angles"]))
    return False


def _is_idle_in_add_noise(comparing: FrameType) -> bool:
    """It looks its conditions up in a cache, and looks for the gate itself among the gate's noise.

    Noise that only happens to equal its gate in a later call is still noise, as under `jax.jit`.
    """
    frame = next((f for f in callers(comparing) if f.f_code is _ADD_NOISE.__code__), None)
    between = takewhile(lambda caller: caller is not frame, callers(comparing))
    if frame is None or not all(is_library(f.f_globals.get("__name__")) for f in between):
        return False
    if "condition(" in linecache.getline(frame.f_code.co_filename, frame.f_lineno):
        return True
    pairs = list(zip(*(comparing.f_locals[name].data for name in ("op1", "op2")), strict=False))
    return all(a is b for a, b in pairs) or not all(
        qml.math.allclose(a, b, atol=1e-9) for a, b in pairs
    )
