"""A sandbox for ProbLog's grounding engine: no Python imports, no file access, bounded time and memory."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any, Self

from problog.clausedb import ClauseDB
from problog.engine import DefaultEngine
from problog.engine_stack import BooleanBuiltIn
from problog.errors import GroundingError, ProbLogError
from problog.formula import LogicFormula
from problog.logic import Constant, Term, unquote

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.logic.event_counts import get_count_predicates
from neurosym_har.logic.source import (
    ALLOWED_LIBRARIES,
    RuleError,
    RuleFile,
    get_library_name,
    iter_calls,
    iter_load_targets,
    iter_subterms,
)

DEFAULT_TIMEOUT_S = 5.0
MAX_CALL_DEPTH = 20_000
MAX_CONJUNCT_COUNT = 500_000
MAX_SUBTERM_COUNT = 10_000
MAX_GENERATED_TERMS = 100_000
MAX_INTEGER_BITS = 10_000

_LOADING_BUILTINS = {"consult", "_consult", "use_module", "_use_module", "."}
_PRINTING_BUILTINS = {"write", "writeln", "writenl", "nl", "debugprint", "dbg_printdb", "print_state"}
_ARITHMETIC_BUILTINS = {"is", "<", ">", "=<", ">=", "=:=", "=\\="}
# These start a second engine without limits, catch a limit's error, or belong to ProbLog's debugger.
_BLOCKED_BUILTINS = {"subquery", "subquery_in_scope", "trace", "probabilityX", "try_call"}
# These import a Python module named engine_stack from sys.path, which can include the working directory.
_BLOCKED_BUILTINS |= {"set_state", "reset_state", "check_state", "condition"}
_RECURSION_FIX = "Give each recursive rule a base case."


class SandboxEngine(DefaultEngine):
    """A ProbLog engine that enforces this module's limits. It is unusable after an error."""

    def __init__(self, source: RuleFile) -> None:
        super().__init__()
        self.source = source
        directives = (statement.body for statement in source.statements if not statement.heads)
        if any(Term("unknown", Term("fail")) in iter_calls(directive) for directive in directives):
            self.unknown = self.UNKNOWN_FAIL
        self.timeout_s = float(os.environ.get("NEUROSYM_HAR_GROUNDING_SECONDS", DEFAULT_TIMEOUT_S))
        # CPU time, so that the load on the machine does not affect the limit.
        self._deadline, self._step_count = time.thread_time() + self.timeout_s, 0

    @contextmanager
    def pause_timeout(self) -> Iterator[None]:
        """Exclude from the timeout work that scales with the data and not with the rules."""
        start_time = time.thread_time()
        yield
        self._deadline += time.thread_time() - start_time

    def add_builtin(self, predicate: str, arity: int, function: Callable[..., Any]) -> None:
        if predicate == "unknown":  # unknown/1 is a state predicate here; __init__ handles the directive.
            return
        if predicate in _LOADING_BUILTINS:
            function = BooleanBuiltIn(_make_load_builtin(is_scoped=predicate.startswith("_")))
        elif predicate in _PRINTING_BUILTINS:
            function = BooleanBuiltIn(lambda *_, **__: True)
        elif predicate in _BLOCKED_BUILTINS | _ARITHMETIC_BUILTINS | {"between", "length", "functor"}:
            function = _guard_builtin(predicate, function)
        super().add_builtin(predicate, arity, function)

    def prepare(self, db: Any) -> ClauseDB:
        if isinstance(db, _Database):
            return db
        database = _Database(self.source, self.get_builtins())
        database.add_all(db)
        database.engine = self
        self._process_directives(database)
        database.autoload_lists(statement.term for statement in self.source.statements)
        return database

    def create_context(self, content: Any, *args: Any, **kwargs: Any) -> Any:
        """Enforce the limits. ProbLog calls this method for every call and every answer."""
        self._step_count += 1
        if self._step_count % 32 == 0 and time.thread_time() > self._deadline:
            raise GroundingError(
                f"grounding exceeded the time limit of {self.timeout_s:g} s. {_RECURSION_FIX} "
                "For a large program, increase NEUROSYM_HAR_GROUNDING_SECONDS"
            )
        if self.pointer > MAX_CALL_DEPTH:
            raise GroundingError(f"recursion exceeded the limit of {MAX_CALL_DEPTH} calls. {_RECURSION_FIX}")
        subterms = list(content)
        for subterm in subterms:  # Breadth-first traversal: the list grows during the iteration.
            if isinstance(subterm, Term) and subterm.args:
                subterms += subterm.args
                if len(subterms) > MAX_SUBTERM_COUNT:
                    reason = f"a term exceeded the limit of {MAX_SUBTERM_COUNT} subterms."
                    raise GroundingError(f"{reason} {_RECURSION_FIX}")
        return super().create_context(content, *args, **kwargs)


class BoundedFormula(LogicFormula):
    """A ground program with a size limit, because findall over n probabilistic answers has 2^n results."""

    conjunct_count = 0

    def add_and(self, components: Sequence[int | None], *args: Any, **kwargs: Any) -> int | None:
        self.conjunct_count += len(components)
        if self.conjunct_count > MAX_CONJUNCT_COUNT:
            raise GroundingError(
                f"grounding exceeded the limit of {MAX_CONJUNCT_COUNT} ground goals. "
                f"{_RECURSION_FIX} Count recursively, as the time library does, rather than with findall"
            )
        return super().add_and(components, *args, **kwargs)


