"""Lexical checks of predicate names, values and variables."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher

from problog.logic import Term, is_list, term2list

from neurosym_har.errors import format_suggestion
from neurosym_har.logic.checks.findings import RuleFinding, Severity, make_finding
from neurosym_har.logic.event_counts import get_count_predicates, get_overridden_library_predicates
from neurosym_har.logic.grounding import EVIDENCE_SIGNATURES
from neurosym_har.logic.program import Program
from neurosym_har.logic.query_parser import add_time_library, find_argument_values
from neurosym_har.logic.sandbox import describe_unknown_predicate
from neurosym_har.logic.source import Statement, format_unquoted, iter_calls, iter_subterms
from neurosym_har.logic.states import NON_ACTIVITY_STATES
from neurosym_har.support.names import normalize_name

_ACTIVITY = "activity/2"
# More findings are of no use, and the nearest-name search for each is slow.
_MAX_FINDINGS = 100
# The similarity above which a name is a misspelling of "activity": activty is, active is not.
_MIN_ACTIVITY_SIMILARITY = 0.77
_QUERY_SIGNATURES = ("query/1", *EVIDENCE_SIGNATURES)

# (offending term, severity, message, fix)
_TermIssue = tuple[Term, Severity, str, str]


def check_spelling(program: Program) -> list[RuleFinding]:
    """Run the checks that need no grounding."""
    symbols, findings = _SymbolTable(program), list[RuleFinding]()
    for statement in program.source.statements:
        issues = [*symbols.check_heads(statement), *symbols.check_goals(statement)]
        reported_terms = {str(term) for term, *_ in issues}
        # A singleton variable is often a consequence of another error in the statement.
        if not any(severity == "error" for _, severity, *_ in issues):
            issues += [issue for issue in _check_singletons(statement) if str(issue[0]) not in reported_terms]
        for term, severity, message, fix in issues:
            location = program.source.resolve_location(term.location) or (statement.file, statement.line)
            findings.append(make_finding(program.source, severity, location, message, fix))
        if len(findings) > _MAX_FINDINGS and any(finding.severity == "error" for finding in findings):
            break
    return findings


class _SymbolTable:
    """The predicates of a program and the domain of each of their arguments."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.concepts = {concept.statement.heads[0].signature for concept in program.concepts}
        self.declaration_ids = {id(concept.statement) for concept in program.concepts}
        self.heads: dict[str, list[Term]] = defaultdict(list)
        self.used_names: set[str] = set()
        # Maps (signature, position) to the accepted values, or to None for a network's input.
        self.domains: dict[tuple[str, int], list[str] | None] = {}
        self.rule_signatures: set[str] = set()
        source = program.source
        library_rules = (rule for rule in source.statements if rule.heads and rule.is_from_time_library)
        self.temporal_signatures = {rule.heads[0].signature for rule in library_rules}
        self.temporal_signatures |= (
            get_count_predicates(source)
            | get_overridden_library_predicates(source)
            | get_overridden_library_predicates(program.source)
        )
        for statement in program.source.statements:
            for head in statement.heads:
                self.heads[head.signature].append(head)
                self.rule_signatures |= {head.signature} if statement.body is not None else set()
            parts = [statement.body, *(argument for head in statement.heads for argument in head.args)]
            terms = (term for part in parts for term in iter_subterms(part) if not term.is_var())
            self.used_names |= {format_unquoted(Term(term.functor)) for term in terms}
        for concept in program.concepts:
            head = concept.statement.heads[0]
            _, inputs, *outputs = head.probability.args
            for position, argument in enumerate(head.args):
                if outputs and argument == outputs[0]:
                    previous_values = self.domains.setdefault((head.signature, position), []) or []
                    head_arguments = [other.args[position] for other in self.heads[head.signature]]
                    values = [*_get_list_items(outputs[1]), *(t for t in head_arguments if t.is_ground())]
                    self.domains[head.signature, position] = previous_values + list(map(str, values))
                elif argument.is_var() and argument in _get_list_items(inputs):
                    self.domains[head.signature, position] = None

    def check_goals(self, statement: Statement) -> Iterator[_TermIssue]:
        """Report calls to undefined predicates, and arguments outside their domain."""
        queried_goals = [head.args[0] for head in statement.heads if head.signature in _QUERY_SIGNATURES]
        goals = [goal for part in (statement.body, *queried_goals) for goal in iter_calls(part)]
        occurrences = Counter(str(term) for term in _collect_variables(statement))
        # A variable that occurs only where a value of the same name is accepted is a capitalised value.
        capitalised = Counter(
            str(argument)
            for goal in goals
            for position, argument in enumerate(goal.args)
            if argument.is_var()
            and _find_equivalent_value(argument, self._get_domain(goal.signature, position) or [])
        )
        for goal in goals if statement.heads else []:
            # A file without concepts may be a library that uses activity/2 of the consulting file.
            if not self.program.defines(goal) and (self.concepts or goal.signature != _ACTIVITY):
                if self.program.clause_store.ignores_undefined_predicates:
                    continue
                reason = describe_unknown_predicate(goal.signature, self.program.source)
                cause, _, fix = reason.partition(". ")
                yield goal, "error", f"{cause}.", self._suggest_library(goal) or fix
                continue
            for position, argument in enumerate(goal.args):
                values, name = self._get_domain(goal.signature, position), str(argument)
                if (goal.signature, position) in self.domains and values is None:
                    yield from _check_network_input(statement, goal, argument, occurrences)
                elif not values or name in values:
                    continue
                elif argument.is_var():
                    if capitalised[name] == occurrences[name] and (occurrences[name] == 1 or len(name) > 1):
                        message = f"{name} starts with a capital, so it is a variable and matches any value."
                        yield argument, "error", message, f"Write {_find_equivalent_value(argument, values)}."
                elif argument.is_ground():
                    items = filter(_is_constant, iter_subterms(argument)) if is_list(argument) else [argument]
                    yield from (
                        self._report_value(goal, item, values) for item in items if str(item) not in values
                    )

    def check_heads(self, statement: Statement) -> Iterator[_TermIssue]:
        """Report heads that are misspelt, or that redefine a concept by accident."""
        for head in statement.heads if id(statement) not in self.declaration_ids else ():
            name = format_unquoted(Term(head.functor))
            if head.signature in self.concepts and statement.body is None and not head.args[0].is_ground():
                message = f"this states {head} for every window, but a network predicts {name}."
                yield head, "error", message, "If it belongs to the rule above, end that line with a comma."
            elif head.signature == _ACTIVITY and self.concepts:
                yield from self._check_activity_head(statement, head)
            elif name == "activity" and self.concepts and statement.body is not None:
                if name not in self.used_names and head.signature != _ACTIVITY and head.arity < 2:
                    message = f"{head.signature} defines no activity: that takes a window and a label."
                    yield head, "error", message, "Write activity(X, label)."
            elif name not in self.used_names and statement.body is not None:
                yield from self._check_unused_head(head, name)

    def _suggest_library(self, goal: Term) -> str | None:
        return "Add `:- consult(time).`" if add_time_library(self.program).defines(goal) else None

    def _get_domain(self, signature: str, position: int) -> list[str] | None:
        """Return the values that a concept or window rule accepts at `position`; empty if unrestricted."""
        if (signature, position) not in self.domains:
            heads = self.heads.get(signature, [])
            is_about_windows = (
                self.concepts and signature in self.rule_signatures and heads[0].args[0].is_var()
            )
            is_listed = is_about_windows and all(_is_constant(head.args[position]) for head in heads)
            values = [str(head.args[position]) for head in heads] if is_listed else []
            if values and signature == _ACTIVITY:
                values += NON_ACTIVITY_STATES
            if self.concepts and signature in self.temporal_signatures - {"next_window/2"}:
                values = find_argument_values(self.program, (signature, position))
            self.domains[signature, position] = list(dict.fromkeys(values))
        return self.domains[signature, position]

    def _report_value(self, goal: Term, argument: Term, values: list[str]) -> _TermIssue:
        if equivalent := _find_equivalent_value(argument, values):
            message = f"{argument} is not the same value as {equivalent}, so this never matches."
            return argument, "error", message, f"Write {equivalent}."
        # A helper predicate may be called with a value that has no rule yet.
        is_certain = goal.signature in self.concepts | self.temporal_signatures | {_ACTIVITY}
        message = f"{goal.functor} has no value {argument}."
        fix = format_suggestion(format_unquoted(argument), values)
        return argument, "error" if is_certain else "warning", message, fix

    def _check_activity_head(self, statement: Statement, head: Term) -> Iterator[_TermIssue]:
        window, label = head.args
        occurrences = Counter(str(term) for term in _collect_variables(statement))
        if _is_constant(window):
            message = f"{window} is a constant, so this rule holds for no window."
            yield window, "error", message, "Write a variable first and then the label: activity(X, label)."
        elif label.is_var() and occurrences[str(label)] == 1:
            message = f"the label {label} starts with a capital, so it is a variable."
            yield label, "error", message, f"Write {normalize_name(str(label))}."
        elif _is_constant(label):
            labels = self._get_domain(_ACTIVITY, 1) or [str(label)]
            for earlier in labels[: labels.index(str(label))]:
                earlier_name, name = earlier.strip("'"), format_unquoted(label)
                if normalize_name(earlier_name) == normalize_name(name) and name != earlier_name:
                    yield label, "error", f"{label} and {earlier} are two spellings.", f"Write {earlier}."
                elif _is_transposed_or_doubled(str(label), earlier):
                    message = f"{label} is a separate activity from {earlier}."
                    yield label, "warning", message, f"Did you mean {earlier}?"

    def _check_unused_head(self, head: Term, name: str) -> Iterator[_TermIssue]:
        """Report an uncalled rule only if its name is a likely typo, because queries may use it."""
        message = f"{head.signature} is never called, so this rule has no effect."
        is_labelled = head.arity == 2 and head.args[0].is_var() and _is_constant(head.args[1])
        # "inactivity" is a different word, whereas "activityy" is a typo.
        is_longer_word = "activity" in name and not _is_transposed_or_doubled(name, "activity")
        is_similar = _compute_similarity(name, "activity") > _MIN_ACTIVITY_SIMILARITY
        if self.concepts and is_labelled and is_similar and not is_longer_word:
            yield head, "error", message, "Write activity."
            return
        for other in (heads[0] for heads in self.heads.values() if heads[0].arity == head.arity):
            if str(other.functor) in self.used_names and _is_typo(name, str(other.functor)):
                yield head, "warning", message, f"Did you mean {other.functor}?"


