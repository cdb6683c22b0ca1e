"""Draws on the host, and derivatives by parameter shift, under JAX's transforms."""

from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from qdp.engine.framework import Arrays, HostFunction, Slopes


def on_host(function: HostFunction, matrix: Any, key: Any, width: int) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(float)

    def call(stack: Any, keys: Any) -> np.ndarray:
        """`vmap` adds axes in front. The matrices that share a key are drawn together."""
        stack = np.asarray(stack)
        matrices = stack.reshape(-1, *stack.shape[-2:])
        found = np.empty((*matrices.shape[:2], width), dtype)
        keys = (
            np.zeros((len(matrices), 1)) if keys is None else np.reshape(keys, (len(matrices), -1))
        )
        for words in np.unique(keys, axis=0):
            are_its = (keys == words).all(1)
            rows = function(np.concatenate(matrices[are_its]), None if key is None else words)
            found[are_its] = rows.reshape(-1, *found.shape[1:])
        return found.reshape(*stack.shape[:-1], width)

    result = jax.ShapeDtypeStruct((len(matrix), width), dtype)
    return jax.pure_callback(call, result, matrix, key, vmap_method="broadcast_all")


def with_slopes(values: Any, slopes: Slopes, arrays: Arrays) -> Any:
    function: Any = jax.custom_jvp(lambda values, *_: values)

    def rule(primals: Any, tangents: Any) -> Any:
        given = [None if _is_zero(tangent) else tangent for tangent in tangents[1:]]
        if all(tangent is None for tangent in given):
            return function(*primals), jax.numpy.zeros_like(primals[0])
        return function(*primals), slopes.jvp(primals[1:], given)

    function.defjvp(rule, symbolic_zeros=True)
    return function(values, *arrays)


def _is_zero(tangent: Any) -> bool:
    leaves = jax.tree.leaves(tangent)
    return all(type(leaf) is SymbolicZero or leaf.dtype == jax.dtypes.float0 for leaf in leaves)
