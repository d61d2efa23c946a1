"""Adaptation of a model to a new person or room, from labelled or unlabelled recordings."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurosym_har.errors import aggregate_notices, emit_notice
from neurosym_har.evaluation.scores import check_model
from neurosym_har.model.inference import Inference
from neurosym_har.model.model import Model
from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.training.buffers import GROUP_COLUMNS, build_replay_buffer
from neurosym_har.training.concept_networks import refit_state
from neurosym_har.training.domain_shift import merge_domains
from neurosym_har.training.pseudo_labels import assign_pseudo_labels
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import Windows, select_evenly_spaced
from neurosym_har.windows.inputs import Data
from neurosym_har.windows.labels import encode_activity_labels

# The time of self-training is cubic in the number of clips.
MAX_UNLABELLED_CLIP_COUNT = 2048
# A domain with fewer clips cannot have an offset of its own, and then all domains share one.
MIN_DOMAIN_CLIP_COUNT = 5


@aggregate_notices()
def adapt(
    model: Model,
    data: Data | Inference,
    *,
    seed: int = 0,
    stride_s: float | None = None,
    rate_hz: float | None = None,
    format: str | None = None,
    labels: ArrayLike | None = None,
) -> Model:
    """Adapt the concept networks to the person or room of `data`. The backbone stays as it is.

    Args:
        model: The base model, which is not modified.
        data: As for `Model.infer`: ideally one labelled clip of each activity. Unlabelled clips may have any
            proportions, and have more effect the more of the trained activities they cover.
        seed: The seed of the training.
        stride_s: The seconds between window starts; by default as in training.
        rate_hz, format: As for `read_recordings`.
        labels: For arrays, each clip's activity or None, shape (clip,).

    Returns:
        A new model, whose `save` never replaces a file of `model`. If `data` identifies no shift, it gives
        the answers of `model`, and a `Notice` says so.

    Raises:
        InputError: If `data` does not fit the model, or has a label that no rule defines.
    """
    check_model(model)
    inference = model.infer(data, True, stride_s, rate_hz=rate_hz, format=format, labels=labels)
    program, windows, state = model.program, inference.windows, model.state
    window_labels = np.array([*program.activities, ""], object)[encode_activity_labels(program, windows)]
    source = state.replay_buffer[np.isin(state.replay_buffer.labels, program.activities)]
    # The states of `inference` would exclude novel windows, which are the ones that need adaptation most.
    is_moving = state.signal_thresholds.compute_states(inference.signal_measures)[:, 0] > 0.5
    target = _build_target(source, inference[is_moving], window_labels[is_moving])
    if not target:
        emit_notice(
            "The model is unchanged: the recordings have no labelled movement, and too few different "
            "activities to adapt without labels. Record one labelled clip of each activity."
        )
        return Model(state, program, base_files=model.get_lineage_files())
    state = replace(
        state,
        history=replace(state.history, held_out={}, simulated=model.simulated or windows.simulated),
        seen=state.seen | Coverage.from_windows(windows[window_labels != ""]),
        adapted=state.adapted | Coverage.from_windows(windows[window_labels == ""]),
    )
    state = refit_state(state, program, merge_domains(source, target), seed, is_adaptation=True)
    return Model(state, base_files=model.get_lineage_files())


def _build_target(source: ReplayBuffer, inference: Inference, labels: np.ndarray) -> ReplayBuffer:
    """Collect the labelled and the pseudo-labelled windows. The result may be empty."""
    if not len(labels):
        return source[:0]
    target = build_replay_buffer(inference.windows, inference.features, labels, {})
    # A window that a rule-only activity explains must not get the label of a trained one.
    is_unlabelled = (labels == "") & np.isin(inference.predicted, source.labels)
    clips = np.unique(target.clips[is_unlabelled])
    if not len(clips):
        return target[labels != ""]
    is_unlabelled &= np.isin(target.clips, clips[select_evenly_spaced(len(clips), MAX_UNLABELLED_CLIP_COUNT)])
    is_used = is_unlabelled | np.isin(labels, source.labels)
    pseudo_labelled = assign_pseudo_labels(
        source, target[is_used], _index_domains(inference.windows[is_used])
    )
    return target[labels != ""] + pseudo_labelled


def _index_domains(windows: Windows) -> np.ndarray:
    """Index the combinations of person and room. A session is no domain, since it may hold one activity."""
    names = [name for name in GROUP_COLUMNS if name in windows.column_names and name != "session"]
    table = pd.DataFrame(
        {"clip": windows.get_clip_indices(), "all": 0} | {n: windows.column(n) for n in names}
    )
    domains = table.groupby(["all", *names])
    return domains.ngroup().to_numpy() * (domains["clip"].nunique().min() >= MIN_DOMAIN_CLIP_COUNT)
