"""Threshold tables: the measure that defines each concept, and the value above which the concept is yes."""

import hashlib
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.extraction.measures import MEASURES
from neurosym_har.logic import Program
from neurosym_har.readers.tables import has_header, read_table
from neurosym_har.support.files import KNOWLEDGE_DIRECTORY, MEGABYTE, StrPath, read_text
from neurosym_har.support.names import normalize_name
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import DEFAULT_LENGTH_S, Windows

# Every later release reads version 1, so the definitions of its columns and measures must never change.
FORMAT_VERSION = 1
THRESHOLDS_FILE_NAME = "thresholds.csv"
# Stored beside a table: the frames that it was fitted on, under the key in the table's column `fitted_on`.
COVERAGE_FILE_NAME = "fitted_on.json"
BUNDLED_THRESHOLDS_PATH = KNOWLEDGE_DIRECTORY / "deepprobhar.csv"
# For each set of values that a concept with a threshold may have, the value that means "above the threshold".
POSITIVE_VALUES = {frozenset({"yes", "no"}): "yes", frozenset({"true", "false"}): "true"}
_REQUIRED_COLUMNS = frozenset({"concept", "measure", "threshold"})


@dataclass(frozen=True)
class Threshold:
    """The definition of a binary concept: it is yes where the measure exceeds the value.

    Attributes:
        measure: A key of `MEASURES`.
        value: The threshold in the measure's unit, or None if it is not fitted yet.
    """

    measure: str
    value: float | None = None


@dataclass(frozen=True)
class Thresholds:
    """The thresholds of a set of concepts.

    Attributes:
        concepts: Each concept's threshold, by concept name.
        window_s: The duration in seconds over which the measures are computed.
        path: The file that they were read from, if any.
        fitted_on: The frames that they were fitted on, or None if unknown.
    """

    concepts: Mapping[str, Threshold]
    window_s: float = DEFAULT_LENGTH_S
    path: Path | None = field(default=None, compare=False)
    fitted_on: Coverage | None = field(default=None, compare=False, repr=False)

    @property
    def measures(self) -> list[str]:
        """The names of the measures in use, without duplicates."""
        return list(dict.fromkeys(threshold.measure for threshold in self.concepts.values()))

    def select_for_program(self, program: Program) -> Thresholds:
        """Select the thresholds of a program's concepts.

        Args:
            program: The rules. Concept names are matched after normalisation.

        Returns:
            The matching thresholds, in the program's spelling and order.
        """
        by_key = {normalize_name(name): threshold for name, threshold in self.concepts.items()}
        keys = {concept.name: normalize_name(concept.name) for concept in program.concepts}
        return replace(self, concepts={name: by_key[key] for name, key in keys.items() if key in by_key})

    def were_fitted_on(self, windows: Windows) -> bool:
        """Test for leakage.

        Args:
            windows: The windows to be scored.

        Returns:
            Whether any of them shares a frame with `fitted_on`. False if `fitted_on` is None.
        """
        return bool(self.fitted_on and self.fitted_on.overlaps(windows).any())

    def to_frame(self) -> pd.DataFrame:
        """Convert to the table that `read_thresholds` reads.

        Returns:
            One row per concept. The columns `unit` and `meaning` are informative, and ignored when read.
        """
        rows = []
        for name, entry in self.concepts.items():
            measure = MEASURES[entry.measure]
            rows.append((name, entry.measure, entry.value, measure.unit, measure.description))
        table = pd.DataFrame(rows, columns=["concept", "measure", "threshold", "unit", "meaning"])
        # Spreadsheets misread non-ASCII characters in a CSV file without a byte order mark.
        table = table.replace({"δ": "delta", "²": "^2"}, regex=True)
        table = table.assign(window_s=self.window_s, format=FORMAT_VERSION)
        return table.assign(fitted_on=_make_coverage_key(self.fitted_on)) if self.fitted_on else table

    def serialise_coverage(self) -> str:
        """Serialise `fitted_on`.

        Returns:
            The content of `fitted_on.json`.
        """
        record = {_make_coverage_key(self.fitted_on): self.fitted_on.to_json()} if self.fitted_on else {}
        return json.dumps(record) + "\n"

    def to_json(self, with_fitted_on: bool = False) -> dict[str, Any]:
        """Convert to a JSON-serialisable record.

        Args:
            with_fitted_on: Include `fitted_on`, as model files do.

        Returns:
            A record that `from_json` accepts.
        """
        concepts = {
            name: {"measure": entry.measure, "threshold": entry.value}
            for name, entry in self.concepts.items()
        }
        coverage = {"fitted_on": self.fitted_on.to_json()} if with_fitted_on and self.fitted_on else {}
        return {"format": FORMAT_VERSION, "window_s": self.window_s, "concepts": concepts, **coverage}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Thresholds:
        """Restore thresholds from a record.

        Args:
            record: The result of `to_json`.

        Returns:
            The thresholds, with `path` set to None.

        Raises:
            InputError: If the format version or a measure is unknown, or a threshold is negative.
        """
        location = "The model's thresholds"
        _check_format_version(record["format"], location)
        concepts = {
            name: _make_threshold(entry["measure"], entry["threshold"], location)
            for name, entry in record["concepts"].items()
        }
        fitted_on = Coverage.from_json(record["fitted_on"]) if "fitted_on" in record else None
        return cls(concepts, record["window_s"], fitted_on=fitted_on)


