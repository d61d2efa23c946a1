"""Near-duplicate detection for CSI, after the audio fingerprints of Haitsma and Kalker (ISMIR 2002).

A signal's *sketch* has a 16-bit code for each pair of consecutive rows. A bit says whether the amplitude
ratio of two adjacent frequency bands, summed over the antennas, increased. It is invariant to gain and to
antenna order, and rounding flips few bits. The bits mostly record receiver noise, so they are independent
between clips, even of one activity in one room. The code 0 carries no information: it marks a repeated row.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neurosym_har.windows.movement import compute_moving_mean

CODE_DTYPE = np.dtype("<u2")
_BAND_COUNT = 17
# Smaller relative changes of a ratio are floating-point error.
_MIN_RATIO_CHANGE = 1e-5
# Codes this far apart share no row, so their noise is independent.
_LAG = 2
# A block of codes matches if its Hamming distance is below a fraction of two baselines, by a margin. They are
# the distances at a shift of `_LAG` rows and at a shift of one band. One of them is small where a movement
# dominates the noise, so repetitions of a periodic movement do not match. Different clips of six public data
# sets stayed more than 60 bits short of a match.
_BLOCK_LENGTH, _MAX_DISTANCE_RATIO, _MARGIN_BITS = 96, 0.65, 110
# A copy is found only if one key survives intact. Fewer bits would give more chance collisions to verify.
_KEY_BITS = 28
_CANDIDATES_PER_BATCH = 2**14


class SketchMatch(NamedTuple):
    """Two sketches by their indices, and the indices of the query's codes that the reference contains."""

    query_index: int
    reference_index: int
    code_indices: np.ndarray


