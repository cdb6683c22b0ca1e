"""PyTorch layers."""

from qdp.nn.layer import QuantumLayer

__all__ = ["QuantumLayer"]
