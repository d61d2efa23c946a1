"""The ProbLog clause database of a rule file, including the generated clauses, and its engine."""

from collections.abc import Callable, Sequence
from typing import Any

from problog.engine_stack import SimpleProbabilisticBuiltIn
from problog.errors import GroundingError
from problog.logic import Clause, Term, Var, is_ground, unquote

from neurosym_har.logic.annotations import (
    ANNOTATION_FUNCTOR,
    AnnotationLookup,
    get_annotation_clauses,
    make_annotation_builtin,
)
from neurosym_har.logic.declarations import Concept, extract_declarations
from neurosym_har.logic.event_counts import (
    COUNT_FUNCTOR,
    CountRangeLookup,
    get_count_predicates,
    get_overridden_library_predicates,
    make_count_builtin,
    make_event_clauses,
)
from neurosym_har.logic.sandbox import (
    BoundedFormula,
    SandboxEngine,
    read_list_signatures,
    translate_problog_errors,
)
from neurosym_har.logic.source import RuleFile
from neurosym_har.logic.states import States, make_state_clauses

# Identifies a node of ProbLog's formula: 0 is true, None is false, and a negative key is a negation.
NodeKey = int | None
# Maps a window to (next window, whether that is certain to exist), or to None if there is no next window.
SuccessorLookup = Callable[[Term], tuple[Term, bool] | None]

EXISTS_FUNCTOR = "_exists"
_NEXT_WINDOW_CLAUSE = Clause(Term("next_window", Var("X"), Var("Y")), Term("_next", Var("X"), Var("Y")))


class ClauseStore:
    """The clause database of a rule file. Groundings read it and never modify it.

    Attributes:
        statements: The file's statements, followed by the declaration of `states` if there are any.
        concepts: The concepts that `statements` declare, including the state.
        event_signatures: The predicates that count events, overriding any definition in the time library.
        ignores_undefined_predicates: Whether calling an undefined predicate fails instead of raising.
    """

    def __init__(self, source: RuleFile, states: States | None = None) -> None:
        self.source, self.states = source, states
        self.statements = source.statements + (states.make_declarations(source.name) if states else [])
        engine = create_engine(source)
        if redefined_builtins := source.find_heads(*source.signatures.intersection(engine.get_builtins())):
            head, statement = redefined_builtins[0]
            raise statement.make_error(f"{head.signature} is built into ProbLog. Choose another name.")
        with translate_problog_errors(source):
            clauses, self.declarations = extract_declarations(self.statements)
            self.concepts = [item for item in self.declarations if isinstance(item, Concept)]
            self.event_signatures = get_count_predicates(source) if self.concepts else set()
            self.event_signatures |= get_overridden_library_predicates(source) if states else set()
            self.database = engine.prepare(self.add_generated_clauses(clauses))
        self.ignores_undefined_predicates = engine.unknown == engine.UNKNOWN_FAIL

    def add_generated_clauses(self, clauses: Sequence[Term]) -> list[Term]:
        """Extend `clauses`, one per statement, with those for states, events and the data's facts."""
        if self.states:
            clauses_by_statement = {
                statement: clause
                for statement, clause in zip(self.statements, clauses, strict=True)
                if not any(head.signature in self.event_signatures for head in statement.heads)
            }
            clauses = [*self.states.rewrite_clauses(clauses_by_statement, self.concepts)]
        labels = self.states.labels if self.states else {}
        event_clauses = make_event_clauses(self.event_signatures, labels) if self.event_signatures else []
        data_clauses = [*get_annotation_clauses(self.source).values(), _NEXT_WINDOW_CLAUSE]
        return [*clauses, *make_state_clauses(self.source, self.states), *event_clauses, *data_clauses]

    def is_defined(self, goal: Term) -> bool:
        """Whether a statement, a loaded library or a ProbLog builtin defines the predicate of `goal`."""
        index = self.database.find(goal)
        is_builtin = self.database.get_builtin(goal.signature) is not None
        is_builtin |= goal.signature in read_list_signatures()
        return is_builtin or (index is not None and bool(self.database.get_node(index)))


def create_engine(
    source: RuleFile,
    get_successor: SuccessorLookup | None = None,
    get_range: CountRangeLookup | None = None,
    get_annotations: AnnotationLookup | None = None,
) -> SandboxEngine:
    """Create a sandboxed engine with the builtins for `next_window/2`, event counts and annotations."""

    def find_next_window(window: Term, output: Term, target: BoundedFormula, **_: Any) -> list[Any]:
        if get_successor is None:
            return []
        if not is_ground(window):
            raise GroundingError("next_window(X, Y) computes Y from X, but X is unbound. Bind X first")
        successor, is_certain = get_successor(window) or (None, False)
        if successor is None or (is_ground(output) and output != successor):
            return []
        weight = Term(EXISTS_FUNCTOR, successor)
        key = target.TRUE if is_certain else target.add_atom((EXISTS_FUNCTOR, successor), weight)
        return [((window, successor), key)]

    engine = SandboxEngine(source)
    engine.add_builtin("_next", 2, SimpleProbabilisticBuiltIn(find_next_window))
    count_builtin = engine.pause_timeout()(make_count_builtin(get_range))
    engine.add_builtin(unquote(COUNT_FUNCTOR), 5, SimpleProbabilisticBuiltIn(count_builtin))
    annotation_builtin = engine.pause_timeout()(make_annotation_builtin(get_annotations))
    engine.add_builtin(ANNOTATION_FUNCTOR, 4, SimpleProbabilisticBuiltIn(annotation_builtin))
    return engine
