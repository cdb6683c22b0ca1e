"""Figures, drawn from the contents of a result file."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from harness.machine import one_line
from harness.results import replacing


def _save(figure: Figure, results: dict[str, Any], path: Path) -> None:
    figure.suptitle(one_line(results["machine"]), fontsize=9)
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=120)


def plot_training(results: dict[str, Any], path: Path) -> None:
    """Loss against time, and each path's time by stage."""
    figure = Figure(figsize=(12, 4.8), layout="constrained")
    curves, bars = figure.subplots(1, 2)
    labels: list[str] = []
    for index, (name, result) in enumerate(results["paths"].items()):
        color = f"C{index}"
        curves.plot(result["elapsed"], result["losses"], color, label=name)
        # Each stage's own time, so that a path's bars add up to its step.
        for stage, figures in result["stages"].items():
            step_ms = figures["self_ms"] / len(result["losses"])
            bars.barh(len(labels), step_ms, color=color)
            labels.append(f"{name}: {stage.split('/')[-1]}")
    curves.set(xscale="log", xlabel="seconds of training", ylabel="loss")
    curves.legend()
    bars.set_yticks(range(len(labels)), labels, fontsize=7)
    bars.set(xscale="log", xlabel="ms a batch, without inner stages")
    bars.invert_yaxis()
    _save(figure, results, path)


def plot_sweeps(results: dict[str, Any], path: Path) -> None:
    """Throughput against qubits and against batch size. A cell that was not timed has no point."""
    sweeps = {s: rows for s in ("qubits", "batch") if (rows := results["sections"].get(s))}
    figure = Figure(figsize=(5.5 * len(sweeps), 4.4), layout="constrained")
    colors: dict[str, str] = {}
    for column, (swept, rows) in enumerate(sweeps.items()):
        axes = figure.add_subplot(1, len(sweeps), column + 1)
        lines: dict[str, list[tuple[int, float]]] = {}
        for row in rows.values():
            for name, cell in row["cells"].items():
                if "throughput" in cell:
                    lines.setdefault(name, []).append((row[swept], cell["throughput"]))
        for name, points in lines.items():
            color = colors.setdefault(name, f"C{len(colors)}")
            axes.plot(*zip(*sorted(points), strict=True), "o-", color=color, label=name)
        if swept == "batch":
            axes.set_xscale("log", base=2)
        ticks = sorted({row[swept] for row in rows.values()})
        axes.set_xticks(ticks, map(str, ticks))
        fixed = []
        for key in ("qubits", "layers", "batch"):
            low, high = (pick(row[key] for row in rows.values()) for pick in (min, max))
            if key != swept:
                fixed.append(f"{key} {high}" + f" down to {low}" * (low != high))
        axes.set(yscale="log", xlabel=swept, ylabel="samples a second", title=", ".join(fixed))
        axes.grid(alpha=0.3)
    by_name = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(handles=[*by_name.values()], loc="outside lower center", ncols=3, fontsize=8)
    _save(figure, results, path)
