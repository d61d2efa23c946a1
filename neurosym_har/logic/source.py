"""Parsing of a rule file and the files that it consults into statements with line numbers."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path

from problog.errors import ProbLogError
from problog.logic import And, AnnotatedDisjunction, Clause, Not, Or, Term, is_list, term2list, unquote
from problog.program import PrologString

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.support.files import MEGABYTE, PROGRAMS_DIRECTORY, StrPath, read_text

MAX_RULE_FILE_BYTES = MEGABYTE
MAX_STATEMENT_CHARACTERS = 20_000
MAX_INCLUDE_COUNT = 100
# ProbLog's other libraries access files, modify the running program or build unbounded strings.
ALLOWED_LIBRARIES = ("aggregate", "apply", "builtin", "control", "cut", "lists")

_LOADER_SIGNATURES = ("consult/1", "use_module/1", "use_module/2")
# For each meta-predicate, the indices of the arguments that are goals.
_GOAL_ARGUMENTS = {"not/1": (0,), "call/1": (0,), "once/1": (0,), "forall/2": (0, 1)}
_GOAL_ARGUMENTS |= {"findall/3": (1,), "all/3": (1,), "all_or_none/3": (1,)}
_COMMENT_OR_QUOTE = re.compile(r"""%[^\n]*|/\*.*?(?:\*/|\Z)|'[^'\n]*'|"[^"\n]*\"""", re.DOTALL)
_OPERATOR = r"(?:is|mod|rem|div|xor|as|not)\b"
_TERM_END = re.compile(rf"(?:[)\]]|\b(?!{_OPERATOR})\w+)(?=[ \t]*(?:\n\s*(?!{_OPERATOR})\w|\n+:-|\s*\Z))")

# Maps the name of a consulted file to its text, or to None if there is no such file.
_IncludeReader = Callable[[str], str | None]


class RuleError(InputError):
    """An error in a rule file.

    Attributes:
        file: The name of the file that contains the error.
        line: The 1-based line number, or None if unknown.
        reason: The cause, followed by the fix.
    """

    def __init__(self, file: str, line: int | None, reason: str) -> None:
        super().__init__(f"{file}, line {line}: {reason}" if line else f"{file}: {reason}")
        self.file, self.line, self.reason = file, line, reason


@dataclass(frozen=True, eq=False)
class Statement:
    """One fact, rule or directive. A directive has no heads, and a fact has no body."""

    term: Term
    heads: tuple[Term, ...]
    body: Term | None
    file: str
    line: int

    @property
    def is_from_time_library(self) -> bool:
        return self.file in ("time.pl", "library/time.pl")

    def make_error(self, reason: str) -> RuleError:
        return RuleError(self.file, self.line, reason)


@dataclass
class RuleFile:
    """A parsed rule file. `includes` maps the relative path of each consulted file to its text."""

    name: str
    text: str
    path: Path | None = None
    includes: dict[str, str] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)

    @property
    def signatures(self) -> set[str]:
        """The signatures of the defined predicates, such as `activity/2`."""
        return {head.signature for statement in self.statements for head in statement.heads}

    def find_heads(self, *signatures: str) -> list[tuple[Term, Statement]]:
        """Return each head that has one of `signatures`, with its statement, in file order."""
        pairs = ((head, statement) for statement in self.statements for head in statement.heads)
        return [(head, statement) for head, statement in pairs if head.signature in signatures]

    def resolve_location(self, location: object) -> tuple[str, int] | None:
        """Convert a ProbLog location to (file, line); None if it is in one of ProbLog's libraries."""
        match location:
            case (str(file), int(offset)) if file == self.name or file in self.includes:
                return file, self.includes.get(file, self.text).count("\n", 0, offset) + 1
        return None


def list_bundled_programs() -> dict[str, Path]:
    """Map the name of each rule file that ships with the package to its path."""
    return {path.stem: path for path in sorted(PROGRAMS_DIRECTORY.glob("*.pl"))}


def read_source(path_or_name: StrPath) -> RuleFile:
    """Read a rule file, or a bundled program by name, and every file that it consults."""
    if not isinstance(path_or_name, str | os.PathLike):
        raise InputError(
            f"The rules are of the type {type(path_or_name).__name__}. Pass a path, the name of a bundled "
            "program, or a Program such as the .program of a draft or a model."
        )
    if "\n" in str(path_or_name) or ") :-" in str(path_or_name):
        raise InputError("Expected a path, got rule text. Use neurosym_har.logic.parse_program(text).")
    path, bundled_paths = Path(path_or_name), list_bundled_programs()
    if not path.is_file() and str(path_or_name) == path.name:
        if path.name.removesuffix(".pl") not in bundled_paths:
            suggestion = format_suggestion(path.stem, bundled_paths)
            raise InputError(f"{path}: neither a rule file here nor a bundled program. {suggestion}")
        path = bundled_paths[path.stem]
    directory = path.parent.resolve()

    def read_include(name: str) -> str | None:
        if not (directory / name).resolve().is_relative_to(directory):
            raise InputError(f"{name} links outside the rule file's directory. Replace the link by a copy.")
        return read_text(directory / name, MAX_RULE_FILE_BYTES) if (directory / name).is_file() else None

    return _parse_with_includes(RuleFile(path.name, read_text(path, MAX_RULE_FILE_BYTES), path), read_include)


