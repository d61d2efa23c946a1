"""The trainable parts of a program: neural predicates, `nn(...)`, and learnable probabilities, `t(p)`."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from problog.errors import GroundingError
from problog.logic import AnnotatedDisjunction, Constant, Not, Term, is_list, term2list

from neurosym_har.errors import InputError
from neurosym_har.logic.sandbox import check_arithmetic
from neurosym_har.logic.source import Statement, format_unquoted

# The floating-point error within which probabilities such as 0.1, 0.2 and 0.7 count as summing to 1.
SUM_TOLERANCE = 1e-14
# The weight `_declared(index, outcome, inputs)` marks an atom as an outcome of `declarations[index]`.
DECLARATION_FUNCTOR = "_declared"


@dataclass(frozen=True)
class Concept:
    """A neural predicate: a categorical variable whose distribution a network predicts.

    Attributes:
        name: The predicate's name, followed by its constant arguments if concepts share the predicate.
        network: The network's name in the `nn(...)` declaration.
        values: The mutually exclusive values; `("true", "false")` for `nn/2`.
        line: The 1-based line number of the declaration.
        statement: The declaration.
    """

    name: str
    network: str
    values: tuple[str, ...]
    line: int
    statement: Statement = field(default=None, compare=False, repr=False)  # type: ignore[assignment]

    @property
    def window_variable(self) -> Term | None:
        """The network's input variable, or None unless that variable is its only input."""
        inputs = term2list(self.statement.heads[0].probability.args[1], deep=False)
        return inputs[0] if len(inputs) == 1 and inputs[0].is_var() else None

    def get_value_goals(self) -> dict[str, Term]:
        """Build the goal that tests each value.

        Returns:
            A map from each of `values` to its goal, in the variables of the declaration.
        """
        head = self.statement.heads[0]
        atom = head.with_probability()
        if head.probability.arity == 2:
            return {"true": atom, "false": Not("\\+", atom)}
        _, _, output, domain = head.probability.args
        return {format_unquoted(t): atom.apply_term({output: t}) for t in term2list(domain, deep=False)}


@dataclass(frozen=True)
class LearnableChoice:
    """The distribution over the heads of a statement with `t(p)`, followed by "no head" if that is possible.

    Attributes:
        names: The parameter name of each outcome; None for a fixed head and for "no head".
        probabilities: The current probability of each outcome.
        free_indices: The outcomes that share the probability mass which the fixed heads leave.
    """

    names: tuple[str | None, ...]
    probabilities: tuple[float, ...]
    free_indices: tuple[int, ...]

    def with_values(self, values: Mapping[str, float]) -> LearnableChoice:
        """Return a copy with learned `values`, or self if one is missing or the sum would not be 1."""
        if not all(name in values for name in self.names if name):
            return self
        updated = [values[name] if name else self.probabilities[i] for i, name in enumerate(self.names)]
        if not all(isinstance(value, int | float) and 0 <= value <= 1 for value in updated):
            raise InputError(f"Learned probabilities must be numbers from 0 to 1; got {updated}.")
        if self.names[self.free_indices[-1]] is None:
            updated[-1] = max(1 - math.fsum(updated[:-1]), 0.0)
        is_normalised = math.isclose(sum(updated), 1, abs_tol=1e-6)
        return replace(self, probabilities=tuple(updated)) if is_normalised else self


Declaration = Concept | LearnableChoice


def extract_declarations(statements: list[Statement]) -> tuple[list[Term], list[Declaration]]:
    """Return one plain ProbLog clause per statement, and the declarations that their weights index."""
    clauses, declarations = [], list[Declaration]()
    concept_counts = Counter(s.heads[0].functor for s in statements if _has_annotation(s, "nn"))
    concept_names, parameter_counts = set(), Counter[str]()
    for statement in statements:
        declaration: Declaration
        if len(statement.heads) > 1 and any(head.probability is None for head in statement.heads):
            raise statement.make_error("each of several heads needs a probability. Or write one rule each.")
        if _has_annotation(statement, "nn"):
            declaration, heads = _parse_concept(statement, concept_counts[statement.heads[0].functor] > 1)
            inputs = statement.heads[0].probability.args[1]
            if declaration.name in concept_names:
                raise statement.make_error(f"{declaration.name} is declared twice. Remove or rename one.")
            concept_names.add(declaration.name)
        elif _has_annotation(statement, "t"):
            declaration = _parse_learnable_choice(statement, parameter_counts)
            heads, inputs = list(statement.heads), Term("[]")
        else:
            weights = [head.probability for head in statement.heads if head.probability is not None]
            probabilities = [evaluate_probability(w, statement) for w in weights if w.is_ground()]
            compute_remainder(probabilities, statement)
            clauses.append(statement.term)
            continue
        marker, index = Term(DECLARATION_FUNCTOR), Constant(len(declarations))
        heads = [head.with_probability(marker(index, Constant(i), inputs)) for i, head in enumerate(heads)]
        clauses.append(AnnotatedDisjunction(heads, statement.body or Term("true")))
        declarations.append(declaration)
    return clauses, declarations


