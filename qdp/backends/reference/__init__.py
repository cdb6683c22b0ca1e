"""A plain PyTorch twin of every kernel: slow, obvious and differentiable to any order."""
