"""Lookup of the labels of CSI in a table column, another variable or a separate file."""

import glob
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from neurosym_har.errors import InputError, emit_notice, format_short_list
from neurosym_har.readers.arrays import ArrayVariable, list_npz_variables, read_npy_with_objects
from neurosym_har.readers.cells import find_numbered_columns, is_number, normalize_integer_text
from neurosym_har.readers.csi.matlab import list_matlab_variables
from neurosym_har.readers.tables import MAX_TABLE_BYTES, Table, has_header, read_table
from neurosym_har.support.files import decode_text, read_text

# In order of precedence, for tables with several such columns.
_LABEL_WORDS = ("activity", "activities", "label", "class", "action", "gesture", "target", "annotation", "y")
_LABEL_NAME = re.compile(
    rf"(?:.*\.)?(?:(?:train|test|val|true|gt|csi)_?)?({'|'.join(_LABEL_WORDS)})(?:e?s)?(?:_?(?:name|id|label|train|test|val)s?)?"
)
_MAX_CLASS_COUNT = 100
_DATE_IN_NAME = re.compile(r"[_-]\d{6,8}(?!\d)")
# The word in a name such as X_train, trainX or csi_data that is replaced in the name of its labels.
_FEATURE_WORD = re.compile(
    r"(?i)(?:(?<![a-z])|(?<=train)|(?<=test)|(?<=val))(x|data|csi|features|inputs?)(?=train|test|val|[^a-z]|$)"
)
_FEATURE_WORD_REPLACEMENTS = ("y", "Y", "label", "labels", "target", "targets", "annotation")


def is_label_name(name: str) -> bool:
    """Whether a variable name denotes labels of any kind, such as `y` or `location_label`."""
    return bool(_LABEL_NAME.fullmatch(name.lower()) or re.search(r"(^|[_.])labels?(_|$)", name.lower()))


def read_label_column(table: Table) -> np.ndarray | None:
    """Return each row's label, or None if the table has no label column. Report other possible labels."""
    label_column, numbered = find_label_column(table.columns), find_numbered_columns(table.columns)
    unused = [
        name
        for column, name in enumerate(table.columns)
        if name
        and column not in numbered
        and label_column is None
        and ((is_label_name(name) and name != "y") or _is_categorical(table.get_column(column)))
    ]
    _report_unused_labels(table.path, unused)
    return None if label_column is None else _convert_to_labels(np.array(table.get_column(label_column)))


def _is_categorical(cells: list[str]) -> bool:
    """Whether the cells are a few distinct words."""
    words = set(cells) - {""}
    return 1 < len(words) <= _MAX_CLASS_COUNT and all(re.fullmatch(r"[^\W\d][\w -]*", word) for word in words)


def _report_unused_labels(path: Path, names: list[str]) -> None:
    if names:
        emit_notice(
            f"{path}: ignores {format_short_list(names)}, which may be labels. Only the one named activity "
            "is used, or else one named label."
        )


def find_label_file(path: Path) -> Path | None:
    """Find the label file of an array file, such as `y_train` for `X_train`, beside it or in `../label`."""
    if not (stems := _derive_label_names(path.stem)):
        return None
    if _is_unique_without_date(path):  # UT-HAR omits the date from some annotation files.
        stems += [_DATE_IN_NAME.sub("", stem, count=1) for stem in stems]
    directories = [path.parent, *(path.resolve().parent.parent / name for name in ("label", "labels"))]
    suffixes = dict.fromkeys([path.suffix, ".npy", ".csv", ".txt"])
    names = [stem + suffix for stem in stems for suffix in suffixes]
    files = (directory / name for directory in directories if directory.is_dir() for name in names)
    # A file of similar size also holds CSI, for example of gestures named x and y.
    return next(
        (file for file in files if file.is_file() and 2 * file.stat().st_size < path.stat().st_size), None
    )


def _is_unique_without_date(path: Path) -> bool:
    if not (date := _DATE_IN_NAME.search(path.stem)):
        return False
    pattern = glob.escape(path.name[: date.start() + 1]) + "[0-9]" * (len(date[0]) - 1)
    return len(list(path.parent.glob(pattern + glob.escape(path.name[date.end() :])))) == 1


def find_labels(
    path: Path, name: str, variables: Mapping[str, ArrayVariable], shape: tuple[int, ...]
) -> np.ndarray | None:
    """Return the labels of the variable `name`: one per clip, one per packet, or a single label."""
    label_names = [other for other in variables if other != name and is_label_name(other)]
    ranks = {other: rank for other in label_names if (rank := _rank_label_name(other)) is not None}
    names = (
        [other for other in _derive_label_names(name) if other in variables]
        # Labels of the same split as the CSI come first.
        or sorted(ranks, key=lambda other: (_find_split(other) != _find_split(name), ranks[other]))
        or [other for other in label_names if other.lower().startswith("label")]
    )
    arrays = [array for label_name in names for array in variables[label_name].load()[:1]]
    if not arrays and (file := find_label_file(path)):
        arrays = _read_label_arrays(file, shape)
    unused = [
        other for other in label_names if other not in names and set(variables[other].shape) & set(shape)
    ]
    _report_unused_labels(path, [other for other in unused if _find_split(other) == _find_split(name)])
    return _select_matching_labels(path, arrays, shape)


