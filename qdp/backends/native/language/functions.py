"""The functions of Python, `math` and NumPy that a kernel may call on Values."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from qdp.backends.native.language.values import (
    DOUBLE,
    INT32,
    INT64,
    cast,
    external,
    intrinsic,
    select,
)


def _from_c(name: str, *arguments: Any) -> Any:
    return external(name, DOUBLE, *(cast(argument, DOUBLE) for argument in arguments))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    min: lambda *items: reduce(lambda a, b: select(b < a, b, a), items),
    max: lambda *items: reduce(lambda a, b: select(b > a, b, a), items),
    np.int32: partial(cast, kind=INT32),
    **dict.fromkeys((int, np.int64), partial(cast, kind=INT64)),
    **dict.fromkeys((float, np.float64), partial(cast, kind=DOUBLE)),
    np.rint: partial(intrinsic, "rint"),
    math.floor: lambda x: intrinsic("floor", cast(x, DOUBLE)),  # It stays a double.
    np.sign: lambda x: select(x > 0, 1.0, select(x < 0, -1.0, x)),
    math.sqrt: lambda x: intrinsic("sqrt", cast(x, DOUBLE)),
    math.isfinite: lambda x: intrinsic("fabs", x) < math.inf,
    **{
        getattr(math, name): partial(_from_c, name)
        for name in "sin cos exp log log1p pow asin atan tanh".split()
    },
}
