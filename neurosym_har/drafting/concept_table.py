"""Parses concept tables: hand-edited CSV files with one row per activity and one column per concept."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from neurosym_har.errors import InputError
from neurosym_har.readers.tables import Table, has_header, read_table
from neurosym_har.recordings import STREAMS
from neurosym_har.support.files import MEGABYTE
from neurosym_har.support.names import normalize_name

MAX_CONCEPT_COUNT = 40
_ACTIVITY_COLUMNS = ("activity", "activities", "label", "class", "action", "name")
_COMMENT_COLUMN = re.compile("(note|comment|remark|description)s?")
_PATH_COLUMN = re.compile("|".join([*STREAMS, "file_?(name|path)?", "path"]))
_WILDCARDS = ("", "*", "?", "any", "either", "n/a", "nan", "–", "—", "-", "'-")
# A formula's error in any language (#DIV/0!, #NAME?, #N/A, #NV, Err:502), or a cell too narrow to display.
_FORMULA_ERROR = re.compile(r"#[^\s]+[!?]|#[A-Z][A-Z/_.]+|(?i:#n/a|err:\d+)|##+")
# Digits around a separator of alternatives, which may also be a decimal number, a fraction or a date.
_AMBIGUOUS_NUMBER = re.compile(r"\d[,/]\d")
_TRUE_WORDS, _FALSE_WORDS = ("yes", "y", "true", "1", "x", "✓", "✔"), ("no", "n", "false", "0", "✗")


@dataclass(frozen=True)
class RuleSpec:
    """The conditions of one rule. An activity may have several rules.

    Attributes:
        activity: The normalised activity name.
        values: The permitted values of each constrained concept.
        spellings: Synonyms of the activity name.
        comment: The comment above the rule.
    """

    activity: str
    values: Mapping[str, tuple[str, ...]]
    spellings: tuple[str, ...] = ()
    comment: str = ""

    def differs_from(self, other: RuleSpec, concepts: Iterable[str]) -> bool:
        """Whether any of `concepts` makes the two rules mutually exclusive."""
        shared_concepts = self.values.keys() & other.values.keys() & set(concepts)
        return any(set(self.values[concept]).isdisjoint(other.values[concept]) for concept in shared_concepts)


def is_concept_table(path: Path) -> bool:
    """Whether the file's header is that of a concept table, and not of a manifest or capture."""
    return has_header(path, _is_header) and not has_header(path, _has_path_column)


def read_concept_table(path: Path) -> tuple[list[str], list[RuleSpec]]:
    """Return the concept names and one `RuleSpec` per row."""
    table = read_table(path, _is_header, "the column activity and one for each concept", MEGABYTE)
    activity_column = _find_activity_column(table.columns)
    if normalize_name(table.rows[-1][activity_column]) in ("total", "sum"):
        table = replace(table, rows=table.rows[:-1], line_numbers=table.line_numbers[:-1])
    _check_cells(table, activity_column)
    activities = table.get_column(activity_column)
    columns = {name: table.get_column(column) for column, name in enumerate(table.columns)}
    columns.pop(table.columns[activity_column])
    columns.pop("", None)
    spellings = columns.pop("spellings", [""] * len(activities))
    comment_columns = [columns.pop(name) for name in list(columns) if _COMMENT_COLUMN.fullmatch(name)]
    values = {_to_predicate_name(title): _parse_column(cells) for title, cells in columns.items()}
    if len(values) < len(columns):
        raise InputError(f"{path}: two column names differ only in punctuation. Rename one.")
    specs = []
    for row, line_number in enumerate(table.line_numbers):
        if not normalize_name(activities[row]):
            raise InputError(
                f"{path}, line {line_number}: the activity is empty. Fill it in or delete the row."
            )
        conditions = {concept: cells[row] for concept, cells in values.items() if cells[row]}
        comment = " ".join(cells[row] for cells in comment_columns).strip()
        activity = normalize_name(activities[row])
        specs.append(RuleSpec(activity, conditions, _split_alternatives(spellings[row]), comment))
    return list(values), specs


def format_table_row(spec: RuleSpec, concepts: Iterable[str]) -> dict[str, str]:
    """Return the row that `read_concept_table` parses as `spec`."""
    wildcard = "any" if spec.values else "?"
    cells = {concept: " or ".join(spec.values.get(concept, [wildcard])) for concept in concepts}
    return {"activity": spec.activity, **cells}


def _check_cells(table: Table, activity_column: int) -> None:
    """Reject cells that would be split into, or taken for, values that the user did not write."""
    for column, name in enumerate(table.columns):
        if _FORMULA_ERROR.fullmatch(name.upper()):
            raise InputError(f"{table.path}: column {column + 1} is named by a spreadsheet error. Rename it.")
        if column != activity_column and (not name or _COMMENT_COLUMN.fullmatch(name)):
            continue
        for line_number, cell in zip(table.line_numbers, table.get_column(column), strict=True):
            location = f"{table.path}, line {line_number}: {name or 'activity'} is {cell}"
            if _FORMULA_ERROR.fullmatch(cell):
                raise InputError(f"{location}, a spreadsheet error. Correct the formula, or type the value.")
            if column != activity_column and _AMBIGUOUS_NUMBER.search(cell):
                raise InputError(
                    f"{location}, which can be one value or several. Write a word or a number with a decimal "
                    "point, and separate alternatives with `or`."
                )


def _to_predicate_name(title: str) -> str:
    """Replace punctuation by underscores: `arms move?` becomes `arms_move`."""
    return re.sub(r"[\W_]+", "_", title).strip("_") or title


def _is_header(names: list[str]) -> bool:
    has_activities = any(name in _ACTIVITY_COLUMNS for name in names) or names[:1] == [""]
    return has_activities and 0 < sum(map(bool, names[1:])) <= MAX_CONCEPT_COUNT


def _has_path_column(names: list[str]) -> bool:
    return len(names) > 1 and any(map(_PATH_COLUMN.fullmatch, names))


def _find_activity_column(names: list[str]) -> int:
    """Return the index of the activity column, or 0 if no column has a known title."""
    return next((names.index(name) for name in _ACTIVITY_COLUMNS if name in names), 0)


def _parse_column(cells: list[str]) -> list[tuple[str, ...]]:
    """Return each cell's values. A column of ticks, or of ones and zeros, is mapped to yes and no."""
    words = [_normalize_number(cell).casefold() for cell in cells]
    specified_words = {word for word in words if word not in _WILDCARDS}
    if not specified_words or not specified_words <= {*_TRUE_WORDS, *_FALSE_WORDS}:
        return [() if word in _WILDCARDS else _split_alternatives(word) for word in words]
    values_by_word = dict.fromkeys(_TRUE_WORDS, ("yes",)) | dict.fromkeys(_FALSE_WORDS, ("no",))
    if specified_words <= set(_TRUE_WORDS):  # In a column with only ticks, an empty cell means no.
        values_by_word |= dict.fromkeys(("", "-"), ("no",))
    return [values_by_word.get(word, ()) for word in words]


def _normalize_number(cell: str) -> str:
    """Write 1.0 as 1, and 1.50 or 1.5E+00 as 1.5, so that equal numbers are one value."""
    return f"{float(cell):.15g}" if re.fullmatch(r"-?\d+\.\d+([eE][-+]\d+)?", cell) else cell


def _split_alternatives(cell: str) -> tuple[str, ...]:
    names = map(normalize_name, re.split(r"[|/,;]|\sor\s", cell.rstrip(".")))
    return tuple(dict.fromkeys(filter(None, names)))
