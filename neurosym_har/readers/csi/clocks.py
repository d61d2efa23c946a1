"""Lookup of the timestamps or the packet rate among the variables of an array file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neurosym_har.errors import emit_notice, format_short_list
from neurosym_har.readers.arrays import ArrayVariable
from neurosym_har.readers.column_roles import is_time_column_name, parse_time_unit_s

_RATE_NAME = re.compile(r"(rate_hz|fs|(sampl(e|ing)|packet)_?(rate|freq|frequency))(_hz)?")
# A larger sampling rate is the radio's bandwidth.
_MAX_PACKET_RATE_HZ = 1e5


class Clock(NamedTuple):
    """The timing that a file stores.

    Attributes:
        times: Each packet's timestamp.
        unit_s: The unit of `times` in seconds, if known.
        rate_hz: The packet rate.
    """

    times: np.ndarray | None = None
    unit_s: float | None = None
    rate_hz: float | None = None


def find_clock(path: Path, variables: Mapping[str, ArrayVariable], packet_count: int) -> Clock:
    """Find a timestamp per packet, and a rate or a duration. Report possible clocks if none is used."""
    vectors = {
        name.rpartition(".")[2].lower(): np.ravel(variable.load()[0])
        for name, variable in variables.items()
        if not variable.load_error and (np.prod(variable.shape) in (1, packet_count) or name == "time_s")
    }
    vectors = {name: vector.astype(float) for name, vector in vectors.items() if vector.dtype.kind in "iuf"}
    scalars = {name: float(vector[0]) for name, vector in vectors.items() if len(vector) == 1}
    rate_hz = _find_rate_hz(scalars, packet_count)
    if "time_s" in vectors:
        return Clock(vectors["time_s"], 1, rate_hz)
    steps = {name: compute_time_steps(vector) for name, vector in vectors.items() if name not in scalars}
    usable = [
        name for name in steps if is_time_column_name(name) and steps[name].any() and (steps[name] >= 0).all()
    ]
    if usable:
        name = max(usable, key=lambda name: (bool(parse_time_unit_s(name)), np.count_nonzero(steps[name])))
        return Clock(steps[name].cumsum(), parse_time_unit_s(name), rate_hz)
    clock_names = [name for name in steps if is_time_column_name(name) or is_clock(vectors[name])]
    report_unused_clocks(path, clock_names)
    return Clock(rate_hz=rate_hz)


def compute_time_steps(times: np.ndarray) -> np.ndarray:
    """Return each timestamp's difference from the previous one, unwrapping a 32-bit counter."""
    steps = np.diff(times, prepend=times[0])
    steps[(steps < -(2**31)) & (steps > -(2**32))] += 2**32
    return steps


def is_clock(series: np.ndarray) -> bool:
    """Whether a series increases strictly, and is not a packet counter."""
    if len(series) <= 8:
        return False
    steps = compute_time_steps(series)[1:]
    return bool((steps > 0).all() and np.median(steps) != 1)


def report_unused_clocks(path: Path, names: list[str]) -> None:
    """Emit a notice that the series `names`, which may be timestamps, are ignored."""
    if names:
        emit_notice(
            f"{path}: ignores {format_short_list(names)}, which may be timestamps. To use them, save them "
            "as increasing seconds under the name time_s."
        )


def _find_rate_hz(scalars: dict[str, float], packet_count: int) -> float | None:
    if "rate_hz" in scalars:
        return scalars["rate_hz"]
    rates_hz = [value for name, value in scalars.items() if _RATE_NAME.fullmatch(name)]
    for name, value in scalars.items():
        if name.startswith("duration_") and value and (unit_s := parse_time_unit_s("time" + name[8:])):
            rates_hz.append(float(f"{packet_count / (value * unit_s):.3g}"))
    return next((rate_hz for rate_hz in rates_hz if 0 < rate_hz < _MAX_PACKET_RATE_HZ), None)
