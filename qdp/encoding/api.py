"""`qdp.encode`: what every method has in common."""

from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from qdp.backends.memory import ALWAYS_FITS, require_memory
from qdp.encoding.amplitude import amplitude
from qdp.encoding.arguments import check_out, checked_device, checked_qubits, state_dtype
from qdp.encoding.arrays import as_tensor
from qdp.encoding.methods import WIRE_METHODS, check_method, qubits_for
from qdp.engine.amplitude import checked_padding
from qdp.engine.errors import BadRowError


def encode(
    data: Any,
    num_qubits: int | None = None,
    method: str = "amplitude",
    *,
    precision: str | None = None,
    device: torch.device | str | int | None = None,
    pad_with: complex = 0.0,
    on_zero: str = "raise",
    validate: bool = True,
    out: torch.Tensor | None = None,
    **options: Any,
) -> torch.Tensor:
    """Encode `(..., features)` data as `(..., 2**num_qubits)` states, differentiably.

    Args:
        data: A tensor, array, DLPack producer, DataFrame or nested lists. Never modified.
        num_qubits: From 1 to 30. `None` takes the fewest that fit.
        method: `"amplitude"`, `"angle"`, `"basis"`, `"iqp"` or `"zz"`.
        precision: `"float32"` (complex64) or `"float64"` (complex128). `None` gives complex128
            for double-precision data and complex64 for all else.
        device: Where to encode. `None` keeps the data where it is.
        pad_with: What fills a row up to `2**num_qubits` amplitudes, before normalisation.
        on_zero: `"raise"`, or `"ground"` to turn a row of zeros into |0…0⟩.
        validate: `False` skips the check for bad rows, which then come out as NaN, and with it
            the only GPU synchronisation.
        out: A contiguous tensor to write into and return.
        **options: The method's own, under PennyLane's names.

    Raises:
        ValueError: For bad data, naming the first bad row, or for a bad argument.
        MemoryError: If the result cannot fit, before any memory is taken.
    """
    if has_torch_function_unary(data) or torch.compiler.is_dynamo_compiling():
        # qdp's tracer and torch's compiler must each record this as one call.
        options |= {"precision": precision, "device": device, "pad_with": pad_with, "out": out}
        options |= {"on_zero": on_zero, "validate": validate}
        if not torch.compiler.is_dynamo_compiling():
            return handle_torch_function(encode, (data,), data, num_qubits, method, **options)
        from qdp.frameworks.torch.dynamo import followed, wants_whole_graph

        # The basis method reads values, and a graph's own tensors cannot be written to.
        can_follow = method != "basis" and out is None and isinstance(data, torch.Tensor)
        if not (can_follow and wants_whole_graph()):
            return torch.compiler.disable(encode)(data, num_qubits, method, **options)
        return followed(__name__, "encode", data, num_qubits, method, **options)
    tensor = as_tensor(data)
    shape = tuple(map(int, tensor.shape))  # Under torch's compilers, sizes may be symbols.
    if not shape or shape[-1] == 0:
        raise ValueError(
            f"data has shape {shape}, so it has no features. Its last axis must hold at least one."
        )
    if on_zero not in ("raise", "ground"):
        raise ValueError(f'on_zero must be "raise" or "ground", not {on_zero!r}.')
    padding = checked_padding(pad_with)
    if options or method != "amplitude":
        check_method(method, options, padding)
    dtype = state_dtype(precision, tensor.dtype)
    target = tensor.device if device is None else checked_device(device)
    *batch_shape, features = shape
    qubits = qubits_for(
        method, features, None if num_qubits is None else checked_qubits(num_qubits)
    )
    size, count = 1 << qubits, tensor.numel() // features

    if out is None:
        if (needed := count * size * dtype.itemsize) > ALWAYS_FITS:
            remedy = "Encode fewer rows at a time, or use fewer qubits."
            require_memory(needed, target, f"{count} state(s) of {qubits} qubits", remedy)
    elif isinstance(out, torch.Tensor):
        check_out(out, tensor, (*batch_shape, size), dtype, target)
    else:
        raise TypeError(f"out must be a torch tensor, not {type(out).__name__}.")

    is_flat = len(batch_shape) == 1
    rows = tensor if is_flat else tensor.reshape(count, features)
    if device is not None:
        rows = rows.to(target)
    try:
        if method != "amplitude":
            states = WIRE_METHODS[method](rows, qubits, dtype, validate, **options)
            states = states.view(*batch_shape, size)
            return states if out is None else out.copy_(states)
        if out is None:
            states = amplitude(rows, size, dtype, padding, on_zero == "ground", validate)
            return states if is_flat else states.view(*batch_shape, size)
        # The kernel writes behind torch's back; tell autograd, which may have saved `out`.
        torch.autograd.graph.increment_version(out)
        flat_out = out if is_flat else out.view(count, size)
        amplitude(rows, size, dtype, padding, on_zero == "ground", validate, flat_out)
        return out
    except BadRowError as error:
        raise error.within(tuple(batch_shape)) from None
