"""The engine under JAX, as two primitives: an Operation, and the linear map of its derivative.

`custom_vjp` would rule out forward mode. The kernels are reached through XLA's FFI, so a jitted
step runs no Python.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from importlib import import_module
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from qdp.backends import backend_for
from qdp.backends.devices import PlainDevice
from qdp.backends.executable import Executable, Result
from qdp.engine.draws import CallCount
from qdp.engine.framework import (
    Arrays,
    Framework,
    Operation,
    readable_dtype,
    with_gaps,
)
from qdp.engine.identity import Identity
from qdp.engine.operations import Pull, Run
from qdp.frameworks.jax import shots as jax_shots
from qdp.frameworks.jax import xla
from qdp.frameworks.jax.stablehlo import unnormalised
from qdp.frameworks.jax.versions import placed_like
from qdp.frameworks.numpy import numpy

Function = Callable[..., Sequence[Any]]


class Jax(Framework):
    library = jnp

    def __init__(self, platform: str) -> None:
        super().__init__(device := PlainDevice(platform), backend_for(device))
        self.vmap = jax.vmap

    def apply(self, operation: Operation, arrays: Arrays) -> Arrays:
        # None has no leaf, and a sparse matrix has two.
        leaves, tree = jax.tree.flatten(list(arrays))
        results = _apply.bind(*xla.varying_alike(leaves), operation=operation, tree=tree)
        return with_gaps(results, operation.results)

    def execute(self, executable: Executable, inputs: Arrays, message: str) -> tuple[Arrays, int]:
        return xla.call(executable, self.device, inputs, message), -1

    def either(self, condition: Any, function: Callable[[bool], Arrays]) -> Any:
        return jax.lax.cond(condition, partial(function, True), partial(function, False))

    def machine(self, state_bytes: int) -> Any:
        return xla.machine(self.device)

    def saved_bytes(self, state_bytes: int) -> int:
        return self.backend.saved_bytes(self.device, 0)

    def owns(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def is_concrete(self, array: Any) -> bool:
        return not isinstance(array, jax.core.Tracer)

    def array(self, value: Any) -> Any:
        if hasattr(value, "tocoo"):
            return import_module("jax.experimental.sparse").BCOO.from_scipy_sparse(value.copy())
        if isinstance(value, jax.Array):
            return value
        # Not a tracer, which the rule for a derivative could outlive.
        with jax.ensure_compile_time_eval():
            return jnp.asarray(np.array(value))

    def dtype_of(self, array: Any) -> np.dtype:
        return np.dtype(jax.dtypes.canonicalize_dtype(readable_dtype(array.dtype)))

    def cast(self, array: Any, dtype: np.dtype, copy: bool = False) -> Any:
        return jnp.asarray(array, jax.dtypes.canonicalize_dtype(dtype))

    def widest_dtype(self) -> np.dtype:
        return np.dtype(jax.dtypes.canonicalize_dtype(complex))

    def scattered(self, shape: tuple[int, ...], places: Any, values: np.ndarray) -> Any:
        return jnp.zeros(shape, values.dtype).at[places].add(values)

    def matmul(self, left: Any, right: Any) -> Any:
        return jnp.matmul(left, right, precision="highest")

    def each(self, function: Callable[..., Any], arrays: Arrays) -> Any:
        if len(arrays[0]) == 1:
            return super().each(function, arrays)
        return jax.lax.map(lambda items: function(*items), tuple(arrays))

    def unseeded_key(self, generator: np.random.Generator) -> Any:
        key = super().unseeded_key(generator)
        if (anchor := jax_shots.anchor()) is None:
            return key
        return jnp.concatenate([key, *self.apply(CallCount(next(_staged_keys)), [anchor])])

    def unstack(self, array: Any) -> Any:
        return jnp.unstack(array, axis=-1)

    def exponential(self, matrices: Any) -> Any:
        return jax.scipy.linalg.expm(matrices)

    def detach(self, array: Any) -> Any:
        return jax.lax.stop_gradient(array)


_on, _staged_keys = cache(Jax), count()


def adapter() -> Jax:
    """The adapter to trace with. Where the circuit runs is settled only when XLA compiles it."""
    return _on("cuda" if jax.default_backend() == "gpu" else "cpu")


def _given(items: Sequence[Any]) -> list[Any]:
    return [item for item in items if item is not None]


def _shapes(results: Sequence[Result | None]) -> list[Any]:
    return [jax.core.ShapedArray(result.shape, result.dtype) for result in results if result]


def _placed(shapes: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """The types of results: on the arguments' devices, and differing between them as those do."""
    return [placed_like(shape, arguments[0]) if arguments else shape for shape in shapes]


