"""An adapter that makes a user's torch module a backbone."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurosym_har.backbones import Batch, Schedule, Tunable
from neurosym_har.backbones.base import MIN_RATE_RATIO, check_single_encoder, select_antennas
from neurosym_har.errors import InputError
from neurosym_har.support.settings import Settings
from neurosym_har.windows.cutting import Windows, duration_to_rows, select_evenly_spaced

_MIN_STEP_COUNT, _MIN_EPOCH_COUNT = 400, 10
_DEFAULT_BATCH_SIZE, _DEFAULT_LEARNING_RATE = 32, 3e-3
_MAX_SCALING_WINDOW_COUNT = 2048
# A model inverts and stores the feature covariance, which takes minutes and 800 MB for 14,000 features.
_MAX_FEATURE_COUNT = 2048


class ModuleBackbone(Tunable):
    """Wraps a module from amplitude (batch, time, subcarrier, antenna), unscaled, to (batch, feature).

    Parameters that require gradients are fine-tuned through the rules. A file stores weights but no code, so
    restoring it requires an instance of the module. Feature hashing with fixed random signs reduces a wider
    output to `_MAX_FEATURE_COUNT`.
    """

    name = "module"
    options = ("fusion", "antenna")
    hidden_sizes = (32,)

    def __init__(self, config: dict[str, Any], module: nn.Module) -> None:
        super().__init__(config)
        self.module = module.cpu().float().eval()
        self.feature_count = min(config["features"], _MAX_FEATURE_COUNT)
        self.is_hashed = config["features"] > _MAX_FEATURE_COUNT
        if self.is_hashed:
            bits = torch.randint(2, (config["features"],), generator=torch.Generator().manual_seed(0))
            self.signs = nn.Buffer(2.0 * bits - 1)
        # The features drift during fine-tuning, and the concept networks expect standardised inputs.
        self.norm = nn.BatchNorm1d(self.feature_count, affine=False).eval()

    @classmethod
    def configure(cls, windows: Windows, settings: Settings) -> dict[str, Any]:
        check_single_encoder(settings, "A custom module")
        signals = [recording.signal("csi") for recording, _ in windows.group_by_recording()]
        rate_hz = min(signal.rate_hz for signal in signals)
        return {
            **select_antennas(settings, signals[0].values.shape[2]),
            "shape": list(signals[0].values.shape[1:]),
            "length_s": windows.length_s,
            "rate_hz": rate_hz,
            "rows": duration_to_rows(windows.length_s, rate_hz),
        }

    @classmethod
    def from_module(cls, module: nn.Module, windows: Windows, settings: Settings) -> ModuleBackbone:
        """Wrap a copy of `module`, after validating its output on two of the windows."""
        module, config = copy_module(module), cls.configure(windows, settings)
        batch = _read_amplitude(windows[[0, -1]], config)
        context = f"{type(module).__name__} gets {tuple(batch.shape)} (batch, time, subcarrier, antenna)"
        try:
            with torch.no_grad():
                output = module.cpu().float().eval()(batch)
        except Exception as error:  # User code may raise any exception.
            raise InputError(f"{context}, and fails on it: {str(error) or repr(error)}") from error
        if not torch.is_tensor(output) or output.dim() != 2 or len(output) != len(batch):
            actual = tuple(output.shape) if torch.is_tensor(output) else f"a {type(output).__name__}"
            raise InputError(f"{context}. It must return (batch, feature), not {actual}. Flatten or pool it.")
        return cls(config | {"features": output.shape[1], "class": type(module).__name__}, module)

    def forward(self, windows: Windows) -> Tensor:
        device = self.norm.get_buffer("running_mean").device
        features = self.module(_read_amplitude(windows, self.config).to(device)).float()
        if self.is_hashed:
            padded = nn.functional.pad(features * self.signs, (0, -len(self.signs) % _MAX_FEATURE_COUNT))
            features = padded.unflatten(1, (-1, _MAX_FEATURE_COUNT)).sum(1)
        return self.norm(features)

    @torch.no_grad()
    def encode(self, windows: Windows) -> Tensor:
        features = torch.empty(len(windows), self.feature_count)
        for start in range(0, len(windows), _DEFAULT_BATCH_SIZE):
            features[start : start + _DEFAULT_BATCH_SIZE] = self(windows[start : start + _DEFAULT_BATCH_SIZE])
        return features

    def finalise_tuning(self, windows: Windows) -> None:
        """Recompute the batch norm statistics, since running averages lag and include dropout noise."""
        self.norm.reset_running_stats()
        sample = windows[select_evenly_spaced(len(windows), _MAX_SCALING_WINDOW_COUNT)]
        variance, mean = torch.var_mean(self.encode(sample), 0)
        self.norm.load_state_dict({"running_mean": mean, "running_var": variance}, strict=False)

    def schedule(self, windows: Windows) -> Schedule:
        epoch_count = math.ceil(_MIN_STEP_COUNT / math.ceil(len(windows) / _DEFAULT_BATCH_SIZE))
        return Schedule(max(epoch_count, _MIN_EPOCH_COUNT), _DEFAULT_BATCH_SIZE, _DEFAULT_LEARNING_RATE)

    def epochs(
        self, windows: Windows, batch_size: int, generator: torch.Generator
    ) -> Iterator[Iterator[Batch]]:
        if batch_size < 2:
            raise InputError(f"batch_size must be 2 or more for batch normalisation, not {batch_size}.")
        while True:
            order = torch.randperm(len(windows), generator=generator)
            # Batches have equal sizes, since batch normalisation fails on a remainder of one window.
            batches = order.tensor_split(min(math.ceil(len(order) / batch_size), len(order) // 2))
            yield (Batch(self(windows[indices.numpy()]), indices) for indices in batches)


def copy_module[M: nn.Module](module: M) -> M:
    """Deep-copy a module, including non-leaf tensor attributes such as those of `weight_norm`."""
    attributes = [value for submodule in module.modules() for value in vars(submodule).values()]
    non_leaves = [value for value in attributes if torch.is_tensor(value) and not value.is_leaf]
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in non_leaves})


def _read_amplitude(windows: Windows, config: dict[str, Any]) -> Tensor:
    """Read amplitude (window, time, subcarrier, antenna), subsampled to the packet rate of the model."""
    batch = []
    for index in range(len(windows)):
        csi, path = windows.view(index, "csi"), windows.sources[windows.recording_indices[index]].path
        if list(csi.shape[1:]) != config["shape"] or len(csi) < MIN_RATE_RATIO * config["rows"]:
            raise InputError(
                f"{path}: a window has the shape {csi.shape} (time, subcarrier, antenna), and the module "
                f"takes {(config['rows'], *config['shape'])}. Use captures like the training data."
            )
        csi = csi[np.arange(config["rows"]) * len(csi) // config["rows"]][..., config["groups"][0]]
        batch.append(np.abs(csi) if np.iscomplexobj(csi) else csi)
    # `Tensor.view` in the user's module requires contiguous memory.
    return torch.from_numpy(np.ascontiguousarray(batch, np.float32))
