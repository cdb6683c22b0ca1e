"""The engine's kernels against the machine's limits. On a GPU it needs only torch and CuPy."""

import argparse
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from harness import flags, fma, machine, results, timing
from harness.flags import BenchmarkError
from harness.programs import Kernels
from qdp.engine.operands import Operand
from qdp.frameworks.torch.twin import run_twin

GPU_SHAPES = [(10, 2, 64), (10, 6, 4096), (20, 10, 8)]
PEAK_TARGETS = {(10, 6, 4096): 0.5}
PICOSECOND_TARGETS = {(20, 10, 8): 57.0}
BANDWIDTH_TARGETS = {(20, 10, 8): 0.6}
_REPEATS = 4


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--shapes", nargs="+", type=flags.shape, default=GPU_SHAPES, metavar="Q,L,B")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")
    add("--device-id", type=flags.integer(0), default=0, help="which GPU, when one is used")
    add("--rounds", type=flags.count, default=5)
    add("--json", type=flags.output_file, metavar="FILE")
    return parser.parse_args(argv)


def in_turns(steps: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    for step in steps.values():
        step()
    timers = {name: partial(timing.time_calls, step) for name, step in steps.items()}
    turns = timing.take_turns(timers, rounds, turn_seconds=0.01)
    return {name: statistics.median(seconds) for name, seconds in turns.items()}


def check(kernels: Kernels) -> None:
    """The first sample's value, and its slope in one direction, which takes the twin no memory."""
    kernels.cotangent[1:] = 0
    kernels.step()
    kernels.cotangent[1:] = 1
    row, weights = kernels.rows[:1], kernels.weights
    operands = tuple(Operand.of(array.shape, (), False) for array in (row, weights))
    first = kernels.run.but(batch=(), operands=operands, values_shape=())

    def value(weights: torch.Tensor) -> torch.Tensor:
        return run_twin(first, (row, weights), row.device)[0]

    direction = weights.cos() / len(weights) ** 0.5
    expected = torch.stack(torch.func.jvp(value, (weights,), (direction,)))
    found = torch.stack([kernels.values[0, 0], kernels.gradient @ direction])
    if not (error := (found - expected).abs().max().item()) <= 1e-5:
        raise BenchmarkError(f"the kernels differ from the reference backend by {error:.1e}.")


def bandwidth_shares(kernels: Kernels, direction: str, rounds: int) -> list[float]:
    """Each pass's speed over that of a copy of what it reads and writes.

    A pass is timed as the difference that repeating it makes, which leaves out all else.
    """
    executable, is_backward = getattr(kernels, direction), direction == "backward"
    spare, shares = torch.empty_like(kernels.states), []
    # Passes have the most arguments. A CPU may run them on a few samples at a time.
    most = max(len(launch.arguments) for launch in executable.launches)
    passes = [launch for launch in executable.launches if len(launch.arguments) == most]
    length = len(getattr(kernels, f"{direction}_plan").passes)
    for index in range(length):
        steps: dict[str, Callable[[], Any]] = {"copy": partial(spare.copy_, kernels.states)}
        for count in (2, 2 + _REPEATS):
            launches = [launch for launch in passes[index::length] for _ in range(count)]
            variant = replace(executable, launches=launches, prepared={})
            steps[str(count)] = kernels.runner(variant, is_backward)
        copying, few, many = in_turns(steps, rounds).values()
        shares.append(copying * (1 + is_backward) * _REPEATS / (many - few))
    return shares


def measure(shape: tuple[int, int, int], device: torch.device, rounds: int) -> dict[str, Any]:
    kernels = Kernels(*shape, device)
    check(kernels)
    spin, multiply_adds = fma.peak_for(kernels.rows.device)
    seconds = in_turns({"step": kernels.step, "peak": spin}, rounds)
    peak = multiply_adds / seconds["peak"]
    share = kernels.multiply_adds() / seconds["step"] / peak
    cost = 1e12 * seconds["step"] / kernels.amplitude_rotations()
    passes = len(kernels.forward_plan.passes)
    print(
        "{} qubits, {} layers, batch {}: ".format(*shape)
        + f"{1e3 * seconds['step']:.3f} ms in {passes} pass(es) each way\n"
        + f"  {share:.0%} of the peak of {peak / 1e9:,.0f} GFMA/s  "
        + f"{results.verdict(share, PEAK_TARGETS.get(shape), '%')}\n"
        + f"  {cost:.2f} ps for a rotation of one amplitude  "
        + results.verdict(cost, PICOSECOND_TARGETS.get(shape), " ps", at_most=True)
    )
    row = {"shape": shape, "seconds": seconds["step"], "passes": passes, "picoseconds": cost}
    row |= {"peak_gfma": peak / 1e9, "peak_share": share}
    for direction in ("forward", "backward") if passes > 1 else ():
        shares = row[f"{direction}_bandwidth_shares"] = bandwidth_shares(kernels, direction, rounds)
        verdict = results.verdict(min(shares), BANDWIDTH_TARGETS.get(shape), "%")
        print(f"  {direction} passes: {min(shares):.0%} to {max(shares):.0%} of a copy  {verdict}")
    return row


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_flags(argv)
    device, device_line = machine.choose_device(args.device, args.device_id)
    host = machine.describe(device)
    results.print_fields(
        "Configuration:", {"Device": device_line, "Machine": machine.one_line(host)}
    )
    rows = [measure(shape, device, args.rounds) for shape in args.shapes]
    if args.json:
        results.write_json(args.json, {"machine": host, "rows": rows})


if __name__ == "__main__":
    flags.run(main)
