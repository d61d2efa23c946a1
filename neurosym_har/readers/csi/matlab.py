"""Lazy access to the variables of MATLAB files: versions 5 to 7 through SciPy, version 7.3 through h5py."""

import io
import math
import mmap
import struct
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.readers.arrays import ArrayVariable, translate_read_errors
from neurosym_har.support.files import MEGABYTE, get_cache_directory

MAX_BUFFER_BYTES = 64 * MEGABYTE
_MAX_HDF5_VARIABLE_BYTES = 64 * 1024 * MEGABYTE
_HEADER_BYTES, _CHUNK_BYTES = 128, 65536
# Data element types and array classes of the MAT-file format, version 5.
_MATRIX, _COMPRESSED, _VALUE_TYPES = 14, 15, {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _CHAR, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 4, 5, 16, 17
_NUMERIC_CLASSES, _COMPLEX_FLAG = range(6, 16), 0x800
_INVALID_FILE_MESSAGE = "is truncated, corrupt, or not a MATLAB file of version 5 to 7.3. Save it again."
_HDF5_CELL_MESSAGE = "is a cell array, which is unsupported in version 7.3. Save it with -v7, or as an array."
_RAGGED_MESSAGE = (
    "changes its shape from packet to packet, as with a changing number of streams. Read the original "
    "capture, or keep the packets of one shape."
)


def list_matlab_variables(
    path: Path, required_name: str = "", is_also_required: Callable[[str], bool] = lambda _: False
) -> dict[str, ArrayVariable]:
    """List the numeric and text arrays in a MATLAB file. A struct field is named `struct.field`.

    Structs, cells and text must be loaded to be listed. If `required_name` is a top-level numeric array,
    they are skipped, except those whose name satisfies `is_also_required`.
    """
    with translate_read_errors(path, _INVALID_FILE_MESSAGE):
        data = np.memmap(path, np.uint8, "r").data
        header = bytes(data[:_HEADER_BYTES])
        if header.startswith((b"\x89HDF", b"MATLAB 7.3")):
            return _list_hdf5_variables(path, is_transposed=header.startswith(b"MATLAB"))
        variables, unlisted = _scan_v5_file(path, header, data[_HEADER_BYTES:])
        is_complete = required_name in variables
        for name, load_value in unlisted:
            if not is_complete or is_also_required(name):
                variables |= _flatten_value(name, load_value())
        return variables


def _concatenate_chunks(chunks: Iterable[bytes]) -> bytearray | mmap.mmap:
    """Concatenate in memory, or in a memory-mapped temporary file above `MAX_BUFFER_BYTES`."""
    buffer = bytearray()
    for chunk in (chunks := iter(chunks)):
        buffer += chunk
        if len(buffer) > MAX_BUFFER_BYTES:
            # The system's temporary directory may be a RAM disk.
            get_cache_directory().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=get_cache_directory()) as file:
                file.writelines(chain([buffer], chunks))
                file.flush()
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return buffer


