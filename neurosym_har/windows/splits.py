"""Train/test splits of windows in which the two sets share no packet."""

import math
from typing import Any

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.support.names import make_natural_sort_key, normalize_name
from neurosym_har.support.settings import check_seed
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import Windows, group_indices_by_key

SPLIT_METHODS = ("auto", "time", "recording", "random")
# The automatic split holds out whole files of an activity that has at least this many.
MIN_FILES_FOR_FILE_SPLIT = 3


def split_windows(
    windows: Windows, by: str = "auto", test_share: float = 0.2, seed: int = 0
) -> tuple[Windows, Windows]:
    """Split windows into a training set and a test set.

    Args:
        windows: The result of `make_windows`.
        by: The split method.
            `time` holds out the end of each activity in each file.
            `recording` holds out the last files of each activity.
            `auto` holds out the rows with `test` in the manifest column `split`. If there are none, it
            chooses between `time` and `recording` for each activity.
            A manifest column, such as `subject`, holds out its last values; `subject=a,b` holds out those.
            `random` shuffles windows as the paper does. Adjacent windows overlap, so it leaks.
        test_share: The fraction of windows, files or column values to hold out, between 0 and 1.
        seed: The random seed, used only by `random`.

    Returns:
        The training windows and the test windows. Except with `random`, training windows that overlap a
        test window are dropped.

    Raises:
        InputError: If an argument is invalid, or either set would be empty.
    """
    if not isinstance(windows, Windows):
        raise InputError(
            f"windows must be Windows, not {type(windows).__name__}. Get those from make_windows."
        )
    if not 0 < test_share < 1:
        raise InputError(f"test_share must be between 0 and 1, not {test_share}.")
    if not isinstance(by, str):
        raise InputError(f"The split method must be text, such as auto or subject=p1, not {by!r}.")
    method = normalize_name(by)
    if method == "auto":
        is_test = _read_split_column(windows)
        is_test = is_test if is_test.any() else _hold_out_per_activity(windows, test_share)
    elif method == "random":
        check_seed(seed)
        is_test = np.random.default_rng(seed).permutation(len(windows)) < test_share * len(windows)
    elif method == "time":
        is_test = _hold_out_by_time(windows, test_share)
    elif method == "recording":
        groups = _group_by_activity(windows)
        files = [_select_last_files(windows.file_indices[indices], test_share) for indices in groups]
        is_test = np.isin(windows.file_indices, np.concatenate(files))
    else:
        is_test = _hold_out_by_column(windows, by, test_share)
    test = windows[is_test]
    training = windows[~is_test if method == "random" else ~Coverage.from_windows(test).overlaps(windows)]
    for name, subset in ("test", test), ("training", training):
        if not len(subset):
            raise InputError(
                f"Splitting {len(windows)} windows by {by} leaves no {name} windows. Use another split, a "
                "shorter window or more data, or name the test data with --test."
            )
    return training, test


def check_split_arguments(test: object, split: str) -> None:
    """Raise `InputError` if both separate test data and a split method are passed."""
    if test is not None and split != "auto":
        raise InputError(f"--split {split} cannot be combined with --test. Omit --split.")


def describe_split(windows: Windows, training: Windows, test: Windows) -> dict[str, Any]:
    """Summarise as JSON what a split of `windows` holds out and drops.

    `groups` lists the test values of each manifest column whose training and test values are disjoint.
    """
    groups = {}
    for name in test.column_names:
        training_values = set(training.column(name)) if name in training.column_names else set()
        test_values = pd.unique(test.column(name))
        if set(map(normalize_name, test_values)).isdisjoint(map(normalize_name, training_values)):
            groups[name] = test_values.tolist()
    used = {recording for subset in (training, test) for recording, _ in subset.group_by_recording()}
    test_labels = set(map(normalize_name, set(test.labels)))
    labels = filter(None, pd.unique(training.labels))
    return {
        "test_windows": len(test),
        "test_recordings": len(np.unique(test.recording_indices)),
        "groups": groups,
        "dropped_windows": len(windows) - len(training) - len(test) * (test.recordings is windows.recordings),
        "dropped_recordings": len(set(windows.recordings) - used),
        "untested": [label for label in labels if normalize_name(label) not in test_labels],
    }