def find_packet_labels(path: Path, packet_count: int) -> np.ndarray | None:
    """Read a table's label file, whose length may differ from `packet_count` by 2 packets or 0.1%."""
    if not (file := find_label_file(path)):
        return None
    arrays = _read_label_arrays(file, (packet_count,))
    label_count = len(np.atleast_1d(np.squeeze(arrays[0]))) if arrays else 0
    if label_count > 2 and 0 < abs(packet_count - label_count) <= max(2, packet_count // 1000):
        surplus = "packets" if packet_count > label_count else "labels"
        emit_notice(
            f"{path}: has {packet_count:,} packets and {label_count:,} labels, so the last "
            f"{abs(packet_count - label_count)} {surplus} are ignored. The labels are in {file.name}."
        )
        return _convert_to_labels(np.squeeze(arrays[0])[:packet_count])
    return _select_matching_labels(path, arrays, (packet_count,))


def _select_matching_labels(
    path: Path, arrays: list[np.ndarray], shape: tuple[int, ...]
) -> np.ndarray | None:
    candidates = [labels for array in arrays if (labels := _convert_to_labels(np.asarray(array))) is not None]
    # The file may also contain a list of class names, which has a different length.
    matching = [labels for labels in candidates if len(labels) in shape] or [
        item for item in candidates if len(item) == 1
    ]
    if candidates and not matching:
        raise InputError(
            f"{path}: has {len(candidates[0]):,} labels, but CSI of shape {shape} needs one per clip or per "
            "packet. Check that they belong together."
        )
    return matching[0] if matching else None


def _find_split(name: str) -> list[str]:
    return re.findall("train|test|val", name.lower())


def _rank_label_name(name: str) -> int | None:
    """Return the precedence of a name that denotes the activity, where 0 is highest, or else None."""
    match = _LABEL_NAME.fullmatch(name.lower())
    return _LABEL_WORDS.index(match[1]) if match else None


def _derive_label_names(name: str) -> list[str]:
    """Return the possible names of the labels of the array `name`."""
    return [
        name[: match.start()] + word + name[match.end() :]
        for match in _FEATURE_WORD.finditer(name)
        for word in _FEATURE_WORD_REPLACEMENTS
    ]


def find_label_column(names: list[str]) -> int | None:
    """Return the index of the column that holds the activity, or None."""
    ranks = {
        column: rank for column, name in enumerate(names) if (rank := _rank_label_name(name)) is not None
    }
    if "x" in names and "y" in names:  # x and y are coordinates.
        del ranks[names.index("y")]
    return min(ranks, key=ranks.__getitem__, default=None)


def _has_label_column(names: list[str]) -> bool:
    return find_label_column(names) is not None


def _read_label_arrays(file: Path, shape: tuple[int, ...]) -> list[np.ndarray]:
    with file.open("rb") as binary_file:
        if binary_file.read(6) == b"\x93NUMPY":  # UT-HAR's .npy files have the suffix .csv.
            return [read_npy_with_objects(file)]
    if file.suffix.lower() == ".npz":
        return [variable.load()[0] for variable in list_npz_variables(file).values()]
    if file.suffix.lower() == ".mat":
        return [array for variable in list_matlab_variables(file).values() for array in variable.load()]
    return [_read_text_labels(file, shape)]


def _read_text_labels(file: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Read text labels: one column (header and index optional), one row, or one-hot rows."""
    if has_header(file, _has_label_column):
        table = read_table(file, _has_label_column, "the column label")
        return np.array(table.get_column(find_label_column(table.columns) or 0))
    lines = [line for line in read_text(file, MAX_TABLE_BYTES).split("\n") if line.strip(",;\t ")]
    rows = [[cell.strip(' "') for cell in re.split("[,;\t]", line)] for line in lines]
    if len(set(map(len, rows))) != 1:
        raise InputError(f"{file}: is empty, or its rows differ in length. Write one label on each line.")
    cells = np.array(rows)
    # pandas writes 0 as an unnamed column's header; only the row count distinguishes it from a label.
    if len(cells) not in shape and len(cells) - 1 in shape and rows[0][-1] == "0":
        cells = cells[1:]
    has_index = cells.shape[1] == 2 and len(set(cells[:, 0])) == len(cells) > 2
    cells = cells[:, 1:] if has_index else cells
    is_one_hot = min(cells.shape) > 1 and all(map(is_number, cells.flat))
    return np.char.replace(cells, ",", ".").astype(float) if is_one_hot else cells


def _convert_to_labels(array: np.ndarray) -> np.ndarray | None:
    """Convert class names, integer codes or one-hot rows to strings. Return None for any other array."""
    array = np.atleast_1d(np.squeeze(array))
    is_numeric = array.dtype.kind in "biuf"
    if array.ndim == 2 and is_numeric and (np.count_nonzero(array, axis=1) == 1).all():
        array = array.argmax(axis=1)
    is_code = is_numeric and array.ndim == 1 and not (np.nan_to_num(array) % 1).any()
    is_name = (
        array.ndim == 1 and not is_numeric and all(isinstance(item, str | bytes | int) for item in array)
    )
    return np.array([*map(_format_label, array.tolist())]) if is_code or is_name else None


def _format_label(value: object) -> str:
    text = decode_text(value) if isinstance(value, bytes) else "" if value != value else str(value)
    return normalize_integer_text(text.strip())
