"""The takes of a recording session: their randomised order, and the manifest that lists them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurosym_har.errors import InputError
from neurosym_har.readers.manifest import find_manifest, list_manifest_rows, write_manifest
from neurosym_har.support.files import check_writable
from neurosym_har.support.names import normalize_name

_INSTRUCTIONS = {
    "stillness": "keep still",
    "background": "move about as usual, without the listed activities",
}


@dataclass(frozen=True)
class Take:
    """One prompted interval of a recording session.

    Attributes:
        kind: `activity`, or `stillness` or `background`, which are unlabelled.
        activity: The label, or "" for an unlabelled take.
        repetition: The round that the take belongs to, from 1.
        duration_s: Its length in seconds.
    """

    kind: str
    activity: str
    repetition: int
    duration_s: float

    @property
    def instruction(self) -> str:
        """What the person is asked to do."""
        return self.activity or _INSTRUCTIONS[self.kind]


def plan_takes(
    activities: Sequence[str], repetition_count: int, duration_s: float, background_s: float, seed: int | None
) -> list[Take]:
    """Order the takes in rounds, each shuffled separately, so that time does not predict the label.

    Args:
        activities: The labels. Each round has one take of each.
        repetition_count: The number of rounds.
        duration_s: The length of an activity's take in seconds.
        background_s: The length of the take of stillness and of that of background. With 0 they are omitted.
        seed: The seed of the order, or None for a different order each time.

    Returns:
        The takes in the order of recording.

    Raises:
        InputError: If there is no activity, or two have the same normalised name.
    """
    labels = [label for label in map(normalize_name, activities) if label]
    if not labels or len(set(labels)) < len(labels):
        raise InputError(
            f"activities must be distinct names, such as walk,fall; got {','.join(activities)!r}."
        )
    generator, takes = random.Random(seed), []
    for repetition in range(1, repetition_count + 1):
        shuffled_labels = generator.sample(labels, len(labels))
        takes += [Take("activity", label, repetition, duration_s) for label in shuffled_labels]
    for kind in _INSTRUCTIONS if background_s else ():
        takes.insert(generator.randint(0, len(takes)), Take(kind, "", 1, background_s))
    return takes


class TakeManifest:
    """A directory's manifest, which is read and atomically rewritten at each change so that edits are kept.

    Args:
        directory: The output directory, which need not exist.

    Attributes:
        path: The manifest file.

    Raises:
        InputError: If an existing manifest is invalid, or the directory is not writable.
    """

    def __init__(self, directory: Path) -> None:
        self.path = check_writable(find_manifest(directory) or directory / "manifest.csv")
        self._read_rows()

    def get_last_repetition(self, subject: str) -> int:
        """Return the highest `repetition` of `subject`, or 0."""
        cells = [str(row.get("repetition")) for row in self._read_rows() if row.get("subject") == subject]
        return max((int(cell) for cell in cells if cell.isdecimal()), default=0)

    def add_row(self, row: dict[str, Any]) -> None:
        """Append `row`, in the form of `list_manifest_rows`."""
        self._write_rows([*self._read_rows(), row])

    def remove_row(self, row: dict[str, Any]) -> None:
        """Remove the row that has the same file name and `start_s` as `row`."""

        def get_key(cells: dict[str, Any]) -> tuple[str, float | None]:
            return Path(cells.get("csi") or "").name, cells.get("start_s")

        self._write_rows([other for other in self._read_rows() if get_key(other) != get_key(row)])

    def _read_rows(self) -> list[dict[str, Any]]:
        return list_manifest_rows(self.path) if self.path.exists() else []

    def _write_rows(self, rows: list[dict[str, Any]]) -> None:
        if rows:
            write_manifest(rows, self.path, overwrite=True)
        else:
            self.path.unlink(missing_ok=True)
