"""Conversion of the data types that the public API accepts to recordings."""

import os
from collections.abc import Collection, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurosym_har.errors import InputError, aggregate_notices, format_short_list
from neurosym_har.readers import read_recordings
from neurosym_har.readers.cells import find_numbered_columns
from neurosym_har.readers.column_roles import is_time_column_name
from neurosym_har.readers.csi.axes import check_time_first
from neurosym_har.readers.csi.labels import is_label_name
from neurosym_har.readers.sources import ReaderConfig
from neurosym_har.recordings import FileOptions, ReadOptions, Recording, Signal, Source, Stream
from neurosym_har.support.files import StrPath
from neurosym_har.support.names import is_spelling_variant, normalize_name
from neurosym_har.support.settings import check_option_names, check_positive_number
from neurosym_har.windows.cutting import TOLERANCE_S, Windows

# A path, a manifest as a DataFrame, recordings, windows, or clips (clip, time, subcarrier[, antenna]).
type Data = StrPath | pd.DataFrame | Sequence[Recording] | Windows | np.ndarray | Sequence[np.ndarray]
# The options of a training run that control how its data is read.
DATA_OPTION_NAMES = ("rate_hz", "format", "labels", "groups")
_CLIP_AXES = "(clip, time, subcarrier[, antenna])"


def load_recordings(
    data: Data,
    stream: Stream = "csi",
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    **file_options: Unpack[FileOptions],
) -> Sequence[Recording]:
    """Convert any `Data` to recordings.

    Args:
        stream, file_options: As for `read_recordings`. Arrays require `rate_hz`.
        labels, groups: For arrays only, each clip's activity and its person, room or session.
    """
    check_option_names(file_options, ReaderConfig)
    options: dict[str, Any] = {name: value for name, value in file_options.items() if value is not None}
    if "rate_hz" in options:
        options["rate_hz"] = check_positive_number("rate_hz", options["rate_hz"])
    if is_array_data(data):
        _reject_options(options.keys() - {"rate_hz"}, "arrays")
        return _convert_clips(data, labels, groups, options.get("rate_hz"))
    if labels is not None or groups is not None:
        raise InputError("labels and groups apply only to arrays of clips. For other data, use the manifest.")
    if isinstance(data, str | os.PathLike | pd.DataFrame):
        return read_recordings(data, stream, **options)
    _reject_options(options, "recordings that are already loaded")
    if isinstance(data, Windows):
        return data.recordings
    recordings = [data] if isinstance(data, Recording) else data
    if isinstance(recordings, Sequence) and all(isinstance(item, Recording) for item in recordings):
        if not recordings:
            raise InputError("data is an empty list, so there are no recordings.")
        return recordings  # type: ignore[return-value]
    raise InputError(
        f"data has the type {type(data).__name__}. Pass a path, a DataFrame, recordings, windows, or "
        f"an array {_CLIP_AXES} with labels= and rate_hz=."
    )


def check_precut_windows(
    windows: Windows, length_s: float | None, stride_s: float | None, **read_options: Unpack[ReadOptions]
) -> Windows:
    """Return `windows` if they have this length and stride, and no read option is set."""
    load_recordings(windows, **read_options)
    for name, actual_s, required_s in (
        ("length", windows.length_s, length_s),
        ("stride", windows.stride_s, stride_s),
    ):
        if required_s is not None and abs(actual_s - required_s) > TOLERANCE_S:
            raise InputError(
                f"These windows are cut already, with a {name} of {actual_s:g} s. For a {name} of "
                f"{required_s:g} s, pass their recordings instead."
            )
    return windows