def _list_hdf5_variables(path: Path, is_transposed: bool) -> dict[str, ArrayVariable]:
    import h5py

    variables = {}
    axis_order = slice(None, None, -1 if is_transposed else 1)

    def load_dataset(name: str) -> list[np.ndarray]:
        with translate_read_errors(path, _INVALID_FILE_MESSAGE), h5py.File(path) as file:
            data = file[name]
            if data.nbytes > _MAX_HDF5_VARIABLE_BYTES:
                raise InputError(f"{path}: {name} exceeds the limit of 64 GB. Split the recording.")
            step = max(1, MAX_BUFFER_BYTES * len(data) // data.nbytes) if data.ndim else 0
            chunks = (data[row : row + step] for row in range(0, len(data), step)) if step else [data[...]]
            array = np.frombuffer(_concatenate_chunks(chunk.tobytes() for chunk in chunks), data.dtype)
            array = array.reshape(data.shape).transpose(range(data.ndim)[axis_order])
            return [array["real"], array["imag"]] if data.dtype.names else [array]

    def add_variable(name: str, item: Any) -> None:
        # Virtual and external datasets would read other files.
        if not isinstance(item, h5py.Dataset) or item.is_virtual or item.external or name[0] == "#":
            return
        key, is_complex = (
            name.replace("/", "."),
            item.dtype.kind == "c" or item.dtype.names == ("real", "imag"),
        )
        if item.size and (is_complex or item.dtype.kind in "iuf"):
            variables[key] = ArrayVariable(item.shape[axis_order], partial(load_dataset, name), is_complex)
        elif item.dtype.hasobject:
            variables[key] = ArrayVariable(item.shape[axis_order], list, load_error=_HDF5_CELL_MESSAGE)

    with h5py.File(path) as file:
        file.visititems(add_variable)
    return variables


def _scan_v5_file(
    path: Path, header: bytes, body: memoryview
) -> tuple[dict[str, ArrayVariable], list[tuple[str, partial[Any]]]]:
    """Return the numeric variables, and the name and loader of each struct, cell or text variable.

    `scipy.io.whosmat` does not report whether a variable is complex, so the array headers are read here.
    """
    byte_order = {b"IM": "<", b"MI": ">"}[header[126:]]

    def load_value(name: str, element: memoryview, is_compressed: bool) -> Any:
        from scipy.io import loadmat

        with translate_read_errors(path, _INVALID_FILE_MESSAGE), np.errstate(invalid="ignore"):
            buffer = _concatenate_chunks(chain([header], _iter_chunks(element, is_compressed)))
            ((_, matrix),) = _iter_elements(memoryview(buffer)[_HEADER_BYTES:], byte_order)
            _validate_matrix(matrix, byte_order)
            file = buffer if isinstance(buffer, mmap.mmap) else io.BytesIO(buffer)
            return loadmat(file, uint16_codec="utf-16-le" if byte_order == "<" else "utf-16-be")[name]

    variables, unlisted = {}, []
    while body:
        element_type, size = struct.unpack_from(byte_order + "II", body)
        element, body = body[: 8 + size], body[8 + size :]
        if len(element) < 8 + size or element_type not in (_MATRIX, _COMPRESSED):
            raise ValueError("a top-level element is truncated or has an invalid type")
        is_compressed = element_type == _COMPRESSED
        head = (
            memoryview(zlib.decompressobj().decompress(element[8:4096], 1024)) if is_compressed else element
        )
        flags, shape, name = _read_array_header(head[8:], byte_order)
        load = partial(load_value, name, element, is_compressed)
        if name and flags & 0xFF in (_CELL, _STRUCT, _CHAR):
            unlisted.append((name, load))
        elif name and flags & 0xFF in _NUMERIC_CLASSES and min(shape) > 0:
            variables[name] = ArrayVariable(shape, partial(_load_as_list, load), bool(flags & _COMPLEX_FLAG))
    return variables, unlisted


def _load_as_list(load: Callable[[], np.ndarray]) -> list[np.ndarray]:
    return [load()]


def _iter_chunks(element: memoryview, is_compressed: bool) -> Iterator[bytes]:
    """Yield the uncompressed bytes of a top-level element, including its matrix tag."""
    decompressor, total_bytes = zlib.decompressobj(), 0
    for offset in range(8 if is_compressed else 0, len(element), _CHUNK_BYTES):
        chunk = bytes(element[offset : offset + _CHUNK_BYTES])
        yield (chunk := decompressor.decompress(chunk) if is_compressed else chunk)
        if (total_bytes := total_bytes + len(chunk)) > 2**32:
            raise ValueError("a variable exceeds the format's limit of 4 GB")
    if is_compressed and not decompressor.eof:
        raise ValueError("a compressed variable is truncated")


def _iter_elements(data: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    """Yield the type and payload of consecutive data elements."""
    while data:
        element_type, size = struct.unpack_from(byte_order + "II", data)
        # A payload of up to four bytes may be packed into the tag.
        start, stride = (4, 8) if element_type >> 16 else (8, 8 + -(-size // 8) * 8)
        size = element_type >> 16 or size
        if start + size > min(stride, len(data)):
            raise ValueError("a data element is truncated")
        yield element_type & 0xFFFF, data[start : start + size]
        data = data[stride:]


def _read_array_header(matrix: memoryview, byte_order: str) -> tuple[int, tuple[int, ...], str]:
    """Return the flags, shape and name of a matrix element. An opaque object has no shape."""
    (_, flag_bytes), (_, dimensions), (_, name) = islice(_iter_elements(matrix, byte_order), 3)
    flags, _ = struct.unpack(byte_order + "II", flag_bytes)
    shape = (
        () if flags & 0xFF == _OPAQUE else struct.unpack(f"{byte_order}{len(dimensions) // 4}I", dimensions)
    )
    return flags, shape, str(name, "latin-1")


def _validate_matrix(matrix: memoryview, byte_order: str) -> None:
    """Raise unless the elements of a matrix have the types and the count that its header implies.

    SciPy does not check this, and one wrong byte can cause a segmentation fault or a huge allocation.
    """
    flags, shape, _ = _read_array_header(matrix, byte_order)
    array_class, item_count = flags & 0xFF, math.prod(shape)
    elements = list(_iter_elements(matrix, byte_order))[3:]
    part_count = 2 if flags & _COMPLEX_FLAG else 1
    value_counts = {
        _CELL: 0,
        _STRUCT: 2,
        _OBJECT: 3,
        _CHAR: 1,
        _SPARSE: 2 + part_count,
        _FUNCTION: 0,
        _OPAQUE: 1,
    }
    value_count = part_count if array_class in _NUMERIC_CLASSES else value_counts[array_class]
    child_count = {_CELL: item_count, _FUNCTION: 1, _OPAQUE: 1}.get(array_class, 0)
    if array_class in (_STRUCT, _OBJECT):
        (_, name_length), (_, field_names) = elements[value_count - 2 : value_count]
        child_count = item_count * (len(field_names) // struct.unpack(byte_order + "I", name_length)[0])
    if (
        len(elements) != value_count + child_count
        or any(element_type not in _VALUE_TYPES for element_type, _ in elements[:value_count])
        or (array_class != _OPAQUE and len(shape) < 2)
        or (array_class != _SPARSE and item_count > len(matrix) + _CHUNK_BYTES)
    ):
        raise ValueError("a matrix does not match its header")
    for _, child in elements[value_count:]:
        if child:
            _validate_matrix(child, byte_order)


def _flatten_value(name: str, value: Any) -> dict[str, ArrayVariable]:
    """List the arrays in a value from `loadmat`, stacking those of a cell or struct array on a new axis 0."""
    if type(value) is not np.ndarray:  # A sparse matrix, object or function handle.
        return {}
    if not value.dtype.hasobject:
        array = np.array([""]) if value.dtype.kind == "U" and not value.size else value
        return {name: ArrayVariable(array.shape, [array].copy, array.dtype.kind == "c")} if array.size else {}
    items_by_name = defaultdict(list)
    for item in value.ravel(order="F"):
        fields = {f"{name}.{field}": item[field] for field in value.dtype.names or ()} or {name: item}
        for field_name, field_value in fields.items():
            for key, variable in _flatten_value(field_name, field_value).items():
                items_by_name[key].append(variable)
    return {key: _stack_variables(items, value.size) for key, items in items_by_name.items()}


def _stack_variables(items: list[ArrayVariable], item_count: int) -> ArrayVariable:
    """Stack one field's values in the `item_count` items of a cell or struct array.

    Each value is transposed, which turns the Intel tool's (tx, rx, subcarrier) into (subcarrier, rx, tx).
    """
    shapes = {item.shape for item in items}
    if len(items) < item_count or len(shapes) > 1 or any(item.load_error for item in items):
        return ArrayVariable((item_count, *max(shapes)), list, load_error=_RAGGED_MESSAGE)
    if item_count == 1:
        return items[0]
    shape, is_complex = (item_count, *items[0].shape[::-1]), any(item.is_complex for item in items)
    return ArrayVariable(shape, lambda: [np.stack([item.load()[0].T for item in items])], is_complex)
