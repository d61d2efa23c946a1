"""Loading the CSI amplitude of windows in memory-bounded blocks, at the packet rate of the model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosym_har.backbones.base import MIN_RATE_RATIO, check_csi_shape
from neurosym_har.errors import InputError
from neurosym_har.windows.cutting import MAX_PADDING_FRACTION, Windows, group_indices_by_key

_MAX_BLOCK_ELEMENTS = 2**23
_MAX_READ_ELEMENTS = 2**20
_SHUFFLE_RUN_LENGTH = 5


class AmplitudeLoader:
    """Loads the inputs of a `PaperVae`. It raises InputError for windows that do not match `config`."""

    def __init__(self, windows: Windows, config: dict[str, Any]) -> None:
        self.windows, self.config = replace(windows, streams=("csi",)), config
        if abs(windows.length_s - config["length_s"]) > 1e-6:
            raise InputError(
                f"This VAE takes windows of {config['length_s']:g} s, not {windows.length_s:g} s. "
                "Use that length, or pretrain another."
            )
        for recording, window_indices in windows.group_by_recording():
            signal, path = recording.signal("csi"), recording.get_source("csi").path
            check_csi_shape(recording.get_source("csi"), config["shape"])
            if signal.rate_hz < MIN_RATE_RATIO * config["rate_hz"]:
                raise InputError(
                    f"{path}: has {signal.rate_hz:.4g} packets per second, too few for a VAE that takes "
                    f"{config['rate_hz']:.4g}. Check rate_hz, capture faster, or train at the lower rate."
                )
            start_s = windows.start_s[window_indices]
            padding_s = np.maximum(-start_s, start_s + windows.length_s - signal.duration_s)
            if padding_s.max() > MAX_PADDING_FRACTION * windows.length_s + 1 / signal.rate_hz:
                raise InputError(f"{path}: some windows lie outside it. Cut the windows on the CSI's clock.")
        self.start_rows = np.ceil(windows.start_s * config["rate_hz"] - 1e-6).astype(np.int64)

    def iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield all window indices, in blocks of adjacent windows that fit in memory together."""
        row_count = self.config["rows"]
        max_block_rows = max(_MAX_BLOCK_ELEMENTS // self.config["shape"][0], 2 * row_count)
        order = np.lexsort((self.start_rows, self.windows.file_indices))
        new_row_counts = np.clip(np.diff(self.start_rows[order], prepend=0), 1, row_count)
        new_row_counts[np.diff(self.windows.file_indices[order], prepend=-1) != 0] = row_count
        return (order[block] for block in group_indices_by_key(np.cumsum(new_row_counts) // max_block_rows))

    def shuffle_windows(self, patch_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Permute the window indices in short runs with aligned patches, which share their convolutions."""
        order = np.lexsort((self.start_rows, self.start_rows % patch_rows, self.windows.file_indices))
        run_indices = (np.arange(len(order)) + rng.integers(_SHUFFLE_RUN_LENGTH)) // _SHUFFLE_RUN_LENGTH
        return order[np.argsort(rng.permutation(run_indices[-1] + 1)[run_indices], kind="stable")]

    def load_batch(
        self, window_indices: np.ndarray, device: torch.device | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the amplitude (network, time, subcarrier, antenna), and each window's start row in it.

        Rows that overlapping windows share are loaded once.
        """
        row_count = self.config["rows"]
        batch_rows, segments, total_rows = np.empty(len(window_indices), dtype=np.int64), [], 0
        for group in group_indices_by_key(self.windows.file_indices[window_indices]):
            group = group[np.argsort(self.start_rows[window_indices[group]])]
            file_rows = self.start_rows[window_indices[group]]
            for run in group_indices_by_key(np.cumsum(np.diff(file_rows, prepend=file_rows[0]) > row_count)):
                start, stop = file_rows[run[0]], file_rows[run[-1]] + row_count
                batch_rows[group[run]] = file_rows[run] - start + total_rows
                segments.append((window_indices[group[0]], range(start, stop), total_rows))
                total_rows += stop - start
        network_count, antenna_count = np.shape(self.config["groups"])
        amplitude = np.empty((network_count, total_rows, self.config["shape"][0], antenna_count), np.float32)
        for window_index, rows, offset in segments:
            self._read_rows(window_index, rows, amplitude[:, offset : offset + len(rows)])
        amplitude /= self.config["peak"]
        return torch.from_numpy(amplitude).to(device), torch.from_numpy(batch_rows).to(device)

    def _read_rows(self, window_index: int, rows: Sequence[int], output: np.ndarray) -> None:
        """Read `rows`, counted at the model's rate, from the file of a window into `output`."""
        source = self.windows.recordings[self.windows.recording_indices[window_index]].get_source("csi")
        values = source.signal.values
        # A faster capture is subsampled without averaging, to match a capture at the model's rate.
        rate_ratio = source.signal.rate_hz / self.config["rate_hz"]
        packet_indices = (np.asarray(rows) * rate_ratio + 1e-6).astype(int).clip(0, values.shape[0] - 1)
        chunk_size = max(1, _MAX_READ_ELEMENTS // (values.shape[1] * values.shape[2]))
        for start in range(0, len(packet_indices), chunk_size):
            chunk = packet_indices[start : start + chunk_size]
            amplitude = np.abs(values[chunk[0] : chunk[-1] + 1])
            if source.signal.rate_hz != self.config["rate_hz"]:
                amplitude = amplitude[chunk - chunk[0]]
            if not np.isfinite(amplitude.max()):
                raise InputError(f"{source.path}: contains values that are not finite. Remove those packets.")
            for network_output, antennas in zip(output, self.config["groups"], strict=True):
                network_output[start : start + chunk_size] = amplitude[..., antennas[0] : antennas[-1] + 1]
