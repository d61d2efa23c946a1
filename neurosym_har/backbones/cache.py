"""A content-addressed cache of pretrained backbones and their features."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import safetensors.torch
from torch import Tensor

from neurosym_har.backbones.base import Backbone
from neurosym_har.errors import InputError
from neurosym_har.recordings import Stream
from neurosym_har.support.cache import hash_source_code, load_or_compute_bytes, make_cache_key
from neurosym_har.windows.cutting import Windows

# A JSON header and named tensors.
CacheEntry = tuple[dict[str, Any], Mapping[str, Tensor]]
# Below this range encoding is as fast as a cache lookup. Above it, the three copies take too much memory.
_CACHED_WINDOW_COUNTS = range(200, 16_384)


def compute_content_key(windows: Windows, streams: Sequence[Stream], *extra_parts: Any) -> str:
    """Hash the windows' data, without paths or labels, and `extra_parts` (arrays or JSON values)."""
    code_digest = hash_source_code("backbones", "readers", "windows")
    parts = [code_digest, windows.length_s, windows.stride_s, *extra_parts]
    for recording, window_indices in windows.group_by_recording():
        for stream in streams:
            if source := recording.sources.get(stream):
                parts += [source.digest, window_indices, windows.get_start_rows(stream, window_indices)]
    return make_cache_key(*parts)


def encode_with_cache(backbone: Backbone, windows: Windows) -> Tensor:
    """Return validated features (window, feature). Features of data that is read from files are cached."""
    if not len(windows):
        raise InputError("The selection contains no windows.")
    is_cacheable = backbone.is_cached and not backbone.uses_labels and len(windows) in _CACHED_WINDOW_COUNTS
    if is_cacheable and not any(source.in_memory for source in windows.sources):
        weights = [tensor.cpu().numpy() for tensor in backbone.state_dict().values()]
        key = compute_content_key(windows, backbone.streams, backbone.name, backbone.config, *weights)
        _, tensors = load_or_compute_entry("features", key, lambda: ({}, {"all": backbone.encode(windows)}))
        features = tensors["all"]
    else:
        features = backbone.encode(windows)
    if features.shape != (len(windows), backbone.feature_count):
        raise InputError(
            f"{type(backbone).__name__}.encode returned the shape {tuple(features.shape)}. "
            f"It must return (window count, feature_count) = {(len(windows), backbone.feature_count)}."
        )
    is_invalid = ~features.sum(dim=1).isfinite()
    if is_invalid.any():
        index = int(is_invalid.int().argmax())
        raise InputError(
            f"{windows.sources[windows.recording_indices[index]].path}: the window at "
            f"{windows.start_s[index]:g} s has NaN or infinite features. Check the recording for such values."
        )
    return features


def load_or_compute_entry(kind: str, key: str, compute: Callable[[], CacheEntry]) -> CacheEntry:
    """Load the entry under `key`, or compute and store it if it is missing or corrupt."""

    def serialise_entry() -> bytes:
        header, tensors = compute()
        copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        return json.dumps(header).encode() + b"\n" + safetensors.torch.save(copies)

    header, _, tensors = load_or_compute_bytes(kind, key, serialise_entry).partition(b"\n")
    return json.loads(header), safetensors.torch.load(tensors)