def _check_network_input(
    statement: Statement, goal: Term, argument: Term, occurrences: Counter[str]
) -> Iterator[_TermIssue]:
    """Check that a network's input is a window variable that the rule binds."""
    head = statement.heads[0]
    if head.signature in _QUERY_SIGNATURES or not head.arity or not head.args[0].is_var():
        return
    name, fix = str(argument), f"Write {head.args[0]}."
    if argument.is_var() and (occurrences[name] == 1 or name == "_"):
        yield argument, "error", f"{name} is a singleton variable, so {goal.functor} gets no window.", fix
    elif _is_constant(argument) and (head.signature == _ACTIVITY or name.upper() in occurrences):
        yield argument, "error", f"{name} is a constant, so {goal.functor} does not get the window.", fix


def _check_singletons(statement: Statement) -> Iterator[_TermIssue]:
    """Report singleton variables in rules. In a fact such as `0.1::noise(X).` they are universal."""
    variables = _collect_variables(statement) if statement.body is not None and statement.heads else []
    occurrences = Counter(map(str, variables))
    for variable in variables:
        name = str(variable)
        if occurrences[name] == 1 and not name.startswith("_"):
            message = f"{name} is a singleton variable: it appears only once in this rule."
            fix = f"Correct its spelling, or write _{name} if any value will do."
            yield variable, "warning", message, fix


