"""Circuits on hundreds of wires, against tensor-network libraries, Aer and plain torch."""

import argparse
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pennylane as qml
import psutil

import qdp
from harness import agreement, contest, flags, machine, mnist, results, timing
from harness.flags import BenchmarkError
from peers import transfer, wide_circuits, wide_peers
from peers.contenders import Contender, Step
from peers.wide_circuits import LADDER, QCNN, WideProblem, layer_step, torch_step
from peers.worker import Stopped, Worker

BATCH, STEPS, SHOTS = 64, 30, 1000
PLAIN = "plain torch"
_PEER_ROWS = 4  # quimb is timed on this many rows against as many.

Rows = Iterator[tuple[str, dict[str, Any]]]


def in_turns(runs: dict[str, Callable[[], Any]], args: argparse.Namespace) -> dict[str, float]:
    return timing.medians(runs, args.rounds, budget_seconds=20)


def row(seconds: dict[str, float], target: float | None, **more: Any) -> dict[str, Any]:
    """The ratio is the second's time over the first's."""
    first, second, *_ = seconds.values()
    return {"seconds": seconds, "ratio": second / first, "target": target, **more}


def require_close(gap: float, most: float, peer: str) -> None:
    if not gap <= most:
        raise BenchmarkError(f"qdp and {peer} differ by {gap:.1e}, more than {most:g}.")


def require_same_step(ours: Sequence[Any], theirs: Sequence[Any], peer: str) -> None:
    require_close(max(map(agreement.relative_gap, ours, theirs)), agreement.TOLERANCE, peer)


def ladder(args: argparse.Namespace) -> Rows:
    narrow, wide = (WideProblem(LADDER, args.wires * n, BATCH) for n in (1, 10))
    by_hand, every, more = "wires reused by hand", "Z on every wire", f"{wide.wires} wires"
    steps: dict[str, Step] = {
        "qdp": layer_step(narrow),
        by_hand: layer_step(narrow, wide_circuits.ladder_reused_by_hand, "qdp.mixed"),
        PLAIN: torch_step(narrow, transfer.ladder),
        every: layer_step(narrow, wide_circuits.ladder_with_every_z),
        more: layer_step(wide),
        f"{PLAIN}, {more}": torch_step(wide, transfer.ladder),
    }
    found = {name: step() for name, step in steps.items()}
    for name, answer in found.items():
        require_same_step(found[more if more in name else "qdp"], answer, name)

    def timed(*names: str) -> dict[str, float]:
        return in_turns({name: steps[name] for name in names}, args)

    # Plain torch takes its turns apart, because it slows whichever comes after it.
    title = f"a ladder of {narrow.wires} wires"
    yield title, row(timed("qdp", by_hand), 1)
    yield f"its time with {every}", row(timed("qdp", every), 2, at_most=True)
    yield f"its time on {more}", row(timed("qdp", more), 12, at_most=True)
    yield f"{title}, against {PLAIN}", row(timed("qdp", PLAIN), None)
    yield f"one of {more}, against {PLAIN}", row(timed(more, f"{PLAIN}, {more}"), None)


def tensorcircuit(circuit: str, args: argparse.Namespace) -> Rows:
    """From the widest down, until the peer has a first step within the limits."""
    imports = ("jax", "tensorcircuit", "cotengra")
    step = wide_peers.tensorcircuit_step
    contenders = {
        "qdp, JAX": Contender("", wide_circuits.jax_step, ("jax", "qdp.pennylane.device")),
        "TensorCircuit-NG (greedy)": Contender("", partial(step, searches=False), imports),
        "qdp": Contender("", layer_step, ("qdp.nn", "qdp.pennylane.device")),
    }
    if circuit == LADDER:
        contenders[PLAIN] = Contender("", partial(torch_step, predict=transfer.ladder))
    else:  # Along a ladder, the greedy order is as good as a search's.
        searching = partial(step, searches=True)
        contenders["TensorCircuit-NG (cotengra)"] = Contender("", searching, imports)
    memory_gib, stopped = psutil.virtual_memory().available // 2**31, {}
    for wires in sorted(args.ladder_wires if circuit == LADDER else args.qcnn_wires, reverse=True):
        problem, first, answers = WideProblem(circuit, wires, BATCH), dict[str, float](), {}
        workers = {
            name: Worker(each, args.timeout, memory_gib) for name, each in contenders.items()
        }
        with ExitStack() as stack:
            for worker in workers.values():
                stack.callback(worker.stop)
            for name in sorted(workers, key=lambda name: "Tensor" not in name):
                if "Tensor" not in name and not first:
                    break
                try:
                    if "qdp" in name:
                        workers[name].call("answer", problem)  # It fills the kernel cache.
                        workers[name].stop()
                    first[name], answers[name] = workers[name].call("prepare", problem)
                except Stopped as stop:
                    if "Tensor" not in name or not stop.outgrown:
                        raise BenchmarkError(f"{name} failed on {wires} wires: {stop}") from None
                    stopped[f"{name}, {wires} wires"] = str(stop)
                    print(f"{circuit} of {wires} wires, {name}: {stop}", flush=True)
            if not first:
                continue
            for name, answer in answers.items():
                require_same_step(answers["qdp"], answer, name)
            timers = {name: partial(workers[name].call, "time") for name in first}
            turns = timing.take_turns(timers, args.rounds)
        medians = {name: statistics.median(each) for name, each in turns.items()}
        for title, seconds, target in ("a step", medians, 10), ("the first step", first, 20):
            best = min((name for name in seconds if "Tensor" in name), key=seconds.__getitem__)
            ordered = {"qdp": seconds["qdp"], best: seconds[best]} | seconds
            yield f"{title} of a {circuit} of {wires} wires", row(ordered, target, stopped=stopped)
        return
    raise BenchmarkError(f"TensorCircuit-NG ran no {circuit}. Give fewer wires, or more --timeout.")


