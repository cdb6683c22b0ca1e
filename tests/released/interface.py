"""The public interface as plain data: each callable's parameters, and each command's flags."""

import argparse
import importlib
import inspect
from unittest import mock

import qdp
from qdp import cli
from qdp.pennylane import QdpMixed, QdpQubit

SCRIPTS = [
    *(f"benchmark_{name}" for name in "kernels loading mnist models peers training".split()),
    *("benchmark_synthesis", "reproduce_bowles", "study_loading", "study_noise"),
]


def _parameters(function):
    return [
        [p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]


def callables():
    found = {}
    for item in (
        *(qdp.encode, qdp.fidelity, qdp.AmplitudeEmbedding, qdp.profile, qdp.stage),
        *(qdp.nn.QuantumLayer, qdp.data.StateLoader, qdp.mahout.QdpEngine, QdpQubit),
        *(qdp.jit, qdp.synthesize, qdp.ShallowEmbedding, QdpMixed),
    ):
        found[item.__qualname__] = _parameters(item.__init__ if inspect.isclass(item) else item)
        for name, member in inspect.getmembers(item, inspect.isfunction):
            if not name.startswith("_") and member.__module__.startswith("qdp."):
                found[f"{item.__qualname__}.{name}"] = _parameters(member)
    return found


def _flags(parser, prefix):
    found = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                found |= _flags(command, f"{prefix} {name}")
        else:
            for flag in action.option_strings or [action.dest]:
                found[f"{prefix} {flag}"] = [action.nargs, sorted(map(str, action.choices or ()))]
    return found


def flags():
    """For each flag, how many values it takes and its choices."""
    found = _flags(cli._parser(), "qdp")
    for script in SCRIPTS:

        def note(parser, *_, script=script):
            found.update(_flags(parser, script))
            raise SystemExit

        with mock.patch.object(argparse.ArgumentParser, "parse_args", note):
            try:
                importlib.import_module(script).main([])
            except SystemExit:
                continue
    return found
