"""`evaluate`, which runs every audit step and assembles the result."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import compress
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from neurosym_har.audit import blame, concepts
from neurosym_har.audit.baselines import (
    Baseline,
    prepare_baseline_inputs,
    train_direct_concepts,
    train_mlp_baselines,
    train_still_channel_baseline,
)
from neurosym_har.audit.concept_transfer import ConceptTransfer
from neurosym_har.audit.context import AuditContext
from neurosym_har.audit.findings import collect_findings
from neurosym_har.audit.mantel import compare_with_shuffled_rules
from neurosym_har.audit.record import DIRECT_ROW, MODEL_ROW, STILL_CHANNEL_ROW, VIDEO_ROW
from neurosym_har.audit.result import Audit
from neurosym_har.audit.suggestions import find_suggestions
from neurosym_har.audit.tracks import build_worst_recording_tracks
from neurosym_har.audit.verdicts import assign_verdicts
from neurosym_har.errors import InputError, aggregate_notices
from neurosym_har.evaluation import metrics
from neurosym_har.evaluation.event_scores import score_events
from neurosym_har.evaluation.operating_points import compute_operating_points
from neurosym_har.evaluation.scores import check_model, get_labelled_mask, score_inference
from neurosym_har.model.model import Model
from neurosym_har.optimisation import use_torch_seed
from neurosym_har.recordings import ReadOptions
from neurosym_har.support.names import make_natural_sort_key, normalize_name
from neurosym_har.support.settings import Settings
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.inputs import Data

# A manifest column with more distinct values is treated as an identifier, not as a grouping.
MAX_GROUP_COUNT = 40
_SUMMARY_METRICS = "low", "high", "precision", "recall", "f1"


@aggregate_notices()
def evaluate(
    model: Model,
    data: Data,
    *,
    by: str | Sequence[str] | None = None,
    include_seen: bool = False,
    baselines: bool = True,
    transfer: bool = True,
    seed: int = 0,
    **read_options: Unpack[ReadOptions],
) -> Audit:
    """Audit a model on the labelled windows of `data` that do not overlap its training data.

    Args:
        model: A trained model whose rules have concepts and define `activity/2`.
        data: A path, recordings, windows or an array of clips.
        by: Manifest columns to group the accuracy by. By default, all that have 2 to 40 values.
        include_seen: Also score windows that overlap training data, and mark the result as leaking.
        baselines: Train the MLP, direct-concept and still-channel baselines. They are fitted on the training
            windows that the model stores, never on `data`.
        transfer: Retrain the concept networks with activities and with people left out, to test them there.
        seed: The seed of all training, the bootstrap and the significance tests.
        **read_options: Passed to `Model.windows`, such as `labels` for an array.

    Returns:
        The metrics, tables, concept verdicts and findings.

    Raises:
        InputError: `model` is not a `Model` or lacks concepts or activities; `data` is unreadable or has no
            labelled window outside the training data; `by` names no manifest column; or `seed` is invalid.
    """
    check_model(model)
    program = model.program
    if not program.concepts or not program.activities:
        raise InputError(
            f"{program.name}: an audit needs concepts, and rules for activity/2; got {len(program.concepts)} "
            f"concepts and {len(program.activities)} activities."
        )
    all_windows = model.windows(data, **read_options)
    labelled_count = int(get_labelled_mask(all_windows.labels).sum())
    test_windows = all_windows if include_seen else _drop_seen_windows(model, all_windows)
    inference = model.infer(test_windows[test_windows.labels != ""])
    context = AuditContext(model, inference, Settings(seed=seed).seed)
    labels, scores = context.labels, score_inference(model, inference)
    groups = _score_groups(context, [by] if isinstance(by, str) else by)
    classifiers, direct_values = _score_classifiers(context, baselines, scores.leaking)
    classes = list(dict.fromkeys([*program.activities, *labels]))
    is_oracle_correct = blame.score_oracle_interventions(context)
    corrections = blame.find_minimal_corrections(inference, labels)
    concept_transfer = ConceptTransfer(context, transfer)
    shuffled_rules, shuffled_correlations = compare_with_shuffled_rules(context)
    concept_scores = (
        concepts.score_against_labels(context, is_oracle_correct, direct_values)
        .join(concept_transfer.score_concepts())
        .join(concepts.score_against_ground_truth(context, test_windows))
    )
    verdicts = assign_verdicts(context, concept_transfer, concept_scores, shuffled_rules["outcome"])
    predictable = list(compress(inference.activities, inference.rules.is_candidate))
    recordings = [context.windows.recordings[i] for i in np.unique(context.windows.recording_indices)]
    event_scores = score_events(model, recordings)
    summary: dict[str, Any] = {name: float(classifiers[name].loc[MODEL_ROW]) for name in _SUMMARY_METRICS}
    excluded_count = labelled_count - len(labels)
    audit = Audit(
        **asdict(scores),
        **summary,
        product_estimate=concepts.compute_product_estimate(context, concept_scores.accuracy.to_numpy()),
        calibration_error=metrics.compute_calibration_error(*context.get_answer_confidence()),
        seen_windows=int(model.seen.overlaps(context.windows).sum()) if include_seen else excluded_count,
        adapted_windows=int(model.state.adapted.overlaps(context.windows).sum()),
        unlabelled_windows=len(all_windows) - labelled_count,
        held_out=model.history.held_out,
        events=event_scores.to_dict() if event_scores else None,
        worst_recording=build_worst_recording_tracks(program, event_scores) if event_scores else None,
        resampled=context.bootstrap.description,
        setup={
            "backbone": model.backbone.name,
            "features": model.backbone.feature_count,
            "window_s": model.length_s,
            "train_windows": model.history.window_count,
            "baseline_windows": len(model.state.replay_buffer.labels),
            "predictable": predictable,
        },
        program=program,
        findings=[],
        classifiers=classifiers,
        activities=metrics.compute_class_scores(labels, inference.predicted, classes),
        confusion=metrics.compute_confusion_matrix(labels, inference.predicted, classes),
        concepts=concept_scores.join(verdicts),
        shuffled_rules=shuffled_rules,
        shuffled_correlations=shuffled_correlations,
        suggestions=find_suggestions(model, inference, context.seed),
        operating_points=compute_operating_points(inference, predictable, event_scores),
        meanings=concepts.tabulate_values_by_activity(context),
        blame=blame.attribute_errors(context, corrections),
        worst=blame.select_worst_windows(context, corrections),
        calibration=concepts.tabulate_reliability(context),
        coverage=metrics.compute_coverage_curve(context.confidence, context.is_correct),
        groups=groups,
        windows=_tabulate_windows(context),
        answers=pd.DataFrame(
            {
                concept.name: pd.Categorical.from_codes(value_indices, pd.Index(concept.values))
                for concept, value_indices in zip(program.concepts, context.predicted_values.T, strict=True)
            },
            index=pd.Index(context.windows.names, name="window"),
        ),
    )
    return replace(audit, findings=collect_findings(audit, context))


def _drop_seen_windows(model: Model, windows: Windows) -> Windows:
    """Drop the windows that share a packet with training data, and raise if no labelled window remains."""
    is_labelled, is_unseen = windows.labels != "", ~model.seen.overlaps(windows)
    if not (is_labelled & is_unseen).any():
        raise InputError(
            f"All {is_labelled.sum():,} labelled windows overlap the model's training data, so any score "
            "would leak. Audit other recordings, or train with a split other than random. --include-seen "
            "computes the score and marks it as leaking."
        )
    return windows[is_unseen]


def _score_classifiers(
    context: AuditContext, train_baselines: bool, leaking: bool
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return `Audit.classifiers`, and the directly trained value indices (window, concept) or -1."""
    classifiers = {MODEL_ROW: Baseline(context.inference, sum(context.model.heads.parameter_counts()))}
    direct_values = np.full_like(context.predicted_values, -1)
    if train_baselines:
        inputs = prepare_baseline_inputs(context)
        classifiers |= train_mlp_baselines(context, inputs)
        if direct := train_direct_concepts(context, inputs):
            classifiers[DIRECT_ROW], direct_values = direct
        if still_channel := train_still_channel_baseline(context):
            classifiers[STILL_CHANNEL_ROW] = still_channel
    rows = {
        name: {
            **context.bootstrap.estimate_accuracy(inference.predicted == context.labels),
            "clip_accuracy": context.score_clips(inference).mean(),
            **metrics.compute_macro_scores(context.labels, inference.predicted),
            "windows": len(context.labels),
            "parameters": parameter_count,
            "leaking": leaking,
        }
        for name, (inference, parameter_count) in classifiers.items()
    }
    if context.camera.has_prediction.any():
        rows[VIDEO_ROW] = _score_video_reference(context)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("classifier"), direct_values


