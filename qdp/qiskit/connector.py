"""`qdp.qiskit.TorchConnector`."""

import math
from copy import copy
from typing import Any

import torch
from qiskit_machine_learning import QiskitMachineLearningError, connectors

from qdp.frameworks.torch.adapter import torch_on
from qdp.qiskit.network import EngineNetwork

_METHODS = ("forward", "backward", "_forward", "_backward")


class TorchConnector(connectors.TorchConnector):
    """Qiskit Machine Learning's `TorchConnector`, with the same arguments and `state_dict`.

    On a network that runs on the engine it stays in torch, on the weights' device. It computes in
    double precision, as Qiskit does, and its result has the weights' dtype.
    """

    __module__ = "qdp.qiskit"  # For pickles.

    def forward(self, input_data: torch.Tensor | None = None) -> Any:
        """From inputs `(..., num_inputs)` to outputs `(..., *output_shape)`."""
        network, weights = self._neural_network, self._weights
        if self._sparse or not _stays_in_torch(network):
            return super().forward(input_data)
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.forward)(input_data)
        if torch.compiler.is_exporting():
            network = copy(network)  # It has no translation yet, and will keep the fake tensors.
        inputs = weights.new_zeros(0) if input_data is None else input_data
        if inputs.shape[-1:] != (network.num_inputs,):
            raise QiskitMachineLearningError(
                f"the input has shape {tuple(inputs.shape)}, but its last axis must have the "
                f"network's {network.num_inputs} inputs."
            )
        if inputs.is_complex():
            raise QiskitMachineLearningError("the input is complex, but parameters must be real.")
        batch, device = inputs.shape[:-1], inputs.device
        # As in Qiskit, either of the two may be on the CPU while the other is not.
        xp, size = torch_on(device if weights.is_cpu else weights.device), math.prod(batch)
        rows = inputs if network.input_gradients else xp.detach(inputs)
        rows = rows if len(batch) == 1 else rows.reshape(size, network.num_inputs)
        arrays = [tensor.to(xp.device, torch.float64) for tensor in (rows, weights)]
        outputs = network._with_noise(xp, network._function(xp).run(arrays, size))
        if outputs.shape != (shape := (*batch, *network.output_shape)):
            outputs = outputs.reshape(shape)
        return outputs.to(xp.device if input_data is None else device, weights.dtype)


def _stays_in_torch(network: Any) -> bool:
    """Not if a user's subclass computes something else."""
    kind = type(network)
    if not (isinstance(network, EngineNetwork) and network._differentiates_on_engine):
        return False
    return all(getattr(kind, name) is getattr(EngineNetwork, name) for name in _METHODS)
