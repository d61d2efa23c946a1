"""The encoded training windows that a model stores, so that it can be retrained, adapted and audited."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosym_har.windows.cutting import select_evenly_spaced

MAX_WINDOW_COUNT, MAX_VALUE_COUNT = 8192, 2**21
INDEX_FIELDS = ("clips", "folds", "groups")


@dataclass(frozen=True, eq=False)
class ReplayBuffer:
    """Labelled windows. Indexing with a mask or indices selects some, and `+` concatenates.

    Attributes:
        features: (window, feature), from the backbone.
        labels: (window,), each activity as the rules spell it.
        clips: (window,), an index that the windows of one clip share.
        folds: (window,), the cross-validation fold.
        groups: (window,), an index that the windows of one person, or else session or room, share.
        observed: For each concept that a camera or the manifest gives, its value in each window, or "".
        still_channel: (window, value), the time-averaged amplitude; None without raw CSI of one shape.
    """

    features: Tensor
    labels: np.ndarray
    clips: np.ndarray
    folds: np.ndarray
    groups: np.ndarray
    observed: Mapping[str, np.ndarray] = field(default_factory=dict)
    still_channel: Tensor | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> ReplayBuffer:
        return ReplayBuffer(
            **{name: getattr(self, name)[index] for name in ("features", "labels", *INDEX_FIELDS)},
            observed={name: values[index] for name, values in self.observed.items()},
            still_channel=None if self.still_channel is None else self.still_channel[index],
        )

    def __add__(self, other: ReplayBuffer) -> ReplayBuffer:
        observed = {
            name: np.concatenate([b.observed.get(name, np.full(len(b), "", object)) for b in (self, other)])
            for name in {**self.observed, **other.observed}
        }
        first, second = self.still_channel, other.still_channel
        is_compatible = first is not None and second is not None and first.shape[1] == second.shape[1]
        return ReplayBuffer(
            features=torch.cat([self.features, other.features]),
            labels=np.append(self.labels, other.labels),
            clips=np.append(self.clips, other.clips + self.clips.max(initial=-1) + 1),
            folds=np.append(self.folds, other.folds),
            groups=np.append(self.groups, other.groups + self.groups.max(initial=-1) + 1),
            observed=observed,
            still_channel=torch.cat([first, second]) if is_compatible else None,  # type: ignore[list-item]
        )

    def subsample(self) -> ReplayBuffer:
        """Select what a model stores: evenly spaced windows, and the first of each activity however rare."""
        max_count = min(MAX_WINDOW_COUNT, MAX_VALUE_COUNT // self.features.shape[1])
        first_indices = np.unique(self.labels, return_index=True)[1]
        return self[np.union1d(select_evenly_spaced(len(self), max_count), first_indices)]
