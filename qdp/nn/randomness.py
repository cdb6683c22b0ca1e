"""Noticing random draws that a replay would not repeat, and taking every draw back."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from qdp.nn.recorder import UntraceableError

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)


def _get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, random.SystemRandom):
        return None
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif state is not None:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


def _comparable(state: Any) -> Any:
    return tree_map_only(np.ndarray, np.ndarray.tobytes, state)


@contextmanager
def no_outside_draws(generators: Sequence[Any], device: torch.device) -> Iterator[None]:
    """Leaves every generator as it was, and refuses a block that drew from any but torch's."""
    generators = [random, np.random, *generators]
    states = [_get_state(generator) for generator in generators]
    # An unseeded generator made on the spot gets its entropy through this function.
    entropy, thread, has_drawn = random._urandom, threading.get_ident(), False  # type: ignore[attr-defined]

    def noted_entropy(count: int) -> Any:
        nonlocal has_drawn
        has_drawn |= threading.get_ident() == thread
        return entropy(count)

    random._urandom = noted_entropy  # type: ignore[attr-defined]
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        random._urandom = entropy  # type: ignore[attr-defined]
        for generator, state in zip(generators, states, strict=True):
            if isinstance(generator, torch.Generator):
                generator.set_state(state)
            elif _comparable(_get_state(generator)) != _comparable(state):
                has_drawn = True
                _set_state(generator, state)
    if has_drawn:
        raise UntraceableError("draws random numbers outside torch")
