"""What a simulator adds to a circuit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qdp.engine.framework import Framework


class Settings(NamedTuple):
    is_mixed: bool = False
    readout_prob: float = 0.0
    # Shots are drawn from `key`, a vector of small integers, or with none from this generator.
    generator: Callable[[], np.random.Generator] = np.random.default_rng
    key: Any = None
    fills_shots: bool = False  # Whether postselection leaves the number of shots as it is.
    error: type[Exception] = ValueError  # The front end's own, for what cannot be run.

    def generator_for(self, key: np.ndarray | None) -> np.random.Generator:
        return self.generator() if key is None else np.random.default_rng(key)

    def key_in(self, xp: Framework) -> Any:
        """For one call."""
        return xp.unseeded_key(self.generator()) if self.key is None else xp.array(self.key)
