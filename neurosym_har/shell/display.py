"""Terminal output of answers, explanations, timelines, signals and changes."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from neurosym_har.errors import format_count
from neurosym_har.logic.explanations import Explanation
from neurosym_har.model.inference import Inference
from neurosym_har.model.queries import Ranking
from neurosym_har.support.terminal import create_console, print_table

# The size of a text spectrogram in characters, and its shades from the weakest to the strongest.
_SIGNAL_COLUMN_COUNT, _SIGNAL_ROW_COUNT, _SHADES = 60, 10, " ░▒▓█"
_BAR_WIDTH = 20


def print_text(text: object, style: str | None = None, wrap: bool = True) -> None:
    """Print `text` without control characters, because it may come from an untrusted file."""
    sanitised = "".join(char if char.isprintable() or char == "\n" else " " for char in str(text))
    console = create_console()
    console.print(sanitised, style=style, soft_wrap=not (wrap and console.is_terminal))


def show_answers(ranking: Ranking, max_rows: int, threshold: float) -> None:
    """Print the top answers and, for a goal with a window variable, the spans that reach `threshold`."""
    if not len(ranking):
        return print_text("No answers: the rules cannot prove this for any window.")
    if ranking.is_excluded:
        return print_text("No answer is possible with this evidence.")
    files = [source.path for source in ranking.windows.sources]
    if not ranking.answers.rows:  # Show every answer with non-negligible probability.
        max_rows = max(max_rows, int((ranking.answers.probabilities >= 0.0005).sum()))
    table = ranking.table(max_rows)
    print_table(_compact_table(table, files))
    if len(ranking) > len(table):
        print_text(f"... and {len(ranking) - len(table):,} more", "dim")
    if ranking.non_activity_counts and ranking.answers.probabilities.max() < threshold:
        states = " and ".join(
            f"{format_count(count, 'window')} as {name}"
            for name, count in ranking.non_activity_counts.items()
        )
        print_text(f"The model classifies {states}, where no activity or concept holds.", "yellow")
    if not ranking.answers.rows:
        return None
    if (spans := ranking.spans(threshold)).empty:
        return print_text(f"\nNo window reaches {threshold:g}.")
    window_count_text = format_count(int(spans.windows.sum()), "window")
    title = f"\n{window_count_text} at {threshold:g} or more, in {format_count(len(spans), 'span')}"
    title += f"; the {max_rows} largest:" if len(spans) > max_rows else ":"
    return print_table(_compact_table(spans.nlargest(max_rows, "windows").sort_index(), files), title)


def show_explanation(explanation: Explanation) -> None:
    print_text(f"{explanation.goal} has probability {explanation.probability:.3f}.", "bold")
    for note in explanation.notes:
        print_text(note, "yellow")
    if not explanation.proof:
        return print_text(
            "It needs no concept." if explanation.probability else "The rules have no proof of it."
        )
    rule = f" ({explanation.rule.file}, line {explanation.line})" if explanation.rule else ""
    title = "Its most probable proof" if explanation.is_optimal else "The best of the proofs tried"
    print_text(f"{title}{rule}:")
    table = explanation.to_frame()
    has_multiple_windows = len(set(table.window) - {""}) > 1
    print_table(table if has_multiple_windows else table.drop(columns="window"))
    for step in explanation.causes:
        window_text = f" in {step.window}" if has_multiple_windows else ""
        requirement = f"it needs {step.value}{window_text}, which has probability {step.probability:.3f}"
        print_text(f"Ruled out by {step.concept}: {requirement}.", "yellow")
    return None


def show_timeline(events: pd.DataFrame, max_rows: int) -> None:
    """Print the first `max_rows` events. The `breaks` column is shown only if it is not empty."""
    violation_count = int((events.breaks != "").sum())
    files = [Path(file) for file in events.file.unique()]
    print_table(
        _compact_table(events if violation_count else events.drop(columns="breaks"), files), max_rows=max_rows
    )
    if violation_count:
        print_text(f"Constraints are violated by {format_count(violation_count, 'event')}.", "yellow")


def show_table(table: pd.DataFrame, max_rows: int, title: str | None = None) -> None:
    """Print the first `max_rows` rows of a table of windows."""
    if table.empty:
        return print_text("There are no such windows.")
    return print_table(_compact_table(table, [Path(file) for file in table.file.unique()]), title, max_rows)


def show_window_title(inference: Inference, row: int) -> None:
    record = inference.windows[row].to_frame().iloc[0]
    label = f", labelled {record.label}" if record.label else ""
    location = f"{Path(record.file).name}, {record.start_s:.2f} to {record.stop_s:.2f} s{label}"
    print_text(f"{record.window} ({location}): {inference.verdicts[row]}", "bold")


def show_window_signal(inference: Inference, row: int) -> None:
    """Print a window's Doppler spectrogram, or its latents, and a bar for each concept value."""
    from neurosym_har.viewer import build_signal_heatmaps, get_signal_recording

    windows = inference.windows
    recording, stream = get_signal_recording(windows, row)
    start_s, stop_s = windows.start_s[row], windows.stop_s[row]
    heatmap = build_signal_heatmaps(recording.signal(stream), stream, start_s, stop_s, _SIGNAL_COLUMN_COUNT)[
        -1
    ]
    show_window_title(inference, row)
    print_text(f"{heatmap.title} against time, shaded by {heatmap.quantity}", "dim")
    lines = _shade_rows(heatmap.values)
    for line, position in reversed(
        [*zip(lines, np.linspace(*heatmap.limits, len(lines), False), strict=True)]
    ):
        print_text(f"{position:5.0f} │{line}", "cyan", wrap=False)
    print_text(f"{start_s:11.2f} s{stop_s:{_SIGNAL_COLUMN_COUNT - 8}.2f} s", wrap=False)
    table = pd.DataFrame(list(inference.program.without_states.columns), columns=["concept", "value"])
    table["probability"] = probabilities = inference.concepts[row].double().exp().numpy()
    print_table(table.assign(**{"": ["█" * round(_BAR_WIDTH * value) for value in probabilities]}))


