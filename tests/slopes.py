"""Jacobians of a QNode in each framework, and by finite differences. All are in doubles."""

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import double_default
from frameworks import enable_x64


def by_torch(function, values):
    with double_default():
        tensor = torch.tensor(np.asarray(values, float), requires_grad=True)
        results = function(tensor)
        rows = [torch.autograd.grad(r, tensor, retain_graph=True)[0] for r in results.reshape(-1)]
    return torch.stack(rows).reshape(results.shape + tensor.shape).numpy()


def by_jax(function, values):
    jax = pytest.importorskip("jax")
    with enable_x64():
        return np.asarray(jax.jit(jax.jacobian(function))(np.asarray(values, float)))


def by_autograd(function, values):
    return np.asarray(qml.jacobian(function)(qml.numpy.array(values, float)))


def by_differences(function, values, step=1e-5):
    values = np.asarray(values, float)
    moves = step * np.eye(values.size).reshape(-1, *values.shape)
    slopes = [(function(values + move) - function(values - move)) / (2 * step) for move in moves]
    return np.stack(slopes, -1).reshape(np.shape(slopes[0]) + values.shape)
