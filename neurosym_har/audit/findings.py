"""The checks that turn an audit's measurements into warnings and notes."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

import numpy as np
import pandas as pd

from neurosym_har.audit import suggestions
from neurosym_har.audit.context import AuditContext
from neurosym_har.audit.mantel import MIN_ACTIVITY_COUNT
from neurosym_har.audit.record import STILL_CHANNEL_ROW, AuditFinding, Measurements, Severity
from neurosym_har.audit.shortcuts import find_shortcuts
from neurosym_har.audit.verdicts import MIN_AGREEMENT, NOTE_MARGIN, WARNING_MARGIN
from neurosym_har.errors import format_short_list
from neurosym_har.evaluation.metrics import compute_mean
from neurosym_har.training.holdout import describe_held_out

# Fractions of the model's margin over the majority-class rate. The still-channel baseline triggers a warning
# at the first, and is reported as close to the model above the second.
STILL_CHANNEL_WARNING_RATIO, STILL_CHANNEL_CLOSE_RATIO = 0.5, 0.75
MAX_FINDINGS_PER_KIND = 3
NOT_TESTED = "not_tested"


def collect_findings(audit: Measurements, context: AuditContext) -> list[AuditFinding]:
    """Run every check, and return the warnings and then the notes, with long runs of one kind summarised."""
    checks = (
        *(_check_leakage, _check_training_history, _check_still_channel, _check_shuffled_rules),
        *(_check_weak_concepts, _check_shortcuts, _check_suggestions, _check_unconstrained_concepts),
        *(_check_errors, _check_events, _check_baselines_and_calibration, _check_label_coverage),
        _list_omitted_tests,
    )
    all_findings = (finding for check in checks for finding in check(audit, context))
    findings: list[AuditFinding] = []
    for (severity, kind), group in groupby(all_findings, attrgetter("severity", "kind")):
        same_kind = list(group)
        count = len(same_kind) if kind == NOT_TESTED else MAX_FINDINGS_PER_KIND
        findings += same_kind[:count]
        omitted = same_kind[count:]
        if names := tuple(dict.fromkeys(name for finding in omitted for name in finding.concepts)):
            message = f"The same applies to {format_short_list(names, 8)}."
            findings.append(AuditFinding(severity, kind, message, names))
    return sorted(findings, key=lambda finding: finding.severity != "warning")


def _check_leakage(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    overlap = f"{audit.seen_windows:,} windows overlap the model's training data"
    has_seen_windows = context.model.seen.overlaps(context.windows).any()
    if has_seen_windows:
        message = f"The score leaks: of these {audit.test_windows:,}, {overlap}. It is invalid for new data."
        yield AuditFinding("warning", "leak", message)
    elif audit.seen_windows:
        yield AuditFinding("note", "left_out", f"{overlap}, and are excluded.")
    if context.camera.leaking:
        message = (
            "The camera's thresholds were fitted on these recordings, so the video reference and the "
            "agreement with the camera leak. Fit them on the training recordings alone."
        )
        yield AuditFinding("warning", "leaking_thresholds", message)
    if audit.leaking and not has_seen_windows:
        message = "The score leaks: training used camera thresholds fitted on these recordings."
        yield AuditFinding("warning", "leak", message)
    indices, window_counts = np.unique(context.windows.recording_indices, return_counts=True)
    is_training_file = [bool(context.model.seen.get_spans_s(context.windows.sources[i])) for i in indices]
    if not audit.leaking and 2 * window_counts[is_training_file].sum() > window_counts.sum():
        message = "The test is on other parts of training recordings. Another session may score far lower."
        yield AuditFinding("note", "same_recordings", message)


def _check_training_history(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    if audit.adapted_windows:
        message = (
            f"The model was adapted, without their labels, to {audit.adapted_windows:,} of these "
            f"{audit.test_windows:,} windows. The score applies to recordings that it was adapted to; audit "
            "other clips to measure it on new ones."
        )
        yield AuditFinding("warning", "adapted", message)
    if audit.held_out:
        yield AuditFinding("note", "held_out", f"In training: {' '.join(describe_held_out(audit.held_out))}")


def _check_still_channel(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    if STILL_CHANNEL_ROW not in audit.classifiers.index:
        return
    baseline = audit.classifiers.loc[STILL_CHANNEL_ROW]
    majority_rate = audit.activities.windows.max() / audit.test_windows
    scores = (
        f"A baseline on the time-averaged channel, without motion, scores {baseline.accuracy:.2f}; the model "
        f"scores {audit.accuracy:.2f} and the majority class {majority_rate:.2f}."
    )
    baseline_margin, model_margin = baseline.accuracy - majority_rate, audit.accuracy - majority_rate
    if baseline.low <= majority_rate or baseline_margin < NOTE_MARGIN:
        yield AuditFinding("note", "control", f"The still room is not clearly above chance. {scores}")
    elif baseline_margin < STILL_CHANNEL_WARNING_RATIO * model_margin:
        yield AuditFinding("note", "control", f"The still room partly predicts the labels. {scores}")
    else:
        is_close = baseline_margin > STILL_CHANNEL_CLOSE_RATIO * model_margin
        relation = "comes close to" if is_close else "reaches most of the accuracy of"
        message = (
            f"The still room {'outperforms' if baseline_margin > model_margin else relation} the model. "
            f"{scores} This test set therefore cannot show that the model uses motion, and not posture, "
            "position or recording time. Test on another session, person or room."
        )
        yield AuditFinding("warning", "still_channel", message)


def _check_shuffled_rules(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    result = audit.shuffled_rules
    statistics = f"(correlation {result['correlation']:.2f}, p = {result['p_value']:.2g} against shuffles)"
    if result["outcome"] == "arbitrary":
        message = (
            f"These rules fit the signal no better than shuffled ones {statistics}. At any accuracy, the "
            "concepts then only encode the training activities. Check that each rule describes its activity, "
            "and prefer concepts about what moves and how much."
        )
        yield AuditFinding("warning", "arbitrary_rules", message)
        return
    if result["outcome"] == "better":
        message = f"The rules beat shuffled ones: similar rules have similar signals {statistics}."
        yield AuditFinding("note", "shuffled_rules", message)
    elif result["outcome"] == "unclear":
        message = f"These rules do not fit the signal significantly better than shuffled ones {statistics}."
        yield AuditFinding("note", "shuffled_rules", message)


def _list_omitted_tests(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    """Name each test that did not run, so that the absence of its warning is not taken for a pass."""
    concepts, omissions = audit.concepts, []
    label_cause = (
        "All of this backbone's features were trained on labels." * context.model.backbone.uses_labels
    )
    if audit.shuffled_rules["outcome"] == "untestable":
        cause = (
            f"That needs at least {MIN_ACTIVITY_COUNT} recorded activities whose rules share values; there "
            f"are {audit.shuffled_rules['activities']} activities."
        )
        omissions.append(f"whether the rules are arbitrary. {label_cause or cause}")
    if not len(suggestions.find_comparable_activities(context.model)):
        limits = f"{suggestions.MIN_ACTIVITY_COUNT} to {suggestions.MAX_ACTIVITY_COUNT}"
        omissions.append(f"edits of the rules. Suggestions need {limits} trained activities.")
    if STILL_CHANNEL_ROW not in audit.classifiers.index:
        cause = "That needs the baselines, and raw CSI of one shape."
        omissions.append(f"whether the still room predicts the labels. {cause}")
    if concepts.new_people_accuracy.isna().all():
        cause = "That needs the transfer test, and training data with several values of the column subject."
        omissions.append(f"the concepts in a cross-validation over people. {label_cause or cause}")
    yield from (AuditFinding("note", NOT_TESTED, f"Not tested: {omission}") for omission in omissions)
    if names := tuple(concepts.index[concepts.verdict == "untestable"]):
        message = f"Not tested: whether these concepts mean their names: {format_short_list(names, 8)}."
        yield AuditFinding("note", NOT_TESTED, message, names)


def _check_weak_concepts(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    weak = audit.concepts[audit.concepts.verdict == "weak"]
    for name, scores in weak.sort_values("accuracy_if_perfect", ascending=False, kind="stable").iterrows():
        yield AuditFinding("warning", "weak_concept", f"{name} is weak. {scores.explanation}", (str(name),))


def _check_suggestions(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    if len(best := audit.suggestions[:MAX_FINDINGS_PER_KIND]):
        descriptions = "; ".join(
            f"{row.activity} with {row.concept} = {row.new_value} in place of {row.old_value}"
            for row in best.itertuples()
        )
        message = f"These edits fit the signal significantly better: {descriptions}."
        yield AuditFinding("note", "suggestion", message, tuple(best.concept.unique()))


def _check_shortcuts(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    program, trained_program = context.program, context.model.state.program
    unused_concepts, shortcuts = find_shortcuts(trained_program, context.model.labels)
    # Camera supervision can identify concepts that the labels do not.
    severity: Severity = "note" if context.model.history.settings.get("camera") else "warning"
    for shortcut in shortcuts:
        message = (
            f"Reasoning shortcut: no training label changes if {shortcut.description}, so the labels do not "
            "determine which assignment was learned. Add an activity or a rule that distinguishes the two."
        )
        yield AuditFinding(severity, "shortcut", message, shortcut.concepts)
    if names := tuple(name for name in unused_concepts if name in audit.concepts.index):
        message = f"No training label depends on {format_short_list(names, 6)}: no supervision from labels."
        yield AuditFinding(severity, "untrained", message, names)
    if program.text != trained_program.text:
        satisfiable = [name for name, values in program.find_allowed_values().items() if all(values.values())]
        for shortcut in find_shortcuts(program, satisfiable)[1] if satisfiable else ():
            if shortcut not in shortcuts:
                message = (
                    f"Training under {program.name} would have a reasoning shortcut: no label changes if "
                    f"{shortcut.description}."
                )
                yield AuditFinding("note", "shortcut", message, shortcut.concepts)


def _check_errors(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    is_active = context.is_active
    recalls = pd.Series(context.is_correct[is_active]).groupby(context.labels[is_active]).mean()
    recalls = recalls[recalls < 0.5].sort_values()
    if len(recalls):
        listing = format_short_list((f"{name} ({recall:.2f})" for name, recall in recalls.items()), 4)
        yield AuditFinding("note", "missed", f"These activities have a recall below 0.5: {listing}.")
    if audit.accuracy < 0.99 and len(audit.blame):
        top = audit.blame.iloc[0]
        fraction = top.windows / audit.blame.windows.sum()
        concepts = tuple(top.concept.split(", ")) if pd.notna(top.concept) else ()
        message = f"The most frequent error is {top.label} as {top.predicted} ({fraction:.0%} of errors)."
        if concepts:
            message += f" Correcting {top.concept} makes the label the answer in {top.mended:.0%} of them."
        yield AuditFinding("note", "blame", message, concepts)
    groups = audit.groups.sort_values("accuracy")
    for _, group in groups[groups.high < audit.accuracy - NOTE_MARGIN][:1].iterrows():
        message = f"Accuracy falls to {group.accuracy:.2f} where {group.column} is {group.value or 'empty'}."
        yield AuditFinding("note", "group", message)


def _check_events(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    if events := audit.events:
        message = (
            f"On the continuous recordings, the event F1 is {events['f1']:.2f}, with "
            f"{events['false_alarms_per_hour']:,.1f} false alarms per hour"
        )
        if events["boundary_error_s"] is not None:
            message += f" and a boundary error of {events['boundary_error_s']:.2f} s"
        message += " (leaking)." if events["leaking"] else "."
        severity: Severity = "warning" if events["f1"] < audit.accuracy - WARNING_MARGIN else "note"
        yield AuditFinding(severity, "events", message)


def _check_unconstrained_concepts(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    concepts, meanings, train_labels = audit.concepts, audit.meanings, context.model.labels
    accuracies = concepts.camera_accuracy_where_open.sort_values()
    low_accuracies = accuracies[accuracies < MIN_AGREEMENT]
    constraints = meanings[meanings.rules.notna() & meanings.activity.isin(train_labels)]
    activities_by_concept = constraints.groupby("concept", sort=False).activity.agg(list)
    is_unedited = context.program.text == context.model.state.program.text
    if len(low_accuracies):
        listing = format_short_list((f"{name} ({value:.2f})" for name, value in low_accuracies.items()), 3)
        message = f"Where the rules do not constrain them, these agree poorly with the camera: {listing}."
        yield AuditFinding("note", "meaning", message, tuple(low_accuracies.index))
    elif len(activities_by_concept) and is_unedited and not concepts.camera_windows.any():
        name, activities = min(activities_by_concept.items(), key=lambda item: len(item[1]))
        if len(activities) < len(train_labels):
            message = (
                f"The rules constrain {name} only on these activities: {format_short_list(activities, 4)}. "
                "On the others its output is arbitrary."
            )
            yield AuditFinding("note", "meaning", message, (str(name),))


def _check_baselines_and_calibration(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    mlp_accuracies = audit.classifiers.accuracy.filter(like="MLP")
    if mlp_accuracies.max() > audit.accuracy + NOTE_MARGIN:
        name = mlp_accuracies.idxmax()
        message = f"A {name} without rules scores {mlp_accuracies.max():.2f} on the same features."
        yield AuditFinding("note", "baseline", message)
    is_answered = context.is_answered
    confidence = compute_mean(context.confidence[is_answered])
    accuracy, low, high = context.bootstrap.estimate_accuracy(context.is_correct, is_answered).values()
    if abs(confidence - accuracy) > 2 * NOTE_MARGIN and not low <= confidence <= high:
        message = (
            f"The model is {'over' if confidence > accuracy else 'under'}confident: its answers have a mean "
            f"probability of {confidence:.2f} and an accuracy of {accuracy:.2f}."
        )
        yield AuditFinding("note", "calibration", message)


def _check_label_coverage(audit: Measurements, context: AuditContext) -> Iterator[AuditFinding]:
    activities, concepts = audit.activities, audit.concepts
    if unknown_labels := [name for name in activities.index if name not in audit.program.activities]:
        message = f"No rule derives {format_short_list(unknown_labels)}, so its windows count as errors."
        yield AuditFinding("warning", "unknown_label", message)
    if absent_labels := list(activities.index[activities.windows == 0]):
        message = f"Not measurable, as no test window has the label: {format_short_list(absent_labels, 6)}."
        yield AuditFinding("note", "not_measurable", message)
    if names := tuple(concepts.index[concepts.windows == 0]):
        message = f"Not measurable, as no test label determines its value: {format_short_list(names, 6)}."
        yield AuditFinding("note", "not_measurable", message, names)
