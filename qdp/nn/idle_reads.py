"""Where PennyLane reads a tensor's value, and no value could change the circuit that comes of it.

Any other read means no trace, so a place that is missing here costs speed and nothing else.
"""

import sys
from types import FrameType

import pennylane as qml
from pennylane.operation import _process_data
from pennylane.ops.functions.equal import _equal_operators

from qdp.nn.frames import callers
from qdp.plugin.noisy_matrices import MAX_MAP_WIRES

_MERGE = qml.transforms.merge_rotations.tape_transform


def is_idle_read() -> bool:
    return any(map(_is_idle, callers(sys._getframe())))


def _is_idle(frame: FrameType) -> bool:
    # An operator's hash. Operators whose hashes agree are then compared, which is another read.
    if frame.f_code is _process_data.__code__:
        return True
    # A tensor and a number are unequal as parameters, whatever their values.
    if frame.f_code is _equal_operators.__code__ and frame.f_locals["check_interface"]:
        pair = (frame.f_locals[name].data for name in ("op1", "op2"))
        first, second = ([qml.math.get_interface(value) for value in data] for data in pair)
        return len(first) == len(second) and first != second
    # These check their values, as the engine will in every call.
    if frame.f_code is qml.PauliError.__init__.__code__:
        return True
    if frame.f_code is qml.QubitChannel.__init__.__code__:
        return len(frame.f_locals["wires"]) <= MAX_MAP_WIRES
    # A gate that is being trained is kept, even where its angles cancel.
    if frame.f_code is _MERGE.__code__ and "cumulative_angles" in frame.f_locals:
        return bool(qml.math.requires_grad(frame.f_locals["cumulative_angles"]))
    return False
