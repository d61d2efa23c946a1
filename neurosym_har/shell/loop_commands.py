"""The shell commands that find errors, correct concepts, edit rules and retrain."""

import math
import shlex

import pandas as pd

from neurosym_har.errors import InputError, format_count, format_suggestion
from neurosym_har.shell.arguments import parse_number, parse_path
from neurosym_har.shell.display import print_text, show_change, show_diff, show_table, show_window_signal
from neurosym_har.shell.workbench import Workbench
from neurosym_har.support.terminal import format_cell, print_table

# Maps each command to (argument syntax, description). `LoopCommands.do_<command>` implements it.
LOOP_COMMANDS = {
    "errors": ("[LABEL [ANSWER]]", "the held-out errors by confusion, or the windows of one"),
    "view": ("WINDOW [FILE]", "the window's signal and concepts, also as an image"),
    "audit": ("[CONCEPT]", "the verdict on each concept"),
    "correct": ("[WINDOW CONCEPT VALUE]", "record a true value; alone, list the windows worth correcting"),
    "uncorrect": ("WINDOW CONCEPT", "remove a correction"),
    "suggest": ("", "edits of the rules, each with its diff and gain"),
    "apply": ("N", "apply suggestion N, and write it to the rule file"),
    "train": ("", "retrain the networks under these rules, with the corrections"),
}
_MAX_LISTED_WINDOWS = 3


class LoopCommands:
    """The part of `Shell` that implements `LOOP_COMMANDS`."""

    workbench: Workbench
    max_rows: int

    def do_errors(self, text: str) -> None:
        names, errors = _split_arguments("errors", text, 0, 1, 2), self.workbench.errors()
        for column, name in zip(("label", "answer"), names, strict=False):
            if name not in set(errors[column]):
                raise InputError(
                    f"No error has the {column} {name}. {format_suggestion(name, errors[column])}"
                )
            errors = errors[errors[column] == name]
        if names:
            return show_table(errors, self.max_rows)
        print_text(self.workbench.accuracy())
        if errors.empty:
            return print_text("No window has an answer other than its label.")
        rows = [
            (*confusion, len(group), _describe_faults(group["concepts"]), _list_examples(group))
            for confusion, group in errors.groupby(["label", "answer"], sort=False)
        ]
        table = pd.DataFrame(rows, columns=["label", "answer", "windows", "at fault", "examples"])
        print_table(table, max_rows=self.max_rows)
        window, label = errors["window"].iloc[0], errors["label"].iloc[0]
        return print_text(f"Try `errors {label}`, `why {window}` or `view {window}`.", "dim")

    def do_view(self, text: str) -> None:
        window, _, path_text = text.partition(" ")
        if not window:
            raise InputError("The WINDOW argument is missing. Name one, as in: view w12")
        if not path_text:
            show_window_signal(self.workbench.inference, self.workbench.get_row(window))
            return print_text(f"For an image, add a file name: view {window} {window}.png", "dim")
        from neurosym_har.support.figures import check_figure_path, save_figure

        path = check_figure_path(parse_path(path_text.strip()))
        save_figure(self.workbench.view(window), path)
        return print_text(f"Wrote {path}")

    def do_audit(self, concept: str) -> None:
        names = [item.name for item in self.workbench.model.program.concepts]
        if concept and concept not in names:
            raise InputError(f"There is no concept {concept}. {format_suggestion(concept, names)}")
        audit = self.workbench.audit()
        for name, verdict in zip(audit.concepts.index, audit.format_verdicts(), strict=True):
            if concept in ("", name):
                print_text(verdict)
        if concept:
            table = audit.meanings[audit.meanings["concept"] == concept]
            return print_table(table[["activity", "rules", "says", "share", "accuracy"]])
        for finding in audit.findings:
            print_text(finding, "red" if finding.severity == "warning" else "dim")
        return None

    def do_correct(self, text: str) -> None:
        if not (arguments := _split_arguments("correct", text, 0, 3)):
            table = self.workbench.rank_corrections(self.max_rows)
            show_table(table.drop(columns="stop_s"), self.max_rows, "The windows most worth correcting:")
            return print_text(
                "`view WINDOW` shows one, and `correct WINDOW CONCEPT VALUE` records it.", "dim"
            )
        self._record_correction(*arguments)
        print_table(self.workbench.compare(arguments[0]).head(_MAX_LISTED_WINDOWS))
        return print_text("The window has left the test set. `train` teaches it to the networks.", "dim")

    def do_uncorrect(self, text: str) -> None:
        window, concept = _split_arguments("uncorrect", text, 2)
        self._record_correction(window, concept, None)

    def do_suggest(self, _: str) -> None:
        suggestions = self.workbench.suggest()
        if suggestions.empty:
            return print_text("No change of a single value gains more than noise.")
        for number, row in enumerate(suggestions[: self.max_rows].to_dict("records"), 1):
            edit = f"{row['concept']} {row['old_value']} -> {row['new_value']}"
            print_text(f"{number}. {row['activity']}: {edit}", "bold")
            gain, held_out_gain = format_cell(row["gain"]), format_cell(row["held_out_gain"])
            print_text(f"Gain in log odds: {gain} (p = {row['p_value']:.3f}); held out: {held_out_gain}")
            show_diff(row["diff"] or "No single clause states this value, so edit it by hand.")
        return print_text("`apply N` applies one.", "dim")

    def do_apply(self, text: str) -> None:
        number = parse_number(text, int, 1, math.inf, "a suggestion's number, as in: apply 1")
        show_change(self.workbench.apply_suggestion(number - 1))
        try:
            print_text(f"Wrote {self.workbench.save_rules()}")
        except InputError as error:
            print_text(f"The edit is in force, but is not saved. {error}", "yellow")
        print_text(
            "The networks were trained under the old rule. `train` shows the edit's full effect.", "dim"
        )

    def do_train(self, text: str) -> None:
        _split_arguments("train", text, 0)
        show_change(self.workbench.train())
        print_text("The model file is unchanged. `save FILE.nhar` writes the new model.", "dim")

    def _record_correction(self, window: str, concept: str, value: str | None) -> None:
        show_change(self.workbench.correct(window, concept, value))
        if path := self.workbench.corrections_path:
            print_text(f"Wrote {format_count(len(self.workbench.corrections), 'correction')} to {path}")


def _split_arguments(command: str, text: str, *valid_counts: int) -> list[str]:
    """Split at spaces outside quotes, and raise unless the number of arguments is one of `valid_counts`."""
    usage_error = InputError(f"Invalid arguments {text!r}. Expected: {command} {LOOP_COMMANDS[command][0]}")
    try:
        arguments = shlex.split(text)
    except ValueError:
        raise usage_error from None
    if len(arguments) not in valid_counts:
        raise usage_error
    return arguments


def _describe_faults(concept_sets: pd.Series) -> str:
    """Name the most frequent set of faulty concepts, with the fraction of the windows that have it."""
    fractions = concept_sets.value_counts(normalize=True)
    return f"{fractions.index[0] or 'no concept'} ({fractions.iloc[0]:.0%})"


def _list_examples(errors: pd.DataFrame) -> str:
    """List the first window of several files, or several windows of the only file."""
    examples = errors.drop_duplicates("file") if errors["file"].nunique() > 1 else errors
    return ", ".join(examples["window"][:_MAX_LISTED_WINDOWS])
