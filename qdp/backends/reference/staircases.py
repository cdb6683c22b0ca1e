"""Fitting staircases in plain PyTorch (see backends/staircases.py)."""

import torch
from torch.nn.functional import normalize

from qdp.backends.staircases import INERTIA, START_ROUNDS, START_SQUARINGS, SWEEP_SQUARINGS, Stair


def _unit_gates(like: torch.Tensor) -> torch.Tensor:
    """[a, b] is the matrix of x → (unit a)·x·(unit b)."""
    one, x, z = torch.eye(2), torch.eye(2).flip(0), torch.tensor([[1.0, 0], [0, -1]])
    turn = x @ z
    left, right = (
        torch.stack([torch.kron(*pair) for pair in pairs]).to(like)
        for pairs in (
            [(one, one), (one, turn), (turn, z), (turn, x)],
            [(one, one), (z, turn), (turn, one), (x, turn)],
        )
    )
    return left[:, None] @ right


def matrix_of(gate: torch.Tensor) -> torch.Tensor:
    """(rows, 2, 4) to (rows, 4, 4)."""
    return torch.einsum("ra,rb,abij->rij", gate[:, 0], gate[:, 1], _unit_gates(gate))


def _fours(states: torch.Tensor, bit: int) -> torch.Tensor:
    return states.view(len(states), -1, 4, 1 << bit)


def _apply(matrix: torch.Tensor, states: torch.Tensor, bit: int) -> torch.Tensor:
    return (matrix[:, None] @ _fours(states, bit)).flatten(1)


def _environment(goal: torch.Tensor, states: torch.Tensor, bit: int) -> torch.Tensor:
    return torch.einsum("rhil,rhjl->rij", _fours(goal, bit), _fours(states, bit))


def _best(gate: torch.Tensor, environment: torch.Tensor, squarings: int) -> torch.Tensor:
    form = torch.einsum("rij,abij->rab", environment, _unit_gates(gate))
    power = form @ form.mT
    for _ in range(squarings):
        power = power / (power.diagonal(0, 1, 2).sum(1) + INERTIA**2)[:, None, None]
        power = power @ power
    p = normalize((power @ gate[:, 0, :, None])[..., 0] + INERTIA * gate[:, 0], eps=0)
    q = normalize((form.mT @ p[..., None])[..., 0] + INERTIA * gate[:, 1], eps=0)
    return torch.stack([p, q], 1)


def fit_staircases(
    targets: torch.Tensor, gates: torch.Tensor, stairs: torch.Tensor, new: int, losses: torch.Tensor
) -> None:
    """As `Backend.fit_staircases`."""
    places = list(enumerate(map(Stair._make, stairs.tolist())))
    gates.copy_(normalize(gates, dim=-1))
    states, goal = targets, torch.zeros_like(targets)
    goal[:, 0] = 1
    for index, stair in reversed(places):
        goal = _apply(matrix_of(gates[:, index]).mT, goal, stair.bit)
    for index, (bit, _, _, cleared) in places:
        gate = gates[:, index]
        if not new:
            goal = _apply(matrix_of(gate), goal, bit)
            gate.copy_(_best(gate, _environment(goal, states, bit), SWEEP_SQUARINGS))
        elif index >= len(places) - new:
            density = _environment(states, states, bit)
            is_kept = torch.arange(4, device=gate.device)[:, None] & cleared == 0
            for _ in range(START_ROUNDS):
                wanted = is_kept * (matrix_of(gate) @ density)
                gate.copy_(_best(gate, wanted, START_SQUARINGS * gate.dtype.itemsize))
        states = _apply(matrix_of(gate), states, bit)
    losses.copy_(states[:, 1:].square().sum(1))
