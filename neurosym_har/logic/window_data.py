"""The windows that a query refers to, and the batched evaluation of SDDs on their concept probabilities."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from problog.logic import Term
from pysdd.sdd import SddNode

from neurosym_har.errors import InputError
from neurosym_har.logic.annotations import AnnotationLookup, Annotations
from neurosym_har.logic.clauses import SuccessorLookup
from neurosym_har.logic.diagram import Diagram, find_relevant_choices
from neurosym_har.logic.event_counts import CountRangeLookup, EventCount
from neurosym_har.logic.events.counting import CountDistribution
from neurosym_har.logic.events.timeline import Timeline
from neurosym_har.logic.grounding import Choice
from neurosym_har.logic.layers import Layers, compile_layers
from neurosym_har.logic.program import Program
from neurosym_har.logic.query_parser import WINDOW_NAME_PATTERN

MAX_LOOKAHEAD_WINDOWS = 1_000
IMPOSSIBLE_CONDITION_MESSAGE = "In the goal: the condition after `given` has probability 0. Weaken it."

# The values of a query's variables, and their probability for each batch element.
Solution = tuple[tuple[Term, ...], np.ndarray]
# Solves a query with its window variables bound to the given windows.
Solver = Callable[[list[Term], "WindowRows"], list[Solution]]


@dataclass(frozen=True)
class WindowData:
    """The concept probabilities of a set of windows, one row per window.

    Attributes:
        log_probs: Log-probabilities of shape (windows, program columns).
        ids: Shape (windows,). Row i is the window named `w{ids[i]}`.
        successor: Shape (windows,). The row of the first later window that does not overlap it, or -1.
        timeline: The temporal model of the windows, for goals that count events.
        annotations: The facts that `label/2`, `column/3` and `seen/1` read.
    """

    log_probs: np.ndarray
    ids: np.ndarray
    successor: np.ndarray
    timeline: Timeline | None = None
    annotations: Annotations = field(default_factory=Annotations)

    def get_row(self, name: str) -> int:
        """Return the row of the window `name`, such as `w12`, or raise `InputError`."""
        if (row := self._find_row(name)) is not None:
            return row
        ids, message = self.ids, f"There is no window {name} in the data."
        if len(ids) and WINDOW_NAME_PATTERN.fullmatch(name):
            message += f" The nearest is w{ids[np.abs(ids - int(name[1:17])).argmin()]}."
        message += f" Windows range from w{ids.min()} to w{ids.max()}." if len(ids) else ""
        raise InputError(message)

    def get_named_rows(self, required: Iterable[str], optional: Iterable[str]) -> dict[Term, int]:
        """Return the rows of all `required` windows, and of the `optional` windows that exist."""
        existing = [name for name in optional if self._find_row(name) is not None]
        return {Term(name): self.get_row(name) for name in sorted({*required, *existing})}

    def _find_row(self, name: str) -> int | None:
        if not WINDOW_NAME_PATTERN.fullmatch(name):
            return None
        rows = np.flatnonzero(self.ids == int(name[1:17]))
        return int(rows[0]) if len(rows) and name == f"w{self.ids[rows[0]]}" else None


class WindowRows:
    """The data rows of the window terms in a grounding, for a batch of bindings of the window variables.

    Attributes:
        named_rows: The row of each named window, such as `w12`.
        symbolic_rows: The rows (batch_size,) of each symbolic window X, X+1, ...; -1 past a recording's end.
        uses_annotations: Whether the grounding has read `data.annotations`.
        lookups: The callbacks through which a grounding reads the data.
    """

    def __init__(
        self, data: WindowData, named_rows: dict[Term, int], symbolic_rows: dict[Term, np.ndarray]
    ) -> None:
        self.data, self.named_rows, self.symbolic_rows = data, dict(named_rows), dict(symbolic_rows)
        self.batch_size = max(map(len, symbolic_rows.values()), default=1)
        self._offsets = {term: (term, 0) for term in symbolic_rows}  # X+2 maps to (X, 2).
        self._distributions: dict[tuple[EventCount, ...], CountDistribution] = {}
        self.uses_annotations = False

    @property
    def lookups(self) -> tuple[SuccessorLookup, CountRangeLookup, AnnotationLookup]:
        return self.get_successor, self.get_count_range, self.get_annotations

    def __contains__(self, term: Term) -> bool:
        return term in self.named_rows or term in self.symbolic_rows

    def get_rows(self, window: Term) -> np.ndarray:
        """Return the row of `window` for each batch element."""
        if window in self.symbolic_rows:
            return self.symbolic_rows[window]
        return np.full(self.batch_size, self.named_rows[window])

    def get_successor(self, window: Term) -> tuple[Term, bool] | None:
        """Register the window after `window`; return it and whether it is certain to exist, or None."""
        if window in self.named_rows:
            if (row := int(self.data.successor[self.named_rows[window]])) < 0:
                return None
            self.named_rows[successor := Term(f"w{self.data.ids[row]}")] = row
            return successor, True
        if window not in self.symbolic_rows:
            return None
        origin, offset = self._offsets[window]
        if (successor := Term(f"{origin}+{offset + 1}")) not in self.symbolic_rows:
            if offset == MAX_LOOKAHEAD_WINDOWS:
                raise InputError(f"The goal exceeds the limit of {offset} windows ahead. Bound its rule.")
            rows = self.symbolic_rows[window]
            if (rows := np.where(rows < 0, -1, self.data.successor[rows])).max() < 0:
                return None
            self.symbolic_rows[successor], self._offsets[successor] = rows, (origin, offset + 1)
        return successor, False

    def get_annotations(self, window: Term) -> tuple[Annotations, np.ndarray, bool] | None:
        """Return the annotations, the rows of `window` and whether it is named; None if it is no window."""
        self.uses_annotations = True
        if window not in self:
            return None
        return self.data.annotations, self.get_rows(window), window not in self.symbolic_rows

    def find_aliased_elements(self) -> np.ndarray:
        """Return a mask of the batch elements in which two terms denote one window and so are dependent."""
        is_aliased = np.zeros(self.batch_size, bool)
        if self.named_rows:
            is_named = np.zeros(len(self.data.ids) + 1, bool)
            is_named[list(self.named_rows.values())] = True
            for rows in self.symbolic_rows.values():
                is_aliased |= is_named[rows]
        if len({origin for origin, _ in self._offsets.values()}) > 1:
            for first, second in pairwise(np.sort(list(self.symbolic_rows.values()), axis=0)):
                is_aliased |= (first == second) & (first >= 0)
        return is_aliased

    def get_count_distribution(self, *counts: EventCount) -> CountDistribution:
        """Return the joint distribution of `counts` for each batch element, computing it on first use."""
        if counts not in self._distributions:
            for count in counts:
                if self.data.timeline is None or (count.window is not None and count.window not in self):
                    raise InputError(f"The goal depends on {count}, which is not in these recordings.")
            assert self.data.timeline is not None
            rows = [self.get_rows(c.window) if c.window else np.zeros(self.batch_size, int) for c in counts]
            self._distributions[counts] = self.data.timeline.compute_count_distribution(counts, rows)
        return self._distributions[counts]

    def get_count_range(self, count: EventCount) -> range:
        """Return the range of values that `count` takes in any batch element."""
        values = [value for (value,) in self.get_count_distribution(count)]
        return range(min(values), max(values) + 1)

    def compute_probabilities(
        self, program: Program, diagram: Diagram, nodes: Sequence[SddNode], conditions: Sequence[SddNode]
    ) -> np.ndarray:
        """Return P(nodes[i] | conditions[i], evidence) of shape (nodes, batch_size); NaN where undefined."""
        indices_by_counts = defaultdict(list)
        count_choices = {choice: choice.event_count for choice in diagram.choices if choice.event_count}
        for i, pair in enumerate(zip(nodes, conditions, strict=True)):
            choices = find_relevant_choices(diagram, *pair) if count_choices else set()
            indices_by_counts[tuple(count for c, count in count_choices.items() if c in choices)].append(i)
        if list(indices_by_counts) == [()]:
            return self._evaluate_layers(program, compile_layers(diagram, nodes, conditions), {})
        result = np.empty((len(nodes), self.batch_size))
        for counts, indices in indices_by_counts.items():
            joints = [diagram.conjoin(nodes[i], conditions[i]) for i in indices]
            layers = compile_layers(diagram, joints + [conditions[i] for i in indices])
            joint, condition = np.split(self._marginalise_counts(program, layers, *counts), 2)
            with np.errstate(invalid="ignore"):
                result[indices] = np.minimum(joint / condition, 1)
        return result

    def _marginalise_counts(self, program: Program, layers: Layers, *counts: EventCount) -> np.ndarray:
        """Sum over the joint values of `counts`, because event counts are not independent of one another."""
        distribution = self.get_count_distribution(*counts) if counts else {(): np.ones(self.batch_size)}
        total = np.zeros((len(layers.roots), self.batch_size))
        for values, weights in distribution.items():
            total += weights * self._evaluate_layers(program, layers, dict(zip(counts, values, strict=True)))
        return total

    def _evaluate_layers(self, program: Program, layers: Layers, counts: dict[EventCount, int]) -> np.ndarray:
        """Evaluate `layers` on the batch, with each event count fixed at its value in `counts`."""
        readers = [self._make_leaf_reader(program, *leaf, counts) for leaf in layers.inputs]

        def get_log_inputs(chunk: slice) -> np.ndarray:
            log_inputs = np.empty((len(readers), chunk.stop - chunk.start))
            for leaf_inputs, read_leaf in zip(log_inputs, readers, strict=True):
                leaf_inputs[:] = read_leaf(chunk)
            return log_inputs

        return layers.evaluate(self.batch_size, get_log_inputs)

    def _make_leaf_reader(
        self, program: Program, choice: Choice, outcome: int, counts: dict[EventCount, int]
    ) -> Callable[[slice], np.ndarray | float]:
        """Return a function from a slice of the batch to the log-probability of one outcome of `choice`."""
        if choice.event_count in counts:
            is_count_value = choice.count_values[outcome] == counts[choice.event_count]
            return lambda _: 0.0 if is_count_value else -np.inf
        if len(choice.inputs) != 1 or choice.inputs[0] not in self:
            raise InputError(f"The goal depends on {choice.name}, whose input is not a window of the data.")
        rows = self.get_rows(choice.inputs[0])
        if choice.annotation:  # Outcome 0 is true.
            key, value_index = choice.annotation
            has_value = self.data.annotations.encode_values(key)[0][rows] == value_index
            return lambda chunk: np.where(has_value[chunk] != outcome, 0.0, -np.inf)
        if choice.concept is None:  # The choice is whether the window exists; outcome 0 is true.
            return lambda chunk: np.where((rows[chunk] < 0) == outcome, 0.0, -np.inf)
        column = self.data.log_probs[:, program.column_offsets[choice.concept.name] + outcome]
        return lambda chunk: column[rows[chunk]]
