"""Torch device selection, mixed precision and seeding."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from neurosym_har.errors import InputError
from neurosym_har.support.settings import Settings


def select_device(settings: Settings) -> torch.device:
    """Select the torch device for training.

    Args:
        settings: Its `device` is a torch device name, or None for a GPU if one is available, else the CPU.

    Returns:
        The device.

    Raises:
        InputError: Torch cannot allocate a tensor on `settings.device`.
    """
    name = settings.device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name} is not available to torch on this machine. Try cpu.") from error


@contextmanager
def use_torch_seed(seed: int) -> Iterator[None]:
    """Seed torch's global generators in a `with` block, and restore their states, GPUs' included, on exit.

    Args:
        seed: The seed for `torch.manual_seed`.
    """
    gpu_indices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(gpu_indices, device_type="cuda"):
        torch.manual_seed(seed)
        yield


def select_autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit dtype for mixed precision on this device, or None for float32."""
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
