"""The published MM-Fi directory tree: `E01/S01/A01/`, with one file per frame in `wifi-csi/` and `rgb/`."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.readers.arrays import read_npy
from neurosym_har.readers.formats import MMFI_FRAME_SHAPE, FormatSpec
from neurosym_har.recordings import Signal, Stream
from neurosym_har.support.files import MEGABYTE, check_input_file
from neurosym_har.support.lazy import LazyArray

FPS = 10.0
# A01 to A27.
ACTIONS = (
    *("stretch", "expand_chest_horizontally", "expand_chest_vertically", "twist_left", "twist_right"),
    *("mark_time", "extend_left_arm", "extend_right_arm", "front_lunge_left", "front_lunge_right"),
    *("extend_both_arms", "squat", "raise_left_hand", "raise_right_hand", "side_lunge_left"),
    *("side_lunge_right", "wave_left", "wave_right", "pick_up", "throw_left", "throw_right"),
    *("kick_left", "kick_right", "extend_left_side", "extend_right_side", "jump", "bow"),
)
_ALL_ACTION_IDS = range(1, len(ACTIONS) + 1)
_DAILY_ACTION_IDS = (2, 3, 4, 5, 13, 14, 17, 18, 19, 20, 21, 22, 23, 27)
PROTOCOLS = {
    "protocol1": _DAILY_ACTION_IDS,
    "protocol2": tuple(action_id for action_id in _ALL_ACTION_IDS if action_id not in _DAILY_ACTION_IDS),
    "protocol3": tuple(_ALL_ACTION_IDS),
}
_SUBJECT_COUNT, _TRAINING_SUBJECT_COUNT = 40, 32
_ANTENNA_COUNT, _SUBCARRIER_COUNT, _PACKETS_PER_FRAME = MMFI_FRAME_SHAPE
_MAX_AMPLITUDE_DB = 200
_DIRECTORY_GLOBS = "E[0-9][0-9]", "S[0-9][0-9]", "A[0-9][0-9]"
_ACTION_GLOB = "/".join(_DIRECTORY_GLOBS)

_FrameFiles = tuple[Path | None, ...]


def find_action_directories(path: Path) -> list[Path]:
    """Find the action directories for `path`: the root, an environment, a subject or one action."""
    for depth in range(len(_DIRECTORY_GLOBS) + 1) if path.is_dir() else ():
        entries = path.resolve().glob("/".join(_DIRECTORY_GLOBS[-depth:])) if depth else [path.resolve()]
        directories = sorted(entry for entry in entries if entry.match(_ACTION_GLOB) and entry.is_dir())
        if any((directory / name).is_dir() for directory in directories for name in ("wifi-csi", "rgb")):
            return directories
    return []


def list_action_rows(directories: list[Path], format: FormatSpec) -> list[tuple[str, dict[str, Any]]]:
    """Make a manifest row per action directory in the protocol, by default for all 27 actions.

    The columns are `subject`, `session` (the environment) and the official splits `cross_subject`,
    `cross_scene` and `random_split`, whose values are `train` or `validation`.
    """
    protocol = format.protocol or format.text or "protocol3"
    if protocol not in PROTOCOLS:
        raise InputError(f"MM-Fi has no protocol {protocol}. {format_suggestion(protocol, PROTOCOLS)}")
    action_ids, rows = PROTOCOLS[protocol], []
    # The official random split permutes the subjects per action, with consecutive seeds from 0.
    validation_subjects = {
        action_id: np.random.RandomState(seed).permutation(_SUBJECT_COUNT)[_TRAINING_SUBJECT_COUNT:] + 1
        for seed, action_id in enumerate(action_ids)
    }
    for directory in directories:
        *_, environment, subject, action = directory.parts
        if (action_id := int(action[1:])) not in _ALL_ACTION_IDS:
            raise InputError(f"{directory}: MM-Fi actions are A01 to A27. Move it out of the tree.")
        if action_id in action_ids:
            is_validation = {
                "cross_subject": int(subject[1:]) % 5 == 0,
                "cross_scene": environment == "E04",
                "random_split": int(subject[1:]) in validation_subjects[action_id],
            }
            columns = {"activity": ACTIONS[action_id - 1], "subject": subject, "session": environment}
            columns |= {split: "validation" if is_validation[split] else "train" for split in is_validation}
            rows.append((str(directory), _find_stream_cells(directory) | columns))
    if not rows:
        raise InputError(f"{directories[0].parent}: has no action of {protocol}. Choose another protocol.")
    return rows


def find_frame_reader(stream: Stream, directory: Path) -> Callable[[Path], Signal] | None:
    """Return the reader for a directory of MM-Fi CSI or keypoint frames, or None for any other directory."""
    readers = {"csi": ("mat", _read_csi), "keypoints": ("npy", _read_keypoints)}
    suffix, reader = readers.get(stream, ("", None))
    return reader if reader and any(directory.glob(f"frame[0-9]*.{suffix}")) else None


def _find_stream_cells(directory: Path) -> dict[str, Any]:
    paths: dict[Stream, Path] = {"csi": directory / "wifi-csi", "keypoints": directory / "rgb"}
    cells: dict[str, Any] = {name: path for name, path in paths.items() if find_frame_reader(name, path)}
    # The images are a separate download, used if it has been copied beside the keypoints.
    if any((directory / "rgb").glob("frame[0-9]*.[pj][np]g")):
        cells |= {"video": directory / "rgb", "fps": FPS}
    if not cells:
        raise InputError(f"{directory}: has no frames in wifi-csi or rgb. Extract it again, or remove it.")
    return cells


def _list_frame_files(directory: Path, suffix: str) -> tuple[_FrameFiles, tuple[tuple[float, float], ...]]:
    """Return each frame's file (None if empty or missing), and the resulting gaps in seconds."""
    files_by_number = {
        int(match[1]): file
        for file in directory.iterdir()
        if (match := re.fullmatch(rf"frame(\d{{1,5}})\.{suffix}", file.name)) and file.stat().st_size
    }
    files = tuple(files_by_number.get(index + 1) for index in range(max(files_by_number, default=1)))
    edges = np.flatnonzero(np.diff([file is None for file in files], prepend=False, append=False))
    return files, tuple(map(tuple, (edges.reshape(-1, 2) / FPS).tolist()))


