"""Where the time goes: `profile` collects the nested `stage`s that run inside it."""

import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ContextDecorator
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Self

import psutil
import torch

_SAMPLE_SECONDS = 0.01
_MIB = 1 << 20

if sys.platform == "win32":

    def peak_resident_bytes() -> int:
        return psutil.Process().memory_info().peak_wset
else:
    import resource

    def peak_resident_bytes() -> int:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


@dataclass
class _Totals:
    """The totals of one stage under one parent."""

    children: dict[str, "_Totals"] = field(default_factory=dict)
    calls: int = 0
    seconds: float = 0.0
    peak_bytes: int = 0
    gpu_ms: float | None = None
    gpu_peak_bytes: int = 0
    gpu_busy_sum: float = 0.0
    gpu_busy_samples: int = 0

    def figures(self, whole_seconds: float) -> dict[str, float]:
        figures = {
            "calls": self.calls,
            "total_ms": 1e3 * self.seconds,
            "mean_ms": 1e3 * self.seconds / max(self.calls, 1),
            "self_ms": 1e3 * (self.seconds - sum(c.seconds for c in self.children.values())),
            "share": self.seconds / whole_seconds if whole_seconds else 0.0,
            "peak_mib": self.peak_bytes / _MIB,
        }
        if self.gpu_ms is not None:
            figures["gpu_ms"] = self.gpu_ms
            figures["gpu_peak_mib"] = self.gpu_peak_bytes / _MIB
        if self.gpu_busy_samples:
            figures["gpu_utilization"] = self.gpu_busy_sum / self.gpu_busy_samples / 100
        return figures

    def walk(self, path: str = "") -> Iterator[tuple[str, "_Totals"]]:
        for name, child in self.children.items():
            yield path + name, child
            yield from child.walk(f"{path}{name}/")


def _cuda_event() -> Any:
    """An event on the current stream, if this process uses a GPU and is not capturing a graph."""
    if not torch.cuda.is_initialized() or torch.cuda.is_current_stream_capturing():
        return None
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


