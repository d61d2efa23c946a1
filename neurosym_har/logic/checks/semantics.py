"""Checks on the compiled program: satisfiability, overlaps, gaps and temporal constraints."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import chain, product

from problog.logic import Term, is_list
from pysdd.sdd import SddNode

from neurosym_har.errors import format_short_list, format_suggestion
from neurosym_har.logic.checks.findings import RuleFinding, Severity, make_finding
from neurosym_har.logic.diagram import Diagram, find_relevant_concepts, project_onto_concepts
from neurosym_har.logic.events.constraints import (
    FOLLOWS,
    MAX_DURATION,
    MIN_DURATION,
    TemporalConstraints,
    find_constraint_statements,
    find_definitions,
    read_constraints,
)
from neurosym_har.logic.program import Program
from neurosym_har.logic.source import RuleError, Statement, format_unquoted, iter_calls, iter_subterms
from neurosym_har.logic.states import NON_ACTIVITY_STATES, get_state_predicates
from neurosym_har.support.names import format_atom, normalize_name

_GLOBAL_INTENTS = ("gaps", "overlaps")
_INTENT_USAGE = (*_GLOBAL_INTENTS, "overlap(a, b)", "start(a)", "end(a)")
_MAX_SEARCH_STEPS = 300
_CONSTRAINT_USAGE = {
    FOLLOWS: "follows(first, next)",
    MIN_DURATION: "min_duration(activity, seconds)",
    MAX_DURATION: "max_duration(activity, seconds)",
}

# (offending statement, severity, message, fix)
_Issue = tuple[Statement, Severity, str, str]


def check_semantics(program: Program) -> list[RuleFinding]:
    """Run the checks that need the ground program. Raises `RuleError` if grounding fails."""
    grounding = program.create_grounding()
    for (goal,) in grounding.find_solutions("query", 1):
        if isinstance(goal, Term):
            grounding.ground_instances(goal)
    Diagram(grounding)
    is_classifier = bool(program.concepts) and bool(find_definitions(program, "activity/2"))
    issues = [*_check_unused_concepts(program, is_classifier)]
    if is_classifier:
        issues += [*_check_satisfiability(program), *_check_intents(program)]
        if not any(severity == "error" for _, severity, *_ in issues):
            issues += [*_check_overlaps(program), *_check_gaps(program), *_check_constraints(program)]
    return [
        make_finding(program.source, severity, (statement.file, statement.line), message, fix)
        for statement, severity, message, fix in issues
    ]


def _check_unused_concepts(program: Program, is_classifier: bool) -> Iterator[_Issue]:
    nodes = program.activity_nodes.values() if is_classifier else ()
    relevant = find_relevant_concepts(program.diagram, *nodes) if is_classifier else set()
    trainable = {concept.network for concept in program.concepts if concept.name in relevant}
    bodies = (statement.body for statement in program.source.statements)
    used_functors = {term.functor for body in bodies for term in iter_subterms(body)}
    for concept in program.concepts:
        if concept.statement.heads[0].functor not in used_functors:
            message = f"the concept {concept.name} is unused: no rule calls it."
        elif is_classifier and concept.network not in trainable:
            message = f"the concept {concept.name} is unused: no activity depends on it, so it cannot learn."
        else:
            continue
        yield concept.statement, "warning", message, "Use it in the rule of an activity, or remove it."


def _check_satisfiability(program: Program) -> Iterator[_Issue]:
    diagram = program.diagram
    for label, node in program.activity_nodes.items():
        if diagram.conjoin(diagram.evidence, node).is_false():
            rule = _find_activity_rule(program, label)
            cause = _describe_contradiction(program, rule)
            yield rule, "error", f"{label} can never hold: {cause}.", "Correct or remove a condition."


def _describe_contradiction(program: Program, rule: Statement) -> str:
    """Detect the common contradictions: a required idle or unknown state, or two values of one concept."""
    for goal in iter_calls(rule.body):
        if goal.signature in (f"{name}/1" for name in get_state_predicates(program.source)):
            return f"no activity holds in a window that is {goal.functor}"
    concept_signatures = {concept.statement.heads[0].signature for concept in program.concepts}
    first_calls: dict[object, Term] = {}
    for goal in (goal for goal in iter_calls(rule.body) if goal.signature in concept_signatures):
        first_call = first_calls.setdefault((goal.signature, goal.args[:-1]), goal)
        if first_call != goal:
            return f"it requires both {first_call} and {goal}"
    return "its conditions contradict each other or the evidence"


def _check_overlaps(program: Program) -> Iterator[_Issue]:
    intents = _get_intents(program)
    if any(format_unquoted(intent) == "overlaps" for intent in intents):
        return
    pairs = (intent.args for intent in intents if intent.signature == "overlap/2")
    intended_pairs = {
        frozenset("_" if term.is_var() else normalize_name(format_unquoted(term)) for term in pair)
        for pair in pairs
    }

    def is_intended(first: str, second: str) -> bool:
        patterns = product((normalize_name(first), "_"), (normalize_name(second), "_"))
        return any(frozenset(pattern) in intended_pairs for pattern in patterns)

    nodes, visited = program.activity_nodes, set()
    for label, overlapping in program.find_overlaps().items():
        visited.add(label)
        conflicts = [other for other in overlapping if other in visited and not is_intended(label, other)]
        if conflicts:
            overlap = program.diagram.conjoin(program.diagram.evidence, nodes[label], nodes[conflicts[0]])
            message = (
                f"{label} overlaps {format_short_list(conflicts)}: {label} and {conflicts[0]} both hold "
                f"{_format_example(program, overlap)}, so the probabilities can sum to more than 1."
            )
            partner = format_atom(conflicts[0]) if len(conflicts) == 1 else "_"
            intent = f"overlap({format_atom(label)}, {partner})"
            fix = f"Add a condition that distinguishes them, or state `intended({intent}).`"
            yield _find_activity_rule(program, label), "warning", message, fix


def _check_gaps(program: Program) -> Iterator[_Issue]:
    if any(format_unquoted(intent) == "gaps" for intent in _get_intents(program)):
        return
    diagram = program.diagram
    evidence = diagram.evidence
    covered = (project_onto_concepts(diagram, evidence & node) for node in program.activity_nodes.values())
    conditions = [project_onto_concepts(diagram, evidence), *(~node for node in covered)]
    gap = _search_common_assignment(program, conditions)
    if gap.is_false():
        gap = diagram.conjoin(*conditions)
    if not gap.is_false():
        message = f"the activities leave a gap: no activity holds {_format_example(program, gap)}."
        fix = 'Add a rule for that case, or state `intended(gaps).` to accept the answer "no activity".'
        yield find_definitions(program, "activity/2")[0], "warning", message, fix


def _search_common_assignment(program: Program, nodes: list[SddNode]) -> SddNode:
    """Search depth-first for a partial assignment that satisfies all `nodes`; false if none is found.

    This avoids their conjunction, whose SDD can be huge. It branches on the node with the fewest models.
    """
    diagram, domains = program.diagram, {concept.name: concept.values for concept in program.concepts}
    stack = [(diagram.true, nodes)]
    for _ in range(_MAX_SEARCH_STEPS):
        if not stack:
            break
        assignment, remaining = stack.pop()
        remaining = [node for node in remaining if assignment & node != assignment]
        if not remaining:
            return assignment
        narrowest = min((assignment & node for node in remaining), key=SddNode.global_model_count)
        if not narrowest.is_false():
            assigned = diagram.find_satisfying_assignment(assignment)
            counterexample = diagram.find_satisfying_assignment(assignment & ~narrowest)
            name = next(name for name in counterexample if name not in assigned)
            branches = [assignment & diagram.get_value_node(name, value) for value in domains[name]]
            branches.sort(key=lambda branch: (branch & narrowest).global_model_count())
            stack += [(branch, remaining) for branch in branches]
    return diagram.false


def _check_intents(program: Program) -> Iterator[_Issue]:
    """Report `intended/1` facts that would have no effect."""
    for statement in program.source.statements:
        for intent in (head.args[0] for head in statement.heads if head.signature == "intended/1"):
            if intent.signature in ("overlap/2", "start/1", "end/1"):
                for name in (format_unquoted(argument) for argument in intent.args if not argument.is_var()):
                    if normalize_name(name) not in map(normalize_name, program.activities):
                        fix = format_suggestion(name, program.activities)
                        yield statement, "warning", f"there is no activity {name}.", fix
            elif format_unquoted(intent) not in _GLOBAL_INTENTS and statement.body is None:
                fix = format_suggestion(format_unquoted(intent), _INTENT_USAGE)
                yield statement, "warning", f"{intent} is not a valid argument of intended/1.", fix


def _format_example(program: Program, node: SddNode) -> str:
    values = program.diagram.find_satisfying_assignment(project_onto_concepts(program.diagram, node))
    assignments = [f"{c.name} = {values[c.name]}" for c in program.concepts if c.name in values]
    return f"when {', '.join(assignments)}" if assignments else "for all concept values"


def _check_constraints(program: Program) -> list[_Issue]:
    """Check names first, then consistency. Raises `RuleError` if a constraint is probabilistic."""
    issues = [*_check_constraint_predicates(program), *_check_constraint_activities(program)]
    if issues:
        return issues
    constraints = read_constraints(program)
    checks = _check_duration_limits, _check_reachability, _check_unconstrained_activities
    return [issue for check in checks for issue in check(program, constraints)]


def _check_constraint_predicates(program: Program) -> Iterator[_Issue]:
    """Report uncalled facts about an activity whose predicate resembles a constraint predicate."""
    statements = program.source.statements
    used_signatures = {goal.signature for statement in statements for goal in iter_calls(statement.body)}
    used_signatures |= {f"{name}/2" for name in _CONSTRAINT_USAGE}
    for statement in statements:
        for head in (head for head in statement.heads if head.signature not in used_signatures):
            close_matches = get_close_matches(str(head.functor), _CONSTRAINT_USAGE, n=1, cutoff=0.75)
            if close_matches and any(format_unquoted(term) in program.label_terms for term in head.args):
                message = f"{head.signature} is never called, so this has no effect."
                yield statement, "warning", message, f"Write {_CONSTRAINT_USAGE[close_matches[0]]}."


def _check_constraint_activities(program: Program) -> Iterator[_Issue]:
    valid_names = [*map(str, chain(*program.label_terms.values())), *NON_ACTIVITY_STATES]
    for predicate in _CONSTRAINT_USAGE:
        for statement in find_constraint_statements(program, predicate):
            for name in _find_activity_arguments(program, statement):
                if is_list(name):
                    yield statement, "error", f"{name} is a list.", "Write one fact for each activity."
                elif not name.is_var() and str(name) not in valid_names:
                    fix = format_suggestion(format_unquoted(name), valid_names)
                    yield statement, "error", f"there is no activity {name}.", fix
                elif name.is_var() and statement.body is None and str(name).casefold() in valid_names:
                    message = f"{name} starts with a capital, so it is a variable and means any activity."
                    yield statement, "error", message, f"Write {str(name).casefold()}."


def _find_activity_arguments(program: Program, statement: Statement) -> list[Term]:
    """Return the activity arguments of the head, and the values that the body binds to them."""
    head = statement.heads[0]
    names = list(head.args[: 2 if head.functor == FOLLOWS else 1])
    variables = [name for name in names if name.is_var()]
    if statement.body and variables:
        # A body that only tests its variables, such as A \= walk, binds none.
        with suppress(RuleError):
            names += chain(*program.create_grounding().ground_bindings(statement.body, variables))
    return names


def _check_duration_limits(program: Program, constraints: TemporalConstraints) -> Iterator[_Issue]:
    for activity in constraints.max_duration_s:
        minimum_s, maximum_s = constraints.get_duration_limits_s([activity])
        if minimum_s > maximum_s:
            message = f"{activity} cannot last at least {minimum_s:g} s and at most {maximum_s:g} s."
            statement = _find_statement(program, MAX_DURATION, activity)
            yield statement, "error", message, "Correct min_duration or max_duration."


def _check_reachability(program: Program, constraints: TemporalConstraints) -> Iterator[_Issue]:
    """Report source components of the transition graph, and activities without a successor."""
    reachable = {a: _find_reachable(constraints, a) for a in sorted(constraints.constrained_activities)}
    # The strongly connected components (SCCs), and those without an incoming edge.
    sccs = {frozenset(b for b in reachable[a] if a in reachable[b]) for a in reachable}
    sources = [scc for scc in sccs if not any(scc & reachable[a] for a in reachable if a not in scc)]
    sources.sort(key=lambda scc: (len(scc), sorted(scc)))
    # Recordings must start in some source component; assume the largest, if it is a cycle.
    for scc in sources[:-1] if sources and len(sources[-1]) > 1 else sources:
        first, *_ = names = sorted(scc)
        if not scc & _get_intended(program, "start"):
            message = f"{format_short_list(names)} is unreachable: no other activity leads to it."
            fix = f"Add a fact follows(..., {first}), or state `intended(start({first})).`"
            yield _find_statement(program, FOLLOWS, first), "warning", message, fix
    dead_ends = reachable.keys() - {first for first, _ in constraints.follows}
    for activity in dead_ends - _get_intended(program, "end"):
        fix = f"Add a fact follows({activity}, ...), or state `intended(end({activity})).`"
        yield _find_statement(program, FOLLOWS, activity), "warning", f"nothing can follow {activity}.", fix


def _check_unconstrained_activities(program: Program, constraints: TemporalConstraints) -> Iterator[_Issue]:
    for activity, others in program.find_overlaps().items() if constraints.follows else ():
        if constraints.constrained_activities.isdisjoint([activity, *others]):
            message = f"{activity} is unreachable by follows, so the timeline allows it at any time."
            fix = f"Add its transitions, or state `follows(_, {activity}). follows({activity}, _).`"
            yield _find_activity_rule(program, activity), "warning", message, fix


def _find_reachable(constraints: TemporalConstraints, start: str) -> set[str]:
    visited = {start}
    while frontier := {b for a, b in constraints.follows if a in visited} - visited:
        visited |= frontier
    return visited


def _get_intended(program: Program, kind: str) -> set[str]:
    return {format_unquoted(term.args[0]) for term in _get_intents(program) if term.signature == f"{kind}/1"}


def _find_statement(program: Program, predicate: str, activity: str) -> Statement:
    """Return the first statement of `predicate` that mentions `activity`, or else its first statement."""
    statements = find_constraint_statements(program, predicate)
    matches = (rule for rule in statements if activity in map(format_unquoted, rule.heads[0].args))
    return next(matches, statements[0])


def _get_intents(program: Program) -> list[Term]:
    """Return the argument of each `intended/1` head."""
    heads = (head for statement in program.source.statements for head in statement.heads)
    return [head.args[0] for head in heads if head.signature == "intended/1"]


def _find_activity_rule(program: Program, label: str) -> Statement:
    """Return the first rule with the constant `label`, or else the first with a variable label."""
    rules = find_definitions(program, "activity/2")
    labelled = [(head.args[1], rule) for rule in rules for head in rule.heads if head.arity == 2]
    return min(labelled, key=lambda pair: (format_unquoted(pair[0]) != label, pair[0].is_ground()))[1]
