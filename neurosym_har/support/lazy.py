"""An array that loads its rows on demand."""

from collections.abc import Callable
from typing import Any

import numpy as np


class LazyArray:
    """A read-only array with time as its first axis, backed by a file, a video or a stream's buffer.

    Args:
        read: Returns the rows at a one-dimensional array of non-negative indices.
        first_row: The first row that is still available, and the default start of a slice.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: Any, read: Callable[[np.ndarray], np.ndarray], first_row: int = 0
    ) -> None:
        self.shape, self.dtype, self.ndim = tuple(shape), np.dtype(dtype), len(shape)
        self._read, self._first_row = read, first_row

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        row_key, *other_keys = key if isinstance(key, tuple) else (key,)
        if row_key is Ellipsis:
            return self[:][key]
        rows = self._resolve_row_indices(row_key)
        values = self._read(rows.ravel()) if rows.size else np.empty((0, *self.shape[1:]), self.dtype)
        if isinstance(row_key, slice):
            return values[(slice(None), *other_keys)]
        return values[(np.arange(rows.size).reshape(rows.shape), *other_keys)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def _resolve_row_indices(self, row_key: Any) -> np.ndarray:
        if isinstance(row_key, slice):
            start, stop, step = row_key.indices(len(self))
            rows = np.arange(max(start, self._first_row) if row_key.start is None else start, stop, step)
        elif (key_array := np.asarray(row_key)).dtype == bool:
            rows = np.flatnonzero(key_array)
        else:
            rows = np.where(key_array < 0, key_array + len(self), key_array).astype(np.int64)
        if rows.size and not self._first_row <= rows.min() <= rows.max() < len(self):
            raise IndexError(
                f"row index out of range: rows {self._first_row} to {len(self) - 1} are readable"
            )
        return rows
