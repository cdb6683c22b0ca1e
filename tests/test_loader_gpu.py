"""Rows cross to a GPU on a side stream, and arrive whole however busy the main one is."""

import numpy as np
import pytest
import torch

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("encode", [True, False])
def test_batches_on_a_busy_stream(tmp_path, monkeypatch, encode):
    for package in ("pyarrow", "fsspec"):
        pytest.importorskip(package)
    from qdp.data import StateLoader

    # Many blocks, so that buffers are reused while earlier work is still queued.
    monkeypatch.setattr("qdp.data.row_block.BLOCK_BYTES", 1 << 16)
    rows = np.random.default_rng(0).integers(1, 256, (20_000, 256), np.uint8)
    np.save(tmp_path / "x.npy", rows)
    np.save(tmp_path / "y.npy", np.arange(len(rows)))
    loader = StateLoader(
        tmp_path / "x.npy", label=tmp_path / "y.npy", shuffle=True, device="cuda", encode=encode
    )
    batches = []
    with torch.cuda.stream(torch.cuda.Stream()):
        load = torch.ones(2048, 2048, device="cuda")
        for values, labels in loader:
            assert values.is_cuda and labels.is_cuda
            torch.mm(load, load)
            batches.append((values.clone(), labels.clone()))
    torch.cuda.synchronize()
    values, order = (torch.cat(part).cpu().numpy() for part in zip(*batches, strict=True))
    np.testing.assert_array_equal(np.sort(order), np.arange(len(rows)))
    expected = rows[order].astype(float)
    if encode:
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(values, expected, atol=1e-6)