def parse_source(text: str, name: str = "rules.pl", includes: Mapping[str, str] | None = None) -> RuleFile:
    """Parse rule text. Consulted files come from `includes` or the bundled programs, never from disk."""
    texts = includes or {}
    return _parse_with_includes(
        RuleFile(name, text), lambda file: texts.get(file, texts.get(file.removesuffix(".pl")))
    )


@cache
def load_time_library() -> RuleFile:
    """Load the bundled temporal rules, which are available to every query."""
    return parse_source(":- consult(library(time)).")


def parse_statements(text: str, file: str) -> list[Statement]:
    """Parse one text into statements, in order, without consulting or running anything."""
    if len(text) > MAX_RULE_FILE_BYTES:
        raise RuleError(file, None, f"is over the limit of {MAX_RULE_FILE_BYTES // MEGABYTE} MB. Shorten it.")
    # ProbLog's parsing time is quadratic in the length of a statement.
    code = _mask_comments_and_quotes(text) if len(text) > MAX_STATEMENT_CHARACTERS else ""
    for match in re.finditer(r"\S.*?(?:\.\s|\Z)", code, re.DOTALL):
        if len("".join(match[0].split())) > MAX_STATEMENT_CHARACTERS:
            reason = f"this statement is over the limit of {MAX_STATEMENT_CHARACTERS} characters. Split it."
            raise RuleError(file, code.count("\n", 0, match.start()) + 1, reason)
    try:
        program = PrologString(text.replace("\ufeff", " ") + "\n", identifier=file)
        clauses = [(term, *_split_clause(term)) for term in program]
    except RecursionError:
        raise RuleError(file, None, "a statement is too long or too deeply nested. Split it.") from None
    except Exception as error:  # On some malformed text the parser raises built-in Python exceptions.
        raise _diagnose_syntax_error(text, file, error) from None
    statements, line, offset = [], 1, 0
    for term, heads, body in clauses:
        head_terms = (*heads, *(head.probability for head in heads))
        locations = filter(None, (getattr(part, "location", None) for part in (term, *head_terms)))
        offsets = [location[1] for location in locations if location[1] is not None]
        start = max(offset, min(offsets, default=offset))
        line, offset = line + text.count("\n", offset, start), start
        if not isinstance(term, Term) or any(type(head) is not Term for head in heads):
            reason = f"{term} is neither a fact nor a rule. Start it with a lowercase letter."
            raise RuleError(file, line, reason)
        for subterm in chain(*map(iter_subterms, (body, *head_terms))):
            if any(argument is None for argument in subterm.args):
                raise RuleError(file, line, f"{subterm.functor} has an empty argument. Fill in or remove it.")
        statements.append(Statement(term, heads, body, file, line))
    return statements


def iter_calls(body: Term | None) -> Iterator[Term]:
    """Yield the goals that `body` calls, left to right, through `,`, `;`, negation and meta-predicates."""
    stack = [body]
    while stack:
        goal = stack.pop()
        if isinstance(goal, And | Or | Not):
            stack += reversed(goal.args)
        elif isinstance(goal, Term) and not goal.is_var():
            yield goal
            stack += [goal.args[i] for i in reversed(_GOAL_ARGUMENTS.get(goal.signature, ()))]


def iter_subterms(term: Term | None) -> Iterator[Term]:
    """Yield `term` and all its subterms in pre-order."""
    stack = [term]
    while stack:
        if isinstance(subterm := stack.pop(), Term):
            yield subterm
            stack += reversed(subterm.args)


def iter_load_targets(statement: Statement) -> Iterator[Term]:
    """Yield the files and libraries that a statement loads."""
    for goal in iter_calls(statement.body):
        if goal.signature == "module/2":
            raise statement.make_error("module/2 is not supported: files share one namespace. Remove it.")
        if goal.signature in _LOADER_SIGNATURES or is_list(goal):
            if statement.heads:
                raise statement.make_error(f"a rule cannot load files. Use the directive `:- {goal}.`")
            targets = goal if is_list(goal) else goal.args[0]
            try:
                yield from term2list(targets, deep=False) if is_list(targets) else [targets]
            except ValueError:
                raise statement.make_error(f"{targets} is not a list of file names. List each one.") from None


def format_unquoted(term: Term) -> str:
    """Format a term as text, without the quotes of a quoted atom."""
    return str(term) if term.arity else unquote(str(term))


