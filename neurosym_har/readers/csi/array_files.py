"""Identification of the CSI variable, its axes, timestamps and labels in an array file or table."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from neurosym_har.errors import InputError, format_short_list, format_suggestion
from neurosym_har.readers.arrays import ArrayVariable, list_npz_variables, read_npy
from neurosym_har.readers.cells import MIN_NUMERIC_COLUMN_COUNT
from neurosym_har.readers.csi import esp32
from neurosym_har.readers.csi.axes import SUBCARRIER_COUNTS, Axes, resolve_axes, to_time_first
from neurosym_har.readers.csi.clocks import Clock, find_clock
from neurosym_har.readers.csi.columns import read_csi_table
from neurosym_har.readers.csi.labels import find_labels, find_packet_labels, is_label_name
from neurosym_har.readers.csi.matlab import list_matlab_variables
from neurosym_har.readers.formats import JSON_LINES_SUFFIXES, MMFI_FRAME_SHAPE, FormatSpec
from neurosym_har.readers.tables import TABLE_SUFFIXES, is_numeric_table
from neurosym_har.support.files import decode_text

_FILE_TYPE_BY_MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"MATLAB": "mat", b"\x89HDF": "mat"}
_CSI_NAME = re.compile(r"(?i)(.*\.)?csi|csiamp")
# Metadata that devices report with the CSI.
_METADATA_NAME = re.compile("(?i)phase|rssi|noise|agc|perm$")


@dataclass(frozen=True)
class CsiArray:
    """The CSI variable of an array file or table, with its metadata.

    Attributes:
        file_type: `npy`, `npz`, `mat` or `table`, or `clip` for one clip of a larger array.
        format: The user's format.
        expected_encoding: The encoding that the header or the layout suggests, as in `infer_encoding`.
        clock: The timing stored in the file.
        labels: One string per clip, or per packet of a single recording, whose last packets may have none.
    """

    path: Path
    file_type: str
    name: str
    variable: ArrayVariable
    axes: Axes
    format: FormatSpec
    expected_encoding: str
    clock: Clock
    labels: np.ndarray | None

    @property
    def clip_count(self) -> int:
        """The length of the clip axis, or 0 for a single recording."""
        return self.variable.shape[self.axes.index("clip")] if "clip" in self.axes else 0

    @property
    def recording_shape(self) -> tuple[int, ...]:
        """The shape (packet, subcarrier, antenna) of a single recording."""
        return to_time_first(np.broadcast_to(False, self.variable.shape), self.axes).shape


def detect_array_format(path: Path) -> str | None:
    """Detect the type of an array file or table from its magic bytes, or else from its suffix.

    Args:
        path: An existing file.

    Returns:
        `npy`, `npz`, `mat` or `table`, or None for any other file, such as a capture.
    """
    with path.open("rb", buffering=0) as file:
        head, suffix = file.read(esp32.MAX_LINE_LENGTH), path.suffix.lower()
    for magic, file_type in _FILE_TYPE_BY_MAGIC.items():
        if head.startswith(magic):
            return file_type
    if suffix in JSON_LINES_SUFFIXES:
        return "table"
    if suffix in TABLE_SUFFIXES:
        return "table" if not esp32.is_log(decode_text(head, path)) and is_numeric_table(path) else None
    return suffix[1:] if suffix[1:] in _FILE_TYPE_BY_MAGIC.values() else None


def open_csi_array(path: Path, file_type: str, format: FormatSpec) -> CsiArray:
    """Locate the CSI in a file. Top-level arrays are only listed, so this is fast at any size."""
    if format.parser or format.antenna_count or format.protocol:
        raise InputError(
            f"{path}: is an array file or table, to which format={format.text!r} does not apply. Remove it."
        )
    if format.column_range and file_type != "table":
        raise InputError(f"{path}: is not a table, so it has no columns. Remove format={format.text!r}.")
    array = _open_table(path, format) if file_type == "table" else _open_variable(path, file_type, format)
    return _deinterleave_antennas(array) if format.interleave_count > 1 else array


def _open_variable(path: Path, file_type: str, format: FormatSpec) -> CsiArray:
    variables = _list_variables(path, file_type, format)
    name = _select_csi_variable(path, variables, format)
    variable = _combine_interleaved_parts(path, variables[name], format)
    variable = variable if format.axes else _split_antenna_axis(variable)
    labels = find_labels(path, name, variables, variable.shape)
    if variable.shape[:-1] == MMFI_FRAME_SHAPE[:2] and _may_be_time(variable.shape[-1]) and not format.axes:
        axes: Axes = ("antenna", "subcarrier", "time")
    else:
        axes = resolve_axes(path, variable.shape, format, 0 if labels is None else len(labels))
    sizes = dict(zip(axes, variable.shape, strict=True))
    # MM-Fi and NTU-Fi are published in decibels, with 3 x 114 values per packet and time on the last axis.
    expected_encoding = ""
    if (sizes.get("antenna", 1), sizes["subcarrier"]) in ((3, 114), (1, 342)):
        expected_encoding = "published decibels" if axes[-1] == "time" else "possibly decibels"
    others = {key: other for key, other in variables.items() if key != name and not is_label_name(key)}
    clock = find_clock(path, others, sizes["time"] * sizes.get("frame", 1))
    return CsiArray(path, file_type, name, variable, axes, format, expected_encoding, clock, labels)


def _open_table(path: Path, format: FormatSpec) -> CsiArray:
    values, expected_encoding, clock, labels = read_csi_table(path, format)
    variable = ArrayVariable(values.shape, [values].copy)
    if values.shape[2:] in ((), (2,)) and values.dtype.kind != "c":
        variable = _combine_interleaved_parts(path, variable, format)
    row_count, width = variable.shape[:2]
    labels = find_packet_labels(path, row_count) if labels is None else labels
    has_packet_rows = clock.times is not None or labels is not None or width in SUBCARRIER_COUNTS
    if len(variable.shape) == 3 or (not format.axes and (has_packet_rows or row_count > width)):
        axes: Axes = ("time", "subcarrier", "antenna")[: len(variable.shape)]
    else:
        axes = resolve_axes(path, variable.shape, format)
    return CsiArray(path, "table", "", variable, axes, format, expected_encoding, clock, labels)


def _deinterleave_antennas(array: CsiArray) -> CsiArray:
    """Group consecutive rows as the antennas of one packet. An incomplete last packet is dropped."""
    antenna_count = array.format.interleave_count
    if len(array.axes) != 2 or array.recording_shape[0] < antenna_count:
        raise InputError(
            f"{array.path}: interleave={antenna_count} needs two axes and at least {antenna_count} rows; got "
            f"shape {array.variable.shape}."
        )
    row_count, subcarrier_count, _ = array.recording_shape
    shape = row_count // antenna_count, antenna_count, subcarrier_count
    stop = shape[0] * antenna_count

    def load_parts() -> list[np.ndarray]:
        return [to_time_first(part, array.axes)[:stop].reshape(shape) for part in array.variable.load()]

    times, labels = (
        None if series is None else series[:stop:antenna_count]
        for series in (array.clock.times, array.labels)
    )
    return replace(
        array,
        variable=array.variable._replace(shape=shape, load=load_parts),
        axes=("time", "antenna", "subcarrier"),
        clock=array.clock._replace(times=times),
        labels=labels,
    )


def _list_variables(path: Path, file_type: str, format: FormatSpec) -> dict[str, ArrayVariable]:
    if file_type == "npy":
        array = read_npy(path)
        return {"": ArrayVariable(array.shape, lambda: [read_npy(path)], array.dtype.kind == "c")}
    if file_type == "npz":
        return list_npz_variables(path)
    return list_matlab_variables(path, format.variable or "csi", is_also_required=is_label_name)


def _select_csi_variable(path: Path, variables: dict[str, ArrayVariable], format: FormatSpec) -> str:
    """Select the variable that `format` names, else the one named csi, else the only plausible one."""
    if format.variable and format.variable not in variables:
        names = [name for name in variables if name]
        suggestion = format_suggestion(format.variable, names) if names else "Remove the format."
        raise InputError(f"{path}: has no numeric array named {format.variable}. {suggestion}")
    csi_names = [name for name in variables if _CSI_NAME.fullmatch(name)]
    candidates = [format.variable] if format.variable else csi_names
    if len(candidates) > 1:  # A struct may have a number or a flag of that name.
        candidates = [name for name in candidates if _is_csi_candidate(name, variables[name])] or candidates
    candidates = candidates or [name for name in variables if _is_csi_candidate(name, variables[name])]
    if not candidates and len(variables) == 1:  # Accept the only variable at any subcarrier count.
        candidates = [name for name in variables if not _METADATA_NAME.search(name)]
    if len(candidates) != 1:
        shapes = format_short_list((f"{name} {variable.shape}" for name, variable in variables.items()), 12)
        raise InputError(
            f"{path}: needs one array of (time, subcarrier) or (time, subcarrier, antenna), and holds "
            f"{shapes or 'no numeric array'}."
            + (" Set format to the name of the CSI variable." if variables else "")
        )
    if variables[candidates[0]].load_error:
        raise InputError(f"{path}: {candidates[0]} {variables[candidates[0]].load_error}")
    return candidates[0]


def _is_csi_candidate(name: str, variable: ArrayVariable) -> bool:
    is_wide = len(variable.shape) > 1 and sorted(variable.shape)[-2] >= MIN_NUMERIC_COLUMN_COUNT
    is_candidate = is_wide or bool(variable.load_error)
    return is_candidate and not is_label_name(name) and not _METADATA_NAME.search(name)


def _split_antenna_axis(variable: ArrayVariable) -> ArrayVariable:
    """Split the first axis of an NTU-Fi array, which concatenates the subcarriers of three antennas."""
    if len(variable.shape) != 2 or variable.shape[0] != 3 * 114 or not _may_be_time(variable.shape[1]):
        return variable
    shape = *MMFI_FRAME_SHAPE[:2], variable.shape[1]
    return variable._replace(shape=shape, load=lambda: [part.reshape(shape) for part in variable.load()])


def _may_be_time(length: int) -> bool:
    return length >= 100 and length not in SUBCARRIER_COUNTS


def _combine_interleaved_parts(path: Path, variable: ArrayVariable, format: FormatSpec) -> ArrayVariable:
    """Make the variable complex if `format` says that its last axis interleaves real and imaginary parts."""
    if "," not in format.value_encoding:
        return variable
    *leading_shape, width = variable.shape or (1,)
    if width % 2:
        raise InputError(
            f"{path}: format={format.value_encoding!r} requires a last axis of even length; got {width}."
        )
    shape = (*leading_shape, width // 2) if width > 2 else tuple(leading_shape)
    offsets = (0, 1) if format.value_encoding == "real,imaginary" else (1, 0)

    def load_parts() -> list[np.ndarray]:
        array, *imaginary = variable.load()
        if imaginary or array.dtype.kind == "c":
            raise InputError(f"{path}: is already complex. Remove format={format.value_encoding!r}.")
        return [array[..., offset::2].reshape(shape) for offset in offsets]

    return ArrayVariable(shape, load_parts, is_complex=True)
