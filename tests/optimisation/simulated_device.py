"""A second torch device for machines without a GPU: CPU memory under CUDA's rules for mixing devices."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)
# These functions take tensors from different devices, and their result is on the device of the first.
_CROSS_DEVICE_FUNCTIONS = {"copy_", "__set__", "expand_as", "view_as", "_has_compatible_shallow_copy_type"}


class SimulatedDevice(TorchFunctionMode):
    """Tags the storage of tensors on `DEVICE`, and raises RuntimeError wherever CUDA would.

    Attributes:
        operation_count: The number of operations that have run on `DEVICE`.
    """

    operation_count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if function == Tensor.device.__get__ and _is_on_device(args[0]):
            return DEVICE
        if name == "__get__":
            return function(*args)
        if name in ("to", "cpu"):
            return _transfer_tensor(name, args, kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        is_on_device = _check_devices(name, args, tensors)
        if kwargs.get("device") is not None:
            is_on_device = torch.device(kwargs["device"]) == DEVICE
        result = function(*args, **kwargs)
        if is_on_device:
            self.operation_count += 1
            for leaf in tree_leaves(result):
                if isinstance(leaf, Tensor):
                    leaf.untyped_storage().is_on_device = True
        return result


def _is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "is_on_device", False)


def _transfer_tensor(name, args, kwargs):
    tensor, *options = args
    is_on_device = name == "to" and _is_on_device(tensor)
    for option in (*options, kwargs.get("device")):
        if isinstance(option, Tensor):
            is_on_device = _is_on_device(option)
        elif isinstance(option, str | torch.device):
            is_on_device = torch.device(option) == DEVICE
    result = getattr(tensor, name)(*options, **kwargs)
    if is_on_device != _is_on_device(tensor):
        result = result.clone()
    result.untyped_storage().is_on_device = is_on_device
    return result


def _check_devices(name, args, tensors):
    """Return whether the result of the function `name` is on `DEVICE`."""
    if not any(map(_is_on_device, tensors)):
        return False
    if name in ("numpy", "__array__"):
        raise RuntimeError(f"{name} needs a tensor on the CPU, and got one on {DEVICE}.")
    if name in _CROSS_DEVICE_FUNCTIONS:
        return _is_on_device(tensors[0])
    if name in ("__getitem__", "__setitem__"):
        # Indices may be on the CPU, and an assignment to a slice copies between devices.
        indices = tree_leaves(args[1], lambda index: isinstance(index, list))
        if all(isinstance(index, int | slice | None) or index is ... for index in indices):
            return _is_on_device(args[0])
        tensors = [args[0], *(value for value in args[2:] if isinstance(value, Tensor))]
    # A scalar on the CPU combines with tensors on any device.
    if any(tensor.dim() and not _is_on_device(tensor) for tensor in tensors):
        raise RuntimeError(f"{name} got tensors on both the CPU and {DEVICE}.")
    return True