def kernel(args: argparse.Namespace) -> Rows:
    from qdp.qiskit import FidelityQuantumKernel

    pixels = mnist.bundled()[0].double().numpy()[:, -args.pixels :] / 255
    images = np.random.default_rng(0).permutation(pixels)[: args.images]
    ours = FidelityQuantumKernel(feature_map=wide_circuits.feature_map(args.pixels))
    left, right = images[:BATCH], images[-BATCH:]
    runs: dict[str, Callable[[], Any]] = {
        "qdp": partial(ours.evaluate, left, right),
        "quimb": wide_peers.quimb_fidelities(left[:_PEER_ROWS], right[:_PEER_ROWS]),
        PLAIN: partial(transfer.fidelities, left, right),
    }
    found = {name: run() for name, run in runs.items()}
    for name, matrix in found.items():
        require_close(
            abs(found["qdp"][: len(matrix), : len(matrix)] / matrix - 1).max(), 1e-8, name
        )
    seconds = {name: each / found[name].size for name, each in in_turns(runs, args).items()}
    yield f"a kernel's entry on {args.pixels} wires", row(seconds, 200)

    def in_blocks() -> np.ndarray:
        matrix = np.zeros((len(images),) * 2)
        for first in range(0, len(images), 16):
            rows = slice(first, first + 16)
            matrix[rows, first:] = transfer.fidelities(images[rows], images[first:])
        return np.triu(matrix) + np.triu(matrix, 1).T

    matrices: list[np.ndarray] = []
    seconds = {
        "qdp": timing.time_calls(lambda: matrices.append(ours.evaluate(images)), 1),
        PLAIN: timing.time_calls(lambda: matrices.append(in_blocks()), 1),
    }
    require_close(abs(matrices[0] / matrices[1] - 1).max(), 1e-8, PLAIN)
    yield f"the matrix of {len(images)} images", row(seconds, None, smallest=matrices[0].min())


def reservoir(args: argparse.Namespace) -> Rows:
    series = np.random.default_rng(0).uniform(0, np.pi, (args.series, STEPS))
    ours = qdp.jit(qml.QNode(wide_circuits.reservoir, qml.device("qdp.qubit")))
    mixer = wide_circuits.mixer_matrix()
    runs: dict[str, Callable[[], Any]] = {
        "qdp": lambda: np.stack(ours(series), 1),
        "Aer": wide_peers.aer_reservoir(series, mixer, SHOTS),
        PLAIN: partial(transfer.reservoir, series, mixer),
    }
    exact, drawn, plain = (run() for run in runs.values())
    require_close(agreement.relative_gap(exact, plain), 1e-10, PLAIN)
    errors = abs(drawn - exact) / np.sqrt((exact * (1 - exact) + 1 / SHOTS) / SHOTS)
    require_close(errors.max(), agreement.MOST_STANDARD_ERRORS, "Aer, in standard errors,")
    yield f"a reservoir of {STEPS} steps", row(in_turns(runs, args), 1000)


# Each with the packages that it needs.
SECTIONS: dict[str, tuple[Callable[[argparse.Namespace], Rows], str]] = {
    "ladder": (ladder, ""),
    "kernel": (kernel, "mlxtend qiskit_machine_learning quimb"),
    "reservoir": (reservoir, "qiskit_aer"),
    "tensorcircuit-ladder": (partial(tensorcircuit, LADDER), "jax tensorcircuit cotengra"),
    "tensorcircuit-qcnn": (partial(tensorcircuit, QCNN), "jax tensorcircuit cotengra"),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--wires", type=flags.integer(3), default=100, help="of the ladder")
    parser.add_argument(
        "--ladder-wires", nargs="+", type=flags.integer(3), default=[768, 640, 512, 256]
    )
    parser.add_argument(
        "--qcnn-wires", nargs="+", type=int, choices=[4, 8, 16, 32, 64], default=[64, 32, 16]
    )
    parser.add_argument("--timeout", type=flags.positive, default=300, help="for a first step")
    parser.add_argument("--images", type=flags.integer(_PEER_ROWS, 5000), default=1000)
    parser.add_argument("--pixels", type=flags.integer(2, 784), default=784)
    parser.add_argument("--series", type=flags.count, default=BATCH)
    parser.add_argument("--rounds", type=flags.count, default=15)
    parser.add_argument("--json", type=flags.output_file, metavar="FILE")
    args = parser.parse_args(argv)
    for section in args.sections:
        for missing in (name for name in SECTIONS[section][1].split() if not find_spec(name)):
            raise BenchmarkError(
                f"the section {section} needs {missing}. Run `pip install '.[qiskit]' --group "
                "benchmark --group peers`, or choose other --sections."
            )
    described, rows = machine.describe(), {}
    print(machine.one_line(described), flush=True)
    for section in args.sections:
        for name, found in SECTIONS[section][0](args):
            contest.report(name, found, found["target"], found.get("at_most", False))
            rows[name] = found
            results.write_run(args, described, rows=rows)


if __name__ == "__main__":
    flags.run(main)
