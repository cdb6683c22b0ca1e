"""Applying a matrix to some wires in plain PyTorch, for what the kernels' gates cannot express."""

from collections.abc import Callable, Sequence

import torch

from qdp.engine.builder import Controls


def on_wires(
    function: Callable[[torch.Tensor], torch.Tensor], states: torch.Tensor, wires: Sequence[int]
) -> torch.Tensor:
    """Apply `function` to (batch, 2**n) states viewed as (batch, the other wires, `wires`)."""
    grouped = group_wires(states, wires)
    order = _order(states, wires)
    result = function(grouped).reshape(states.shape[0], *[2] * len(order))
    return result.permute(0, *(1 + order.index(w) for w in sorted(order))).reshape(states.shape)


def group_wires(states: torch.Tensor, wires: Sequence[int]) -> torch.Tensor:
    order, size = _order(states, wires), 1 << len(wires)
    split = states.reshape(states.shape[0], *[2] * len(order))
    moved = split.permute(0, *(1 + wire for wire in order))
    return moved.reshape(states.shape[0], states.shape[1] // size, size)


def _order(states: torch.Tensor, wires: Sequence[int]) -> list[int]:
    count = states.shape[1].bit_length() - 1
    return [*(wire for wire in range(count) if wire not in wires), *wires]


def apply_matrix(
    states: torch.Tensor,
    matrix: torch.Tensor,
    wires: Sequence[int],
    controls: Controls = (),
    is_diagonal: bool = False,
) -> torch.Tensor:
    """`matrix`, or its diagonal, is shared or has a leading batch axis. It need not be unitary."""
    size = 1 << len(wires)
    start = size * sum(value << bit for bit, (_, value) in enumerate(reversed(controls)))
    # A copy: autograd keeps it, and the caller may refill the matrix before the backward pass.
    matrix = matrix.to(states.dtype, copy=True)

    def multiply(grouped: torch.Tensor) -> torch.Tensor:
        part = grouped[..., start : start + size]
        if matrix.is_sparse:
            part = torch.sparse.mm(matrix, part.reshape(-1, size).T).T.reshape(part.shape)
        else:
            part = part * matrix.unsqueeze(-2) if is_diagonal else part @ matrix.mT
        if not controls:
            return part
        return torch.cat([grouped[..., :start], part, grouped[..., start + size :]], dim=-1)

    return on_wires(multiply, states, [*(wire for wire, _ in controls), *wires])
