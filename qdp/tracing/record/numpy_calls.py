"""The calls of NumPy and autograd that can be replayed. Any other counts as a read of the values.

A call is listed only if it changes nothing, and the shapes and types of its results follow from
those of its arguments. So a name that is missing here costs speed, and never gives a wrong number.
"""

from types import EllipsisType, NoneType
from typing import Any

import numpy as np
from autograd.tracer import getval, isbox

from qdp.frameworks.placement import is_tensor
from qdp.tracing.record.stand_ins import array_of, is_stand_in

# Each gives new memory. A ufunc is known here by its own name, or as `ufunc.reduce` and the like.
ELEMENTWISE = frozenset(
    [name for name, item in vars(np).items() if isinstance(item, np.ufunc)]
    + "sub mul truediv floordiv neg pos eq ne lt le gt ge and_ or_ xor".split()
)
# They may give back their first argument.
VIEWS = frozenset(
    """
    getitem __getitem__ T mT transpose swapaxes moveaxis reshape ravel squeeze expand_dims
    broadcast_to atleast_1d atleast_2d asarray view astype real conj conjugate _value
    """.split()
)
_OTHERS = frozenset(
    """
    flatten copy _astype _array_from_scalar_or_array array_from_args concatenate concatenate_args
    stack hstack vstack column_stack append split array_split flip roll tile pad diag diagonal triu
    tril zeros_like ones_like imag angle round around clip sinc where sum mean prod cumsum cumprod
    diff max min amax amin std var norm trace dot vdot inner outer kron cross tensordot einsum sort
    all any ufunc.reduce ufunc.accumulate ufunc.outer
    """.split()
)
_QUIET_ERRORS = frozenset(("ignore", "warn", "print"))
_CONSTANTS = (int, str, slice, type, np.dtype, NoneType, EllipsisType, range)


def is_numeric(item: Any) -> bool:
    """Whether it is an array or a number that a call of NumPy or autograd may give."""
    kind = type(item)
    if issubclass(kind, np.ndarray | np.generic):
        return item.dtype.kind in "biufc" and not issubclass(kind, np.ma.MaskedArray | np.matrix)
    return kind is float or kind is complex or isbox(item) or is_tensor(item)


def is_replayable(name: str, count: int, first: list[Any], rest: list[Any], result: Any) -> bool:
    """For a call with `count` positional arguments. `first` has the leaves of the first argument,
    and `rest` those of the others."""
    results = result if type(result) in (tuple, list) else [result]
    if not (all(map(is_numeric, results)) and all(map(_can_be_kept, first + rest))):
        return False
    # An argument that shares the result's memory was given as the place for it.
    places = _memory_of(rest if name in VIEWS else first + rest)
    if any(np.may_share_memory(made, place) for made in _memory_of(results) for place in places):
        return False
    if not _QUIET_ERRORS.issuperset(np.geterr().values()):  # Other values could raise one.
        return False
    if name in ELEMENTWISE:
        return True
    # Integers and booleans could be indices, axes or sizes.
    dtypes = (str(getattr(leaf, "dtype", "")) for leaf in rest if is_stand_in(leaf))
    steers = any(dtype.startswith(("int", "uint", "bool")) for dtype in dtypes)
    return (name in VIEWS or name in _OTHERS) and not steers and (name != "where" or count == 3)


def _can_be_kept(item: Any) -> bool:
    is_constant = isinstance(item, _CONSTANTS) or (is_numeric(item) and not isbox(item))
    return is_stand_in(item) or is_constant


def _memory_of(items: Any) -> list[Any]:
    values = (getval(array_of(item)) for item in items)
    return [value for value in values if isinstance(value, np.ndarray)]
