"""The predicates `label/2`, `column/3` and `seen/1`, which read facts about each window from the data.

For a named window they are ordinary facts. For a symbolic window, each value is an atom whose probability is
0 or 1 in each batch element, so that a goal is still grounded only once.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from problog.errors import GroundingError
from problog.logic import Clause, Constant, Term, Var, is_ground

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.logic.source import RuleFile, format_unquoted
from neurosym_har.support.names import format_atom, normalize_name

ANNOTATION_FUNCTOR = "_annotation"
# A predicate's name and, for `column`, the column's name.
type AnnotationKey = tuple[str, str]
LABEL_KEY, SEEN_KEY = ("label", "label"), ("seen", "seen")
# Maps a window term to its annotations and its rows in them, and whether the window is a named one.
type AnnotationLookup = Callable[[Term], tuple[Annotations, np.ndarray, bool] | None]

_X, _NAME, _VALUE = Var("X"), Var("Name"), Var("Value")
_BUILTIN = Term(ANNOTATION_FUNCTOR)
_CLAUSES = {
    "label/2": Clause(Term("label", _X, _VALUE), _BUILTIN(_X, *map(Term, LABEL_KEY), _VALUE)),
    "column/3": Clause(Term("column", _X, _NAME, _VALUE), _BUILTIN(_X, Term("column"), _NAME, _VALUE)),
    "seen/1": Clause(Term("seen", _X), _BUILTIN(_X, *map(Term, SEEN_KEY), Term("true"))),
}
_NUMBER_PATTERN = re.compile(r"-?\d{1,18}(\.\d+)?")


@dataclass(frozen=True)
class Annotations:
    """Text values of each window, which are read and encoded on first use.

    Attributes:
        readers: Each returns (window,) strings, with "" where a window has no value.
        label_terms: The term that denotes each activity in the rules.
    """

    readers: Mapping[AnnotationKey, Callable[[], np.ndarray]] = field(default_factory=dict)
    label_terms: Mapping[str, list[Term]] = field(default_factory=dict)
    _encoded: dict[AnnotationKey, tuple[np.ndarray, list[Term]]] = field(default_factory=dict, repr=False)

    def encode_values(self, key: AnnotationKey) -> tuple[np.ndarray, list[Term]]:
        """Return each window's index into the distinct values, or -1 if it has none, and those values."""
        if key not in self._encoded:
            texts = self.readers[key]().tolist()
            terms = {text: self._convert_text(key, text) for text in dict.fromkeys(texts) if text}
            values = list(dict.fromkeys(terms.values()))
            index_by_value = {value: index for index, value in enumerate(values)}
            index_by_text = {text: index_by_value[term] for text, term in terms.items()}
            self._encoded[key] = np.array([index_by_text.get(text, -1) for text in texts], int), values
        return self._encoded[key]

    def find_keys(self, predicate: str, name: Any) -> list[AnnotationKey]:
        """Return the keys of `predicate` whose name matches `name`, a term that may be unbound."""
        return [key for key in self.readers if key[0] == predicate and _is_match(name, _parse_text(key[1]))]

    def check_call(self, call: Term) -> None:
        """Reject a column or a value that the data lacks, which would otherwise silently have no answer."""
        predicate, name = str(call.functor), call.args[1] if call.arity == 3 else None
        if predicate == "seen" or (name is not None and not name.is_ground()):
            return
        if not (keys := self.find_keys(predicate, name)):
            names = (key[1] for key in self.readers if key[0] == predicate)
            raise InputError(
                f"In the goal: the data has no column {name}. {format_suggestion(str(name), names)}"
            )
        values = self.encode_values(keys[0])[1]
        if predicate == "label":
            values = values + [terms[0] for terms in self.label_terms.values()]
        if call.args[-1].is_ground() and not any(_is_match(call.args[-1], value) for value in values):
            suggestion = format_suggestion(str(call.args[-1]), map(str, values))
            raise InputError(f"In the goal: no window has the {keys[0][1]} {call.args[-1]}. {suggestion}")

    def _convert_text(self, key: AnnotationKey, text: str) -> Term:
        is_known_label = key == LABEL_KEY and text in self.label_terms
        return self.label_terms[text][0] if is_known_label else _parse_text(text)


def get_annotation_clauses(source: RuleFile) -> dict[str, Term]:
    """Return, by signature, the clauses of the predicates that `source` does not define itself."""
    signatures = source.signatures
    return {signature: clause for signature, clause in _CLAUSES.items() if signature not in signatures}


def make_annotation_builtin(look_up: AnnotationLookup | None) -> Callable[..., list[tuple[Any, int]]]:
    """Make the builtin that enumerates a window's annotations as (window, predicate, name, value)."""

    def iter_answers(window: Term, predicate: Term, name: Any, value: Any, target: Any) -> Iterator[Any]:
        if look_up is None or not is_ground(window):
            raise GroundingError(
                f"{predicate} reads the data, so it needs a bound window in a goal. No activity, evidence "
                "statement or drawing for any window may depend on it"
            )
        if (entry := look_up(window)) is None:
            return
        annotations, rows, is_named = entry
        for key in annotations.find_keys(str(predicate), name):
            indices, values = annotations.encode_values(key)
            for index in np.unique(indices[rows]).tolist():
                if index >= 0 and _is_match(value, values[index]):
                    weight = _BUILTIN(window, *map(Term, key), Constant(index))
                    arguments = _bind(name, _parse_text(key[1])), _bind(value, values[index])
                    node = target.TRUE if is_named else target.add_atom(weight, weight)
                    yield (window, predicate, *arguments), node

    return lambda *args, target, **_: list(iter_answers(*args, target=target))  # type: ignore[misc]


def _parse_text(text: str) -> Term:
    """Convert a cell to a number, so that goals can compare it, or else to a normalised atom."""
    if match := _NUMBER_PATTERN.fullmatch(text.strip()):
        return Constant(float(text) if match[1] else int(text))
    return Term(format_atom(text))


def _is_match(argument: Any, value: Term) -> bool:
    """Return whether `argument` is unbound, or equals `value` up to letter case and word separators."""
    if not isinstance(argument, Term) or argument.is_var():
        return True
    return _parse_text(normalize_name(format_unquoted(argument))) == _parse_text(format_unquoted(value))


def _bind(argument: Any, value: Term) -> Term:
    return argument if isinstance(argument, Term) else value