def _score_video_reference(context: AuditContext) -> dict[str, Any]:
    """Score the activities derived from keypoints. A clip's prediction is a majority vote of its windows."""
    predicted, mask, labels = context.camera.predicted, context.camera.has_prediction, context.labels
    clips = pd.Series(predicted[mask]).groupby([context.windows.recording_indices[mask], labels[mask]])
    return {
        **context.bootstrap.estimate_accuracy(predicted == labels, mask),
        "clip_accuracy": np.mean([votes.mode()[0] == label for (_, label), votes in clips]),
        **metrics.compute_macro_scores(labels[mask], predicted[mask]),
        "windows": int(mask.sum()),
        "parameters": 0,
        "leaking": context.camera.leaking,
    }


def _score_groups(context: AuditContext, by: Sequence[str] | None) -> pd.DataFrame:
    """Build `Audit.groups`."""
    rows, is_clip_correct = [], context.score_clips(context.inference)
    for column in context.windows.column_names if by is None else by:
        codes, spellings = pd.factorize(context.windows.column(column))
        # Values are compared by normalised name, as in splits: `Ann` and `ann` are one group.
        names = np.array([normalize_name(spelling) for spelling in spellings])
        if by is not None or 1 < len(set(names)) <= MAX_GROUP_COUNT:
            for name in sorted(set(names), key=make_natural_sort_key):
                mask, spelling = (names == name)[codes], spellings[names == name][0]
                estimate = context.bootstrap.estimate_accuracy(context.is_correct, mask).values()
                clip_accuracy = is_clip_correct[np.unique(context.windows.recording_indices[mask])].mean()
                rows.append([normalize_name(column), spelling, mask.sum(), *estimate, clip_accuracy])
    columns = ["column", "value", "windows", "accuracy", "low", "high", "clip_accuracy"]
    return pd.DataFrame(rows, columns=columns)


def _tabulate_windows(context: AuditContext) -> pd.DataFrame:
    """Build `Audit.windows`."""
    centred = context.inference.features - context.inference.features.mean(0)
    with use_torch_seed(0):
        axes = torch.svd_lowrank(centred, min(10, *centred.shape))[2][:, :2]
    x, y = (centred @ torch.nn.functional.pad(axes, (0, 2 - axes.shape[1]))).numpy().T
    return context.windows.to_frame().assign(
        label=context.labels,
        predicted=context.inference.predicted,
        probability=context.confidence,
        camera=context.camera.predicted,
        x=x,
        y=y,
    )