def read_thresholds(path: StrPath, concept_names: Collection[str] | None = None) -> Thresholds:
    """Read a thresholds table, and the `fitted_on.json` beside it if there is one.

    Args:
        path: A table of at most 1 MB with the columns `concept`, `measure` and `threshold`, and optionally
            `window_s`, `fitted_on` and `format`.
        concept_names: Read only the rows of these concepts. The default is all rows.

    Returns:
        The thresholds, keyed by normalised concept name.

    Raises:
        InputError: If the file is unreadable, or a row is invalid or a duplicate.
    """
    path, requirement = Path(path), "the columns concept, measure and threshold"
    table = read_table(path, _REQUIRED_COLUMNS.issubset, requirement, MEGABYTE)
    concepts, lengths_s, coverage_keys = {}, set(), set()
    for location, cells in table.iter_records():
        name = normalize_name(cells["concept"])
        if concept_names is not None and name not in map(normalize_name, concept_names):
            continue
        value = table.parse_number(cells["threshold"], location, "threshold")
        length_s = table.parse_number(cells.get("window_s", ""), location, "window_s")
        if not cells["measure"]:
            raise InputError(f"{location}: the column measure is empty. Fill it in, or remove the row.")
        version = table.parse_number(cells.get("format", ""), location, "format")
        _check_format_version(version or FORMAT_VERSION, location)
        if not name:
            raise InputError(f"{location}: the column concept is empty. Remove the row.")
        if name in concepts:
            raise InputError(f"{location}: {name} is listed twice. Remove the row.")
        concepts[name] = _make_threshold(normalize_name(cells["measure"]), value, location)
        coverage_keys.add(cells.get("fitted_on", "").casefold())
        if length_s is not None:
            lengths_s.add(length_s)
            if len(lengths_s) > 1 or not 0 < length_s < 1e6:
                raise InputError(
                    f"{location}: window_s is {length_s:g}; it must be above 0 and equal in all rows."
                )
    window_s = lengths_s.pop() if lengths_s else DEFAULT_LENGTH_S
    fitted_on = _read_coverage(path.with_name(COVERAGE_FILE_NAME), coverage_keys)
    return Thresholds(concepts, window_s, path, fitted_on)


def find_thresholds(program: Program) -> Thresholds | None:
    """Look up the thresholds that belong to a program.

    Args:
        program: The rules.

    Returns:
        The thresholds in the `thresholds.csv` beside the rule file, or else the bundled thresholds of those
        concepts that are the paper's, or else None. A file that lists none of the concepts is ignored.

    Raises:
        InputError: If the row of one of the program's concepts is invalid.
    """
    path = program.path and program.path.with_name(THRESHOLDS_FILE_NAME)
    if path and has_header(path, _REQUIRED_COLUMNS.issubset):
        thresholds = read_thresholds(path, [concept.name for concept in program.concepts])
        if thresholds.concepts:
            return thresholds.select_for_program(program)
    bundled = read_thresholds(BUNDLED_THRESHOLDS_PATH).select_for_program(program)
    # A concept with a name from the paper but other values is a different concept.
    binary_names = [
        concept.name for concept in program.concepts if frozenset(concept.values) in POSITIVE_VALUES
    ]
    concepts = {name: threshold for name, threshold in bundled.concepts.items() if name in binary_names}
    return replace(bundled, concepts=concepts) if concepts else None


def _make_coverage_key(coverage: Coverage) -> str:
    # The prefix prevents a spreadsheet from parsing the key as a number.
    return "frames_" + hashlib.sha256(json.dumps(coverage.spans_s, sort_keys=True).encode()).hexdigest()[:12]


def _read_coverage(path: Path, keys: set[str]) -> Coverage | None:
    """Return the coverage stored under one of `keys`, or None if it is missing or invalid."""
    with suppress(ValueError, LookupError, TypeError):
        records = json.loads(read_text(path, 1024 * MEGABYTE))
        return next((Coverage.from_json(records[key]) for key in keys if key in records), None)
    return None


def _make_threshold(measure_name: str, value: float | None, location: str) -> Threshold:
    if measure_name not in MEASURES:
        suggestion = format_suggestion(measure_name, MEASURES)
        raise InputError(f"{location}: there is no measure {measure_name!r}. {suggestion}")
    if value is not None and value < 0:
        raise InputError(f"{location}: threshold must be at least 0 for {measure_name}, not {value:g}.")
    return Threshold(measure_name, value)


def _check_format_version(version: float, location: str) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{location}: has format {version:g}; this release reads {FORMAT_VERSION}. Upgrade neurosym-har."
        )
