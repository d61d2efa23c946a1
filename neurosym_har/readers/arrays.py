"""Readers for NumPy files and pickled arrays that never execute code from the file."""

import errno
import math
import pickle
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.readers.unreadable import UnreadableFileError
from neurosym_har.support.files import MEGABYTE, check_input_file

MAX_UNCOMPRESSED_BYTES = 8192 * MEGABYTE
_INVALID_NPZ_MESSAGE = "is truncated or not a valid .npz file. Save it again."


class ArrayVariable(NamedTuple):
    """The metadata of an array in a file, and a function that loads it.

    Attributes:
        load: Returns `[array]` or `[real_part, imaginary_part]`.
        load_error: Why the array cannot be loaded, as a message to follow its name. Empty if it can.
    """

    shape: tuple[int, ...]
    load: Callable[[], list[np.ndarray]]
    is_complex: bool = False
    load_error: str = ""


@contextmanager
def translate_read_errors(path: Path, message: str) -> Iterator[None]:
    """Convert a library's parsing errors to `InputError`. Memory and system I/O errors propagate."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # A corrupt file can raise almost any error, including RecursionError.
        error_code = error.errno if isinstance(error, OSError) else None
        if error_code == errno.ENOMEM:
            raise MemoryError from error
        if error_code not in (None, errno.EINVAL, errno.EOVERFLOW):  # Caused by invalid file offsets.
            raise
        raise UnreadableFileError(f"{path}: {message}") from error


def read_npy(path: Path) -> np.ndarray:
    """Memory-map a numeric `.npy` file."""
    check_input_file(path)
    with translate_read_errors(path, "is truncated or not a numeric .npy file. Save it again."):
        array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype.kind not in "iufc":
        raise InputError(f"{path}: has dtype {array.dtype}; a numeric dtype is required.")
    return array


def read_npy_with_objects(path: Path) -> Any:
    """Read a small `.npy` file into memory, allowing the object types that `read_pickle` allows."""
    with (
        translate_read_errors(path, "is truncated or not a valid .npy file. Save it again."),
        path.open("rb") as file,
    ):
        return _read_npy_stream(file, path.stat().st_size, path)


def read_npz(path: Path) -> dict[str, Any]:
    """Load every entry of a `.npz` file. A 0-d object array, such as a saved dict, is unwrapped."""
    return {name: variable.load()[0] for name, variable in list_npz_variables(path).items()}


def list_npz_variables(path: Path) -> dict[str, ArrayVariable]:
    """List the entries of a `.npz` file without decompressing their data."""
    check_input_file(path)

    def load_entry(entry: str) -> list[Any]:
        with (
            translate_read_errors(path, _INVALID_NPZ_MESSAGE),
            zipfile.ZipFile(path) as archive,
            archive.open(entry) as file,
        ):
            return [_read_npy_stream(file, archive.getinfo(entry).file_size, path)]

    variables = {}
    with translate_read_errors(path, _INVALID_NPZ_MESSAGE), zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
            raise InputError(f"{path}: exceeds the limit of 8 GB uncompressed. Save it as .npy instead.")
        for entry in archive.namelist():
            with archive.open(entry) as file:
                shape, dtype = _read_npy_header(file)
            load_error = "holds Python objects. Save it as one array of numbers." if dtype.hasobject else ""
            variables[entry.removesuffix(".npy")] = ArrayVariable(
                shape, partial(load_entry, entry), dtype.kind == "c", load_error
            )
    return variables


def read_pickle(path: Path) -> Any:
    """Read a pickle that contains only numeric or string arrays and built-in containers."""
    with check_input_file(path, MAX_UNCOMPRESSED_BYTES).open("rb") as file:
        return _load_restricted_pickle(file, path.stat().st_size, path)


def _read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype


def _read_npy_stream(file: IO[bytes], size_bytes: int, path: Path) -> Any:
    shape, dtype = _read_npy_header(file)
    if dtype.hasobject:
        array = _load_restricted_pickle(file, size_bytes, path)
        return array.item() if isinstance(array, np.ndarray) and array.shape == () else array
    if math.prod(shape) * dtype.itemsize > size_bytes:
        raise ValueError("an array is shorter than its header says")
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _load_restricted_pickle(file: IO[bytes], size_bytes: int, path: Path) -> Any:
    with translate_read_errors(path, "is truncated or not a pickle of arrays. Save it with numpy.save."):
        try:
            return _resolve_placeholders(_RestrictedUnpickler(file, path).load())
        except MemoryError:
            if size_bytes > MEGABYTE:
                raise
            raise ValueError("the pickle declares a length far larger than the file") from None


class _Placeholder:
    """Records the constructor arguments and state of a pickled NumPy object.

    NumPy's `__setstate__` methods do not validate their input and can treat bytes as pointers, so they are
    never called. `_resolve_placeholders` builds the arrays with validating constructors.
    """

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DtypePlaceholder(_Placeholder):
    def build(self) -> np.dtype:
        return np.dtype(str(self.arguments[0])).newbyteorder(self.state[1])


class _ArrayPlaceholder(_Placeholder):
    def build(self, resolve: Callable[[Any], Any]) -> np.ndarray:
        if self.state is None:  # Protocol 5 passes everything as arguments.
            data, dtype, shape, order = self.arguments
        else:
            *_, shape, dtype, is_fortran, data = self.state
            order = "F" if is_fortran else "C"
        if isinstance(data, list):
            return np.fromiter(map(resolve, data), dtype=object, count=len(data)).reshape(shape)
        buffer = data.encode("latin1") if isinstance(data, str) else data
        return np.frombuffer(buffer, dtype.build()).reshape(shape, order=order)


class _ScalarPlaceholder(_Placeholder):
    def build(self) -> Any:
        return np.frombuffer(self.arguments[1], self.arguments[0].build()).item()


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="latin1")
        self._path = path

    def find_class(self, module: str, name: str) -> Any:
        placeholders = {"dtype": _DtypePlaceholder, "scalar": _ScalarPlaceholder, "ndarray": _Placeholder}
        placeholders |= {"_reconstruct": _ArrayPlaceholder, "_frombuffer": _ArrayPlaceholder}
        if module.partition(".")[0] == "numpy" and name in placeholders:
            # Return a function, because a pickle could set attributes on a class.
            return lambda *arguments: placeholders[name](*arguments)
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: text.encode("latin1")
        raise InputError(
            f"{self._path}: references {module}.{name}, which could run code. Save the data with numpy.save."
        )


def _resolve_placeholders(loaded: Any) -> Any:
    # Memoize by id, because shared references let a small pickle describe an exponentially large tree.
    resolved_by_id: dict[int, Any] = {}

    def resolve(value: Any) -> Any:
        if id(value) not in resolved_by_id:
            resolved_by_id[id(value)] = build_value(value)
        return resolved_by_id[id(value)]

    def build_value(value: Any) -> Any:
        match value:
            case _ArrayPlaceholder():
                return value.build(resolve)
            case _ScalarPlaceholder():
                return value.build()
            case dict():
                return {resolve(key): resolve(item) for key, item in value.items()}
            case list() | tuple():
                return [resolve(item) for item in value]
        return value

    return resolve(loaded)
