"""The `extract` pipeline: from labelled keypoints to rules, thresholds and their test accuracy."""

import os
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Unpack

import pandas as pd

from neurosym_har.errors import InputError, emit_notice, format_short_list
from neurosym_har.extraction.fitting import fit_thresholds, make_initial_thresholds
from neurosym_har.extraction.learning import learn_rules
from neurosym_har.extraction.measures import DELTAS, measure
from neurosym_har.extraction.reference import apply_thresholds
from neurosym_har.extraction.result import RULES_FILE_NAME, Extraction, score_rows
from neurosym_har.extraction.thresholds import Thresholds, read_thresholds
from neurosym_har.logic import Program, load_program
from neurosym_har.recordings import FileOptions
from neurosym_har.support.files import StrPath
from neurosym_har.windows.cutting import Windows, duration_to_rows, make_windows
from neurosym_har.windows.inputs import Data, load_recordings
from neurosym_har.windows.labels import match_labels_to_rules
from neurosym_har.windows.splits import check_split_arguments, split_windows

MIN_FRAMES_PER_WINDOW = 3


def extract(
    windows: Data,
    learn_tree: bool = False,
    *,
    test: Data | None = None,
    split: str = "auto",
    program: Program | StrPath | None = None,
    thresholds: Thresholds | StrPath | None = None,
    window_s: float | None = None,
    stride_s: float | None = None,
    fps: float | None = None,
    skeleton: str | None = None,
) -> Extraction:
    """Fit the thresholds of the paper's tree to labelled keypoints, or learn a tree, and score the result.

    Args:
        windows: Labelled keypoints: a path, a manifest as a DataFrame, recordings or windows.
        learn_tree: Learn the rules as well as their thresholds.
        test: Separate test data. All of `windows` is then used for fitting.
        split: How to hold out test windows if `test` is None; see `by` of `split_windows`.
        program: The rules. The default is the `rules.pl` beside the file `thresholds`, or else the paper's.
        thresholds: Thresholds to keep unchanged, or their file. Only empty values are fitted.
        window_s: The window length in seconds. The default is that of `thresholds`, or of `make_windows`.
        stride_s: The time in seconds between window starts. The default is a sixth of the window length.
        fps: The frame rate of keypoint files that have no timestamps.
        skeleton: The joint layout, such as "coco17", for files in which it is ambiguous.

    Returns:
        The rules, the thresholds, and the measures and the prediction of each window.

    Raises:
        InputError: If options conflict, the data has no labels or only one activity, a label has no rule,
            or the measures cannot separate the activities.
    """
    if learn_tree and (program or thresholds):
        raise InputError("--learn-tree cannot be combined with --rules or --thresholds. Omit one of them.")
    check_split_arguments(test, split)
    if isinstance(thresholds, str | os.PathLike):
        rules_path = Path(thresholds).with_name(RULES_FILE_NAME)
        program = program or (rules_path if rules_path.is_file() else None)
        thresholds = read_thresholds(thresholds)
    if window_s is None and thresholds and not isinstance(windows, Windows):
        window_s = thresholds.window_s
    load_windows = partial(_load_labelled_windows, fps=fps, skeleton=skeleton)
    all_windows = load_windows(windows, window_s, stride_s)
    if test is None:
        training, held_out = split_windows(all_windows, split)
    elif isinstance(test, Windows):
        training, held_out = all_windows, _load_labelled_windows(test, None, None)
    else:
        training, held_out = all_windows, load_windows(test, all_windows.length_s, all_windows.stride_s)

    fit: Callable[[Windows], tuple[Program, Thresholds]] = learn_rules
    fixed_concepts = []
    if not learn_tree:
        program = program if isinstance(program, Program) else load_program(program or "deepprobhar")
        thresholds = make_initial_thresholds(program, thresholds, all_windows.length_s)
        fixed_concepts = [name for name, entry in thresholds.concepts.items() if entry.value is not None]
        fit = partial(fit_thresholds, program, thresholds)
    rules, fitted = fit(training)
    train_rows = _classify_windows(training, "train", rules, fitted)
    test_rows = _classify_windows(held_out, "test", rules, fitted)
    all_rows = train_rows if test is not None else _classify_windows(all_windows, "train", *fit(all_windows))
    _emit_test_notices(train_rows, test_rows, rules)
    is_leaking = fitted.were_fitted_on(held_out)
    is_provenance_unknown = fixed_concepts and thresholds and thresholds.fitted_on is None
    return Extraction(
        rules,
        fitted,
        pd.concat([train_rows, test_rows], ignore_index=True),
        accuracy_fitted_on_all=score_rows(all_rows).accuracy,
        leaking=None if is_provenance_unknown and not is_leaking else is_leaking,
        simulated=training.simulated or held_out.simulated,
        fixed_concepts=tuple(fixed_concepts),
    )