class Profile:
    """The stages seen so far. Enter it again to add to them."""

    def __init__(self) -> None:
        self._root = _Totals()
        # The stages now running, outermost first: node, start time, high water, CUDA event.
        self._open: list[tuple[_Totals, float, int, Any]] = []
        self._events: deque[tuple[_Totals, Any, Any]] = deque()
        self._resident = self._gpu_allocated = 0
        self._gpu: int | None = None
        self._no_utilization = ""

    def __enter__(self) -> Self:
        if self._open:
            raise RuntimeError("this profile is already running. Make another with qdp.profile().")
        self._process, self._thread = psutil.Process(), threading.get_ident()
        self._gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
        self._sample()
        self._finished = threading.Event()
        self._sampler = threading.Thread(target=self._keep_sampling, daemon=True)
        self._sampler.start()
        self._token = _current.set(self)
        self._push(self._root)
        return self

    def __exit__(self, *exception: object) -> None:
        # A suspended generator can leave its stages open.
        while self._open:
            self._pop()
        _current.reset(self._token)
        self._finished.set()
        self._sampler.join()

    def _push(self, node: _Totals) -> None:
        node.peak_bytes = max(node.peak_bytes, self._resident)
        node.gpu_peak_bytes = max(node.gpu_peak_bytes, self._gpu_allocated)
        high_water, event = peak_resident_bytes(), _cuda_event()
        self._open.append((node, perf_counter(), high_water, event))

    def _pop(self) -> None:
        now = perf_counter()
        node, start, high_water, start_event = self._open.pop()
        node.calls += 1
        node.seconds += now - start
        # If the process's record rose, this is the stage's exact peak, however brief it was.
        if (record := peak_resident_bytes()) > high_water:
            node.peak_bytes = max(node.peak_bytes, record)
        if start_event is not None and (end_event := _cuda_event()) is not None:
            self._gpu = torch.cuda.current_device()
            self._events.append((node, start_event, end_event))
            self._read_events(wait=False)

    def _read_events(self, wait: bool) -> None:
        while self._events and (wait or self._events[0][2].query()):
            node, start, end = self._events.popleft()
            end.synchronize()
            node.gpu_ms = (node.gpu_ms or 0.0) + start.elapsed_time(end)

    def _keep_sampling(self) -> None:
        while not self._finished.wait(_SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        """Read what would cost too much at every stage, and credit it to the open ones."""
        nodes = [entry[0] for entry in self._open[:]]
        self._resident = self._process.memory_info().rss
        busy = None
        if self._gpu is not None:
            self._gpu_allocated = torch.cuda.memory_allocated(self._gpu)
            if not self._no_utilization:
                try:
                    busy = torch.cuda.utilization(self._gpu)
                except Exception as error:  # NVML's errors share no narrower base.
                    self._no_utilization = f"GPU utilisation needs nvidia-ml-py and NVML: {error}"
        for node in nodes:
            node.peak_bytes = max(node.peak_bytes, self._resident)
            node.gpu_peak_bytes = max(node.gpu_peak_bytes, self._gpu_allocated)
            if busy is not None:
                node.gpu_busy_sum += busy
                node.gpu_busy_samples += 1

    @property
    def total_ms(self) -> float:
        """All the time spent inside the profile, in a stage or not."""
        running = perf_counter() - self._open[0][1] if self._open else 0.0
        return 1e3 * (self._root.seconds + running)

    def to_dict(self) -> dict[str, dict[str, float]]:
        """Each stage's path, such as `"step/encode"`, with its figures; parents come first."""
        self._read_events(wait=True)
        whole = self.total_ms / 1e3
        return {path: node.figures(whole) for path, node in self._root.walk()}

    def __str__(self) -> str:
        stages, whole = self.to_dict(), self.total_ms
        total = self._root.figures(whole / 1e3) | {"total_ms": whole, "share": 1.0}
        rows = [("  " * path.count("/") + path.split("/")[-1], f) for path, f in stages.items()]
        rest = whole - sum(f["total_ms"] for path, f in stages.items() if "/" not in path)
        rows.append(("(remainder)", {"total_ms": rest, "share": rest / whole if whole else 0.0}))
        rows.append(("total", {key: total[key] for key in total.keys() - {"calls", "mean_ms"}}))

        columns = [c for c in _COLUMNS if any(c[0] in figures for _, figures in rows)]
        width = max(len(name) for name, _ in rows)
        lines = ["stage".ljust(width) + "".join(f"{title:>13}" for _, title, _ in columns)]
        for name, figures in rows:
            cells = (format(figures[k], spec) if k in figures else "" for k, _, spec in columns)
            lines.append((name.ljust(width) + "".join(f"{cell:>13}" for cell in cells)).rstrip())
        return "\n".join([*lines, self._no_utilization]).rstrip()


_COLUMNS = (
    ("calls", "calls", ",d"),
    ("total_ms", "total ms", ",.2f"),
    ("mean_ms", "mean ms", ",.3f"),
    ("share", "share", ".1%"),
    ("peak_mib", "peak MiB", ",.0f"),
    ("gpu_ms", "GPU ms", ",.2f"),
    ("gpu_peak_mib", "GPU MiB", ",.0f"),
    ("gpu_utilization", "GPU busy", ".0%"),
)

_current: ContextVar[Profile | None] = ContextVar("qdp_profile", default=None)


class _Stage(ContextDecorator):
    _profile: Profile | None = None
    _mark: Any = None

    def __init__(self, name: str) -> None:
        self._name = name

    def _recreate_cm(self) -> "_Stage":
        # A decorated function may recurse or run on several threads.
        return _Stage(self._name)

    def __enter__(self) -> None:
        if torch.autograd._profiler_enabled():
            self._mark = torch.profiler.record_function(self._name).__enter__()
        active = _current.get()
        # A worker thread may have inherited the context, but the open stages are not its own.
        if active is not None and active._open and active._thread == threading.get_ident():
            siblings = active._open[-1][0].children
            if self._name not in siblings:
                siblings[self._name] = _Totals()
            self._profile, self._node = active, siblings[self._name]
            active._push(self._node)

    def __exit__(self, *exception: Any) -> None:
        if self._profile is not None:
            while any(entry[0] is self._node for entry in self._profile._open):
                self._profile._pop()
            self._profile = None
        if self._mark is not None:
            self._mark.__exit__(*exception)
            self._mark = None


def profile() -> Profile:
    """Collect the stages that this thread runs inside `with qdp.profile() as p:`.

    Returns:
        A context manager, which may be entered again to add to it. `str(p)` shows the stages as a
            tree, `p.to_dict()` gives each one's figures, and `p.total_ms` is the whole time.
    """
    return Profile()


def stage(name: str) -> _Stage:
    """Name a part of your code, for `qdp.profile` and for `torch.profiler`.

    Args:
        name: Any text without a `/`, which joins the names of nested stages.

    Returns:
        A context manager, which also serves as a function's decorator.
    """
    if not isinstance(name, str) or not name or "/" in name:
        raise ValueError(
            f"name must be a non-empty string without '/', which joins paths, not {name!r}."
        )
    return _Stage(name)
