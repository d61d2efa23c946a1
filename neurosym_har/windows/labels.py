"""Window labels: matching them with the rules, concept columns, and windows across label boundaries."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.logic import Concept, Program, parse_program
from neurosym_har.recordings import Recording, Source
from neurosym_har.support.names import format_atom, normalize_name
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.seams import add_seam_gaps

# Booleans as spreadsheets and pandas write them.
_BOOLEAN_SPELLINGS = dict.fromkeys(["true", "1", "1.0"], "yes") | dict.fromkeys(["false", "0", "0.0"], "no")


def encode_activity_labels(program: Program, windows: Windows) -> np.ndarray:
    """Return each window's index into `program.activities` by normalised name, or -1 if it is unlabelled."""
    _check_label_conflicts(program, windows)
    activity_indices = np.full(len(windows.recordings), -1)
    for index in np.unique(windows.recording_indices):
        if label := (recording := windows.recordings[index]).activity:
            matches = [name for name in program.activities if normalize_name(name) == normalize_name(label)]
            if not matches:
                raise InputError(
                    f"{recording.location}: no rule in {program.name} derives the label {label}. "
                    f"{format_suggestion(label, program.activities)} Correct the label, or add a rule for it."
                )
            if len(matches) > 1:
                spellings = " and ".join(matches)
                raise InputError(f"{program.name}: the label {label} matches both {spellings}. Keep one.")
            activity_indices[index] = program.activities.index(matches[0])
    return activity_indices[windows.recording_indices]


def match_labels_to_rules(program: Program, windows: Windows) -> np.ndarray:
    """Return each window's label in the rules' spelling. An unmatched label stays, and scores as an error."""
    _check_label_conflicts(program, windows)
    spellings = {normalize_name(activity): activity for activity in program.activities}
    codes, labels = pd.factorize(windows.labels)
    return np.array([spellings.get(normalize_name(label), label) for label in labels], dtype=object)[codes]


def build_classifier_program(labels: Iterable[str]) -> Program:
    """Build the program of an ordinary classifier: one network with one output per label."""
    atoms = ", ".join(dict.fromkeys(map(format_atom, filter(None, labels))))
    text = f"nn(classifier, [X], Y, [{atoms}]) :: class(X, Y).\nactivity(X, Y) :- class(X, Y).\n"
    return parse_program(text, "plain.pl")


def _check_label_conflicts(program: Program, windows: Windows) -> None:
    """Raise `InputError` if overlapping spans have labels that are mutually exclusive under the rules."""
    spans_by_source: dict[Source, list[tuple[float, float, Recording]]] = defaultdict(list)
    for recording, source in zip(windows.recordings, windows.sources, strict=True):
        if recording.activity:
            stream = next(stream for stream in recording.sources if recording.sources[stream] is source)
            offset_s = recording.get_clock_offset_s(stream)
            start_s, stop_s = recording.start_s + offset_s, (recording.end_s or math.inf) + offset_s
            spans_by_source[source].append((start_s, stop_s, recording))
    pairs = [pair for source, spans in spans_by_source.items() for pair in _find_overlaps(source, spans)]
    compatible_pairs = {
        (normalize_name(activity), normalize_name(other))
        for activity, others in (program.find_overlaps() if pairs else {}).items()
        for other in others
    }
    for first, second in pairs:
        labels = normalize_name(first.activity or ""), normalize_name(second.activity or "")
        if labels[0] != labels[1] and labels not in compatible_pairs:
            raise InputError(
                f"{second.location}: labels as {second.activity} what {first.location} labels as "
                f"{first.activity}, and under {program.name} they exclude each other. Correct a label, "
                "start_s or end_s."
            )


def _find_overlaps(
    source: Source, spans: list[tuple[float, float, Recording]]
) -> Iterator[tuple[Recording, Recording]]:
    """Yield the pairs of recordings whose spans overlap by more than half of the shorter span.

    A smaller overlap is treated as an imprecise boundary between consecutive spans.
    """
    spans = sorted(spans, key=lambda span: span[0])
    for index, (start_s, stop_s, first) in enumerate(spans):
        for later_start_s, later_stop_s, second in map(spans.__getitem__, range(index + 1, len(spans))):
            if later_start_s >= stop_s:
                break
            stops_s = np.minimum([stop_s, later_stop_s], source.signal.duration_s)
            if stops_s.min() - later_start_s > min(stops_s - [start_s, later_start_s]) / 2:
                yield first, second


def read_concept_columns(program: Program, windows: Windows) -> np.ndarray:
    """Return (window, concept) value indices from columns named after concepts, or -1 for an empty cell."""
    values = np.full((len(windows.recordings), len(program.concepts)), -1)
    for index in np.unique(windows.recording_indices):
        recording = windows.recordings[index]
        values[index] = [_parse_concept_cell(concept, recording) for concept in program.concepts]
    return values[windows.recording_indices]


def _parse_concept_cell(concept: Concept, recording: Recording) -> int:
    text = recording.columns.get(normalize_name(concept.name), "")
    if not text.strip():
        return -1
    names = [normalize_name(value) for value in concept.values]
    for spelling in normalize_name(text), _BOOLEAN_SPELLINGS.get(normalize_name(text)):
        if spelling in names:
            return names.index(spelling)
    raise InputError(
        f"{recording.location}: {text} is not a value of the concept {concept.name}. "
        f"{format_suggestion(text, concept.values)} If the column means something else, rename it."
    )


def add_boundary_windows(windows: Windows) -> Windows:
    """Append the windows that cross a boundary between adjacent labelled spans, labelled by their centre.

    Such windows are frequent in continuous recordings. Each lies between two nearly adjacent input windows,
    so it cannot overlap a held-out window.
    """
    start_s, recording_indices, length_s = windows.start_s, windows.recording_indices, windows.length_s
    order = np.lexsort((start_s, windows.file_indices))
    before, after = order[:-1], order[1:]
    is_labelled = windows.labels != ""
    is_boundary = (windows.file_indices[before] == windows.file_indices[after]) & (
        recording_indices[before] != recording_indices[after]
    )
    is_boundary &= is_labelled[before] & is_labelled[after]
    is_boundary &= start_s[after] - windows.stop_s[before] < min(2 * windows.stride_s, length_s)
    index_parts, start_parts = [recording_indices], [start_s]
    for left, right in zip(before[is_boundary], after[is_boundary], strict=True):
        recording_index = recording_indices[left]
        signal = add_seam_gaps(windows.recordings[recording_index], windows.sources[recording_index])
        if any(start_s[left] < gap_start_s < start_s[right] + length_s for gap_start_s, _ in signal.gaps_s):
            continue
        step_s = max(1, round(windows.stride_s * signal.rate_hz)) / signal.rate_hz
        new_start_s = np.arange(start_s[left] + step_s, start_s[right] - step_s / 2, step_s)
        is_in_right_span = new_start_s + length_s / 2 >= windows.recordings[recording_indices[right]].start_s
        index_parts.append(np.where(is_in_right_span, recording_indices[right], recording_indices[left]))
        start_parts.append(new_start_s)
    indices = np.concatenate(index_parts)
    ids = np.append(windows.ids, windows.ids.max() + 1 + np.arange(len(indices) - len(windows)))
    return replace(windows, ids=ids, recording_indices=indices, start_s=np.concatenate(start_parts))
