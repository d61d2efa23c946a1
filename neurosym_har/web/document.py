"""The editor's text, and its synchronisation with a rule file that other editors may change."""

import itertools
import os
from pathlib import Path

from neurosym_har.errors import InputError
from neurosym_har.logic.source import MAX_RULE_FILE_BYTES
from neurosym_har.support.files import read_text
from neurosym_har.support.outputs import write_text


class RuleDocument:
    """A text buffer with conflict detection. Unlike the active rules, the text may have errors.

    Args:
        text: The text of the rules at the start.
        path: The rule file, or None if there is none yet.

    Attributes:
        text: The text in the editor.
        saved_text: The text of the file when it was last loaded or saved.
        path: The rule file, or None.
        has_conflict: Whether both the file and `text` have changed since then.
    """

    def __init__(self, text: str, path: Path | None) -> None:
        self.text = self.saved_text = text
        self.path, self.has_conflict = path, False

    @property
    def is_modified(self) -> bool:
        return self.text != self.saved_text

    def synchronise(self) -> bool:
        """Load a changed file, or set `has_conflict` if there are edits. Returns whether `text` changed."""
        file_text = self._read_file()
        if is_replaced := self.text == self.saved_text != file_text:
            self.text = file_text
        if file_text == self.text:
            self.saved_text = file_text
        self.has_conflict = file_text != self.saved_text
        return is_replaced

    def save(self) -> None:
        """Write `text` to the file. Raises `InputError` if the file has changes that would be lost."""
        self.has_conflict = self._read_file() not in (self.saved_text, self.text)
        if self.has_conflict:
            raise InputError(f"{self.path}: changed on disk, so it was not saved. Choose a version first.")
        self._write_file(self.text)

    def resolve_conflict(self, keep_edits: bool) -> Path:
        """Keep either the edits or the file's text, and return the path of a copy of the other."""
        assert self.path
        file_text = self._read_file()
        copy_path = write_copy(file_text if keep_edits else self.text, self.path, "conflict")
        if keep_edits:
            self._write_file(self.text)
        else:
            self.text = self.saved_text = file_text
        self.has_conflict = False
        return copy_path

    def _read_file(self) -> str:
        """A missing file counts as unchanged, because some editors delete a file before they write it."""
        exists = self.path and self.path.exists()
        return read_text(self.path, MAX_RULE_FILE_BYTES) if self.path and exists else self.saved_text

    def _write_file(self, text: str) -> None:
        assert self.path
        write_text(text, self.path.resolve(), "rule file", overwrite=True)
        self.saved_text = text


def find_unused_path(path: Path, tag: str) -> Path:
    """Return the first of `STEM.TAG-1.pl`, `STEM.TAG-2.pl`, ... beside `path` that does not exist."""
    candidates = (path.with_name(f"{path.stem}.{tag}-{number}.pl") for number in itertools.count(1))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


def write_copy(text: str, path: Path, tag: str) -> Path:
    """Write rule text to a new file beside `path`, and return that file's path."""
    copy_path = find_unused_path(path, tag)
    write_text(text, copy_path, "rule file")
    return copy_path