def _read_split_column(windows: Windows) -> np.ndarray:
    if "split" not in windows.column_names:
        return np.zeros(len(windows), dtype=bool)
    codes, values = pd.factorize(windows.column("split"))
    return np.array([normalize_name(value) == "test" for value in values])[codes]


def _hold_out_per_activity(windows: Windows, fraction: float) -> np.ndarray:
    """Split each activity by file, or by time if it has few files and they are long enough."""
    is_test = np.zeros(len(windows), dtype=bool)
    activity_groups = _group_by_activity(windows)
    for window_indices in activity_groups:
        subset = windows[window_indices]
        if len(np.unique(subset.file_indices)) < MIN_FILES_FOR_FILE_SPLIT:
            is_held_out = _hold_out_by_time(subset, fraction)
            if (
                is_held_out.any()
                and Coverage.from_windows(subset[is_held_out]).overlaps(subset).mean() < 0.75
            ):
                is_test[window_indices[is_held_out]] = True
                continue
        is_test |= np.isin(windows.file_indices, _select_last_files(subset.file_indices, fraction))
    # The files held out for one activity may contain all windows of another. Return one file to training.
    for window_indices in activity_groups:
        if is_test[window_indices].all():
            is_test &= windows.file_indices != windows.file_indices[window_indices[0]]
    return is_test


def _group_by_activity(windows: Windows) -> list[np.ndarray]:
    """Return each activity's window indices. Unlabelled windows form a group only if none is labelled."""
    codes, labels = pd.factorize(windows.labels)
    names = np.array([normalize_name(label) for label in labels])
    groups = group_indices_by_key(pd.factorize(names)[0][codes])
    return [indices for indices in groups if names[codes[indices[0]]]] or groups


def _hold_out_by_time(windows: Windows, fraction: float) -> np.ndarray:
    is_test = np.zeros(len(windows), dtype=bool)
    label_codes = pd.factorize(windows.labels)[0]
    for indices in group_indices_by_key(windows.file_indices * (label_codes.max() + 1) + label_codes):
        indices = indices[np.argsort(windows.start_s[indices], kind="stable")]
        is_test[indices[len(indices) - round(fraction * len(indices)) :]] = True
    return is_test


def _select_last_files(file_indices: np.ndarray, fraction: float) -> np.ndarray:
    """Return the file indices to hold out, or none if there is only one file."""
    files = pd.unique(file_indices)
    return files[-_count_held_out(len(files), fraction) :] if len(files) > 1 else files[:0]


def _hold_out_by_column(windows: Windows, by: str, fraction: float) -> np.ndarray:
    name, _, value_list = by.partition("=")
    if normalize_name(name) not in windows.column_names:
        suggestion = format_suggestion(name, [*SPLIT_METHODS, *windows.column_names])
        raise InputError(f"There is no split {name}. {suggestion}")
    codes, values = pd.factorize(windows.column(name))
    groups = np.array([normalize_name(value) for value in values])
    if "" in groups:
        location = windows.recordings[windows.recording_indices[np.argmax(groups[codes] == "")]].location
        raise InputError(f"{location}: has no {name}, which the split requires. Fill in that column.")
    group_names = sorted(set(groups.tolist()), key=make_natural_sort_key)
    requested = [value_list] if normalize_name(value_list) in group_names else value_list.split(",")
    test_groups = [normalize_name(value) for value in requested if value.strip()]
    for value in test_groups:
        if value not in group_names:
            raise InputError(f"No recording has the {name} {value}. {format_suggestion(value, values)}")
    return np.isin(groups[codes], test_groups or group_names[-_count_held_out(len(group_names), fraction) :])


def _count_held_out(count: int, fraction: float) -> int:
    return max(1, math.floor(fraction * count + 0.5))
