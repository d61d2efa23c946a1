"""Attribution of errors to concepts: the smallest set of corrections that makes the label the answer."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import torch

from neurosym_har.audit.context import AuditContext, encode_labels, find_allowed_columns, get_concept_slices
from neurosym_har.logic.explanations import explain_activity
from neurosym_har.model.compiled_rules import MIN_LOG_PROBABILITY
from neurosym_har.model.inference import Inference
from neurosym_har.windows.cutting import group_indices_by_key

MAX_WORST_WINDOW_COUNT, MAX_WINDOWS_PER_CONFUSION = 10, 2
# The search tries the subsets of this many corrections of each window, those of the least probable concepts.
MAX_OPTION_COUNT = 10
# A value of this probability needs no correction.
_CERTAIN_PROBABILITY = 0.999
_BATCH_SIZE = 8192

type Corrections = dict[str, str]


def find_minimal_corrections(inference: Inference, labels: np.ndarray) -> list[Corrections | None]:
    """Find each window's smallest set of corrections after which its label is the printed answer.

    A correction gives one value of one concept the probability 1. Among sets of one size, the one that makes
    the label most probable is chosen.

    Args:
        inference: The windows and the networks' outputs.
        labels: (window,), the true activities.

    Returns:
        For each window, the new value by concept name. It is empty if the answer is already the label, and
        None if no correction helps, as in an idle or unreadable window or for a label without a rule.
    """
    program = inference.program.without_states
    activities = encode_labels(program, np.asarray(labels, dtype=object))
    names = np.array([*program.activities, None], dtype=object)[activities]
    is_correct = inference.verdicts == names
    results: list[Corrections | None] = [{} if value else None for value in is_correct]
    pending = np.flatnonzero(~is_correct & (activities >= 0) & (inference.states.argmax(axis=1) == 0))
    slices = get_concept_slices(program)
    column_concepts = np.repeat(np.arange(len(slices)), inference.rules.value_counts)
    probabilities = inference.concept_log_probs.exp().numpy()
    options = _rank_options(probabilities, find_allowed_columns(program)[activities], column_concepts)
    for size in range(1, min(options.shape[1], len(slices)) + 1):
        subsets = options[pending][:, list(combinations(range(options.shape[1]), size))]
        has_distinct_concepts = (np.diff(np.sort(column_concepts[subsets])) != 0).all(axis=2)
        is_valid = (subsets >= 0).all(axis=2) & has_distinct_concepts
        rows, columns = pending[is_valid.nonzero()[0]], subsets[is_valid]
        scores = _score_corrections(inference, rows, columns, activities[rows], column_concepts)
        for index in np.argsort(scores)[np.count_nonzero(scores == 0) :]:
            results[rows[index]] = dict(program.columns[column] for column in sorted(columns[index]))
        pending = np.setdiff1d(pending, rows[scores > 0])
    return results


def score_oracle_interventions(context: AuditContext) -> np.ndarray:
    """Return whether each window is correct after masking one concept's values that its label excludes.

    The shape is (window, concept).
    """
    is_excluded, is_correct = torch.from_numpy(~context.get_allowed_columns(context.labels)), []
    for columns in context.concept_slices:
        log_probs = context.concept_log_probs.clone()
        log_probs[:, columns] = log_probs.masked_fill(is_excluded, -torch.inf)[:, columns].log_softmax(1)
        is_correct.append(context.inference.with_concepts(log_probs).predicted == context.labels)
    return np.stack(is_correct, axis=1)


def attribute_errors(context: AuditContext, corrections: Sequence[Corrections | None]) -> pd.DataFrame:
    """Build `Audit.blame` from the result of `find_minimal_corrections`."""
    rows = []
    for indices in _group_errors_by_confusion(context):
        counts = Counter(tuple(values) for index in indices if (values := corrections[index]))
        names = max(counts, key=counts.__getitem__, default=())
        mended = sum(count for other, count in counts.items() if set(other) <= set(names)) / len(indices)
        label, answer = context.labels[indices[0]], context.inference.verdicts[indices[0]]
        rows.append((label, answer, len(indices), ", ".join(names) or None, mended if names else np.nan))
    table = pd.DataFrame(rows, columns=["label", "predicted", "windows", "concept", "mended"])
    return table.sort_values("windows", ascending=False, kind="stable", ignore_index=True)


def select_worst_windows(context: AuditContext, corrections: Sequence[Corrections | None]) -> pd.DataFrame:
    """Build `Audit.worst`: the errors with the lowest label probability, disjoint within each confusion."""
    inference, windows = context.inference, context.windows
    class_indices = encode_labels(context.program, context.labels)
    label_probabilities = inference.probabilities[np.arange(len(windows)), class_indices]
    selected = []
    for candidates in _group_errors_by_confusion(context):
        candidates = candidates[class_indices[candidates] >= 0]
        for _ in range(MAX_WINDOWS_PER_CONFUSION):
            if len(candidates):
                worst = candidates[label_probabilities[candidates].argmin()]
                selected.append(worst)
                is_disjoint = np.abs(windows.start_s[candidates] - windows.start_s[worst]) >= windows.length_s
                is_disjoint |= windows.file_indices[candidates] != windows.file_indices[worst]
                candidates = candidates[is_disjoint]
    indices = np.array(sorted(selected, key=label_probabilities.__getitem__)[:MAX_WORST_WINDOW_COUNT], int)
    table = windows[indices].to_frame()
    return table.assign(
        label=context.labels[indices],
        predicted=inference.verdicts[indices],
        probability=inference.outcomes[indices].max(axis=1),
        corrections=[", ".join(map(" = ".join, (corrections[i] or {}).items())) for i in indices],
        explanation=[
            str(
                explain_activity(inference.program, inference.log_probs[i].numpy(), context.labels[i])
            ).replace("w0 is ", "The window is ")
            for i in indices
        ],
    )


def _rank_options(probabilities: np.ndarray, is_allowed: np.ndarray, concepts: np.ndarray) -> np.ndarray:
    """Return (window, option), the columns that a correction may select, padded with -1.

    Concepts with the least probability on the label's values come first, and within one the likelier values.
    """
    allowed_mass = (probabilities * is_allowed) @ (concepts[:, None] == concepts)
    is_option = is_allowed & (probabilities < _CERTAIN_PROBABILITY)
    order = np.lexsort((-probabilities, allowed_mass, ~is_option))
    option_count = min(MAX_OPTION_COUNT, is_option.sum(axis=1).max(initial=0))
    return np.where(np.take_along_axis(is_option, order, 1), order, -1)[:, :option_count]


def _score_corrections(
    inference: Inference, rows: np.ndarray, columns: np.ndarray, activities: np.ndarray, concepts: np.ndarray
) -> np.ndarray:
    """Return the activity's probability after each row's correction, or 0 if it is not the printed answer."""
    scores = np.zeros(len(rows))
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        subset, positions = inference[rows[batch]], np.arange(len(rows[batch]))
        is_corrected = (concepts[columns[batch], None] == concepts).any(axis=1)
        log_probs = subset.concept_log_probs.masked_fill(torch.from_numpy(is_corrected), MIN_LOG_PROBABILITY)
        corrected = subset.with_concepts(log_probs.scatter(1, torch.from_numpy(columns[batch]), 0.0))
        is_answer = corrected.verdicts == np.array(inference.activities, dtype=object)[activities[batch]]
        scores[batch] = is_answer * corrected.probabilities[positions, activities[batch]]
    return scores


def _group_errors_by_confusion(context: AuditContext) -> list[np.ndarray]:
    """Group the active windows whose printed answer is not their label, by (label, answer)."""
    answers = context.inference.verdicts
    error_indices = np.flatnonzero((answers != context.labels) & context.is_active)
    label_codes, answer_codes = (pd.factorize(names[error_indices])[0] for names in (context.labels, answers))
    groups = group_indices_by_key(label_codes * len(error_indices) + answer_codes)
    return [error_indices[group] for group in groups]
