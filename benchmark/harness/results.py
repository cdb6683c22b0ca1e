"""Writing result files, and printing results beside their targets."""

import argparse
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name, with the same suffix, that becomes `path` once it is written whole."""
    temporary = path.with_name(f".{path.stem}.{os.getpid()}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, results: dict[str, Any]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps({"format": 1, **results}, indent=1) + "\n")


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """The flags as JSON values. Paths are left out: they mean nothing on another machine."""
    return {name: value for name, value in vars(args).items() if not isinstance(value, Path | None)}


def write_run(args: argparse.Namespace, machine: dict[str, Any], **rows: Any) -> None:
    """To `--json`, if that was given."""
    if args.json:
        write_json(args.json, {"machine": machine, "settings": settings(args), **rows})


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.2f}x"


def verdict(value: float, target: float | None, unit: str = "x", *, at_most: bool = False) -> str:
    """The target and whether `value` meets it. With the unit "%", both are fractions."""
    if target is None:
        return ""
    met = value <= target if at_most else value >= target
    shown = f"{target:.0%}" if unit == "%" else f"{target:g}{unit}"
    return f"target {'at most ' * at_most}{shown}: {'met' if met else 'MISSED'}"


def print_fields(title: str, fields: dict[str, Any]) -> None:
    print(title)
    for name, value in fields.items():
        print(f"  {name}: {value}")
    print(flush=True)
