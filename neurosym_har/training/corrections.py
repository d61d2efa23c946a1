"""The table of corrections: the true value of a concept in a window, as a person stated it.

A row identifies its window by file and time, because window names depend on the manifest and the stride.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from neurosym_har.errors import InputError, emit_notice, format_count, format_suggestion
from neurosym_har.logic import Program
from neurosym_har.model.compiled_rules import MIN_LOG_PROBABILITY
from neurosym_har.model.inference import Inference
from neurosym_har.readers.tables import read_table
from neurosym_har.support.files import StrPath
from neurosym_har.support.names import normalize_name
from neurosym_har.support.outputs import write_csv
from neurosym_har.windows.cutting import TOLERANCE_S, Windows

REQUIRED_COLUMNS = ("file", "start_s", "stop_s", "concept", "value")
COLUMNS = ("window", "file", "start_s", "stop_s", "label", "concept", "value")


def get_default_corrections_path(model_path: Path) -> Path:
    """Return `lab.corrections.csv` for `lab.nhar`."""
    return model_path.with_suffix(".corrections.csv")


def read_corrections(path: StrPath) -> pd.DataFrame:
    """Read a table with absolute paths in `file`. Columns besides `REQUIRED_COLUMNS` stay as text."""
    table = read_table(Path(path), lambda cells: {*REQUIRED_COLUMNS} <= {*cells}, ", ".join(REQUIRED_COLUMNS))
    records = []
    for location, cells in table.iter_records():
        if missing := [name for name in REQUIRED_COLUMNS if not cells[name]]:
            raise InputError(f"{location}: {missing[0]} is empty. Fill it in, or delete the row.")
        times_s = {name: table.parse_number(cells[name], location, name) for name in ("start_s", "stop_s")}
        # `write_csv` escapes a cell that starts like a formula with an apostrophe.
        file = os.path.realpath(Path(path).parent / cells["file"].removeprefix("'"))
        records.append(cells | times_s | {"file": file})
    return pd.DataFrame(records, columns=[name for name in table.columns if name])


def write_corrections(corrections: pd.DataFrame, path: Path) -> None:
    """Replace the table at `path`, with each `file` relative to its directory. An empty one is deleted."""
    if corrections.empty:  # `read_table` refuses a header without rows.
        path.unlink(missing_ok=True)
        return
    directory = os.path.realpath(path.parent)
    files = [Path(os.path.relpath(file, directory)).as_posix() for file in corrections["file"]]
    write_csv(corrections.assign(file=files), path, "table of corrections", overwrite=True)


def locate_corrections(corrections: pd.DataFrame, windows: Windows) -> np.ndarray:
    """Return for each correction the nearest window that contains its midpoint, or -1 if there is none."""
    rows = np.full(len(corrections), -1)
    if not len(corrections):
        return rows
    paths = np.array([os.path.realpath(source.path) for source in windows.sources])
    midpoints_s = (corrections["start_s"] + corrections["stop_s"]) / 2
    for index, (file, midpoint_s) in enumerate(zip(corrections["file"], midpoints_s, strict=True)):
        distances_s = np.abs(windows.start_s + windows.length_s / 2 - midpoint_s)
        distances_s[~(paths == file)[windows.recording_indices]] = np.inf
        rows[index] = distances_s.argmin() if distances_s.min() <= windows.length_s / 2 else -1
    return rows


def find_value_index(program: Program, concept: str, value: str | None) -> tuple[int, int]:
    """Return the indices of a concept and of its value, -1 for None, ignoring case and word separators."""
    concept_index = _find_name(concept, [c.name for c in program.concepts], f"{program.name} has no concept")
    if value is None:
        return concept_index, -1
    return concept_index, _find_name(value, program.concepts[concept_index].values, f"{concept} has no value")


def encode_corrections(corrections: pd.DataFrame, program: Program, windows: Windows) -> np.ndarray:
    """Return the corrected value indices (window, concept), or -1. A later row overrides an earlier one.

    A row that the rules have no concept or value for is skipped with a notice.
    """
    values = np.full((len(windows), len(program.concepts)), -1)
    rows = locate_corrections(corrections, windows)
    for row, correction in zip(rows[rows >= 0], corrections[rows >= 0].itertuples(), strict=True):
        try:
            concept_index, value_index = find_value_index(
                program, str(correction.concept), str(correction.value)
            )
        except InputError as error:
            emit_notice(f"{windows.names[row]}: its correction is not used, because {error}")
        else:
            values[row, concept_index] = value_index
    return values


def load_checked_corrections(path: StrPath, program: Program, *data: Windows) -> pd.DataFrame:
    """Read the table for a command, and raise `InputError` unless it fits the rules and the data."""
    corrections = read_corrections(path)
    for concept, value in zip(corrections["concept"], corrections["value"], strict=True):
        try:
            find_value_index(program, concept, value)
        except InputError as error:
            raise InputError(f"{path}: {error} Correct or delete that row.") from None
    is_missing = np.all([locate_corrections(corrections, windows) < 0 for windows in data], axis=0)
    if is_missing.any():
        first = corrections[is_missing].iloc[0]
        problem = (
            f"{path}: no window of the data matches {format_count(is_missing.sum(), 'correction')}, "
            f"such as that of {first['file']} at {first['start_s']:g} s."
        )
        if is_missing.all():
            raise InputError(f"{problem} Paths in the table are relative to its directory.")
        emit_notice(problem)
    return corrections


def find_overlapping_windows(windows: Windows, values: np.ndarray) -> np.ndarray:
    """Return a mask of the windows that overlap one that `values` (window, concept) corrects."""
    is_overlapping = np.zeros(len(windows), bool)
    for row in np.flatnonzero((values >= 0).any(axis=1)):
        is_near = np.abs(windows.start_s - windows.start_s[row]) < windows.length_s - TOLERANCE_S
        is_overlapping |= is_near & (windows.file_indices == windows.file_indices[row])
    return is_overlapping


def apply_corrections(inference: Inference, values: np.ndarray) -> Inference:
    """Make the corrected `values` (window, concept) certain. A corrected window moves, by that statement."""
    is_corrected = (values >= 0).any(axis=1)
    if not is_corrected.any():
        return inference
    log_probs = inference.concept_log_probs.clone()
    parts = log_probs.split(inference.rules.value_counts, 1)
    for part, value_indices in zip(parts, torch.from_numpy(values.T), strict=True):
        rows = (value_indices >= 0).nonzero()[:, 0]
        part[rows] = MIN_LOG_PROBABILITY
        part[rows, value_indices[rows]] = 0
    states = np.where(is_corrected[:, None], [1.0, 0.0, 0.0], inference.states)
    return replace(inference, states=states).with_concepts(log_probs)


def attach_corrections(windows: Windows, program: Program, corrections: pd.DataFrame) -> Windows:
    """Prepare windows for an audit, which scores concepts against the manifest columns of their names.

    Each corrected window becomes an unlabelled recording with such columns, so it leaves the test set. The
    windows that overlap it are dropped.
    """
    values = encode_corrections(corrections, program, windows)
    is_corrected = (values >= 0).any(axis=1)
    recordings, recording_indices = list(windows.recordings), windows.recording_indices.copy()
    for row in np.flatnonzero(is_corrected):
        recording, pairs = recordings[recording_indices[row]], zip(program.concepts, values[row], strict=True)
        columns = {normalize_name(concept.name): concept.values[i] for concept, i in pairs if i >= 0}
        span_s = {"start_s": windows.start_s[row], "end_s": windows.stop_s[row]}
        recording_indices[row] = len(recordings)
        recordings.append(
            replace(recording, activity=None, columns={**recording.columns, **columns}, **span_s)
        )
    is_selected = is_corrected | ~find_overlapping_windows(windows, values)
    return replace(windows, recordings=tuple(recordings), recording_indices=recording_indices)[is_selected]


def _find_name(name: str, valid_names: Sequence[str], problem: str) -> int:
    if name in valid_names:
        return valid_names.index(name)
    normalised = [normalize_name(valid_name) for valid_name in valid_names]
    if normalize_name(str(name)) not in normalised:
        raise InputError(f"{problem} {name}. {format_suggestion(str(name), valid_names)}")
    return normalised.index(normalize_name(str(name)))
