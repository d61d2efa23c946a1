"""Inference of what an array's numbers encode: linear amplitude, decibels, or the parts of complex values."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from neurosym_har.errors import InputError, emit_notice

# A filter's undershoot stays below this fraction of negative values. Complex parts have about 0.5.
_MAX_NEGATIVE_FRACTION = 0.1
# In decibels, a receiver's amplitudes have a median of at least 5, and stay below 65 (a factor of 1,800).
_MIN_MEDIAN_DB, _MAX_AMPLITUDE_DB = 5, 65
# No receiver's linear amplitude reaches 100 dB, so larger values contradict a unit in the header.
_MAX_DECLARED_DB = 100
# The logarithm of a fading amplitude has a long lower tail. For Rayleigh fading its skewness is -1.14.
_MAX_DECIBEL_SKEWNESS = -0.7
_MAX_SAMPLE_SIZE = 2**16
_UNIT_ADVICE = "Set the manifest column format, or --format, to decibels or amplitude."


def infer_encoding(path: Path, packets: np.ndarray, declared: str, expected: str) -> str:
    """Decide the encoding from the values.

    Args:
        path: The file, for messages.
        packets: The first packets as stored, shape (packet, subcarrier, antenna), float32 or complex64.
        declared: The `value_encoding` of the user's format, which takes precedence.
        expected: What the file suggests, if the values allow it: `amplitude` or `decibels` by a table's
            header, or `published decibels` by the layout of a data set that is published in decibels,
            or `possibly decibels` if such a layout is transposed.

    Returns:
        `amplitude`, `decibels`, `complex`, or `uint8` or `uint16` for complex parts stored as unsigned.

    Raises:
        InputError: If the values are ambiguous.
    """
    sample = packets[:: -(-packets.size // _MAX_SAMPLE_SIZE)].ravel()
    if np.iscomplexobj(sample):
        return _find_unsigned_type(sample.view(np.float32)) or "complex"
    values = sample[np.isfinite(sample)].astype(float)
    if declared or not values.any():
        return declared or "amplitude"
    if _is_decibels(path, values, expected):
        return "decibels"
    has_negatives = np.mean(values[values != 0] < 0) > _MAX_NEGATIVE_FRACTION and expected != "amplitude"
    if has_negatives or _find_unsigned_type(values):
        problem = "negative values" if has_negatives else "negative integers stored as unsigned"
        raise InputError(
            f"{path}: has {problem}, which can be interleaved real and imaginary parts or centred "
            "amplitudes. Specify which in the manifest column format, or with --format: imaginary,real (as "
            "the ESP32 writes them), real,imaginary, amplitude or decibels."
        )
    # The heuristics below vary between the files of one data set, so converting by them would mix units.
    if np.isneginf(sample).any() and values.max() < _MAX_DECLARED_DB:
        raise InputError(f"{path}: has -inf, the logarithm of 0, so it may be in decibels. {_UNIT_ADVICE}")
    is_plausible = expected == "possibly decibels" or _has_lower_tail(values) or values.min() < 0
    if is_plausible and _is_in_decibel_range(values) and not _is_integral(values**2):
        emit_notice(f"{path}: is read as linear amplitude, but its values resemble decibels. " + _UNIT_ADVICE)
    return "amplitude"


def get_decoder(encoding: str) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return the conversion from `encoding` to linear values, or None if they are stored as such."""
    if encoding in ("uint8", "uint16"):
        return partial(_convert_to_signed, modulus=np.iinfo(encoding).max + 1)
    return _convert_from_decibels if encoding == "decibels" else None


def _convert_from_decibels(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 10 ** (values / 20)


def _convert_to_signed(values: np.ndarray, modulus: int) -> np.ndarray:
    parts = np.ascontiguousarray(values).view(values.real.dtype)
    return np.where(parts >= modulus // 2, parts - modulus, parts).view(values.dtype)


def _is_decibels(path: Path, values: np.ndarray, expected: str) -> bool:
    if values.max() > _MAX_DECLARED_DB:
        if expected == "decibels":
            raise InputError(f"{path}: its header says dB, but it reaches {values.max():g}. {_UNIT_ADVICE}")
        return False
    if expected == "decibels" or np.quantile(values, 0.99) < 0:  # Only a level in dBm is always negative.
        return True
    if not _is_in_decibel_range(values):
        return False
    # A receiver reports integer parts, so the power of each value is an integer.
    powers = np.unique(10 ** (values[values < 45] / 10))
    if len(powers) > 20 and _is_integral(powers):
        return True
    if expected == "published decibels" and not _has_lower_tail(values):
        emit_notice(
            f"{path}: is converted from decibels, since it has the layout and the range of a data set that "
            f"is published in decibels. {_UNIT_ADVICE}"
        )
    return expected == "published decibels"


def _is_in_decibel_range(values: np.ndarray) -> bool:
    """Whether the values fit decibels. Unused subcarriers are 0 only in linear amplitude."""
    is_in_range = np.median(values) >= _MIN_MEDIAN_DB and values.max() <= _MAX_AMPLITUDE_DB
    return bool(is_in_range and np.mean(values == 0) < 0.01)


def _has_lower_tail(values: np.ndarray) -> bool:
    return bool(np.mean((values - values.mean()) ** 3) <= _MAX_DECIBEL_SKEWNESS * values.std() ** 3)


def _is_integral(values: np.ndarray) -> bool:
    return bool(np.mean(np.abs(values - values.round()) < 0.05) > 0.95)


def _find_unsigned_type(values: np.ndarray) -> str | None:
    """Detect two's complement integers read as unsigned, which cluster at both ends of the type's range."""
    values = values[np.isfinite(values) & (values != 0)]
    if not len(values) or values.min() < 0 or values.max() >= 2**16 or (values % 1).any():
        return None
    name, modulus = ("uint8", 2**8) if values.max() < 2**8 else ("uint16", 2**16)
    signed = _convert_to_signed(values, modulus)
    return name if 0.25 < np.mean(signed < 0) < 0.75 and signed.std() < 0.85 * values.std() else None
