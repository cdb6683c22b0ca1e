"""Which measurements share their shots."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from qdp.circuits.readings import TURNS, Turn
from qdp.circuits.structure import PauliWord, Wires


class Request(NamedTuple):
    kind: int  # Of its tally.
    wires: Wires
    letters: Sequence[str] | None  # None for a basis that only the `turns` reach.
    turns: Sequence[Turn] = ()
    numbers: np.ndarray | None = None
    # With this, the frequencies are those of its missing and its coming.
    outcome: int | None = None


def request_of(kind: int, wires: Wires, turns: Sequence[Turn]) -> Request:
    letters = [_letter([turn for turn in turns if wire in turn.wires]) for wire in wires]
    return Request(kind, wires, letters if all(letters) else None, turns)


def _letter(turns: Sequence[Turn]) -> str:
    """The axis along which one wire is measured after these, if it is X, Y or Z."""
    if not all(len(on) == 1 and isinstance(matrix, np.ndarray) for matrix, on in turns):
        return ""
    product = reduce(lambda before, turn: turn.matrix @ before, turns, np.eye(2))
    known = {**TURNS, "Z": np.eye(2)}
    return next((name for name in known if abs(product - known[name]).max() < 1e-12), "")


def grouped(requests: Sequence[Request]) -> list[tuple[dict[int, str], list[int]]]:
    """Each group's letter on each of its wires, and its requests' numbers. A request joins the
    first that agrees with it on their common wires. One with no letters stays alone."""
    groups, closed = list[tuple[dict[int, str], list[int]]](), 0
    users: dict[tuple[int, str], int] = {}  # A bit for each group with that letter on that wire.
    for number, request in enumerate(requests):
        own = dict(zip(request.wires, request.letters or [""] * len(request.wires), strict=True))
        barred = closed if request.letters is not None else (1 << len(groups)) - 1
        for wire, letter in own.items():
            for other in "XYZ".replace(letter, ""):
                barred |= users.get((wire, other), 0)
        home = (~barred & barred + 1).bit_length() - 1
        if home == len(groups):
            groups.append(({}, []))
        groups[home][0].update(own)
        groups[home][1].append(number)
        closed |= (request.letters is None) << home
        for pair in own.items():
            users[pair] = users.get(pair, 0) | 1 << home
    return groups


def independent(words: Sequence[PauliWord]) -> tuple[list[PauliWord], list[tuple[int, ...]]]:
    """Some of a group's words, and for each of the words, those of which it is the product."""
    found, factors = list[PauliWord](), list[tuple[int, ...]]()
    # By its highest wire: a product's wires, and which of `found` it is made of, both as bits.
    products: dict[int, tuple[int, int]] = {}
    for word in words:
        wires, made_of = sum(1 << wire for wire, _ in word), 0
        while known := products.get(wires.bit_length()):
            wires, made_of = wires ^ known[0], made_of ^ known[1]
        if wires:
            products[wires.bit_length()] = wires, made_of | 1 << len(found)
            made_of = 1 << len(found)
            found.append(word)
        factors.append(tuple(n for n in range(made_of.bit_length()) if made_of >> n & 1))
    return found, factors
