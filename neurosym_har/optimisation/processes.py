"""Data-parallel training in the processes that torchrun starts."""

import atexit
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn

from neurosym_har.errors import InputError

# Each machine preprocesses its data separately, which can exceed NCCL's default timeout of ten minutes.
_TIMEOUT = timedelta(hours=6)


@dataclass(frozen=True)
class ProcessGroup:
    """The collective operations of data-parallel training. With one process they do nothing.

    Attributes:
        device: The device of this process.
        rank: The index of this process, from 0.
        world_size: The number of processes.
    """

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_environment(cls, device: torch.device) -> ProcessGroup:
        """Join the process group that torchrun's environment variables describe, if there is one.

        The group persists until exit, since a second group would read stale addresses from the store.

        Args:
            device: The training device. With CUDA, each process uses the GPU of its `LOCAL_RANK`.

        Returns:
            The group. Outside torchrun, it has rank 0 and world size 1.

        Raises:
            InputError: This machine runs more processes than it has GPUs.
        """
        if not _is_initialised() and int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls(device)
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", device.index or 0)))
            if device.index >= (gpu_count := torch.cuda.device_count()):
                raise InputError(
                    f"torchrun started more processes on this machine than its {gpu_count} GPUs. "
                    "Lower --nproc-per-node, or add --device cpu."
                )
            torch.cuda.set_device(device)
        if not _is_initialised():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
            atexit.register(lambda: distributed.destroy_process_group() if _is_initialised() else None)
        return cls(device, distributed.get_rank(), distributed.get_world_size())

    def broadcast_value(self, value: Any) -> Any:
        """Send a value from rank 0 to all processes.

        Args:
            value: A picklable object. It is ignored on the other ranks.

        Returns:
            The value of rank 0.
        """
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def broadcast_weights(self, module: nn.Module) -> None:
        """Copy the state dict of rank 0 to all processes.

        Args:
            module: The module to overwrite in place.
        """
        if self.world_size > 1:
            for tensor in module.state_dict().values():
                distributed.broadcast(tensor, 0)

    def average_gradients(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """Average gradients over the processes with one all-reduce.

        Args:
            gradients: This process's gradient for each parameter.

        Returns:
            The mean gradients, in the same order and shapes.
        """
        if self.world_size == 1:
            return gradients
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / self.world_size
        distributed.all_reduce(flat)
        means = flat.split([gradient.numel() for gradient in gradients])
        return [mean.view(gradient.shape) for mean, gradient in zip(means, gradients, strict=True)]


def _is_initialised() -> bool:
    return distributed.is_available() and distributed.is_initialized()
