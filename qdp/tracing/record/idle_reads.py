"""Where PennyLane reads a tensor's value, and no value could change the circuit that comes of it.

Any other read means no trace, so a place that is missing here costs speed and nothing else.
"""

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
    """`add_noise` compares gates for two reasons, neither of which need prevent a trace.

    It looks each gate up in a cache of its conditions, which compares two gates of the tape. And it
    looks for the gate among the gate's own noise. Noise that only happens to equal its gate in a
    later call is still noise, as under `jax.jit`.
    """
    between = list(takewhile(lambda f: f.f_code is not _ADD_NOISE.__code__, callers(comparing)))
    frame = between[-1].f_back
    if frame is None or frame.f_code is not _ADD_NOISE.__code__:
        return False
    if not all(is_library(f.f_globals.get("__name__")) for f in between):
        return False
    if between[-1].f_code is qml.operation.Operator.__eq__.__code__:
        compared = {id(between[-1].f_locals[name]) for name in ("self", "other")}
        if compared <= set(map(id, frame.f_locals["tape"].operations)):
            return True
    pairs = list(zip(*(comparing.f_locals[name].data for name in ("op1", "op2")), strict=False))
    return all(a is b for a, b in pairs) or not all(
        qml.math.allclose(a, b, atol=1e-9) for a, b in pairs
    )
