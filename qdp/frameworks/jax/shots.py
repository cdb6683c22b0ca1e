"""Drawing afresh under JAX's transforms."""

import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir, partial_eval


def on_host(function: Callable[[np.ndarray, Any], Any], matrix: Any, key: Any, width: int) -> Any:
    """function(matrix, key), for draws that no kernel makes. It takes NumPy arrays, and gives a row
    of `width` doubles for each row. It gets None for an unseeded key."""
    dtype = jax.dtypes.canonicalize_dtype(float)

    def call(stack: Any, keys: Any) -> np.ndarray:
        """`vmap` adds axes in front. With a key, each matrix is drawn as a call of its own."""
        stack = np.asarray(stack)
        matrices = stack.reshape(math.prod(stack.shape[:-2]), *stack.shape[-2:])
        found = np.empty((*matrices.shape[:2], width), dtype)
        keys = np.asarray(keys).reshape(len(matrices), keys.shape[-1])
        if (keys[:, 0] < 0).all():
            found[:] = function(matrices.reshape(-1, stack.shape[-1]), None).reshape(found.shape)
        else:
            for rows, chances, words in zip(found, matrices, keys, strict=True):
                rows[:] = function(chances, words)
        return found.view(np.uint32).reshape(*stack.shape[:-1], width, *words_each)

    # As raw words: `jax.enable_x64()` does not reach XLA's threads, where doubles would be cut.
    words_each = (2,) if dtype == np.float64 else ()
    result = jax.ShapeDtypeStruct((len(matrix), width, *words_each), np.uint32)
    raw = jax.pure_callback(call, result, matrix, key, vmap_method="broadcast_all")
    return jax.lax.bitcast_convert_type(raw, dtype)


def anchor() -> Any:
    """None, or in a program that JAX stages, a vector whose value means nothing.

    It is made by an operation with a side effect, so whatever takes it is neither merged with
    another nor moved out of a loop.
    """
    is_staged = isinstance(jax.lax.iota(np.int32, 1), jax.core.Tracer)
    return _unseeded.bind(np.int32(-1)) if is_staged else None


def _number_below(bound: Any) -> Any:
    return jax.lax.rng_uniform(np.int32(-(1 << 30)), bound, (1,))


def _kept_in_its_loop(trace: Any, bound: Any) -> Any:
    """To differentiate a scan, JAX moves out of it all that it can evaluate in advance. That step
    alone is told that the bound is not known yet."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "_scan_known_hoisting":
        frame = frame.f_back
    if frame is not None:
        bound = trace.instantiate_const(trace.to_jaxpr_tracer(bound))
    return trace.default_process_primitive(_unseeded, (bound,), {})


_unseeded = Primitive("qdp_unseeded")
_unseeded.def_abstract_eval(lambda _: jax.core.ShapedArray((1,), np.int32))
_unseeded.def_impl(_number_below)
mlir.register_lowering(_unseeded, mlir.lower_fun(_number_below, False))
partial_eval.custom_partial_eval_rules[_unseeded] = _kept_in_its_loop