def sum_bands(amplitude: np.ndarray) -> np.ndarray:
    """Sum (row, subcarrier, antenna) amplitudes over antennas and adjacent subcarriers to (row, band)."""
    row_count, subcarrier_count, antenna_count = amplitude.shape
    band_count = min(_BAND_COUNT, subcarrier_count)
    band_indices = np.repeat(np.arange(subcarrier_count) * band_count // subcarrier_count, antenna_count)
    return amplitude.reshape(row_count, -1) @ np.eye(band_count, dtype=np.float32)[band_indices]


def compute_sketch(bands: np.ndarray) -> np.ndarray:
    """Return the code of each pair of consecutive rows of `sum_bands`, shape (row - 1,)."""
    with np.errstate(divide="ignore", invalid="ignore"):  # An empty band gives NaN or infinity, and a 0 bit.
        ratios = bands[:, 1:] / bands[:, :-1]
    is_increase = ratios[1:] > ratios[:-1] * (1 + _MIN_RATIO_CHANGE)
    return (is_increase @ 2 ** np.arange(ratios.shape[1], dtype=np.float32)).astype(CODE_DTYPE)


def match_sketches(queries: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> Iterator[SketchMatch]:
    """Yield each alignment of a query with a reference at which a block of their codes matches.

    Each key of a query proposes one alignment: with the first occurrence of that key in the references. If
    `queries` is `references`, the alignment of a sketch with itself is omitted.
    """
    (query_codes, query_starts), (reference_codes, reference_starts) = map(_join, (queries, references))
    query_positions, reference_positions = _find_candidates(query_codes, reference_codes)
    query_indices = query_starts.searchsorted(query_positions, "right") - 1
    reference_indices = reference_starts.searchsorted(reference_positions, "right") - 1
    shifts = reference_positions - query_positions
    # One position is verified for each alignment and block of the query.
    proposals = np.stack([query_indices, reference_indices, shifts, query_positions // _BLOCK_LENGTH])
    is_new = np.diff(proposals, prepend=-1).any(axis=0) & ((shifts != 0) | (queries is not references))
    is_match = _verify_candidates(query_codes, reference_codes, query_positions[is_new], shifts[is_new])
    for query_index, reference_index, shift in np.unique(proposals[:3, is_new][:, is_match], axis=1).T:
        query_start, reference_start = query_starts[query_index], reference_starts[reference_index] - shift
        start = max(query_start, reference_start)
        query_stop = query_start + len(queries[query_index])
        stop = min(query_stop, reference_start + len(references[reference_index]))
        positions = _extend_match(query_codes, reference_codes, np.arange(start, stop), shift)
        yield SketchMatch(int(query_index), int(reference_index), positions - query_start)


def _join(sketches: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate sketches, with enough zeros around each that no block spans two. Return their starts."""
    padding = np.zeros(_BLOCK_LENGTH, CODE_DTYPE)
    codes = np.concatenate([padding, *(part for sketch in sketches for part in (sketch, padding))])
    return codes, np.cumsum([_BLOCK_LENGTH, *(len(sketch) + _BLOCK_LENGTH for sketch in sketches)])[:-1]


def _sort_keys(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted keys, each made of `_KEY_BITS` bits of two informative codes, and their positions."""
    positions = np.flatnonzero((codes[:-_LAG] != 0) & (codes[_LAG:] != 0))
    keys = (codes[positions].astype(np.uint64) << 16 | codes[positions + _LAG]) >> (32 - _KEY_BITS)
    entries = np.sort(keys << 32 | positions.astype(np.uint64))  # Much faster than a stable argsort.
    return entries >> 32, (entries & 0xFFFFFFFF).astype(np.int64)


def _find_candidates(query_codes: np.ndarray, reference_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the query positions whose key occurs in the references, ascending, and its first position."""
    query_keys, query_positions = _sort_keys(query_codes)
    reference_keys, reference_positions = _sort_keys(reference_codes)
    ranks = reference_keys.searchsorted(query_keys)
    is_found = np.append(reference_keys, np.uint64(2**32))[ranks] == query_keys
    order = np.argsort(query_positions[is_found])
    return query_positions[is_found][order], reference_positions[ranks[is_found]][order]


def _compute_distances(
    query_codes: np.ndarray, reference_codes: np.ndarray, positions: np.ndarray, shift: np.ndarray | int
) -> np.ndarray:
    """Return the Hamming distance and its two baselines, (3, *positions.shape); 0 at uninformative codes."""
    query = query_codes[positions]
    aligned, lagged = reference_codes[positions + shift], reference_codes[positions + shift + _LAG]
    is_informative = (query != 0) & (aligned != 0) & (lagged != 0)
    return np.bitwise_count(query ^ np.stack([aligned, lagged, aligned >> 1])) * is_informative


def _is_block_match(distances: np.ndarray) -> np.ndarray:
    """Apply the match criterion to `_compute_distances` summed over each block, (3, block)."""
    return distances[0] + _MARGIN_BITS <= _MAX_DISTANCE_RATIO * distances[1:].min(axis=0)


def _verify_candidates(
    query_codes: np.ndarray, reference_codes: np.ndarray, positions: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """Return whether the block around each candidate matches."""
    is_match, offsets = np.zeros(len(positions), bool), np.arange(_BLOCK_LENGTH) - _BLOCK_LENGTH // 2
    for start in range(0, len(positions), _CANDIDATES_PER_BATCH):
        batch = slice(start, start + _CANDIDATES_PER_BATCH)
        blocks = positions[batch, None] + offsets
        distances = _compute_distances(query_codes, reference_codes, blocks, shifts[batch, None])
        is_match[batch] = _is_block_match(distances.sum(axis=2))
    return is_match


def _extend_match(
    query_codes: np.ndarray, reference_codes: np.ndarray, positions: np.ndarray, shift: int
) -> np.ndarray:
    """Return those of the consecutive query `positions` around which a block matches."""
    distances = _compute_distances(query_codes, reference_codes, positions, shift).T
    padded = np.pad(distances, ((_BLOCK_LENGTH // 2, _BLOCK_LENGTH // 2 - 1), (0, 0)))
    return positions[_is_block_match(_BLOCK_LENGTH * compute_moving_mean(padded, _BLOCK_LENGTH).T)]
