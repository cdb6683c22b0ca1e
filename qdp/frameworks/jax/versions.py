"""What differs between the versions of JAX that qdp runs on: 0.7.1 and later.

Under `shard_map`, an array's type names the mesh axes along which it varies between devices.
"""

from typing import Any

import jax

_OLDEST = (0, 7, 1)
_VERSION = jax.__version_info__
if _VERSION < _OLDEST:
    raise ImportError(
        f"qdp needs JAX 0.7.1 or later, not {jax.__version__}. Install qdp's jax extra: "
        "pip install '.[jax]' in its checkout."
    )

# The attribute of a type that holds those axes, and the argument of `update` that sets it.
_ATTRIBUTE, _ARGUMENT = ("mat", "manual_axis_type") if _VERSION >= (0, 10) else ("vma", "vma")


def varying_axes(array: Any) -> frozenset[Any]:
    axes = getattr(jax.typeof(array), _ATTRIBUTE)
    return frozenset(axes.varying if _VERSION >= (0, 10) else axes)


def made_varying(array: Any, axes: tuple[Any, ...]) -> Any:
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, axes, to="varying")
    return jax.lax.pvary(array, axes)  # type: ignore[attr-defined, unused-ignore]


def placed_like(result: Any, argument: Any) -> Any:
    """The type `result`, on the devices of the type `argument`, and varying as that does."""
    whole = jax.NamedSharding(argument.sharding.mesh, jax.P())
    return result.update(sharding=whole, **{_ARGUMENT: getattr(argument, _ATTRIBUTE)})
