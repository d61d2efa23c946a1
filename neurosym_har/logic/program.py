"""A parsed rule file: its concepts, its activities, and the circuits that map one to the other."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, combinations
from pathlib import Path
from typing import TYPE_CHECKING

from problog.logic import Term
from pysdd.sdd import SddNode

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.logic.clauses import ClauseStore, NodeKey
from neurosym_har.logic.declarations import LearnableChoice
from neurosym_har.logic.diagram import Diagram
from neurosym_har.logic.grounding import Grounding, ground_activities, ground_concepts
from neurosym_har.logic.source import RuleError, RuleFile, format_unquoted, parse_source, read_source
from neurosym_har.logic.states import IDLE, INTERNAL_CONCEPT_NAMES, STATE_CONCEPT_NAME, States
from neurosym_har.logic.untrained_activities import build_states
from neurosym_har.support.files import StrPath

if TYPE_CHECKING:
    from neurosym_har.logic.circuit import Circuit


def load_program(path_or_name: StrPath) -> Program:
    """Read a rule file and the files that it consults. No Python code in them is run.

    Args:
        path_or_name: The path of a `.pl` file, or the name of a bundled program such as `"deepprobhar"`.

    Returns:
        The parsed program. Grounding and compilation happen on first use.

    Raises:
        InputError: If the file is missing or unreadable.
        RuleError: If a statement is invalid.
    """
    return Program(read_source(path_or_name))


def parse_program(text: str, name: str = "rules.pl", includes: Mapping[str, str] | None = None) -> Program:
    """Parse a program from text. Only bundled files are read from disk.

    Args:
        text: The rules, in DeepProbLog syntax.
        name: The file name to show in error messages.
        includes: The text of each consulted file by relative path, as in `Program.includes`.

    Returns:
        The parsed program. Grounding and compilation happen on first use.

    Raises:
        RuleError: If a statement is invalid or a consulted file is missing.
    """
    return Program(parse_source(text, name, includes))


class Program:
    """A DeepProbLog program. Create one with `load_program` or `parse_program`.

    Grounding and compilation are lazy: any member that needs the activities or an SDD raises `RuleError`
    if the rules cannot be grounded or exceed a limit.

    Attributes:
        name: The name of the rule file.
        path: The path of the rule file, or None if the program was parsed from text.
        text: The text of the rule file.
        includes: The text of each consulted file, by path relative to the rule file.
        concepts: The neural predicates, in declaration order.
        columns: The (concept, value) of each input column of every circuit, in declaration order. In a
            program from `with_states`, the columns of the window state and of the rule prior come last.
        column_offsets: The index of each concept's first column.
        source: The parsed statements.
        states: The window states, or None unless the program is from `with_states`.
        clause_store: The ProbLog clause database.
    """

    def __init__(self, source: RuleFile, states: States | None = None) -> None:
        self.source, self.states = source, states
        self.name, self.path = source.name, source.path
        self.text, self.includes = source.text, source.includes
        self._stateless_program: Program | None = None
        self.clause_store = ClauseStore(source, states)
        concepts = self.clause_store.concepts
        self.concepts = tuple(concept for concept in concepts if concept.name not in INTERNAL_CONCEPT_NAMES)
        self.columns = tuple((concept.name, value) for concept in concepts for value in concept.values)
        offsets = accumulate((len(concept.values) for concept in concepts), initial=0)
        self.column_offsets = dict(zip((concept.name for concept in concepts), offsets, strict=False))

    def __repr__(self) -> str:
        return f"<Program {self.name}: {len(self.concepts)} concepts>"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the text and the parameters, because SDDs are C objects that cannot be pickled."""
        labels = list(self.states.trained_values) if self.states else None
        return _unpickle_program, (self.text, self.name, self.includes, self.path, self.parameters, labels)

    def with_states(self, trained_labels: Collection[str]) -> Program:
        """Add each window's state, and a prior for each rule without examples; see `logic.states`.

        The result describes whole recordings, so the time library's `in_order` and `episodes` count events.

        Args:
            trained_labels: The activities that have training examples.

        Returns:
            A new program whose last columns are those of the state and then those of the rule prior.
        """
        stateless_program = self.without_states
        program = Program(self.source, build_states(stateless_program, trained_labels))
        program._set_parameters(self.parameters)
        program._stateless_program = stateless_program
        return program

    @property
    def without_states(self) -> Program:
        """The program without window states, as training and the rule checks use it."""
        if self.states and self._stateless_program is None:
            self._stateless_program = Program(self.source).with_parameters(self.parameters)
        return self._stateless_program or self

    def defines(self, goal: Term) -> bool:
        """Test whether a predicate is defined.

        Args:
            goal: A call to the predicate.

        Returns:
            Whether a statement, a loaded library or a ProbLog builtin defines it.
        """
        return self.clause_store.is_defined(goal)

    def check_networks(self, names: Collection[str]) -> None:
        """Check that every network that the program declares is supplied.

        Args:
            names: The names of the supplied networks.

        Raises:
            RuleError: If a declared network is not in `names`.
        """
        for concept in self.clause_store.concepts:
            if concept.network not in names:
                suggestion = format_suggestion(concept.network, names)
                raise concept.statement.make_error(f"networks has no entry {concept.network}. {suggestion}")

    def create_grounding(self) -> Grounding:
        """Start a ground program.

        Returns:
            An empty grounding to add goals to, in which `next_window/2` always fails.
        """
        return Grounding(self.clause_store)

    def solve(self) -> dict[str, float]:
        """Answer the program's own `query/1` statements, conditioned on its evidence.

        Returns:
            The probability of each ground answer, by its text.

        Raises:
            RuleError: If a query is a variable or depends on a neural predicate.
        """
        import numpy as np

        from neurosym_har.logic.layers import compile_layers

        grounding, keys = self.create_grounding(), dict[Term, NodeKey]()
        for (goal,) in grounding.find_solutions("query", 1):
            if not isinstance(goal, Term):
                raise RuleError(self.name, None, "the argument of query/1 is a variable. Write an atom.")
            keys |= grounding.ground_instances(goal)
        diagram = Diagram(grounding)
        layers = compile_layers(diagram, [diagram.compile_node(key) for key in keys.values()])
        if layers.inputs:
            reason = f"a query depends on the neural predicate {layers.inputs[0][0].name}. Query a model."
            raise RuleError(self.name, None, reason)
        probabilities = layers.evaluate(1, lambda _: np.empty((0, 1)))[:, 0]
        return dict(zip(map(str, keys), probabilities.tolist(), strict=True))

    @property
    def learnable_choices(self) -> list[LearnableChoice]:
        """The statements with `t(p)`, in file order."""
        return [item for item in self.clause_store.declarations if isinstance(item, LearnableChoice)]

    @property
    def parameters(self) -> dict[str, float]:
        """The value of each `t(p)`, keyed by the text of its head and body."""
        choices = (zip(choice.names, choice.probabilities, strict=True) for choice in self.learnable_choices)
        return {name: value for outcomes in choices for name, value in outcomes if name}

    def with_parameters(self, values: Mapping[str, float]) -> Program:
        """Replace the values of the `t(p)` parameters.

        Args:
            values: Probabilities keyed as in `parameters`. Other keys are ignored.

        Returns:
            A new program, or this one if it has no `t(p)`.

        Raises:
            InputError: If a value is not a number from 0 to 1.
        """
        if not self.learnable_choices:
            return self
        program = Program(self.source, self.states)
        program._set_parameters(self.parameters)
        program._set_parameters(values)
        return program

    @cached_property
    def label_terms(self) -> dict[str, list[Term]]:
        """The terms that denote each activity; several if its label appears both quoted and unquoted."""
        terms: dict[str, list[Term]] = {}
        for term in self._grounded_activities[1]:
            terms.setdefault(format_unquoted(term), []).append(term)
        return terms

    @property
    def activities(self) -> tuple[str, ...]:
        """The labels of `activity/2` in rule order, including unsatisfiable ones."""
        return tuple(self.label_terms)

    @cached_property
    def diagram(self) -> Diagram:
        """The SDDs of a single window."""
        return Diagram(self._grounded_activities[0])

    @cached_property
    def activity_nodes(self) -> dict[str, SddNode]:
        """The SDD of each activity, in `diagram`."""
        diagram, keys = self.diagram, self._grounded_activities[1]
        return {
            label: diagram.disjoin(*(diagram.compile_node(keys[term]) for term in terms))
            for label, terms in self.label_terms.items()
        }

    def find_overlaps(self) -> dict[str, list[str]]:
        """Find the activities that are not mutually exclusive.

        Returns:
            For each activity, the other activities that can hold in the same window.
        """
        overlaps: dict[str, list[str]] = {label: [] for label in self.activities}
        nodes = self._conjoin_evidence()
        for first, second in combinations(nodes, 2):
            if not self.diagram.conjoin(nodes[first], nodes[second]).is_false():
                overlaps[first].append(second)
                overlaps[second].append(first)
        return overlaps

    def find_allowed_values(self) -> dict[str, dict[str, tuple[str, ...]]]:
        """Find the concept values that are consistent with each activity.

        Returns:
            `result[activity][concept]` holds the values with which the activity is satisfiable.
        """
        if self.states:  # A rule prior would override the concept values.
            return self.without_states.find_allowed_values()
        nodes = {column: self.diagram.get_value_node(*column) for column in self.columns}
        return {
            label: {
                c.name: tuple(v for v in c.values if not (node & nodes[c.name, v]).is_false())
                for c in self.concepts
            }
            for label, node in self._conjoin_evidence().items()
        }

    def fixed_values(self) -> dict[str, dict[str, str]]:
        """Find the concept values that each activity implies.

        Returns:
            `result[activity][concept]` is the only consistent value. Other concepts are omitted.
        """
        return {
            label: {concept: values[0] for concept, values in allowed_values.items() if len(values) == 1}
            for label, allowed_values in self.find_allowed_values().items()
        }

    def activity_circuit(self) -> Circuit:
        """Compile the circuit for the marginal probability of each activity.

        Returns:
            A torch module from log-probabilities (batch, columns) to log-probabilities (batch, activities).
        """
        return self.compile_circuit(list(self.activity_nodes.values()))

    def compile_label_circuit(self, labels: Sequence[str]) -> Circuit:
        """Compile the likelihood that training maximises: the circuit of `build_label_nodes`.

        Args:
            labels: The activity labels of the training data.

        Returns:
            A torch module from log-probabilities (batch, columns) to log-probabilities (batch, labels).

        Raises:
            InputError: If a label has no rule or is unsatisfiable.
        """
        return self.compile_circuit(self.build_label_nodes(labels))

    def build_label_nodes(self, labels: Sequence[str]) -> list[SddNode]:
        """Build the formula that each label asserts: it holds, and none of its competing labels does.

        Args:
            labels: The activity labels of the training data.

        Returns:
            One node of `diagram` per label.

        Raises:
            InputError: If a label has no rule or is unsatisfiable.
        """
        competitors = self.find_competing_labels(labels)
        return [self._exclude_labels(self.activity_nodes[label], competitors[label]) for label in labels]

    def find_competing_labels(self, labels: Sequence[str]) -> dict[str, list[str]]:
        """Find the labels that training negates for each label.

        Without the negation, overlapping rules would be maximised by making every concept true.

        Args:
            labels: The activity labels of the training data.

        Returns:
            For each label, the other labels that overlap it and that it does not entail. The list is empty
            if those labels cover it completely, as `walk` and `run` cover `moving`.

        Raises:
            InputError: If a label has no rule or is unsatisfiable.
        """
        nodes, overlaps, competitors = self.activity_nodes, self.find_overlaps(), {}
        for label in labels:
            if label not in nodes:
                suggestion = format_suggestion(label, nodes)
                raise InputError(f"{self.name}: no rule derives the label {label}. {suggestion}")
            if (node := self.diagram.conjoin(self.diagram.evidence, nodes[label])).is_false():
                raise InputError(f"{self.name}: the rules for {label} can never hold. Check their values.")
            others = [other for other in overlaps[label] if other in labels]
            others = [other for other in others if not (node & ~nodes[other]).is_false()]
            competitors[label] = [] if self._exclude_labels(node, others).is_false() else others
        return competitors

    def compile_outcome_circuit(self) -> Circuit:
        """Compile the circuit of `build_outcome_nodes`, whose probabilities sum to 1.

        Returns:
            A torch module from log-probabilities (batch, columns) to log-probabilities (batch, outcomes).
        """
        return self.compile_circuit(self.build_outcome_nodes())

    def build_outcome_nodes(self, included_categories: Collection[str] = ()) -> list[SddNode]:
        """Partition the possible worlds of a window into mutually exclusive outcomes.

        Args:
            included_categories: The categories of `states` that count as outcomes. Others are ignored.

        Returns:
            Nodes of `diagram`: each activity alone, no activity, and several activities. With states, idle
            and unknown follow, and they take the place of "no activity".
        """
        diagram, nodes = self.diagram, self.get_outcome_activities(included_categories)
        overlaps = {a: [b for b in others if b in nodes] for a, others in self.find_overlaps().items()}
        exclusive_nodes = [
            self._exclude_labels(nodes.get(label, diagram.false), overlaps[label])
            for label in self.activities
        ]
        any_activity = several_activities = diagram.false
        for label, node in nodes.items():
            if overlaps[label]:
                several_activities = diagram.disjoin(diagram.conjoin(node, any_activity), several_activities)
            any_activity = diagram.disjoin(node, any_activity)
        if not self.states:
            return [*exclusive_nodes, ~any_activity, several_activities]
        is_idle = diagram.get_value_node(STATE_CONCEPT_NAME, IDLE)
        idle, unknown = (diagram.conjoin(state, ~any_activity) for state in (is_idle, ~is_idle))
        return [*exclusive_nodes, diagram.false, several_activities, idle, unknown]

    def get_outcome_activities(self, included_categories: Collection[str] = ()) -> dict[str, SddNode]:
        """Select the activities that can be a window's answer.

        Args:
            included_categories: The categories of `states` to keep.

        Returns:
            `activity_nodes` without the other categories.
        """
        ignored = self.states.categories.difference(included_categories) if self.states else ()
        return {label: node for label, node in self.activity_nodes.items() if label not in ignored}

    def compile_concept_circuit(self) -> Circuit:
        """Compile the circuit for the marginal probability of each concept value, as a query returns it.

        Constraints and states make these differ from the network outputs. With states, the values of a
        concept sum to the probability that the window is neither idle nor unreadable.

        Returns:
            A torch module from log-probabilities (batch, columns) to log-probabilities (batch, values).
        """
        grounding, keys = ground_concepts(self.clause_store)
        diagram = Diagram(grounding)
        return self.compile_circuit([diagram.compile_node(key) for key in keys], diagram)

    def compile_circuit(self, nodes: Sequence[SddNode], diagram: Diagram | None = None) -> Circuit:
        """Compile the circuit for arbitrary SDDs, conditioned on the evidence.

        Args:
            nodes: The SDDs, which must be about a single window.
            diagram: The diagram of `nodes`; by default `self.diagram`.

        Returns:
            A torch module from log-probabilities (batch, columns) to log-probabilities (batch, nodes).
        """
        from neurosym_har.logic.circuit import Circuit
        from neurosym_har.logic.layers import compile_layers

        layers = compile_layers(diagram or self.diagram, nodes)
        columns = [self.column_offsets[c.concept.name] + outcome for c, outcome in layers.inputs if c.concept]
        return Circuit(layers, columns, len(self.columns), self.learnable_choices)

    def _set_parameters(self, values: Mapping[str, float]) -> None:
        self.clause_store.declarations = [
            item.with_values(values) if isinstance(item, LearnableChoice) else item
            for item in self.clause_store.declarations
        ]

    def _conjoin_evidence(self) -> dict[str, SddNode]:
        """Return the conjunction of each activity with the evidence."""
        diagram = self.diagram
        return {label: diagram.conjoin(diagram.evidence, node) for label, node in self.activity_nodes.items()}

    def _exclude_labels(self, node: SddNode, labels: list[str]) -> SddNode:
        return self.diagram.conjoin(*(~self.activity_nodes[label] for label in labels), node)

    @cached_property
    def _grounded_activities(self) -> tuple[Grounding, dict[Term, NodeKey]]:
        return ground_activities(self.clause_store)


def _unpickle_program(
    text: str, name: str, includes: dict, path: Path, values: dict[str, float], labels: list[str] | None
) -> Program:
    program = Program(replace(parse_source(text, name, includes), path=path)).with_parameters(values)
    return program if labels is None else program.with_states(labels)
