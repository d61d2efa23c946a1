"""Training on a part of some data, and testing on the rest."""

from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurosym_har.errors import InputError, aggregate_notices, format_count, format_short_list
from neurosym_har.evaluation.scores import Scores, get_labelled_mask, score_inference, select_clip_values
from neurosym_har.logic.checks import load_checked_program
from neurosym_har.model.inference import Inference
from neurosym_har.model.model import Model, Rules
from neurosym_har.recordings import ReadOptions
from neurosym_har.support.files import StrPath
from neurosym_har.support.settings import Settings
from neurosym_har.training.corrections import apply_corrections, encode_corrections, load_checked_corrections
from neurosym_har.training.pretraining import BackboneChoice, cut_windows
from neurosym_har.training.retraining import add_corrections, retrain_state
from neurosym_har.training.train import cut_training_windows, select_backbone, train
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.inputs import DATA_OPTION_NAMES, Data, is_array_data, is_loaded_data
from neurosym_har.windows.labels import match_labels_to_rules
from neurosym_har.windows.splits import check_split_arguments, describe_split, split_windows


@dataclass(frozen=True, eq=False)
class Trial:
    """A model and its scores on held-out data.

    Attributes:
        model: The trained model.
        scores: Its scores on the test windows.
        inference: Its answers for the labelled test windows.
        held_out: From `describe_split`, with the `split`, the `seed` and the activities mostly `missed`.
    """

    model: Model
    scores: Scores
    inference: Inference
    held_out: dict[str, Any]

    @property
    def test(self) -> Windows:
        """The labelled test windows."""
        return self.inference.windows


@aggregate_notices()
def train_and_test(
    rules: Rules | None,
    data: Data,
    split: str = "auto",
    test: Data | None = None,
    *,
    backbone: BackboneChoice = None,
    start: Model | None = None,
    window_s: float | None = None,
    stride_s: float | None = None,
    test_labels: ArrayLike | None = None,
    corrections: StrPath | None = None,
    **options: Any,
) -> Trial:
    """Split data, train on one part and score the other, as the `train` command does.

    Args:
        rules, data, backbone, start, window_s, stride_s: As for `train`.
        split: As for `split_windows`.
        test: Separate test data. All of `data` is then trained on.
        test_labels: Each clip's activity, if `test` is an array.
        corrections: A table from `Workbench.correct`. Its windows are trained on, and leave the test set.
        options: The other arguments of `train`.

    Returns:
        The model with its scores.

    Raises:
        InputError: As for `train`, or if the split is impossible or the test data has no labels.
    """
    check_split_arguments(test, split)
    if (test_labels is not None) != is_array_data(test):
        raise InputError("test_labels and an array of clips as test go together. Give both or neither.")
    if corrections and rules is None:
        raise InputError("corrections name concepts, so they need rules. Pass rules, or omit corrections.")
    read_options = cast(ReadOptions, {name: options.pop(name, None) for name in DATA_OPTION_NAMES})
    settings = Settings(
        **{field.name: options[field.name] for field in fields(Settings) if field.name in options}
    )
    resolved_backbone = select_backbone(backbone, start, settings)
    windows = cut_training_windows(data, resolved_backbone, start, settings, window_s, stride_s, read_options)
    if test is None:
        training, test_windows = split_windows(windows, split, seed=settings.seed)
    else:
        training = windows
        read_options |= {"labels": test_labels, "groups": None}
        if is_loaded_data(test):
            read_options = {}
        test_windows = cut_windows(
            test, resolved_backbone, settings.preset, windows.length_s, windows.stride_s, read_options
        )
    data_windows = [windows] if test is None else [windows, test_windows]
    table = (
        load_checked_corrections(corrections, load_checked_program(rules), *data_windows)
        if corrections and rules
        else None
    )
    held_out = {"split": "test data" if test is not None else split, "seed": settings.seed}
    held_out |= describe_split(windows, training, test_windows)
    test_windows = test_windows[get_labelled_mask(test_windows.labels)]
    model = train(rules, training, None if start else resolved_backbone, start, **options)
    if table is not None:
        model, is_excluded = _train_on_corrections(model, table, data_windows, test_windows)
        test_windows = test_windows[~is_excluded]
        held_out["corrected_windows"] = int(is_excluded.sum())
    inference = model.infer(test_windows)
    held_out["missed"] = _list_missed_activities(model, inference)
    state = replace(model.state, history=replace(model.history, held_out=held_out))
    model = Model(state, base_files=model.base_files)
    return Trial(model, score_inference(model, inference), inference, held_out)


def _train_on_corrections(
    model: Model, corrections: pd.DataFrame, data: list[Windows], test_windows: Windows
) -> tuple[Model, np.ndarray]:
    """Retrain as `Workbench.train` does. Also mark the test windows that overlap a corrected one."""
    state, program, coverage = model.state, model.program, Coverage()
    for windows in data:
        values = encode_corrections(corrections, program, windows)
        if (is_corrected := (values >= 0).any(axis=1)).any():
            inference = apply_corrections(model.infer(windows[is_corrected]), values[is_corrected])
            state = add_corrections(state, program, inference, values[is_corrected])
            coverage |= Coverage.from_windows(inference.windows)
    if (is_excluded := coverage.overlaps(test_windows)).all():
        raise InputError(
            "Every test window overlaps a corrected one. Hold out more data, or omit corrections."
        )
    return Model(retrain_state(state, program), base_files=model.base_files), is_excluded


def _list_missed_activities(model: Model, inference: Inference) -> list[str]:
    clip_labels = select_clip_values(
        inference.windows, match_labels_to_rules(model.program, inference.windows)
    )
    recall = (inference.clips()["best"] == clip_labels).groupby(clip_labels).mean()
    return recall.index[recall < 0.5].tolist()


def describe_held_out(held_out: dict[str, Any]) -> list[str]:
    """Describe `Trial.held_out` in sentences."""
    groups = "; ".join(
        f"{name} {format_short_list(values, 5)}" for name, values in held_out["groups"].items()
    )
    sentences = [
        f"Held out {format_count(held_out['test_windows'], 'window')} "
        f"of {format_count(held_out['test_recordings'], 'recording')}"
        f"{f' ({groups})' if groups else ''}, by the split {held_out['split']} with seed {held_out['seed']}."
    ]
    if held_out["dropped_windows"]:
        sentences.append(f"Dropped {held_out['dropped_windows']:,} windows that share packets with those.")
    if held_out["dropped_recordings"]:
        recordings = format_count(held_out["dropped_recordings"], "recording")
        sentences.append(f"{recordings} went into neither training nor the test.")
    if corrected_count := held_out.get("corrected_windows"):
        sentences.append(f"Corrections removed {format_count(corrected_count, 'window')} from the test.")
    if held_out["untested"]:
        sentences.append(f"Never tested: {format_short_list(held_out['untested'], 20)}.")
    if held_out["missed"]:
        sentences.append(f"Missed in most test clips: {format_short_list(held_out['missed'], 20)}.")
    return sentences
