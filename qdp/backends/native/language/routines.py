"""Marking the functions whose source is translated. Called from Python, they are as they were."""

from collections.abc import Callable
from typing import Any

# Whether each is pasted into its callers.
IS_INLINED: dict[Callable[..., Any], bool] = {}


def routine(function: Callable[..., Any]) -> Any:
    IS_INLINED[function] = False
    return function


def inlined(function: Callable[..., Any]) -> Any:
    IS_INLINED[function] = True
    return function