class _Database(ClauseDB):
    """A ProbLog clause database that reports error locations as lines of a `RuleFile`."""

    def __init__(self, source: RuleFile, builtins: dict[str, int], parent: ClauseDB | None = None) -> None:
        self.source, self.builtins = source, builtins
        super().__init__(builtins=builtins, parent=parent)

    def extend(self) -> _Database:
        return _Database(self.source, self.builtins, self)

    def __iadd__(self, clause: Term) -> Self:
        super().__iadd__(clause)
        self.autoload_lists([clause])
        return self

    def autoload_lists(self, terms: Iterable[Term]) -> None:
        """Load `library(lists)` as DeepProbLog does, but only if `terms` use it, since parsing it is slow."""
        names = {signature.partition("/")[0] for signature in read_list_signatures()}
        if any(subterm.functor in names for term in terms for subterm in iter_subterms(term)):
            self.use_module(Term("library", Term("lists")), None)

    def lineno(self, char: object, force_filename: bool = False) -> tuple[str, int, int] | None:
        location = self.source.resolve_location(char)
        return (*location, 0) if location else None


@cache
def read_list_signatures() -> frozenset[str]:
    """Return the predicates that `library(lists)` exports, such as `member/2`."""
    module_directive = files("problog").joinpath("library/lists.pl").read_text().partition(":- module(")[2]
    return frozenset(re.findall(r"\w+/\d+", module_directive.partition("]")[0]))


@contextmanager
def translate_problog_errors(source: RuleFile) -> Iterator[None]:
    """Convert any exception that ProbLog raises to a `RuleError`."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except ProbLogError as error:
        has_location = isinstance(error.location, tuple) and len(error.location) == 3
        file, line, _ = error.location if has_location else (None, None, None)
        raise RuleError(file or source.name, line, _describe_problog_error(error, source)) from None
    except RecursionError:
        raise RuleError(source.name, None, "a rule is too long or too deeply nested. Split it.") from None
    except Exception as error:  # ProbLog's builtins raise plain Python exceptions for invalid arguments.
        reason = "a built-in predicate received an invalid argument. Check the numbers and lists."
        raise RuleError(source.name, None, reason) from error


def describe_unknown_predicate(signature: str, source: RuleFile) -> str:
    """Return the cause and fix for a call to `name/arity` that no statement defines."""
    signatures = [head.signature for statement in source.statements for head in statement.heads]
    signatures += sorted(get_count_predicates(source))
    return f"{signature} is not defined. {format_suggestion(signature, signatures)}"


def check_arithmetic(term: Term) -> None:
    """Reject an expression whose value would exhaust memory, before it is evaluated."""
    if not isinstance(term, Term) or not term.arity:
        return
    for argument in term.args:
        check_arithmetic(argument)
    operator = unquote(str(term.functor))
    if operator in ("**", "^", "<<", "*", "+") and term.arity == 2 and term.is_ground():
        left, right = (argument.compute_value() for argument in term.args)
        if isinstance(left, str) or isinstance(right, str):
            raise GroundingError(f"{term} has a string operand. Use numbers")
        if isinstance(left, int) and isinstance(right, int):
            size = left.bit_length()
            bits = {"*": size + right.bit_length(), "+": size, "<<": size + right}.get(operator, size * right)
            if bits > MAX_INTEGER_BITS and abs(left) + (operator == "<<") > 1:
                raise GroundingError(f"an integer exceeded the limit of {MAX_INTEGER_BITS} bits. Reduce it")


def _describe_problog_error(error: ProbLogError, source: RuleFile) -> str:
    match type(error).__name__:
        case "UnknownClause":
            return describe_unknown_predicate(error.base_message.partition("'")[2].removesuffix("'"), source)
        case "NonGroundProbabilisticClause":
            return "a neural or probabilistic rule is called with an unbound variable. Check its callers."
        case "CallModeError":
            return (
                f"{error.base_message.split("'")[1]} received an unbound variable or a value of the wrong "
                "type. Bind every number of windows and every limit to an integer before it is used."
            )
        case "NonGroundQuery":
            return "an answer leaves a variable unbound. Use it in every alternative, or write _."
        case "NegativeCycle":
            return "this rule depends on its own negation. Negate a helper predicate instead."
    return error.base_message.rstrip(".") + "."


def _make_load_builtin(is_scoped: bool) -> Callable[..., bool]:
    """Make a builtin that loads only `ALLOWED_LIBRARIES`. Consulted files are already in the program."""

    def load_library(*args: Any, database: ClauseDB, engine: SandboxEngine, **_: Any) -> bool:
        scope, target, *predicates = args if is_scoped else (None, *args)
        if get_library_name(target) in ALLOWED_LIBRARIES:
            scope_name = None if str(scope) == "None" else str(scope)
            database.use_module(target, predicates[0] if predicates else None, my_scope=scope_name)
        elif not any(target in iter_load_targets(statement) for statement in engine.source.statements):
            raise GroundingError(f"a rule may not load {target}. Use `:- consult(file).` for a rule file")
        return True

    return load_library


def _guard_builtin(predicate: str, builtin: Callable[..., Any]) -> Callable[..., Any]:
    def call_builtin(*args: Any, **kwargs: Any) -> Any:
        if predicate in _BLOCKED_BUILTINS:
            raise GroundingError(f"{predicate} is not available in rule files. Remove the call")
        integers = [arg.value if isinstance(arg, Constant) and arg.is_integer() else None for arg in args]
        term_count = 0
        match predicate, integers:
            case "between", [int(low), int(high), None]:
                term_count = high - low
            case ("length", [_, int(size)]) | ("functor", [_, _, int(size)]):
                term_count = size
        if term_count > MAX_GENERATED_TERMS:
            raise GroundingError(f"{predicate} exceeds the limit of {MAX_GENERATED_TERMS} terms. Use fewer")
        if predicate in _ARITHMETIC_BUILTINS:
            for argument in args:
                check_arithmetic(argument)
        return builtin(*args, **kwargs)

    return call_builtin