def _collect_variables(statement: Statement) -> list[Term]:
    parts = [*statement.heads, *(head.probability for head in statement.heads), statement.body]
    return [term for part in parts for term in iter_subterms(part) if term.is_var()]


def _get_list_items(terms: Term) -> list[Term]:
    return term2list(terms, deep=False)


def _is_constant(term: Term) -> bool:
    return not term.is_var() and not term.arity and str(term) != "[]"


def _find_equivalent_value(term: Term, values: list[str]) -> str | None:
    """Return the element of `values` that equals `term`, ignoring quotes and case."""
    normalised = str(term).strip("'\"").casefold()
    return next((value for value in values if value.strip("'\"").casefold() == normalised), None)


def _compute_similarity(first: str, second: str) -> float:
    return 1.0 if sorted(first) == sorted(second) else SequenceMatcher(None, first, second).ratio()


def _is_transposed_or_doubled(first: str, second: str) -> bool:
    """Return whether two letters are transposed (`wlak`) or one is doubled (`wavee`)."""
    if set(first) != set(second) or first == second or any(map(str.isdigit, first)):
        return False
    if len(first) == len(second):
        return sum(a != b for a, b in zip(first, second, strict=True)) == 2 and first[-2] != "_"
    short, long = sorted((first, second), key=len)
    return any(short[: i + 1] + short[i:] == long for i in range(len(short)))


def _is_typo(first: str, second: str) -> bool:
    """Detect a transposed, doubled or deleted letter. A substitution (`arm_l`, `arm_r`) is not a typo."""
    is_one_shorter = len(second) > 4 and len(second) == len(first) + 1
    deletions = (second[:i] + second[i + 1 :] for i, character in enumerate(second) if character.isalpha())
    return _is_transposed_or_doubled(first, second) or (is_one_shorter and first in deletions)
