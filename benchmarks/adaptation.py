"""Clip accuracy before and after `adapt`, on the real recordings of a person or room that was left out.

python -m benchmarks.adaptation [--validation] [--seeds N] [DATA_SET:COLUMN ...]

Settings are chosen with `--validation`, which never reads the last quarter of the repetitions.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

import neurosym_har as nh
from benchmarks.accuracy import Clips, iter_group_folds
from benchmarks.harness import SHARED_DATA
from neurosym_har.model.inference import Inference

STUDIES = ("rooms:subject", "rooms:room", "wiar:subject", "people:subject", "espfi:subject")
SUBSET_STUDY, SUBSET_COUNT = "rooms:subject", 20


def iter_selections(labels: pd.Series, study: str, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each case's name and a mask of the clips to adapt to, given the clips' `labels`."""
    generator, activities = np.random.default_rng(seed), np.unique(labels)
    ranks = labels.groupby(labels).cumcount().to_numpy()
    if study.endswith("subject"):
        yield "enrolment", ranks == 0
    fractions = pd.Series(generator.permutation(np.linspace(0.15, 0.85, len(activities))), activities)
    yield "an uneven half", generator.random(len(labels)) < labels.map(fractions).to_numpy()
    for index in range(SUBSET_COUNT if study == SUBSET_STUDY else 0):
        subset = generator.choice(activities, generator.integers(1, len(activities)), replace=False)
        yield f"subset {index}", labels.isin(subset).to_numpy() & (ranks % 2 == 0)


def remove_labels(inference: Inference) -> Inference:
    recordings = tuple(replace(clip, activity=None) for clip in inference.windows.recordings)
    return replace(inference, windows=replace(inference.windows, recordings=recordings))


def compare_models(model: nh.Model, adapted: nh.Model, test: Inference) -> dict[str, float]:
    before, after = (each.infer(test).clips() for each in (model, adapted))
    return {
        "before": (before.best == before.label).mean(),
        "after": (after.best == after.label).mean(),
        "answered before": (before.activity == before.best).mean(),
        "answered after": (after.activity == after.best).mean(),
    }


def measure_fold(study: str, training: Clips, test: Clips, fold_index: int, seed: int) -> Iterator[dict]:
    """Adapt in each way, and score the other clips. Of a pair of people, only the first is used."""
    name, column = study.split(":")
    model, value = nh.train(name, training, seed=seed), test[0].columns[column]
    inference = model.infer([clip for clip in test if clip.columns[column] == value])
    labels = pd.Series([clip.activity for clip in inference.windows.recordings])
    for case, is_selected in iter_selections(labels, study, 100 * seed + fold_index):
        is_adaptation_data = is_selected[inference.windows.recording_indices]
        adaptation_data = (
            inference[is_adaptation_data]
            if case == "enrolment"
            else remove_labels(inference[is_adaptation_data])
        )
        yield {"case": case} | compare_models(
            model, nh.adapt(model, adaptation_data, seed=seed), inference[~is_adaptation_data]
        )
    idle_path = SHARED_DATA / name / "idle.csv"
    idle_clips = nh.read_recordings(idle_path) if idle_path.exists() else []
    if idle := [clip for clip in idle_clips if clip.columns[column] == value]:
        yield {"case": "stillness"} | compare_models(model, nh.adapt(model, idle, seed=seed), inference)


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=STUDIES)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args(arguments)
    if not SHARED_DATA.is_dir():
        print("This needs the real recordings in ../shared/data.")
        return
    warnings.simplefilter("ignore", nh.Notice)
    for study in options.studies:
        name, column = study.split(":")
        table = pd.DataFrame(
            row
            for fold_index, (training, test) in enumerate(iter_group_folds(name, column, options.validation))
            for seed in range(options.seeds)
            for row in measure_fold(study, training, test, fold_index, seed)
        )
        table["change"] = table.after - table.before
        cases = table.groupby(table.pop("case").str.replace(r"subset \d+", "subsets", regex=True), sort=False)
        summary = cases.mean().assign(
            worst=cases.change.min(), unchanged=cases.change.agg(lambda c: (c == 0).mean())
        )
        print(f"\n{study}\n{summary.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