def _shade_rows(values: np.ndarray) -> list[str]:
    """Reduce `values` (row, time) to lines of shade characters. NaN is blank."""
    bands = np.array_split(values, min(_SIGNAL_ROW_COUNT, len(values)))
    cells = np.array([band.mean(axis=0) for band in bands])
    cells = cells[:, np.arange(_SIGNAL_COLUMN_COUNT) * values.shape[1] // _SIGNAL_COLUMN_COUNT]
    finite = cells[np.isfinite(cells)]
    edges = np.linspace(*np.quantile(finite, [0.05, 0.99]), len(_SHADES) + 1)[1:-1] if len(finite) else []
    return [
        "".join(_SHADES[level] for level in row)
        for row in np.digitize(np.nan_to_num(cells, nan=-np.inf), edges, True)
    ]


def show_diff(diff: str) -> None:
    """Print a unified diff without its file header."""
    for line in diff.split("\n"):
        if not line.startswith(("---", "+++")):
            print_text(line, {"-": "red", "+": "green"}.get(line[:1], "dim"), wrap=False)


def show_change(change: object) -> None:
    """Print a `Change`, `Correction` or `Retraining`, with its first line highlighted."""
    for index, line in enumerate(str(change).split("\n")):
        print_text(line, None if index else "bold green")


def _compact_table(table: pd.DataFrame, files: list[Path]) -> pd.DataFrame:
    """Make paths relative to the common directory of `files`, and drop an empty `label` column."""
    if "file" in table:
        common_directory = os.path.commonpath({file.absolute().parent for file in files})
        table = table.assign(file=[os.path.relpath(file, common_directory) for file in table.file])
    if "seen" in table:
        table = table.assign(seen=np.where(table["seen"], "yes", "no"))
    return table.drop(columns="label") if "label" in table and not any(table.label) else table
