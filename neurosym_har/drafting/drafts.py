"""Builds rules that pass `check` from labels, or from a table of activities by concepts."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from neurosym_har.drafting import selection
from neurosym_har.drafting.concept_table import (
    RuleSpec,
    format_table_row,
    is_concept_table,
    read_concept_table,
)
from neurosym_har.drafting.rule_text import ConceptDeclaration, format_program
from neurosym_har.drafting.vocabulary import BUILTIN_CONCEPTS, BUILTIN_VOCABULARY_PATH, look_up_labels
from neurosym_har.errors import InputError, emit_notice, format_short_list
from neurosym_har.logic import Program, parse_program
from neurosym_har.logic.checks import load_checked_program
from neurosym_har.logic.source import RuleError
from neurosym_har.recordings import ReadOptions
from neurosym_har.support.files import StrPath
from neurosym_har.support.names import normalize_name
from neurosym_har.support.outputs import write_csv, write_text
from neurosym_har.windows.inputs import format_label, load_recordings

OUTPUT_KINDS = {".pl": "draft of rules", ".csv": "draft of a table of concepts"}
_VOCABULARY_HEADER = (
    "A first draft, from the toolkit's vocabulary of activities. That is model-labelled from the activities' "
    "names and not checked against video, so correct whatever your people did differently."
)
_TABLE_ADVICE = "Or fill in the table that `draft DATA -o table.csv` writes, and draft the rules from that."


@dataclass(frozen=True, eq=False)
class Draft:
    """A generated rule file.

    Attributes:
        text: The DeepProbLog source.
        table: One row per rule and one column per concept. `draft` accepts it as input, saved as CSV.
        concepts: The values of each concept in the rules.
        undescribed: The labels that have no description. Each is a value of a placeholder concept.
        alike: The groups of labels that only a placeholder concept distinguishes.
    """

    text: str
    table: pd.DataFrame
    concepts: dict[str, list[str]]
    undescribed: list[str]
    alike: list[list[str]]

    @cached_property
    def program(self) -> Program:
        """The parsed `text`."""
        return parse_program(self.text)

    def save(self, path: StrPath) -> None:
        """Write the rules or their table.

        Args:
            path: A `.pl` file for `text`, or a `.csv` file for `table`.

        Raises:
            InputError: If `path` has another suffix, or is a user's file that would be overwritten.
        """
        kind = get_output_kind(Path(path))
        if kind == OUTPUT_KINDS[".csv"]:
            write_csv(self.table, path, kind)
        else:
            write_text(self.text, path, kind)

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False)


def get_output_kind(path: Path) -> str:
    """Look up the output kind of a draft from its file suffix.

    Args:
        path: The output file.

    Returns:
        The `kind` argument for `check_output`.

    Raises:
        InputError: If the suffix is neither `.pl` nor `.csv`.
    """
    if path.suffix.lower() not in OUTPUT_KINDS:
        raise InputError(f"The output must end in .pl (rules) or .csv (a table to fill in); got {path}.")
    return OUTPUT_KINDS[path.suffix.lower()]


def draft(data: Any, vocabulary: StrPath | None = None, **read_options: Unpack[ReadOptions]) -> Draft:
    """Generate an initial rule file.

    Args:
        data: Labelled data in any form that `train` accepts, a list of labels, or the path of a concept
            table (a CSV file of activities by concepts), each row of which becomes a rule.
        vocabulary: A concept table in which to look up the labels. By default `knowledge/activities.csv`.
        read_options: The options of `ReadOptions`, such as the `labels` and `rate_hz` of arrays.

    Returns:
        The rules, their table, and the labels that need a manual description.

    Raises:
        InputError: If `data` has fewer than two labels, a table is malformed or has a name that is invalid
            in a rule, or both `data` and `vocabulary` are concept tables.
    """
    if isinstance(data, str | os.PathLike) and is_concept_table(Path(data)):
        if vocabulary:
            raise InputError(f"{data}: is a concept table, so vocabulary must be omitted; got {vocabulary}.")
        concepts, specs = read_concept_table(Path(data))
        vocabulary = data
    else:
        concepts, entries = read_concept_table(Path(vocabulary or BUILTIN_VOCABULARY_PATH))
        specs = look_up_labels(_collect_labels(data, read_options), entries)
        concepts = list(dict.fromkeys(chain(concepts, *(entry.values for entry in specs))))
    labels = list(dict.fromkeys(spec.activity for spec in specs))
    if len(labels) < 2:
        location = data if isinstance(data, str | os.PathLike) else "The data"
        received = f"only the label {labels[0]}" if labels else "no labels"
        raise InputError(
            f"{location}: has {received}, and at least two activities are required. Pass a manifest with the "
            "column activity, or a directory of activity/file."
        )
    used_concepts = selection.select_varying_concepts(concepts, specs)
    if vocabulary is None:
        used_concepts = selection.eliminate_redundant_concepts(used_concepts, specs)
        return _build_draft(_VOCABULARY_HEADER, concepts, used_concepts, specs)
    if constants := [name for name in concepts if name not in used_concepts and _list_values(name, specs)]:
        emit_notice(f"{vocabulary}: all activities agree on {format_short_list(constants)}; no rule uses it.")
    result = _build_draft(f"Drafted from {Path(vocabulary).name}.", concepts, used_concepts, specs)
    try:
        load_checked_program(result.program)
    except InputError as error:
        reason = error.reason if isinstance(error, RuleError) else error
        raise InputError(f"{vocabulary}: contains a name that is invalid in a rule. {reason}") from error
    return result


def _collect_labels(data: Any, read_options: ReadOptions) -> list[str]:
    is_collection = isinstance(data, list | tuple | set | np.ndarray | pd.Series)
    if is_collection and all(map(pd.api.types.is_scalar, data)):
        labels = [normalize_name(format_label(label)) for label in data]
    else:
        labels = [recording.activity or "" for recording in load_recordings(data, **read_options)]
    return list(dict.fromkeys(filter(None, labels)))


def _build_draft(
    header: str, all_concepts: list[str], used_concepts: list[str], specs: list[RuleSpec]
) -> Draft:
    """Build rules over `used_concepts`, with placeholder concepts where those do not identify a label."""
    concepts = {name: _declare_concept(name, _list_values(name, specs)) for name in used_concepts}
    described_specs = [spec for spec in specs if spec.values]
    described_labels = {spec.activity for spec in described_specs}
    labels = dict.fromkeys(spec.activity for spec in specs)
    undescribed = [label for label in labels if label not in described_labels]
    alike = selection.group_indistinguishable(used_concepts, described_specs)
    rules = described_specs + [RuleSpec(label, {}) for label in undescribed]
    if alike:
        rules = _add_variant_concept(rules, concepts, alike)
    if undescribed:
        rules = _add_placeholder_concept(rules, concepts, undescribed)
    # Completing the table may require a concept that is constant so far, so it then lists all concepts.
    columns = all_concepts if undescribed or alike else used_concepts
    return Draft(
        format_program(header, concepts, rules),
        pd.DataFrame([format_table_row(spec, columns) for spec in specs]),
        {name: list(concept.values) for name, concept in concepts.items()},
        undescribed,
        alike,
    )


def _declare_concept(name: str, values: list[str]) -> ConceptDeclaration:
    """Use the built-in question and value order if the concept and all its values are built in."""
    if name not in BUILTIN_CONCEPTS or not set(values) <= set(BUILTIN_CONCEPTS[name]["values"]):
        return ConceptDeclaration(values)
    builtin = BUILTIN_CONCEPTS[name]
    return ConceptDeclaration(sorted(values, key=builtin["values"].index), builtin["question"])


def _add_variant_concept(
    rules: list[RuleSpec], concepts: dict[str, ConceptDeclaration], alike: list[list[str]]
) -> list[RuleSpec]:
    """Add to `concepts` a placeholder whose values are the labels in `alike`, and use it in their rules."""
    name = _make_unique_name("variant", concepts)
    group_by_label = {label: group for group in alike for label in group}
    concepts[name] = ConceptDeclaration(
        list(group_by_label), "A placeholder that separates activities with equal descriptions."
    )
    for group in alike:
        emit_notice(f"No concept distinguishes {format_short_list(group, 6)}. Add the difference at FILL IN.")

    def add_variant_condition(rule: RuleSpec) -> RuleSpec:
        group = group_by_label[rule.activity]
        other_labels = format_short_list((label for label in group if label != rule.activity), 6)
        comment = f"{rule.comment} FILL IN how this differs from {other_labels}, instead of {name}."
        return replace(rule, values={**rule.values, name: (rule.activity,)}, comment=comment.strip())

    return [add_variant_condition(rule) if rule.activity in group_by_label else rule for rule in rules]


def _add_placeholder_concept(
    rules: list[RuleSpec], concepts: dict[str, ConceptDeclaration], undescribed: list[str]
) -> list[RuleSpec]:
    """Add to `concepts` a placeholder whose values are the undescribed labels, and use it in every rule."""
    name, negative_value = _make_unique_name("undescribed", concepts), _make_unique_name("no", undescribed)
    values = [negative_value, *undescribed] if len(rules) > len(undescribed) else undescribed
    concepts[name] = ConceptDeclaration(
        values, "A placeholder that identifies activities without a description."
    )
    emit_notice(f"No description found for {format_short_list(undescribed, 10)}. Add one at FILL IN.")

    def add_placeholder_condition(rule: RuleSpec) -> RuleSpec:
        if rule.activity not in undescribed:
            return replace(rule, values={**rule.values, name: (negative_value,)})
        comment = f"FILL IN what the body does, instead of {name}. {_TABLE_ADVICE}"
        return RuleSpec(rule.activity, {name: (rule.activity,)}, comment=comment)

    return [add_placeholder_condition(rule) for rule in rules]


def _list_values(concept: str, specs: Sequence[RuleSpec]) -> list[str]:
    return list(dict.fromkeys(value for spec in specs for value in spec.values.get(concept, ())))


def _make_unique_name(name: str, existing_names: Collection[str]) -> str:
    return _make_unique_name(f"{name}_other", existing_names) if name in existing_names else name
