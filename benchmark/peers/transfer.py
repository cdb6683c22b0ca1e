"""Transfer-matrix loops in plain torch, each written for one circuit of benchmark_wide.py.

A chain of CNOTs hands each wire's new bit on to the next, so it doubles the bonds of a matrix
product state. Every wire's matrix is made at once, and the loop only multiplies them.
"""

import numpy as np
import torch
from torch import Tensor

from peers.wide_circuits import READ_WIRES, RESERVOIR_WIRES

_XOR = torch.tensor([[0, 1], [1, 0]])


def ladder(inputs: Tensor, weights: Tensor) -> Tensor:
    """Z on the last wire, after two layers."""
    cos, sin = (weights / 2).cos(), -1j * (weights / 2).sin()
    first, second = torch.stack([cos, sin, sin, cos], -1).unflatten(-1, (2, 2))
    bits = torch.stack([(inputs / 2).cos(), (inputs / 2).sin()], -1).to(first.dtype)
    # The first chain brings the bit a and hands on s. The second brings b and hands on t.
    early = torch.einsum("wuv,nwv->wnu", first, bits)[..., _XOR]
    late = second[:, _XOR]
    early = early[..., :, None, :, None] * early.conj()[..., None, :, None, :]  # a a' s s'
    late = torch.einsum("wbts,wbtz->wbtsz", late, late.conj())
    # Nothing reads t again but as a control, so only its diagonal is kept.
    matrices = torch.einsum("wnacsz,wbtsz->wnacbszt", early, late).flatten(2, 4).flatten(3)
    *rest, last = matrices.unbind()
    vector = rest[0][:, :1]
    for matrix in rest[1:]:
        vector = vector @ matrix
    zero, one = (vector @ last).reshape(-1, 4, 2).sum(1).real.unbind(1)
    return zero - one


def fidelities(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    def tensors(rows: np.ndarray) -> Tensor:
        """By wire, the bit that comes, the bit that goes, and row."""
        half = torch.from_numpy(rows).T / 2
        low, high, cos, sin = (-1j * half).exp(), (1j * half).exp(), half.cos(), half.sin()
        zero, one = (cos * low - sin * high) / 2**0.5, (sin * low + cos * high) / 2**0.5
        return torch.stack([zero * low, one * high, one * low, zero * high], 1).unflatten(1, (2, 2))

    vector = torch.zeros(2, len(left), len(right), dtype=torch.complex128)
    vector[0] = 1
    for bra, ket in zip(tensors(left).conj()[..., None], tensors(right)[..., None, :], strict=True):
        vector = (vector[0] * bra[0] * ket[0]).addcmul_(vector[1] * bra[1], ket[1])
    return vector.sum(0).abs().square().numpy()


def reservoir(series: np.ndarray, mixer: np.ndarray) -> np.ndarray:
    """It carries the density matrix of the wires that are not read."""
    half, read, kept = (
        torch.from_numpy(series).T / 2,
        1 << READ_WIRES,
        1 << RESERVOIR_WIRES - READ_WIRES,
    )
    one = torch.stack([half.cos(), half.sin()], -1)
    both = (one[..., :, None] * one[..., None, :]).flatten(2).to(torch.complex128)
    kraus = torch.einsum(
        "oaib,tni->tnoab", torch.from_numpy(mixer).view(read, kept, read, kept), both
    )
    state, chances = torch.zeros(len(series), 1, kept, kept, dtype=torch.complex128), []
    state[..., 0, 0] = 1
    for each in kraus:
        branches = each @ state @ each.mH
        chances.append(branches.diagonal(0, -2, -1).real.sum(-1))
        state = branches.sum(1, keepdim=True)
    is_one = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]], dtype=torch.float64)
    return (torch.stack(chances, 1) @ is_one).flatten(1).numpy()
