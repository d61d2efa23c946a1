"""Matches labels to vocabulary entries, ignoring numbering, punctuation and inflection."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from neurosym_har.drafting.concept_table import RuleSpec
from neurosym_har.support.files import KNOWLEDGE_DIRECTORY

BUILTIN_VOCABULARY_PATH = KNOWLEDGE_DIRECTORY / "activities.csv"
BUILTIN_CONCEPTS = tomllib.loads((KNOWLEDGE_DIRECTORY / "concepts.toml").read_text("utf-8"))
_SIDE_PATTERN = re.compile(r"(?:^|_)(left|right)|(?<!up)(left|right)$")


def look_up_labels(labels: Iterable[str], vocabulary: Sequence[RuleSpec]) -> list[RuleSpec]:
    """Return the rule specs of each label. An unknown label gets a spec without conditions."""
    return [spec for label in labels for spec in _look_up_label(label, vocabulary)]


def _look_up_label(label: str, vocabulary: Sequence[RuleSpec]) -> list[RuleSpec]:
    entries = _find_entries(label, vocabulary)
    side_match = _SIDE_PATTERN.search(label)
    if side_match and not entries:
        side_condition = {"side": (side_match[1] or side_match[2],)}
        sideless_entries = _find_entries(_SIDE_PATTERN.sub("_", label), vocabulary)
        entries = [replace(entry, values={**entry.values, **side_condition}) for entry in sideless_entries]
    specs = []
    for entry in entries:
        comment = entry.comment if entry.activity == label else f"Taken to mean {entry.activity}."
        specs.append(RuleSpec(label, entry.values, comment=comment))
    return specs or [RuleSpec(label, {})]


def _find_entries(label: str, vocabulary: Sequence[RuleSpec]) -> list[RuleSpec]:
    """Return the entries of the only activity that matches `label`, trying the strictest test first."""
    for is_match in (str.__eq__, _has_same_letters, _is_inflection_of):
        matches = [
            entry
            for entry in vocabulary
            if any(is_match(label, name) for name in (entry.activity, *entry.spellings))
        ]
        # Reject ambiguous matches, such as `gesture_1` and `gesture_2`, which have the same letters.
        if len({entry.activity for entry in matches}) == 1:
            return matches
    return []


def _strip_non_letters(name: str) -> str:
    return re.sub(r"[\W\d_]", "", name)


def _has_same_letters(label: str, name: str) -> bool:
    return _strip_non_letters(label) == _strip_non_letters(name) != ""


def _is_inflection_of(label: str, name: str) -> bool:
    """Whether `label` is an inflection of `name`, as `sittingdown` and `03_sits_down` are of `sit_down`."""
    words = [word for word in map(_strip_non_letters, name.split("_")) if word]
    word_patterns = (
        f"(?:{word}(?:e?s|{word[-1]}?(?:ing|ed))?|{word.removesuffix('e')}(?:ing|ed))" for word in words
    )
    return bool(words and re.fullmatch("".join(word_patterns), _strip_non_letters(label)))