def get_library_name(term: object) -> str | None:
    """Return `lists` for `library(lists)` or `library('lists.pl')`, and None for any other kind of term."""
    if isinstance(term, Term) and term.signature == "library/1":
        return re.sub(r"\.p[ly]\Z", "", unquote(str(term.args[0])))
    return None


def _split_clause(term: Term) -> tuple[tuple[Term, ...], Term | None]:
    """Return (heads, body)."""
    if isinstance(term, AnnotatedDisjunction):
        return tuple(term.heads), term.body
    if isinstance(term, Clause):
        return () if term.head.functor == "_directive" else (term.head,), term.body
    return tuple(term.to_list()) if isinstance(term, Or) else (term,), None


def _parse_with_includes(source: RuleFile, read_include: _IncludeReader) -> RuleFile:
    """Fill in `source.statements` and `source.includes`, following consult directives transitively."""

    def read_file(name: str) -> str | None:
        return source.text if name == source.name else read_include(name)

    source.statements = parse_statements(source.text, source.name)
    for statement in source.statements:  # Each consulted file extends the list during the iteration.
        consulting_file = statement.file if statement.file != source.name else ""
        for target in iter_load_targets(statement):
            if get_library_name(target) in ALLOWED_LIBRARIES:
                continue
            try:
                name, text = _resolve_include(target, consulting_file, read_file)
            except InputError as error:
                raise statement.make_error(str(error)) from None
            if name != source.name and name not in source.includes:
                if len(source.includes) == MAX_INCLUDE_COUNT:
                    raise statement.make_error(f"consults more than {MAX_INCLUDE_COUNT} files. Merge some.")
                source.includes[name] = text
                source.statements += parse_statements(text, name)
    return source


def _resolve_include(target: Term, consulting_file: str, read_file: _IncludeReader) -> tuple[str, str]:
    """Return (name, text) of `target`, resolved relative to `consulting_file` or else as a bundled file."""
    bundled_paths = list_bundled_programs()
    if library := get_library_name(target):
        if library not in bundled_paths:
            suggestion = format_suggestion(library, [*ALLOWED_LIBRARIES, "time"])
            raise InputError(f"{target} is not among the libraries that a rule file may load. {suggestion}")
        name = f"library/{library}.pl"
        return name, read_file(name) or read_text(bundled_paths[library], MAX_RULE_FILE_BYTES)
    target_path = re.sub(r"\\+", "/", format_unquoted(target).strip('"'))
    if target_path.endswith(".py"):
        raise InputError(f"{target_path} is Python, which a rule file may not run. Rewrite it as rules.")
    stem = target_path.removesuffix(".pl")
    name = posixpath.normpath(posixpath.join(posixpath.dirname(consulting_file), f"{stem}.pl"))
    if name.startswith(("/", "../")) or ":" in name or not name.isprintable() or len(name) > 250:
        raise InputError(f"{target_path} is outside the rule file's directory. Consult a copy inside it.")
    if (text := read_file(name)) is not None:
        return name, text
    if stem in bundled_paths:
        return f"{stem}.pl", read_text(bundled_paths[stem], MAX_RULE_FILE_BYTES)
    raise InputError(f"there is no {name} in this directory or among the bundled programs. Check the name.")


def _mask_comments_and_quotes(text: str) -> str:
    """Replace comments by spaces and quoted text by letters, preserving all offsets."""
    return _COMMENT_OR_QUOTE.sub(lambda m: re.sub(".", "q" if m[0][0] in "'\"" else " ", m[0]), text)


def _diagnose_syntax_error(text: str, file: str, error: Exception) -> RuleError:
    """Convert a parser exception to a `RuleError` that names a non-ASCII symbol or a missing full stop."""
    location = getattr(error, "location", None)
    error_line = min(location[1], text.rstrip().count("\n") + 1) if location and len(location) == 3 else None
    code, bracket_depth, start = _mask_comments_and_quotes(text), 0, 0
    if symbol := re.search(r"[^\w\x00-\x7f]", code):
        name = unicodedata.name(symbol[0], ascii(symbol[0])).lower()
        fix = "Word processors and web pages insert these. Replace it by the ASCII character."
        return RuleError(file, code.count("\n", 0, symbol.start()) + 1, f"contains a {name}. {fix}")
    # ProbLog reports a missing full stop one line late, so search up to the reported line.
    for end in (match.end() for match in _TERM_END.finditer(code)):
        bracket_depth += sum(map(code[start:end].count, "([")) - sum(map(code[start:end].count, ")]"))
        start = end
        if bracket_depth == 0:
            if (line := code.count("\n", 0, end) + 1) > (error_line or line):
                break
            fix = "End it with a full stop, or with a comma if the rule continues."
            return RuleError(file, line, f"a full stop is missing after this line. {fix}")
    cause = error.base_message if isinstance(error, ProbLogError) else "Malformed statement"
    return RuleError(file, error_line, f"syntax error: {cause}. Check the brackets, commas and quotes.")
