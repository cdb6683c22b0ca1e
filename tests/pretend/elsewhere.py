"""A device that is not the CPU, with no GPU: it refuses to mix with the host, and counts copies.

Its tensors keep their values on the host, and its kernels are the CPU's. Registering it changes
torch for the whole process, so test_pretend_device.py runs this folder in a process of its own.
"""

from collections import Counter

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

__name__ = "torch.pretend"  # PennyLane tells a framework by this, and the tracer a library.

backend_registration._setup_privateuseone_for_python_backend("pretend")
DEVICE, aten = torch.device("pretend", 0), torch.ops.aten
# "uploads" are copies from the host, and "waits" is all that makes the host wait for the device.
counts = Counter()
_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=DEVICE, **layout
        )
        torch._C._set_conj(tensor, host.is_conj())
        torch._C._set_neg(tensor, host.is_neg())
        tensor.host = host
        return tensor

    def __repr__(self):
        return f"Elsewhere({self.host})"

    def data_ptr(self):
        return self.host.data_ptr()

    def untyped_storage(self):
        return self.host.untyped_storage()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a pretend tensor to NumPy")
        return self.detach().cpu().numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        is_leaving = kwargs.get("device") == torch.device("cpu")
        if kwargs.get("device") is not None:
            kwargs["device"] = torch.device("cpu")
        if func is aten.copy_.default:
            target, source = (isinstance(tensor, cls) for tensor in args[:2])
            counts.update(uploads=target > source, waits=source > target)
        elif func.overloadpacket in (aten.index, aten.index_put_, aten._index_put_impl_):
            counts.update(uploads=sum(map(_is_on_host, tree_leaves(args[1]))))
        elif any(map(_is_on_host, tree_leaves((args, kwargs)))):
            raise RuntimeError(f"{func} was given tensors on two devices, pretend and cpu")
        else:
            is_copy = is_leaving and func is aten._to_copy.default
            counts.update(waits=is_copy or bool(_WAITING.intersection(func.tags)))
        on_host = tree_map(lambda t: t.host if isinstance(t, cls) else t, (args, kwargs))
        result = func(*on_host[0], **on_host[1])
        if is_leaving:
            return result
        given = {id(t.host if isinstance(t, cls) else t): t for t in tree_leaves((args, kwargs))}

        def wrapped(item):
            if not isinstance(item, torch.Tensor):
                return item
            if func._schema.is_mutable and id(item) in given:
                return given[id(item)]
            return cls(item)

        return tree_map(wrapped, result)


def _is_on_host(item):
    """As on a GPU, a scalar goes with anything."""
    return isinstance(item, torch.Tensor) and not isinstance(item, Elsewhere) and item.ndim > 0


def _factory(func):
    def make(*args, **kwargs):
        return Elsewhere(func(*args, **kwargs | {"device": "cpu", "pin_memory": False}))

    return make


_library = torch.library.Library("aten", "IMPL")
for _func in (aten.empty.memory_format, aten.empty_strided.default):
    _library.impl(_func, _factory(_func), "PrivateUse1")


def _copy_from(source, target, non_blocking=False):
    """torch.tensor(..., device=) comes this way."""
    return Elsewhere.__torch_dispatch__(aten.copy_.default, (), (target, source))


_library.impl("_copy_from", _copy_from, "PrivateUse1")
