"""`qdp.synthesize`: a shallow loading circuit for each row."""

import sys
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from qdp.backends.memory import require_memory
from qdp.circuits.loading import angle_count
from qdp.encoding.api import encode
from qdp.encoding.arrays import as_tensor
from qdp.encoding.fitting import LAYERS, SWEEPS, Fitter
from qdp.engine.errors import BadRowError


class Synthesis(NamedTuple):
    angles: torch.Tensor
    fidelity: torch.Tensor


def synthesize(
    data: Any,
    num_qubits: int | None = None,
    *,
    layers: int = LAYERS,
    seed: int = 0,
    progress: bool | None = None,
    sweeps: int = SWEEPS,
    **options: Any,
) -> Synthesis:
    """Fit a shallow circuit to each row's `qdp.encode` state, on the device that holds the data.

    A row's angles depend only on that row and these arguments, and carry no gradient.

    Args:
        data: Real `(..., features)` data, in any form that `qdp.encode` takes.
        num_qubits: `None` takes the fewest that fit.
        layers: From 1 to 1,000, and by default 4. On n qubits each has `2 * (n - 1)` CNOTs.
        seed: Chooses the starting point.
        progress: Whether to show a bar. `None` shows one if the work takes over two seconds.
        sweeps: How many times every gate is improved, by default 200. More come a little nearer.
        **options: Those of `qdp.encode`, such as `precision`, `device` and `on_zero`.

    Returns:
        The named tuple `(angles, fidelity)`. The angles are for `qdp.ShallowEmbedding`, and have
            shape `(..., n + 4 * layers * (n - 1))`. The fidelity, of shape `(...)`, is the squared
            overlap between the state that they load and the row's.

    Raises:
        ValueError: For a bad or complex row, naming the first, before any is fitted.
        MemoryError: If the work cannot fit, before any memory is taken.
    """
    fitter, tensor = Fitter(layers, sweeps, seed), as_tensor(data).detach()
    if progress not in (None, True, False):
        raise TypeError(f"progress must be True, False or None, not {progress!r}.")
    if "out" in options:
        raise TypeError("synthesize has no out=. Copy its results where you want them.")
    # An empty batch checks every other argument, and tells where and what the states will be.
    no_rows = tensor.new_empty(0, tensor.shape[-1]) if tensor.ndim and tensor.shape[-1] else tensor
    like = encode(no_rows, num_qubits, **options).real
    batch, rows = tensor.shape[:-1], tensor.reshape(-1, tensor.shape[-1])
    width = angle_count(like.shape[1].bit_length() - 1, layers)
    step = fitter.piece_rows(like.shape[1], like.device)
    what, remedy = f"The angles of {len(rows)} rows", "Use fewer rows or layers."
    require_memory(len(rows) * width * like.itemsize, like.device, what, remedy)

    def states_from(start: int) -> torch.Tensor:
        try:
            return require_real(encode(rows[start : start + step], num_qubits, **options))
        except BadRowError as error:
            assert isinstance(error.row, int)
            raise error.at(start + error.row).within(tuple(batch)) from None

    starts = range(0, len(rows), step)
    for start in starts if len(starts) > 1 else ():
        states_from(start)
    angles, fidelity = like.new_empty(len(rows), width), like.new_empty(len(rows))
    with progress_bar(len(rows), progress) as bar:
        for start in starts:
            piece = slice(start, start + step)
            angles[piece], fidelity[piece] = fitter(states_from(start), bar.update)
    return Synthesis(angles.view(*batch, width), fidelity.view(batch))


def require_real(states: torch.Tensor) -> torch.Tensor:
    """An imaginary part that is only rounding error does not count."""
    is_complex = states.imag.abs() > 4 * torch.finfo(states.dtype).eps
    if is_complex.any():
        row, place = divmod(int(is_complex.flatten().byte().argmax()), states.shape[1])
        raise BadRowError(
            row,
            f"has a state that is complex in column {place}, but loading circuits are real. Use "
            "real data and a real encoding, or put the real and imaginary parts side by side.",
        )
    return states


class _Bar(tqdm):
    def update(self, rows: float = 1) -> None:
        # Fractions of rows must add up to the whole exactly, or tqdm warns or ends at 99%.
        super().update(min(rows * (1 + 1e-9), self.total - self.n))


def progress_bar(rows: int, progress: bool | None) -> tqdm:
    layout = "{l_bar}{bar}| {n:,.0f}/{total:,} rows [{elapsed}<{remaining}]"
    return _Bar(
        desc="synthesize",
        total=rows,
        bar_format=layout,
        delay=0 if progress else 2,
        disable=not (rows and progress in (None, True)),
        # A log keeps every redrawing.
        mininterval=0.1 if sys.stderr and sys.stderr.isatty() else 2,
    )
