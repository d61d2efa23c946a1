"""Training: from rules and labelled data to a model."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

from neurosym_har.backbones import Backbone
from neurosym_har.backbones.cache import encode_with_cache
from neurosym_har.errors import InputError, aggregate_notices, emit_notice, format_short_list
from neurosym_har.evaluation.scores import check_model
from neurosym_har.logic import Program
from neurosym_har.logic.checks import load_checked_program
from neurosym_har.model.model import Model, Rules
from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.model.signal_checks import SignalThresholds, measure_signal
from neurosym_har.model.state import ModelState, TrainingHistory
from neurosym_har.optimisation import use_torch_seed
from neurosym_har.recordings import ReadOptions
from neurosym_har.support.settings import Settings, TrainingOptions
from neurosym_har.training.buffers import build_replay_buffer
from neurosym_har.training.calibration import fit_durations, fit_feature_range, fit_signal_thresholds
from neurosym_har.training.concept_labels import collect_concept_labels
from neurosym_har.training.concept_networks import ConceptTrainer, TrainedNetworks
from neurosym_har.training.domain_shift import merge_domains
from neurosym_har.training.pretraining import (
    BackboneChoice,
    ResolvedBackbone,
    cut_windows,
    is_tuned,
    prepare_backbone,
    resolve_backbone,
)
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.inputs import Data
from neurosym_har.windows.labels import add_boundary_windows, build_classifier_program, encode_activity_labels


@aggregate_notices()
def train(
    rules: Rules | None,
    data: Data,
    backbone: BackboneChoice = None,
    start: Model | None = None,
    camera: bool | None = None,
    *,
    networks: Mapping[str, nn.Module] | None = None,
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    rate_hz: float | None = None,
    format: str | None = None,
    window_s: float | None = None,
    stride_s: float | None = None,
    **options: Unpack[TrainingOptions],
) -> Model:
    """Learn the concepts of `rules` from the activity labels of some data.

    Args:
        rules: A program, a path or a bundled name. None trains a plain linear classifier, as a baseline.
        data: A path, a DataFrame, recordings, windows, or clips (clip, time, subcarrier[, antenna]).
            Unlabelled data serves only to pretrain the backbone.
        backbone: `motion`, `vae`, `maskfi`, `latents`, a pretrained one or its file, or any torch module from
            amplitude (batch, time, subcarrier, antenna) to (batch, feature). A copy of it is tuned, as far as
            its parameters require gradients. By default raw CSI goes through `motion`.
        start: A model to start from, which is not modified. The new one keeps all of its activities.
        camera: Whether each concept also learns the value that paired keypoints and the thresholds give it.
            By default it does if both exist. False is the paper's training from labels alone.
        networks: Torch modules from (batch, feature) to (batch, value), by concept, in place of its MLP.
        labels, groups: For arrays, each clip's activity and its person, shape (clip,).
        rate_hz: Packets per second, for arrays and for files without timestamps.
        format: The layout of files where it is ambiguous, as in a manifest.
        window_s, stride_s: The window length and stride in seconds. By default they follow the data.
        options: The fields of `Settings`, such as `fusion`, `antenna`, `epochs` and `seed`.

    Returns:
        The trained model.

    Raises:
        InputError: If the rules, the data or an option is invalid, or fewer than two activities occur.
    """
    settings = Settings.from_options(options)
    resolved_backbone = select_backbone(backbone, start, settings)
    read_options = ReadOptions(labels=labels, groups=groups, rate_hz=rate_hz, format=format)
    windows = cut_training_windows(data, resolved_backbone, start, settings, window_s, stride_s, read_options)
    if not any(windows.labels):
        raise InputError(
            "No training window has a label. Fill in the manifest's activity column, or pass labels=."
        )
    if rules is None:
        rules = build_classifier_program([*(start.labels if start else ()), *windows.labels])
        settings = settings if start else replace(settings, hidden=settings.hidden or ())
    program = load_checked_program(rules)
    trained_labels = _list_trained_labels(program, windows, start)
    if start:
        is_scaled = start.history.settings.get("scale", True)
        if is_scaled and not settings.scale:
            raise InputError("The start model was trained with scale=True. Omit scale=False.")
        program = program.with_parameters(start.program.parameters)
        settings = replace(settings, scale=is_scaled)
    with use_torch_seed(settings.seed):
        all_windows = add_boundary_windows(windows)
        encoder, features = prepare_backbone(all_windows, resolved_backbone, settings)
        base = start.state if start else None
        trainer = ConceptTrainer(program, trained_labels, encoder, settings, networks or {}, base)
        state = _fit_state(trainer, all_windows, len(windows), features, camera)
    return Model(state, base_files=start.get_lineage_files() if start else ())


def select_backbone(backbone: BackboneChoice, start: Model | None, settings: Settings) -> ResolvedBackbone:
    """Resolve `backbone`, or return the backbone of the model to start from."""
    if start is None:
        return resolve_backbone(backbone, settings.preset)
    check_model(start)
    if backbone is not None or settings.hidden is not None:
        raise InputError("The start model fixes the backbone and the layers. Omit backbone and hidden.")
    return start.backbone


def cut_training_windows(
    data: Data,
    backbone: ResolvedBackbone,
    start: Model | None,
    settings: Settings,
    window_s: float | None,
    stride_s: float | None,
    read_options: ReadOptions,
) -> Windows:
    """Cut `data` for the backbone, or as the model to start from does."""
    if start is None:
        return cut_windows(data, backbone, settings.preset, window_s, stride_s, read_options)
    if window_s not in (None, start.length_s):
        raise InputError(
            f"The start model has windows of {start.length_s:g} s; got window_s={window_s:g}. Omit window_s."
        )
    return start.windows(data, stride_s, **read_options)


def _list_trained_labels(program: Program, windows: Windows, start: Model | None) -> list[str]:
    """List the activities that are labels of `windows` or of the model to start from, in rule order."""
    if not program.concepts:
        raise InputError(
            f"{program.name}: declares no concept, so there is nothing to train. Add an nn/4 line."
        )
    label_indices = np.unique(encode_activity_labels(program, windows))
    window_labels = {program.activities[i] for i in label_indices if i >= 0}
    labels = [
        name for name in program.activities if name in window_labels or (start and name in start.labels)
    ]
    if len(labels) < 2:
        raise InputError(
            f"Every training window is labelled {labels[0]}. Training needs two activities or more."
        )
    if untrained := [activity for activity in program.activities if activity not in labels]:
        untrained_text = format_short_list(untrained, 8)
        emit_notice(f"No training window is labelled {untrained_text}: only the rules define that.")
    return labels


def _fit_state(
    trainer: ConceptTrainer,
    all_windows: Windows,
    original_count: int,
    features: Tensor | None,
    camera: bool | None,
) -> ModelState:
    """Train on `all_windows`, of which those after the first `original_count` span label boundaries."""
    program, backbone, base = trainer.program, trainer.backbone, trainer.base
    is_active, signal_thresholds = _select_active_windows(all_windows, original_count, backbone)
    windows, original_windows = all_windows[is_active], all_windows[:original_count]
    labels = np.array(program.activities, dtype=object)[encode_activity_labels(program, windows)]
    observed, provenance = collect_concept_labels(program, windows, labels, camera)
    features = None if features is None else features[is_active.nonzero()]
    trained, buffer = _fit_networks(trainer, windows, features, labels, observed)
    seen = Coverage.from_windows(all_windows[all_windows.labels != ""]) | backbone.seen
    history = TrainingHistory(
        length_s=windows.length_s,
        stride_s=windows.stride_s,
        labels=trainer.labels,
        window_count=int((original_windows.labels != "").sum()),
        simulated=original_windows.simulated or bool(base and base.history.simulated),
        thresholds=provenance.pop("thresholds"),
        settings={**asdict(trainer.settings), "epochs": trained.epoch_count, **provenance},
        durations=(base.history.durations if base else {}) | fit_durations(original_windows),
        rate_hz=all_windows.sources[all_windows.recording_indices[0]].signal.rate_hz,
    )
    return ModelState(
        program=trained.program,
        backbone=backbone.cpu(),
        heads=trained.heads,
        signal_thresholds=signal_thresholds | base.signal_thresholds if base else signal_thresholds,
        feature_range=fit_feature_range(trained.heads, buffer),
        history=history,
        replay_buffer=buffer.subsample(),
        seen=seen | base.seen if base else seen,
        adapted=base.adapted if base else Coverage(),
    )


def _fit_networks(
    trainer: ConceptTrainer,
    windows: Windows,
    features: Tensor | None,
    labels: np.ndarray,
    observed: Mapping[str, np.ndarray],
) -> tuple[TrainedNetworks, ReplayBuffer]:
    """Train on `windows` and on the base model's replay buffer. Also return both as one buffer."""
    backbone, base = trainer.backbone, trainer.base
    base_buffer = base.replay_buffer[np.isin(base.replay_buffer.labels, trainer.labels)] if base else None
    if not is_tuned(backbone):
        features = encode_with_cache(backbone, windows) if features is None else features
        buffer = build_replay_buffer(windows, features, labels, observed)
        buffer = merge_domains(base_buffer, buffer) if base_buffer else buffer
        return trainer.fit(buffer), buffer
    if not trainer.settings.scale:
        raise InputError(f"The {backbone.name} backbone is tuned and scales itself. Omit scale=False.")
    tuned = trainer.tune(windows, labels, observed)
    backbone.record_training(Coverage.from_windows(windows), uses_labels=True)
    buffer = build_replay_buffer(windows, encode_with_cache(backbone, windows), labels, observed)
    if base_buffer:  # Its features of the activities that were tuned on again are out of date.
        buffer += base_buffer[~np.isin(base_buffer.labels, labels)]
    # The epochs, batch size and learning rate of the settings are those of the tuning.
    settings = replace(trainer.settings, epochs=None, batch_size=None, learning_rate=None)
    trained = replace(trainer, program=tuned.program, settings=settings).fit(buffer, tuned)
    return trained._replace(epoch_count=tuned.epoch_count), buffer


def _select_active_windows(
    windows: Windows, original_count: int, backbone: Backbone
) -> tuple[np.ndarray, SignalThresholds]:
    """Fit the signal thresholds to the first `original_count` windows; select the labelled ones that move.

    A label applies to its whole clip, so the idle windows before and after the activity are excluded.
    """
    is_labelled = windows.labels != ""
    measures = measure_signal(windows, backbone.streams)
    is_measured = is_labelled & ~np.isnan(measures[:, 0]) & (np.arange(len(windows)) < original_count)
    if not is_measured.any():
        return is_labelled, SignalThresholds()
    thresholds = fit_signal_thresholds(windows[is_measured], measures[is_measured])
    is_active = is_labelled & (thresholds.compute_states(measures)[:, 1] < 0.5)
    is_still_activity = ~np.isin(windows.labels, np.unique(windows.labels[is_active]))
    return is_active | (is_labelled & is_still_activity), thresholds
