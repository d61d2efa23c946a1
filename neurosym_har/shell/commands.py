"""The shell's command interpreter. No input except `quit` ends the shell."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import pandas as pd

from neurosym_har.errors import InputError, Notice, format_suggestion
from neurosym_har.logic.checks import check_rules
from neurosym_har.logic.query_parser import WINDOW_NAME_PATTERN
from neurosym_har.model.inference import OTHER_OUTCOMES
from neurosym_har.model.queries import DEFAULT_THRESHOLD
from neurosym_har.shell.arguments import parse_number, parse_path
from neurosym_har.shell.display import (
    print_text,
    show_answers,
    show_change,
    show_explanation,
    show_timeline,
    show_window_title,
)
from neurosym_har.shell.loop_commands import LOOP_COMMANDS, LoopCommands
from neurosym_har.shell.workbench import Workbench
from neurosym_har.support.files import read_archive_kind
from neurosym_har.support.outputs import write_csv
from neurosym_har.support.terminal import print_table

DEFAULT_MAX_ROWS = 10
# Maps each command to (argument syntax, description). `Shell.do_<command>` implements it.
COMMANDS = {
    "why": ("[GOAL | WINDOW]", "the best proof, and what ruled out other activities"),
    "draw": ("[GOAL] [FILE]", "the circuit, also as a .svg, .png or .pdf image"),
    "concepts": ("[WINDOW]", "the concepts, or their probabilities in a window"),
    "activities": ("", "the window count of each activity, and the accuracy"),
    "timeline": ("", "the most probable events, and their constraint violations"),
    "rules": ("", "the text of the active rules"),
    "check": ("", "the errors and warnings in the rule file"),
    **LOOP_COMMANDS,
    "load": ("FILE", "use other rules, and reload them whenever they are saved"),
    "save": ("FILE.pl | FILE.nhar", "write the rules to a new file and load that, or write the model"),
    "export": ("FILE.csv", "write all the answers to the last goal"),
    "top": ("N", f"show N rows of each table (default {DEFAULT_MAX_ROWS})"),
    "threshold": ("P", f"the minimum probability in a span (default {DEFAULT_THRESHOLD})"),
    "help": ("", "this text"),
    "quit": ("", "exit the shell (also Ctrl-D)"),
}
_ALIASES = {"exit": "quit", "halt": "quit", "?": "help"}
_IMAGE_PATH = re.compile(
    r"""(?:^|\s+)(?:>\s*|to\s+)?("[^"]+"|'[^']+'|[^\s()]+\.[a-z]{2,4})\Z""", re.IGNORECASE
)


