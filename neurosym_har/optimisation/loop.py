"""The training loop, with its optimiser, checkpoints and learning-rate schedule."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from neurosym_har.errors import InputError, emit_notice
from neurosym_har.optimisation.devices import select_autocast_dtype
from neurosym_har.optimisation.processes import ProcessGroup
from neurosym_har.support.archive import read_archive, write_archive
from neurosym_har.support.progress import track_progress
from neurosym_har.support.settings import Settings

SAVE_INTERVAL_S = 30.0
# Small gradients underflow in float16, so the loss is multiplied by the first scale that does not overflow.
_LOSS_SCALES = (65536.0, 1024.0, 16.0, 1.0)
_DIVERGENCE_CHECK_INTERVAL_STEPS = 256


def make_learning_rate_schedule(
    settings: Settings, peak_rate: float, step_count: int
) -> Callable[[int], float]:
    """Build a schedule with a linear warm-up over 5% of the steps and a cosine decay.

    Args:
        settings: If its `learning_rate` is set, the schedule is constant at that rate instead.
        peak_rate: The learning rate that the warm-up and decay factors multiply.
        step_count: The total number of steps.

    Returns:
        A function from the step index to the learning rate.
    """

    def compute_learning_rate(step: int) -> float:
        warm_up = min(1, 20 * (step + 1) / step_count)
        decay = (1 + math.cos(math.pi * step / step_count)) / 2
        return settings.learning_rate or peak_rate * warm_up * decay

    return compute_learning_rate


def minimise_loss(
    module: nn.Module,
    compute_loss: Callable[[int], Tensor | Iterable[Tensor]],
    step_count: int,
    compute_learning_rate: Callable[[int], float],
    title: str,
    *,
    weight_decay: float = 0.0,
    mixed_precision: bool = False,
    checkpoint: Path | None = None,
    processes: ProcessGroup | None = None,
) -> None:
    """Train a module in place with AdamW, on its current device.

    Args:
        module: Its parameters that require gradients are updated.
        compute_loss: Maps the step index to a scalar loss, and is called once per step, in order. It may
            yield the loss as terms, each of which is differentiated and freed before the next is computed.
        step_count: The number of optimiser steps.
        compute_learning_rate: Maps the step index to the learning rate.
        title: The name of the run in the progress bar and in messages, such as "Training".
        weight_decay: AdamW's decoupled weight decay.
        mixed_precision: Whether a loss that is one tensor is computed in 16 bits on a GPU.
        checkpoint: The file to resume from and to save to, which the caller removes. If the loss depends
            only on the weights and the step, a resumed run ends with the weights of an uninterrupted one.
        processes: The processes whose gradients are averaged. All start from the weights of rank 0.

    Raises:
        InputError: The weights became NaN or infinite.
    """
    optimiser = _FusedAdamW(module.parameters(), weight_decay)
    parameters = optimiser.parameters
    processes = processes or ProcessGroup(parameters[0].device)
    dtype = select_autocast_dtype(processes.device) if mixed_precision else None
    if dtype:
        compute_loss = torch.autocast(processes.device.type, dtype)(compute_loss)
    state = module.state_dict() | optimiser.state_dict() if checkpoint else {}
    checkpointer = checkpoint and _Checkpointer(checkpoint, state, step_count, processes)
    steps = range(checkpointer.restore_state(title) if checkpointer else 0, step_count)
    processes.broadcast_weights(module)
    for step in track_progress(steps, title) if processes.rank == 0 else steps:
        gradients = _compute_gradients(compute_loss(step), parameters, dtype)
        optimiser.step(processes.average_gradients(gradients), compute_learning_rate(step))
        is_check_due = step + 1 == step_count or (step + 1) % _DIVERGENCE_CHECK_INTERVAL_STEPS == 0
        if is_check_due and not _are_finite(parameters):
            raise InputError(f"{title} diverged: the weights are NaN or infinite. Use a lower learning rate.")
        if checkpointer:
            checkpointer.save_if_due(step + 1)


@dataclass
class _Checkpointer:
    """Saves and restores `state`, the tensors of a module and its optimiser. Only rank 0 opens the file."""

    path: Path
    state: Mapping[str, Tensor]
    step_count: int
    processes: ProcessGroup
    _last_save_s: float = field(default_factory=time.monotonic, init=False)

    def restore_state(self, title: str) -> int:
        """Copy the saved tensors, if any, into `state`, and return the number of completed steps."""
        completed_steps, tensors = self.processes.broadcast_value(self._read_file())
        for name, tensor in tensors.items():
            self.state[name].copy_(tensor)
        if 0 < completed_steps < self.step_count:
            emit_notice(f"{title} resumes an interrupted run at step {completed_steps}.")
        return completed_steps

    def save_if_due(self, completed_steps: int) -> None:
        """Save periodically, and after the last step so that a multi-stage run repeats no finished stage."""
        is_due = completed_steps == self.step_count or time.monotonic() - self._last_save_s >= SAVE_INTERVAL_S
        if self.processes.rank > 0 or not is_due:
            return
        try:
            write_archive(self.path, "checkpoint", {"done": completed_steps}, self.state)
        except InputError as error:
            emit_notice(f"{error} Training continues without a new checkpoint.")
        self._last_save_s = time.monotonic()

    def _read_file(self) -> tuple[int, dict[str, Tensor]]:
        if self.processes.rank > 0 or not self.path.exists():
            return 0, {}
        try:
            header, tensors = read_archive(self.path, "checkpoint")
        except InputError:
            emit_notice(f"The checkpoint {self.path} is damaged, so training restarts at step 0.")
            return 0, {}
        return header["done"], tensors


class _FusedAdamW:
    """AdamW through torch's functional, fused kernel.

    The `torch.optim` classes import the compiler, which takes longer than training on latents, and their
    hooks take longer than the arithmetic of a small batch.
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._weights = [_view_as_real(parameter.detach()) for parameter in self.parameters]
        self._weight_decay = weight_decay
        self._first_moments = [torch.zeros_like(weight) for weight in self._weights]
        self._second_moments = [torch.zeros_like(weight) for weight in self._weights]
        self._step_counts = [torch.zeros((), device=weight.device) for weight in self._weights]

    def state_dict(self) -> dict[str, Tensor]:
        """Return the optimiser's tensors by name, without copying them."""
        tensors = [*self._first_moments, *self._second_moments, *self._step_counts]
        return {f"adam.{index}": tensor for index, tensor in enumerate(tensors)}

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        adam(
            self._weights,
            # The fused kernel ignores strides, so each gradient needs the memory layout of its parameter.
            [
                gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
                for gradient, weight in zip(map(_view_as_real, gradients), self._weights, strict=True)
            ],
            self._first_moments,
            self._second_moments,
            [],
            self._step_counts,
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )


def _view_as_real(tensor: Tensor) -> Tensor:
    """View a complex tensor as real and imaginary parts, since the fused kernel takes only real tensors."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _compute_gradients(
    loss: Tensor | Iterable[Tensor], parameters: Sequence[Tensor], dtype: torch.dtype | None
) -> Sequence[Tensor]:
    if not isinstance(loss, Tensor):
        term_gradients = [_compute_gradients(term, parameters, dtype) for term in loss]
        return [torch.stack(gradients).sum(0) for gradients in zip(*term_gradients, strict=True)]
    if dtype != torch.float16:
        return torch.autograd.grad(loss, parameters, materialize_grads=True)
    for scale in _LOSS_SCALES:
        gradients = torch.autograd.grad(scale * loss, parameters, retain_graph=True, materialize_grads=True)
        if _are_finite(gradients):
            break
    return [gradient / scale for gradient in gradients]


def _are_finite(tensors: Sequence[Tensor]) -> bool:
    return bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all())
