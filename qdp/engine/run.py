"""A Program as a differentiable torch function."""

from typing import Any

import torch

from qdp.backends.memory import require_memory
from qdp.backends.plan import Batch, Wanted
from qdp.backends.reference.circuit import spell
from qdp.engine.chunks import Chunks
from qdp.engine.program import Program
from qdp.engine.transforms import is_transformed, twin_gradients
from qdp.engine.twin import run_twin

Tensor = torch.Tensor | None


class Runner:
    """Runs a Program on batches of one size, dtype and device, as often as is wanted."""

    def __init__(
        self, program: Program, size: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.program, self.kind = program, (size, dtype, device)
        self.chunks = Chunks(program, Batch(size, dtype, device, None, None, None))
        # Any shape with these elements will do, and saves the caller a view in the autograd graph.
        self.values_shape: tuple[int, ...] = (size, program.outputs)
        self._real = dtype.to_real()
        needed = size * program.outputs * self._real.itemsize
        require_memory(needed, device, f"The results for {size} samples", "Use a smaller batch.")

    def __call__(
        self, rows: Tensor, shared: Tensor, per_sample: Tensor, validate: bool
    ) -> tuple[torch.Tensor, Tensor]:
        """The values, and the states in wire order if the Program has a readout."""
        if rows is not None and (rows.is_conj() or rows.is_neg()):
            rows = rows.resolve_conj().resolve_neg()
        if not self.kind[0] or is_transformed():
            values, states = self.twin(rows, shared, per_sample)
        elif torch.is_grad_enabled() and (
            (shared is not None and shared.requires_grad)
            or (rows is not None and rows.requires_grad)
            or (per_sample is not None and per_sample.requires_grad)
        ):
            # Copies of what the backward pass reads. The caller may refill its buffers before
            # then, and through NumPy or `.data` torch would not notice.
            if rows is not None and (rows.requires_grad or not self.chunks.is_small):
                is_one_row = not (rows.stride(0) or rows.requires_grad)
                rows = rows[:1].clone().expand_as(rows) if is_one_row else rows.clone()
            per_sample = None if per_sample is None else per_sample.clone()
            values, states = _apply(self, validate, rows, shared, per_sample)
        else:
            values = self.new_values()
            batch = Batch._make((*self.kind, rows, shared, per_sample))
            states, _ = self.chunks.forward(batch, values, validate, saving=False)
        if states is None or self.program.readout is None:
            return values, None
        return values, in_wire_order(self.program, states)

    def new_values(self) -> torch.Tensor:
        return torch.empty(*self.values_shape or [()], dtype=self._real, device=self.kind[2])

    def twin(self, *tensors: Tensor) -> tuple[torch.Tensor, Any]:
        values, states = run_twin(self.program, Batch._make((*self.kind, *tensors)))
        return values.reshape(self.values_shape), states


def run(program: Program, batch: Batch, validate: bool = True) -> tuple[torch.Tensor, Tensor]:
    return Runner(program, *batch[:3])(*batch[3:], validate)


def in_wire_order(program: Program, states: torch.Tensor) -> torch.Tensor:
    bits = program.readout or ()
    size = 1 << len(bits)
    if all(bit == (1 << place, 0) for place, bit in enumerate(reversed(bits))):
        return states if size == states.shape[1] else states[:, :size].contiguous()
    indices = torch.arange(size, device=states.device)
    origins = torch.empty_like(indices).scatter_(0, spell(indices, bits), indices)
    return states.index_select(1, origins)


class _Circuit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, runner: Runner, validate: bool, *tensors: Tensor) -> Any:
        values, (rows, shared, per_sample) = runner.new_values(), tensors
        if shared is not None:
            # Copied here, where it adds no node to the graph. Only a second derivative needs one.
            ctx.shared, tensors = shared, (rows, shared.clone(), per_sample)
        states, saved = runner.chunks.forward(
            Batch._make(runner.kind + tensors), values, validate, saving=True
        )
        ctx.runner = runner
        if states is not None:
            ctx.set_materialize_grads(False)
            saved = [states]
        if runner.chunks.is_small and not ctx.needs_input_grad[2]:
            tensors = (None, *tensors[1:])  # The saved states tell all that the rows could.
        ctx.save_for_backward(*tensors, *saved)
        return values, states

    @staticmethod
    def backward(ctx: Any, grad_values: Any, grad_states: Any) -> Any:
        rows, shared, per_sample, *finals = ctx.saved_tensors
        runner, needs, tensors = ctx.runner, ctx.needs_input_grad[2:], (rows, shared, per_sample)
        if torch.is_grad_enabled() or is_transformed(grad_values, grad_states):
            if rows is None and runner.program.preparation is not None:
                rows = runner.chunks.start_of(Batch._make(runner.kind + tensors), finals[0])
            if needs[1]:
                with torch.enable_grad():
                    shared = _Restored.apply(ctx.shared, shared)
            inputs, cotangents = (rows, shared, per_sample), (grad_values, grad_states)
            return None, None, *twin_gradients(runner.twin, inputs, needs, cotangents)
        if grad_values is None:
            grad_values = runner.new_values().zero_()
        elif grad_values.is_neg() or not grad_values.is_contiguous():
            grad_values = grad_values.resolve_neg().contiguous()
        if grad_states is not None:
            grad_states = grad_states.resolve_conj().resolve_neg().contiguous()
        batch, wanted = Batch._make(runner.kind + tensors), Wanted._make(needs)
        return None, None, *runner.chunks.backward(batch, finals, grad_values, grad_states, wanted)


class _Restored(torch.autograd.Function):
    """A tensor's place in the graph, with the values that it once had."""

    generate_vmap_rule = True

    @staticmethod
    def forward(_: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return values.clone()

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return gradient, None


# Function.apply only adds the unwrapping for torch.func, which never gets this far.
_apply = super(torch.autograd.Function, _Circuit).apply  # type: ignore[misc]