def _read_keypoints(directory: Path) -> Signal:
    files, gaps_s = _list_frame_files(directory, "npy")
    values = np.full((len(files), 17, 2), np.nan, dtype=np.float32)
    for row, file in zip(values, files, strict=True):
        if file:
            if (joints := read_npy(file)).shape != row.shape:
                raise InputError(f"{file}: expected shape (17, 2); got {joints.shape}. Extract it again.")
            row[:] = np.where(np.isfinite(joints), joints, np.nan)
    return Signal(values, FPS, gaps_s)


def _read_csi(directory: Path) -> Signal:
    files, gaps_s = _list_frame_files(directory, "mat")
    shape = len(files) * _PACKETS_PER_FRAME, _SUBCARRIER_COUNT, _ANTENNA_COUNT
    load = partial(_load_amplitude, files, object())  # A new cache key, since the files may have changed.
    return Signal(LazyArray(shape, np.float32, lambda rows: load()[rows]), FPS * _PACKETS_PER_FRAME, gaps_s)


@lru_cache(16)  # Only the most recent recordings stay in memory.
def _load_amplitude(files: _FrameFiles, cache_key: object) -> np.ndarray:
    """Load linear amplitude (packet, subcarrier, antenna), interpolating non-finite dB values over time."""
    frames = [_read_frame_db(file) if file else np.full(MMFI_FRAME_SHAPE, np.nan) for file in files]
    amplitude_db = np.concatenate(frames, axis=2).reshape(_ANTENNA_COUNT * _SUBCARRIER_COUNT, -1)
    times = np.arange(amplitude_db.shape[1])
    for series, is_finite in zip(amplitude_db, np.isfinite(amplitude_db), strict=True):
        if not is_finite.all():
            series[:] = np.interp(times, times[is_finite], series[is_finite]) if is_finite.any() else -np.inf
    amplitude = (10 ** (amplitude_db / 20)).reshape(_ANTENNA_COUNT, _SUBCARRIER_COUNT, -1)
    return np.ascontiguousarray(amplitude.T, dtype=np.float32)


def _read_frame_db(file: Path) -> np.ndarray:
    from neurosym_har.readers.csi.matlab import list_matlab_variables

    variable = list_matlab_variables(check_input_file(file, MEGABYTE), "CSIamp").get("CSIamp")
    if variable and variable.shape == MMFI_FRAME_SHAPE and not variable.load_error:
        values = variable.load()[0].astype(float)
        if (np.abs(values[np.isfinite(values)]) < _MAX_AMPLITUDE_DB).all():
            return values
    raise InputError(f"{file}: expected CSIamp with 3 x 114 x 10 values in dB. Replace or remove it.")
