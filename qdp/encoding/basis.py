"""The basis method: a row of bits, or one integer, names a basis state."""

import torch

from qdp.engine.errors import BadRowError


def basis(rows: torch.Tensor, qubits: int, dtype: torch.dtype, validate: bool) -> torch.Tensor:
    """|x₀ x₁ …⟩, as `qml.BasisEmbedding`. A single column is the state's index."""
    if rows.is_complex():
        raise ValueError("the basis method takes bits or integers, but data is complex.")
    features = rows.shape[1]
    limit = 1 << qubits if features == 1 else 2
    values = rows.detach().double()
    is_wrong = ~((values >= 0) & (values < limit) & (values == values.round()))
    if validate and is_wrong.any():
        row, place = is_wrong.nonzero()[0].tolist()
        allowed = "0 or 1" if limit == 2 else f"a whole number from 0 to {limit - 1}"
        remedy = "Correct it, or raise num_qubits." if features == 1 else "Correct it."
        raise BadRowError(
            row,
            f"holds {float(values[row, place]):.15g} in column {place}, not {allowed}. {remedy}",
        )
    shifts = torch.arange(features - 1, -1, -1, device=rows.device)
    indices = (values.masked_fill(is_wrong, 0).long() << shifts).sum(dim=1, keepdim=True)
    states = torch.zeros((len(rows), 1 << qubits), dtype=dtype, device=rows.device)
    states.scatter_(1, indices, 1)
    return states if validate else states.masked_fill_(is_wrong.any(dim=1, keepdim=True), torch.nan)
