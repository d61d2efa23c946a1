"""Block bootstrap confidence intervals for accuracy on overlapping, and therefore correlated, windows."""

import math

import numpy as np

from neurosym_har.windows.cutting import Windows

RESAMPLE_COUNT = 1000
# With at least MIN_FILE_COUNT files, each file is a block. Otherwise a block spans this many window lengths.
MIN_FILE_COUNT, WINDOW_LENGTHS_PER_BLOCK = 20, 2
MAX_BLOCK_COUNT = 2000
_Z_95 = 1.959964


class BlockBootstrap:
    """95% confidence intervals for accuracy, from resampling files or blocks of consecutive windows.

    Attributes:
        description: The resampled units, such as "20 recordings".
        effective_weights: (window,), the fraction of each window that no earlier window covers. The sum is
            the effective sample size.
        block_indices: (window,), the block of each window.
    """

    def __init__(self, windows: Windows, seed: int = 0) -> None:
        self.seed = seed
        order = np.lexsort((windows.start_s, windows.file_indices))
        start_s = windows.start_s[order]
        is_block_start = np.diff(windows.file_indices[order], prepend=-1) != 0
        new_fraction = np.minimum(np.diff(start_s, prepend=0) / windows.length_s, 1)
        self.effective_weights = np.empty(len(order))
        self.effective_weights[order] = np.where(is_block_start, 1, new_fraction)
        unit_name = "recordings"
        if is_block_start.sum() < MIN_FILE_COUNT:
            block_s = WINDOW_LENGTHS_PER_BLOCK * windows.length_s
            file_start_s = start_s[is_block_start][np.cumsum(is_block_start) - 1]
            is_block_start |= np.diff((start_s - file_start_s) // block_s, prepend=0) != 0
            unit_name = f"blocks of {block_s:g} s"
        self.description = f"{is_block_start.sum():,} {unit_name}"
        # Above MAX_BLOCK_COUNT, consecutive blocks are merged to bound the run time.
        merge_factor = math.ceil(is_block_start.sum() / MAX_BLOCK_COUNT)
        self.block_indices = np.empty(len(order), dtype=int)
        self.block_indices[order] = (np.cumsum(is_block_start) - 1) // merge_factor

    def estimate_accuracy(
        self, is_correct: np.ndarray, mask: np.ndarray | slice = slice(None)
    ) -> dict[str, float]:
        """Return the `accuracy` of the windows in `mask`, and the interval's bounds `low` and `high`.

        The bootstrap interval has zero width for an accuracy of 1 or a single block, so it is widened to
        include the Wilson score interval at the effective sample size.
        """
        is_correct, blocks = is_correct[mask], np.unique(self.block_indices[mask], return_inverse=True)[1]
        if not len(is_correct):
            return dict.fromkeys(("accuracy", "low", "high"), np.nan)
        correct_counts, sizes = np.bincount(blocks, is_correct), np.bincount(blocks)
        draws = np.random.default_rng(self.seed).integers(len(sizes), size=(RESAMPLE_COUNT, len(sizes)))
        low, high = np.quantile(correct_counts[draws].sum(axis=1) / sizes[draws].sum(axis=1), [0.025, 0.975])
        accuracy, sample_size = float(is_correct.mean()), max(1.0, self.effective_weights[mask].sum())
        denominator = sample_size + _Z_95**2
        centre = (accuracy * sample_size + _Z_95**2 / 2) / denominator
        radius = _Z_95 * np.sqrt(sample_size * accuracy * (1 - accuracy) + _Z_95**2 / 4) / denominator
        low, high = np.clip([min(low, centre - radius), max(high, centre + radius)], 0, 1).tolist()
        return {"accuracy": accuracy, "low": low, "high": high}