def _load_labelled_windows(
    data: Data, length_s: float | None, stride_s: float | None, **file_options: Unpack[FileOptions]
) -> Windows:
    """Return the labelled keypoint windows of any `Data`. Existing `Windows` are not segmented again."""
    recordings = load_recordings(data, "keypoints", **file_options)
    if isinstance(data, Windows):
        if length_s is not None or stride_s is not None:
            raise InputError("These windows are cut already. Omit window_s and stride_s, or pass recordings.")
        recordings = [recording for recording, _ in data.group_by_recording()]
    for recording in recordings:
        if "keypoints" not in recording.sources and "video" in recording.sources:
            argument = shlex.quote(str(data)) if isinstance(data, str | os.PathLike) else "VIDEOS"
            raise InputError(
                f"{recording.location}: is a video, but extract requires keypoints. First run:\n"
                f"  neurosym-har pose {argument} -o keypoints --install\n"
                "Then extract from keypoints/manifest.csv."
            )
    windows = (
        data if isinstance(data, Windows) else make_windows(recordings, length_s, stride_s, ["keypoints"])
    )
    labelled = windows[windows.labels != ""]
    if not len(labelled):
        raise InputError(
            f"{windows.recordings[0].location}: has no activity label. Pass a manifest with the columns "
            "keypoints and activity, or a directory of activity/file."
        )
    for recording, _ in labelled.group_by_recording():
        source = recording.get_source("keypoints")
        if duration_to_rows(windows.length_s, source.signal.rate_hz) < MIN_FRAMES_PER_WINDOW:
            raise InputError(
                f"{source.path}: at {source.signal.rate_hz:g} fps, a window of {windows.length_s:g} s has "
                f"fewer than {MIN_FRAMES_PER_WINDOW} frames. Check fps, or use a longer window."
            )
    return labelled


def _classify_windows(windows: Windows, part: str, program: Program, thresholds: Thresholds) -> pd.DataFrame:
    """Return the rows of `Extraction.table` for these windows."""
    features = measure(windows, [*DELTAS, *thresholds.measures], thresholds.window_s)
    labels = match_labels_to_rules(program, windows)
    predicted = apply_thresholds(program, features, thresholds).predicted
    return windows.to_frame().assign(label=labels, part=part, predicted=predicted).join(features)


def _emit_test_notices(train_rows: pd.DataFrame, test_rows: pd.DataFrame, program: Program) -> None:
    if unknown := format_short_list(sorted(set(test_rows.label) - set(program.activities))):
        emit_notice(f"No rule derives the test label {unknown}, so its windows count as wrong.")
    if len(undecided := test_rows[test_rows.predicted == ""]):
        emit_notice(
            f"{format_short_list(undecided.file.unique())}: {len(undecided)} of {len(test_rows)} test "
            "windows are undecided, because joints are missing or no rule holds. They count as wrong."
        )
    if untested := format_short_list(sorted(set(train_rows.label) - set(test_rows.label)), 6):
        emit_notice(f"The test windows have no {untested}, so the score does not cover those activities.")