def evaluate_number(term: Term) -> float:
    """Evaluate an arithmetic term such as `0.3` or `1/3`; NaN for any other term."""
    try:
        check_arithmetic(term)
        return float(term)
    except Exception:  # For a non-numeric term ProbLog raises its own or built-in exceptions.
        return math.nan


def evaluate_probability(term: Term, statement: Statement | None = None) -> float:
    """Evaluate an arithmetic term whose value must be in [0, 1]."""
    if not 0 <= (value := evaluate_number(term)) <= 1:
        raise _make_error(f"{term} is not a probability. Write a number from 0 to 1, such as 0.9.", statement)
    return value


def compute_remainder(probabilities: list[float], statement: Statement | None = None) -> float:
    """Return the probability that none of several exclusive heads holds; raise if their sum exceeds 1."""
    if (remainder := 1 - math.fsum(probabilities)) < -1e-9:
        raise _make_error(f"the probabilities add up to {1 - remainder:.10g}. Lower the sum to 1.", statement)
    return remainder if remainder > SUM_TOLERANCE else 0.0


def _make_error(reason: str, statement: Statement | None) -> Exception:
    return statement.make_error(reason) if statement else GroundingError(reason)


def _has_annotation(statement: Statement, functor: str) -> bool:
    return any(getattr(head.probability, "functor", None) == functor for head in statement.heads)


def _parse_concept(statement: Statement, is_shared_predicate: bool) -> tuple[Concept, list[Term]]:
    """Return the declared concept, and the head that each of its values makes true."""
    head, *other_heads = statement.heads
    atom, make_error = head.with_probability(), statement.make_error
    values: tuple[str, ...]
    match () if other_heads else head.probability.args:
        case (network, inputs) if _is_proper_list(inputs):
            heads, values = [head], ("true", "false")
        case (network, inputs, output, domain) if _is_proper_list(inputs) and _is_proper_list(domain):
            if not output.is_var() or output not in atom.variables():
                raise make_error(f"the output {output} must be a variable of {head.functor}(...).")
            terms = term2list(domain, deep=False)
            for term in terms:
                if not term.is_ground():
                    raise make_error(f"the value {term} is a variable. Write {str(term).lower()}.")
            heads = [atom.apply_term({output: term}) for term in terms]
            values = tuple(map(format_unquoted, terms))
        case _:
            raise make_error(
                "declare a concept as nn(network, [X], Y, [yes, no]) :: name(X, Y), "
                "or as nn(network, [X]) :: name(X)."
            )
    if duplicates := [value for value, count in Counter(values).items() if count > 1]:
        raise make_error(f"the value {duplicates[0]} is listed twice. Remove one.")
    unbound_inputs = [variable for variable in inputs.variables() if variable not in atom.variables()]
    if unbound_inputs and statement.body is None:
        raise make_error(f"the input {unbound_inputs[0]} is not in {head.functor}(...). Add it there.")
    # moves(X, arm, Y) and moves(X, leg, Y) are two concepts: moves_arm and moves_leg.
    constants = [argument for argument in head.args if is_shared_predicate and argument.is_ground()]
    name = "_".join(map(format_unquoted, [Term(head.functor), *constants]))
    return Concept(name, format_unquoted(network), values, statement.line, statement), heads


def _is_proper_list(term: Term) -> bool:
    """Whether `term` is a non-empty list whose tail is not a variable."""
    tail = term
    while is_list(tail):
        tail = tail.args[1]
    return is_list(term) and tail == Term("[]")


def _parse_learnable_choice(statement: Statement, name_counts: Counter[str]) -> LearnableChoice:
    """Parse a statement with `t(p)`. `name_counts` is updated, to number the parameters of repeated rules."""
    names: list[str | None] = []
    initial_values: list[float | None] = []
    for head in statement.heads:
        weight, name = head.probability, None
        if weight.functor == "t" and weight.args:
            # The name is the text of the rule, so that a learned value survives edits to other rules.
            name = f"{head.with_probability()}" + (f" :- {statement.body}" if statement.body else "")
            name_counts[name] += 1
            name += f" ({name_counts[name]})" if name_counts[name] > 1 else ""
            weight = weight.args[0]
        names.append(name)
        initial_values.append(None if name and weight.is_var() else evaluate_probability(weight, statement))
    free_mass = compute_remainder([value for value in initial_values if value is not None], statement)
    default_value = free_mass / max(initial_values.count(None) + (len(initial_values) == 1), 1)
    values = [default_value if value is None else value for value in initial_values]
    free_indices = [i for i, name in enumerate(names) if name]
    remainder = compute_remainder(values, statement)
    if remainder or len(values) == 1:  # "No head" is an outcome too.
        return LearnableChoice((*names, None), (*values, remainder), (*free_indices, len(values)))
    return LearnableChoice(tuple(names), tuple(values), tuple(free_indices))