def is_array_data(data: Any) -> bool:
    """Return whether `data` is an array or a tensor, or a list of arrays, tensors or DataFrames."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return not isinstance(data, pd.DataFrame) and all(hasattr(item, "__array__") for item in items)


def is_loaded_data(data: Any) -> bool:
    """Return whether `data` is recordings or windows, to which read options do not apply."""
    return isinstance(data[0] if isinstance(data, list | tuple) and data else data, Recording | Windows)


def format_label(value: Any) -> str:
    """Convert an element of a label array to text: 3.0 becomes "3", and a missing value becomes ""."""
    if pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)


def _reject_options(names: Collection[str], data_description: str) -> None:
    if names:
        raise InputError(
            f"{' and '.join(sorted(names))} cannot apply to {data_description}. Omit the option."
        )


def _check_clip_columns(name: str, clip: pd.DataFrame) -> None:
    """Reject a DataFrame that has a time or label column, or any other column beside numbered ones."""
    names = [normalize_name(str(column)) for column in clip.columns]
    numbered = find_numbered_columns(names)
    if others := [
        str(clip.columns[column])
        for column, name in enumerate(names)
        if column not in numbered and (numbered or is_time_column_name(name) or is_label_name(name))
    ]:
        raise InputError(f"{name}: the columns {format_short_list(others)} are not subcarriers. Drop them.")


@aggregate_notices()
def _convert_clips(
    clips: Any, labels: ArrayLike | None, groups: ArrayLike | None, rate_hz: float | None
) -> list[Recording]:
    is_list = isinstance(clips, list | tuple)
    if not is_list and np.ndim(clips) not in (3, 4) and np.asarray(clips).dtype != object:
        raise InputError(f"The array has the shape {np.shape(clips)}. Clips are {_CLIP_AXES}.")
    if rate_hz is None:
        raise InputError("Arrays have no timestamps. Give rate_hz, the number of packets per second.")
    if not len(clips):
        raise InputError("The array contains no clips.")
    if isinstance(clips, np.ndarray) and clips.ndim == 3 and clips.shape[1] < rate_hz / 4:
        raise InputError(
            f"The array {clips.shape} would be {len(clips)} clips of {clips.shape[1] / rate_hz:.2g} s. "
            "If it is one clip (time, subcarrier, antenna), put it in a list."
        )
    activities = _format_clip_labels("labels", labels, len(clips))
    group_names = _format_clip_labels("groups", groups, len(clips))
    recordings = []
    for index, clip in enumerate(clips):
        name = f"clip {index}"
        if isinstance(clip, pd.DataFrame):
            _check_clip_columns(name, clip)
        # `force` accepts a tensor that requires gradients or is on a GPU.
        clip = clip.numpy(force=True) if hasattr(clip, "requires_grad") else np.asarray(clip)
        if clip.ndim not in (2, 3) or clip.dtype.kind not in "iufc" or not clip.size:
            raise InputError(
                f"{name}: has the dtype {clip.dtype} and the shape {clip.shape}. Pass a numeric array "
                "(time, subcarrier[, antenna])."
            )
        if not np.isfinite(clip).all():
            raise InputError(f"{name}: contains NaN or infinite values. Replace them, or omit the clip.")
        check_time_first(name, np.atleast_3d(clip))
        dtype = np.complex64 if clip.dtype.kind == "c" else np.float32
        source = Source.of(Signal(np.atleast_3d(clip).astype(dtype, copy=False), rate_hz), name)
        columns = {} if groups is None else {"group": group_names[index]}
        recordings.append(
            Recording({"csi": source}, activities[index] or None, columns=columns, location=name)
        )
    return recordings


def _format_clip_labels(parameter: str, values: ArrayLike | None, clip_count: int) -> list[str]:
    """Convert `labels` or `groups` to one string per clip. Distinct values must not normalise alike."""
    if values is None:
        return [""] * clip_count
    if np.shape(values) != (clip_count,):
        raise InputError(
            f"{parameter} has the shape {np.shape(values)}, but there are {clip_count} clips. Pass one "
            "value per clip."
        )
    texts = [format_label(value) for value in np.asarray(values, dtype=object)]
    spellings: dict[str, str] = {}
    for text in texts:
        first_spelling = spellings.setdefault(normalize_name(text), text)
        if not is_spelling_variant(text, first_spelling):
            raise InputError(f"{parameter}: {text!r} cannot be told from {first_spelling!r}. Rename one.")
    return texts