def _is_zero(tangent: Any) -> bool:
    return tangent is None or type(tangent) is ad.Zero or tangent.dtype == jax.dtypes.float0


def _zero(array: Any) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _in_front(arrays: Sequence[Any], axes: Sequence[int | None]) -> tuple[list[Any], int]:
    pairs = list(zip(arrays, axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    return [jnp.moveaxis(array, axis, 0) if axis else array for array, axis in pairs], size


_apply = Primitive("qdp")
_apply.multiple_results = True
_apply.def_abstract_eval(lambda *args, operation, tree: _placed(_shapes(operation.results), args))


def _compute(xp: Framework, operation: Operation, tree: Any, *leaves: Any) -> list[Any]:
    return _given(operation.compute(xp, tree.unflatten(leaves)))


@lru_cache(maxsize=256)
def _compiled(operation: Operation, tree: Any) -> Any:
    return jax.jit(partial(_apply.bind, operation=operation, tree=tree))


@_apply.def_impl
def _eagerly(*leaves: Any, operation: Operation, tree: Any) -> Any:
    if isinstance(operation, Identity):
        return _compute(adapter(), operation, tree, *leaves)
    with jax.disable_jit(False):
        return _compiled(operation, tree)(*leaves)


def _lowered(platform: Any, context: Any, *values: Any, operation: Any, tree: Any) -> Any:
    if isinstance(operation, Identity):
        return mlir.lower_fun(partial(_compute, adapter(), operation, tree), True)(context, *values)
    try:
        xla.require_platform(platform)
    except RuntimeError as error:
        warnings.warn(f"{error} Until then it runs on the CPU, which is slower.", stacklevel=1)
        return mlir.lower_fun(partial(_on_host, operation, tree), True)(context, *values)
    run = operation.run if isinstance(operation, Pull) else operation
    rows, start = (run.operands[0], run.program.preparation) if type(run) is Run else (None, None)
    if rows and start and start.normalize and not start.pad_with and rows.shape[-1] == rows.width:
        values = (unnormalised(values[0], context.module_context.symbol_table), *values[1:])
    return mlir.lower_fun(partial(_compute, _on(platform), operation, tree), True)(context, *values)


def _on_host(operation: Operation, tree: Any, *leaves: Any) -> Any:
    def compute(*values: Any) -> list[Any]:
        return _compute(numpy(), operation, tree, *map(np.asarray, values))

    return jax.pure_callback(compute, _shapes(operation.results), *leaves)


def _for_each_array(tree: Any, flags: Sequence[bool]) -> tuple[bool, ...]:
    """For each array, whether any of its leaves has the flag."""
    return tuple(any(jax.tree.leaves(array)) for array in tree.unflatten(flags))


def _mapped(leaves: Any, axes: Any, *, operation: Operation, tree: Any) -> tuple[Any, Any]:
    xp, (leaves, size) = adapter(), _in_front(leaves, axes)
    is_mapped = _for_each_array(tree, [axis is not None for axis in axes])
    results = _given(xp.apply(*operation.mapped(xp, size, tree.unflatten(leaves), is_mapped)))
    return results, [0] * len(results)


def _with_tangents(primals: Any, tangents: Any, *, operation: Operation, tree: Any) -> Any:
    xp, arrays = adapter(), tree.unflatten(primals)
    needs = _for_each_array(tree, [not _is_zero(tangent) for tangent in tangents])
    keeping = operation.for_derivatives(xp)
    results = xp.apply(keeping, arrays)
    point, point_tree = jax.tree.flatten([*arrays, keeping.residual(results)])
    fixed, tangents = len(point), [tangent for tangent in tangents if not _is_zero(tangent)]
    is_public = [bool(result and not result.is_private) for result in operation.results]

    def forward(*args: Any) -> list[Any]:
        *arrays, residual = jax.tree.unflatten(point_tree, args[:fixed])
        found = keeping.jvp(xp, arrays, residual, with_gaps(args[fixed:], needs))
        return [item for item, flag in zip(found, is_public, strict=True) if flag]

    def transposed(*args: Any) -> list[Any]:
        *arrays, residual = jax.tree.unflatten(point_tree, args[:fixed])
        # JAX's complex gradients are the conjugates of the engine's.
        cotangents = [c if c is None else c.conj() for c in with_gaps(args[fixed:], is_public)]
        found = keeping.vjp(xp, arrays, residual, cotangents, needs)
        return [g if g is None else g.conj() for g, need in zip(found, needs, strict=True) if need]

    shapes = _shapes([r for r, flag in zip(operation.results, is_public, strict=True) if flag])
    found = with_gaps(_linear_map(forward, transposed, point, tangents, shapes), is_public)
    pairs = [(r, t) for r, t, kind in zip(results, found, operation.results, strict=True) if kind]
    return [r for r, _ in pairs], [_zero(r) if t is None else t for r, t in pairs]


batching.primitive_batchers[_apply] = _mapped
ad.primitive_jvps[_apply] = _with_tangents
for _platform in ("cpu", "cuda", None):
    # A cached rule would not see where its operands come from.
    mlir.register_lowering(_apply, partial(_lowered, _platform), _platform, cacheable=False)


def _linear_map(
    forward: Function, transposed: Function, point: Any, vectors: Any, shapes: Any
) -> Any:
    """forward(*point, *vectors), whose transpose is transposed(*point, *cotangents)."""
    maps, arrays = {"forward": forward, "transposed": transposed}, [*point, *vectors]
    return _linear.bind(*xla.varying_alike(arrays), **maps, fixed=len(point), shapes=tuple(shapes))


def _forward(*args: Any, forward: Function, shapes: Any, **_: Any) -> list[Any]:
    return [item.astype(shape.dtype) for item, shape in zip(forward(*args), shapes, strict=True)]


def _transposed(cotangents: Any, *args: Any, transposed: Function, fixed: int, **_: Any) -> Any:
    found = transposed(*args[:fixed], *(None if _is_zero(c) else c for c in cotangents))
    return [None] * fixed + [
        gradient.astype(arg.aval.dtype)
        if gradient is not None and ad.is_undefined_primal(arg)
        else None
        for gradient, arg in zip(found, args[fixed:], strict=True)
    ]


def _linear_with_tangents(primals: Any, tangents: Any, **params: Any) -> Any:
    moving = [index for index, tangent in enumerate(tangents) if not _is_zero(tangent)]

    def function(*moved: Any) -> list[Any]:
        changed = dict(zip(moving, moved, strict=True))
        return _forward(*(changed.get(n, primal) for n, primal in enumerate(primals)), **params)

    _, found = jax.jvp(function, [primals[i] for i in moving], [tangents[i] for i in moving])
    return _linear.bind(*primals, **params), found


def _linear_mapped(args: Any, axes: Any, *, fixed: int, shapes: Any, **maps: Function) -> Any:
    args, size = _in_front(args, axes)
    axes = [None if axis is None else 0 for axis in axes]

    def transposed(*items: Any) -> list[Any]:
        in_axes = (*axes[:fixed], *[0] * len(shapes))
        found = jax.vmap(maps["transposed"], in_axes, axis_size=size)(*items)
        pairs = zip(found, axes[fixed:], strict=True)
        return [g.sum(0) if g is not None and axis is None else g for g, axis in pairs]

    forward = jax.vmap(maps["forward"], tuple(axes))
    wider = [jax.core.ShapedArray((size, *shape.shape), shape.dtype) for shape in shapes]
    return _linear_map(forward, transposed, args[:fixed], args[fixed:], wider), [0] * len(shapes)


_linear = Primitive("qdp_derivative")
_linear.multiple_results = True
_linear.def_abstract_eval(lambda *args, shapes, **_: _placed(shapes, args))
_linear.def_impl(_forward)
mlir.register_lowering(_linear, mlir.lower_fun(_forward, True))
ad.primitive_transposes[_linear] = _transposed
ad.primitive_jvps[_linear] = _linear_with_tangents
batching.primitive_batchers[_linear] = _linear_mapped
