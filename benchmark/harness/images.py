"""Kinds of data for loading circuits, each as rows of up to 1,024 numbers."""

import math
from collections.abc import Callable
from pathlib import Path

import torch

from harness import mnist
from harness.flags import BenchmarkError


def digits(count: int, path: Path | None) -> torch.Tensor:
    """28×28 images from a file, or else those that `mnist.load` holds out."""
    if path is None:
        images = mnist.load().test_x
        return images[torch.linspace(0, len(images) - 1, min(count, len(images))).long()].float()
    from qdp.data import StateLoader

    try:
        states = next(iter(StateLoader(path, batch_size=count))).real
    except (OSError, ValueError) as error:
        raise BenchmarkError(f"--images: {error}") from None
    if states.shape[1] != 1024 or states[:, mnist.SIDE**2 :].any():
        raise BenchmarkError(f"--images: {path} must hold images of 28×28.")
    return states[:, : mnist.SIDE**2].view(-1, mnist.SIDE, mnist.SIDE)


def _square(count: int, path: Path | None) -> torch.Tensor:
    return torch.nn.functional.pad(digits(count, path), (2, 2, 2, 2))


def _frqi(count: int, path: Path | None) -> torch.Tensor:
    """One qubit holds the brightness as an angle, and ten the place."""
    images = _square(count, path)
    angles = images / images.amax((1, 2), keepdim=True) * (math.pi / 2)
    return torch.stack([angles.cos(), angles.sin()], 1)


def _photos(count: int, _: Path | None) -> torch.Tensor:
    """Grey squares of 128 pixels from scikit-learn's two photographs, shrunk to 32."""
    from sklearn.datasets import load_sample_images

    grey = torch.stack([torch.tensor(i).float().mean(2) for i in load_sample_images().images])
    squares = torch.nn.functional.avg_pool2d(grey, 4).unfold(1, 32, 2).unfold(2, 32, 2)
    squares = squares.flatten(0, 2)
    return squares[torch.randperm(len(squares), generator=torch.Generator().manual_seed(0))[:count]]


def _noise(count: int, _: Path | None) -> torch.Tensor:
    return torch.randn(count, 1024, generator=torch.Generator().manual_seed(0))


KINDS: dict[str, Callable[[int, Path | None], torch.Tensor]] = {
    "mnist": _square,
    "unpadded": digits,
    "frqi": _frqi,
    "photos": _photos,
    "noise": _noise,
}
