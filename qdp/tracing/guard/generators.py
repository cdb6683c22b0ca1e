"""Noticing random numbers that are drawn outside torch, which a replay would not draw again."""

import pickle
import random
from collections.abc import Iterable
from typing import Any

import numpy as np

from qdp.tracing.refusals import Place, Refusal

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
DRAWS = "draws random numbers outside torch"
_GLOBAL: dict[str, Any] = {"np.random": np.random.rand, "random": random.random}


def is_about_chance(names: Iterable[str]) -> bool:
    """Whether code with these names might fall back on a global generator."""
    return any("random" in name or name in ("rng", "seed") for name in names)


class Generators:
    def __init__(self) -> None:
        self._states: dict[int, tuple[Any, bytes, Refusal]] = {}

    def watch(self, label: str, generator: Any, place: Place | None) -> None:
        if id(generator) not in self._states:
            refusal = Refusal(f"{DRAWS} ({label})", place)
            self._states[id(generator)] = generator, _state(generator), refusal

    def watch_global(self, place: Place | None) -> None:
        """Only for code that is about chance, or other threads' draws would be blamed on it."""
        for label, method in _GLOBAL.items():
            self.watch(label, method.__self__, place)

    def drawn(self) -> Refusal | None:
        changed = [why for each, state, why in self._states.values() if _state(each) != state]
        return changed[0] if changed else None


def _state(generator: Any) -> bytes:
    return pickle.dumps(generator.getstate() if isinstance(generator, random.Random) else generator)