class Shell(LoopCommands):
    """Executes input lines on a workbench and prints the results. `goal` is the last successful goal."""

    def __init__(self, workbench: Workbench, max_rows: int = DEFAULT_MAX_ROWS) -> None:
        self.workbench = workbench
        self.goal = self._last_query = ""
        self.max_rows, self.span_threshold, self.is_open = max_rows, DEFAULT_THRESHOLD, True

    def run(self, line: str) -> None:
        """Reload the rules if they changed, then execute one goal or command."""
        self.reload_rules()
        text = line.strip().removeprefix("?-").strip()
        if "why" not in self._get_predicate_names():
            text = re.sub(r"\Awhy\((.*)\)\.?\Z", r"why \1", text)
        word, arguments = [*text.removesuffix(".").split(maxsplit=1), "", ""][:2]
        name = _ALIASES.get(word.lower(), word.lower().removeprefix(":"))
        with _report_errors():
            if name in COMMANDS:
                getattr(self, f"do_{name}")(arguments.strip())
            elif WINDOW_NAME_PATTERN.fullmatch(word) and not arguments:
                self.do_why(word)
            elif word.isalpha() and not self._is_goal_start(word, arguments):
                raise InputError(f"{word} is neither a command nor a goal. {self._suggest_command(word)}")
            elif text and not text.startswith("%"):
                show_answers(self.workbench.rank(text), self.max_rows, self.span_threshold)
                self.goal = self._last_query = text

    def reload_rules(self) -> bool:
        """Reload a modified rule file and print the changes. Return whether new rules were loaded."""
        with _report_errors():
            if change := self.workbench.refresh():
                show_change(change)
                return True
        return False

    def print_banner(self) -> None:
        workbench, program = self.workbench, self.workbench.model.program
        counts = f"{len(program.concepts)} concepts, {len(program.activities)} activities"
        print_text(f"{program.name}: {counts}, {len(workbench.inference.windows):,} windows", "bold")
        if accuracy := workbench.accuracy():
            print_text(accuracy)
        path = workbench.path
        editing_hint = f"Saving {path} reloads it." if path else "`save FILE.pl` lets you edit the rules."
        print_text(f"Try `{self._build_examples()[0][0]}.` or `help`. {editing_hint}", "dim")

    def do_why(self, text: str) -> None:
        window, _, activity = text.partition(" ")
        if not WINDOW_NAME_PATTERN.fullmatch(window):
            show_explanation(self.workbench.why(self._resolve_goal(text)))
        elif activity:
            show_explanation(self.workbench.why(f"activity({window}, {activity})"))
        else:
            self._show_window(window)
        self._last_query = f"why {text}"

    def do_draw(self, text: str) -> None:
        path_match = _IMAGE_PATH.search(text)
        goal = self._resolve_goal(text[: path_match.start()] if path_match else text)
        drawing = self.workbench.draw(goal)
        print_text(drawing, wrap=False)
        self.goal = goal
        if path_match:
            drawing.save(parse_path(path_match[1]))
            print_text(f"Wrote {parse_path(path_match[1])}")
        else:
            print_text("⊗ multiplies and ⊕ adds. For an image, add a file name: draw circuit.svg", "dim")

    def do_concepts(self, window: str) -> None:
        if window:
            print_table(self.workbench.get_concept_probabilities(window))
            return self._show_other_outcomes(self.workbench.get_row(window))
        concepts = self.workbench.model.program.concepts
        rows = [(concept.name, ", ".join(concept.values), concept.network) for concept in concepts]
        return print_table(pd.DataFrame(rows, columns=["concept", "values", "network"]))

    def do_activities(self, _: str) -> None:
        inference = self.workbench.inference
        counts = (
            dict.fromkeys(inference.activities, 0) | pd.Series(inference.verdicts).value_counts().to_dict()
        )
        print_table(pd.DataFrame(counts.items(), columns=["activity", "windows"]))
        print_text(self.workbench.accuracy() or "The data has no labels, so there is no accuracy.")

    def do_timeline(self, _: str) -> None:
        show_timeline(self.workbench.timeline(), self.max_rows)
        self._last_query = "timeline"

    def do_rules(self, _: str) -> None:
        for line_number, line in enumerate(self.workbench.model.program.text.rstrip().split("\n"), 1):
            print_text(
                f"{line_number:4}  {line.expandtabs(4)}", "dim" if line.startswith("%") else None, wrap=False
            )

    def do_check(self, _: str) -> None:
        findings = check_rules(self.workbench.path or self.workbench.model.program)
        print_text("\n".join(map(str, findings)) or "No findings.")

    def do_load(self, text: str) -> None:
        show_change(self.workbench.load_rules(parse_path(text)))

    def do_save(self, text: str) -> None:
        path = parse_path(text)
        if path.suffix.lower() == ".nhar" or read_archive_kind(path) == "model":
            return print_text(f"Wrote {self.workbench.save_model(path)}")
        self.workbench.save_rules(path)
        return print_text(f"Wrote {path}. Edit it, and each save shows here what changed.")

    def do_export(self, text: str) -> None:
        path = parse_path(text)
        if path.suffix.lower() != ".csv":
            raise InputError(f"{path}: export requires a path that ends in .csv.")
        table = self.workbench.query(self._resolve_goal(""))
        write_csv(table, path, "table of answers")
        print_text(f"Wrote {len(table):,} answers to {path}")

    def do_top(self, text: str) -> None:
        self.max_rows = parse_number(text, int, 1, math.inf, "an integer of at least 1, as in: top 20")
        self.repeat_last_query()

    def do_threshold(self, text: str) -> None:
        self.span_threshold = parse_number(text, float, 0, 1, "a probability, as in: threshold 0.9")
        self.repeat_last_query()

    def repeat_last_query(self) -> None:
        """Run the last goal, `why` or `timeline` again."""
        if self._last_query:
            print_text(f"?- {self._last_query}", "dim")
            self.run(self._last_query)

    def do_help(self, _: str) -> None:
        commands = [(f"{name} {usage}", description) for name, (usage, description) in COMMANDS.items()]
        print_table(pd.DataFrame(self._build_examples(), columns=["goal", "asks for"]))
        print_text("")
        print_table(pd.DataFrame(commands, columns=["command", "shows or does"]))
        print_text("\nGOAL defaults to the last goal. Tab completes names, and Up recalls lines.", "dim")

    def do_quit(self, _: str) -> None:
        self.is_open = False

    def _show_window(self, window: str) -> None:
        table, inference = self.workbench.compare(window), self.workbench.inference
        row = self.workbench.get_row(window)
        show_window_title(inference, row)
        print_table(table)
        self._show_other_outcomes(row)
        print_text("")
        show_explanation(self.workbench.why(f"activity({window}, A)"))

    def _show_other_outcomes(self, row: int) -> None:
        probabilities = self.workbench.inference.outcomes[row, -len(OTHER_OUTCOMES) :]
        for name, probability in zip(OTHER_OUTCOMES, probabilities, strict=True):
            if round(probability, 3):
                print_text(f"{name.capitalize()}: {probability:.3f}")

    def _resolve_goal(self, text: str) -> str:
        if not text and not self.goal:
            raise InputError(f"There is no goal yet. Ask one first, such as {self._build_examples()[0][0]}.")
        return text or self.goal

    def _get_predicate_names(self) -> set[str]:
        statements = self.workbench.model.program.source.statements
        return {str(head.functor) for statement in statements for head in statement.heads}

    def _is_goal_start(self, word: str, arguments: str) -> bool:
        """Return whether `word` is a predicate, or a variable as in `K = 4, times(K, run)`."""
        is_variable = word[0].isupper() and bool(arguments)
        return is_variable or word in {*self._get_predicate_names(), "not", "true", "fail"}

    def _suggest_command(self, word: str) -> str:
        if word in self.workbench.model.program.activities:
            return f"Did you mean activity(X, {word})?"
        return format_suggestion(word, COMMANDS)

    def _build_examples(self) -> list[tuple[str, str]]:
        program, window = self.workbench.model.program, f"w{self.workbench.inference.windows.ids[0]}"
        labels = [terms[0] for terms in program.label_terms.values()]
        first, last = labels[0], labels[-1]
        concept = program.concepts[-1]
        value = "" if concept.values == ("true", "false") else f", {concept.values[0]}"
        return [
            (f"activity(X, {first})", "the best windows and spans of time"),
            (f"activity({window}, A)", "every activity in one window"),
            (f"{concept.name}(X{value})", "a concept"),
            (f"activity(X, {first}) ; activity(X, {last})", "either; `,` is both and `\\+` is not"),
            (f"activity({window}, A) given {concept.name}({window}{value})", "the same, with evidence"),
            (f"at_least(3, {first}, X, 5)", "3 or more of the 5 windows from X"),
            (f"in_order([{first}, {last}], X, 5)", "a sequence within 5 windows"),
            (f"times(K, {first})", "how many times it happens"),
            (f"label(X, {first}), \\+ seen(X)", "windows with that label that training did not see"),
            ("idle(X) ; unknown(X)", "where nothing moves, or no rule fits"),
        ]


@contextmanager
def _report_errors() -> Iterator[None]:
    """Print notices and errors inline with the output instead of propagating them."""
    print_notice = cache(lambda text: print_text(f"note: {text}", "yellow"))  # Deduplicates within one line.
    with warnings.catch_warnings():
        warnings.simplefilter("always", Notice)
        warnings.showwarning = lambda message, *_, **__: print_notice(str(message))
        try:
            yield
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            print_text(f"error: {error}", "red")
        except MemoryError:
            print_text("error: out of memory. Query fewer windows, or restart with a longer --stride.", "red")
        except KeyboardInterrupt:
            print_text("Interrupted.", "red")
        except Exception as error:  # An internal error must not discard the encoded data.
            print_text(f"error: the command failed unexpectedly ({error!r}). The state is unchanged.", "red")
