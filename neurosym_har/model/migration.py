"""Conversion of the contents of older model files to the layout of the current format version."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch

from neurosym_har.backbones.migration import migrate_backbone_from_v1
from neurosym_har.model.storage import Tensors, check_entries, select_tensors
from neurosym_har.windows.coverage import Coverage

type Contents = tuple[dict[str, Any], Tensors]
_V1_FOLD_COUNT = 5
_V2_KEYS = {
    "hidden": "hidden_sizes",
    "networks": "custom_networks",
    "stillness": "signal_thresholds",
    "sample": "replay_buffer",
}
_V2_TENSOR_PREFIXES = {
    "heads.limit": "heads.bounds",
    "heads.own.": "heads.custom.",
    "sample.still": "replay_buffer.still_channel",
    "sample.": "replay_buffer.",
}


def migrate_contents(header: dict[str, Any], tensors: Tensors) -> Contents:
    """Convert a file of any version. An old file's `FeatureRange` is infinite until it is refitted."""
    for migrate in (_migrate_from_v1, _migrate_from_v2)[header["format_version"] - 1 :]:
        header, tensors = migrate(header, tensors)
    return header, tensors


def _migrate_from_v1(header: dict[str, Any], tensors: Tensors) -> Contents:
    check_entries([*header, *tensors], ("backbone", "seen", "sample_labels", "sample.labels", "heads.mean"))
    backbone, weights = migrate_backbone_from_v1(header["backbone"], select_tensors(tensors, "backbone."))
    labels, feature_count = pd.Series(tensors["sample.labels"].numpy()), len(tensors["heads.mean"])
    folds = labels.groupby(labels).cumcount() * _V1_FOLD_COUNT // labels.map(labels.value_counts())
    tensors = {
        **{name: tensor for name, tensor in tensors.items() if not name.startswith("backbone.")},
        **{f"backbone.{name}": tensor for name, tensor in weights.items()},
        "heads.limit": torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, feature_count),
        "heads.projection": torch.zeros(feature_count, 0),
        "sample.folds": torch.tensor(folds.to_numpy()),
        "sample.groups": torch.zeros(len(labels), dtype=torch.int64),
    }
    return header | {
        "backbone": backbone,
        "networks": {},
        "stillness": {},
        "seen": Coverage(header["seen"]).to_json(),
        "adapted": Coverage().to_json(),
        "sample": {"labels": header["sample_labels"]},
    }, tensors


def _migrate_from_v2(header: dict[str, Any], tensors: Tensors) -> Contents:
    check_entries(tensors, ["sample.features"])
    window_count, feature_count = tensors["sample.features"].shape
    return {_V2_KEYS.get(key, key): value for key, value in header.items()}, {
        **{_replace_prefix(name, _V2_TENSOR_PREFIXES): tensor for name, tensor in tensors.items()},
        "replay_buffer.clips": torch.arange(window_count),
        "feature_range.centroids": torch.zeros(1, feature_count),
        "feature_range.radius": torch.tensor(torch.inf),
    }


def _replace_prefix(name: str, replacements: Mapping[str, str]) -> str:
    return next(
        (new + name.removeprefix(old) for old, new in replacements.items() if name.startswith(old)), name
    )
