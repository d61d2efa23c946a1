"""The default model on the real recordings, per clip, as the mean of three seeds.

python -m benchmarks.accuracy [--validation] [EXPERIMENT ...]

Settings are chosen with `--validation`, which never reads the last quarter of the repetitions.
"""

import copy
import re
import sys
import warnings
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
import pandas as pd

import neurosym_har as nh
from benchmarks.harness import SHARED_DATA
from neurosym_har.evaluation.metrics import compute_calibration_error
from neurosym_har.logic import parse_program
from neurosym_har.simulation import simulate_from_keypoints

SEEDS = range(3)
TEST_REPETITION_COUNTS = {"wiar": 5, "rooms": 3, "people": 4, "espfi": 3, "days": 3}
ACTIVITY_FOLDS = {
    "wiar": [
        ["horizontal_wave", "high_throw", "forward_kick", "sit_down"],
        ["high_wave", "draw_tick", "bend", "phone_call"],
        ["two_hand_wave", "toss_paper", "side_kick", "squat"],
        ["draw_x", "clap", "walk", "drink"],
    ],
    "rooms": [["pick_up", "wave"], ["squat", "run"], ["sit_down", "jump"], ["stand_up", "walk"]],
}
# Each switches off one mechanism of training, by the value of a constant.
ABLATIONS = {
    "nothing": {},
    "generated inputs": {"training.concept_networks.GENERATED_RATIO": 0},
    "the term against trained activities": {"training.objective.UNCOVERED_WEIGHT": 0},
    "the Lagrange multiplier": {"training.objective._MULTIPLIER_STEP": 0},
    "the process's variance": {"training.generation.VARIANCE_FRACTION": 0},
    "Gaussian noise": {"training.generation.NOISE_FRACTION": 0, "training.generation.MIN_RELATIVE_NOISE": 0},
    "random scaling": {"training.concept_networks.SCORE_SCALE_RANGE": (1, 1)},
    "clip means in the ridge": {"training.ridge.WITHIN_CLIP_WEIGHT": 1},
    "the strong penalty": {"training.ridge.PENALTY_FRACTIONS": (2e-4, 2e-4)},
    "temperature scaling": {"training.calibration.MAX_LOGIT_SCALE": 1},
    "the rule prior": {"model.compiled_rules.RULE_ONLY_ODDS": 1e-12},
    "the rule prior's temperature": {"model.compiled_rules.RULE_ONLY_TEMPERATURE": 1},
}
type Clips = list[nh.Recording]


def read_clips(name: str, is_validation: bool) -> tuple[Clips, Clips]:
    """Read a data set as its earlier and its last repetitions."""
    clips, test_count = nh.read_recordings(SHARED_DATA / name), TEST_REPETITION_COUNTS[name]
    repetitions = [int(clip.columns["repetition"]) for clip in clips]
    last = int(np.quantile(repetitions, 0.99)) - test_count * is_validation
    pairs = [(clip, n) for clip, n in zip(clips, repetitions, strict=True) if n <= last or not is_validation]
    return [c for c, n in pairs if n <= last - test_count], [c for c, n in pairs if n > last - test_count]


def iter_group_folds(name: str, column: str, is_validation: bool) -> Iterator[tuple[Clips, Clips]]:
    """Leave out each value of a manifest column, and on `people` each pair of people."""
    clips = [clip for part in read_clips(name, is_validation) for clip in part]
    values = sorted({clip.columns[column] for clip in clips}, key=lambda value: (len(value), value))
    for fold in np.reshape(values, (-1, 2 if name == "people" else 1)):
        is_test = [clip.columns[column] in fold for clip in clips]
        yield [[c for c, flag in zip(clips, is_test, strict=True) if flag == side] for side in (False, True)]


def summarise_answers(table: pd.DataFrame) -> dict[str, float]:
    answered = table[table.activity == table.best]
    is_correct = (answered.best == answered.label).to_numpy()
    return {
        "accuracy": (table.best == table.label).mean(),
        "answered": len(answered) / len(table),
        "right": is_correct.mean(),
        "calibration error": compute_calibration_error(answered.probability.to_numpy(), is_correct),
    }


def print_means(title: str, rows: list[dict]) -> None:
    print(
        f"\n{title}\n{pd.DataFrame(rows).groupby('case', sort=False).mean().round(3).to_string()}", flush=True
    )


def score_new_groups(name: str, column: str, rules: str | None, is_validation: bool, seed: int) -> dict:
    folds = iter_group_folds(name, column, is_validation)
    return summarise_answers(
        pd.concat(nh.train(rules, train, seed=seed).predict_clips(test) for train, test in folds)
    )


def run_new_people(is_validation: bool) -> None:
    studies = [(name, "subject") for name in ("wiar", "rooms", "people", "espfi")]
    for name, column in [*studies, ("rooms", "room"), ("days", "day")]:
        rows = [
            {"case": case, **score_new_groups(name, column, rules, is_validation, seed)}
            for case, rules in (("rules", name), ("no rules", None))
            for seed in SEEDS
        ]
        print_means(f"{name}, each {column} left out", rows)


def run_later_repetitions(is_validation: bool) -> None:
    for name in "wiar", "rooms":
        train, test = read_clips(name, is_validation)
        few_clips = [clip for clip in train if int(clip.columns["repetition"]) <= 2]
        rows = [
            {
                "case": f"{case}, {size}",
                **summarise_answers(nh.train(rules, clips, seed=seed).predict_clips(test)),
            }
            for size, clips in (("all earlier ones", train), ("repetitions 1-2", few_clips))
            for case, rules in (("rules", name), ("no rules", None))
            for seed in SEEDS
        ]
        print_means(f"{name}, later repetitions", rows)


def score_untrained(name: str, folds: list[list[str]], is_validation: bool, seed: int) -> dict[str, float]:
    """Exclude each fold's activities from training. Score printed answers with and without their rules."""
    (train, test), program, tables = read_clips(name, is_validation), nh.load_program(name), []
    for fold in folds:
        model = nh.train(program, [clip for clip in train if clip.activity not in fold], seed=seed)
        inference, zeroed = model.infer(test), copy.deepcopy(model.with_rules(program))
        for parameter in zeroed.heads.parameters():
            parameter.data.zero_()
        without_rules = parse_program(re.sub(rf"activity\(X, ({'|'.join(fold)})\).*", "", program.text))
        table = inference.clips().assign(
            no_rule=model.with_rules(without_rules).predict_clips(inference).activity,
            zeroed=zeroed.predict_clips(inference).activity,
        )
        tables.append(table.assign(is_untrained=table.label.isin(fold)))
    table = pd.concat(tables)
    untrained, trained = table[table.is_untrained], table[~table.is_untrained]
    return {
        "no rule: unknown": (untrained.no_rule == "unknown").mean(),
        "no rule: fall": (untrained.no_rule == "fall").mean(),
        "no rule: trained": (trained.no_rule == trained.label).mean(),
        "rule only": (untrained.activity == untrained.label).mean(),
        "rule only: trained": (trained.activity == trained.label).mean(),
        "rule only: zeroed": (untrained.zeroed == untrained.label).mean(),
    }


def run_untrained(is_validation: bool) -> None:
    random_folds = (
        np.random.default_rng(0).permutation(np.ravel(ACTIVITY_FOLDS["wiar"])).reshape(4, 4).tolist()
    )
    studies = [(name, name, folds) for name, folds in ACTIVITY_FOLDS.items()]
    rows = [
        {"case": case, **score_untrained(name, folds, is_validation, seed)}
        for case, name, folds in [*studies, ("wiar, random folds", "wiar", random_folds)]
        for seed in SEEDS
    ]
    print_means("Activities without training examples", rows)


def run_each_activity(is_validation: bool) -> None:
    for name in "rooms", "people", "espfi":
        rows = [
            {"case": activity, **score_untrained(name, [[activity]], is_validation, seed)}
            for activity in nh.load_program(name).activities
            for seed in SEEDS
        ]
        print_means(f"{name}, each activity left out of training", rows)


def run_stillness(_: bool) -> None:
    rows = []
    for name in "people", "rooms":
        for seed in SEEDS:
            events = nh.train(name, SHARED_DATA / name, seed=seed).segments(SHARED_DATA / name / "idle.csv")
            hours = (events.stop_s - events.start_s).sum() / 3600
            is_activity = ~events.activity.isin(["idle", "unknown"])
            counts = {"falls": (events.activity == "fall").sum(), "activities": is_activity.sum()}
            rows.append({"case": name, **{f"{key} an hour": count / hours for key, count in counts.items()}})
    print_means("False events in idle.csv", rows)


def run_ablations(_: bool) -> None:
    """Always on the validation repetitions of `rooms`, with one seed."""
    rows = []
    for case, constants in ABLATIONS.items():
        patches = [patch(f"neurosym_har.{name}", value) for name, value in constants.items()]
        for patcher in patches:
            patcher.start()
        scores = score_new_groups("rooms", "subject", "rooms", True, 0)
        rows.append({"case": case, **scores, **score_untrained("rooms", ACTIVITY_FOLDS["rooms"], True, 0)})
        patch.stopall()
    print_means("rooms, without one mechanism", rows)


def run_limbs(is_validation: bool) -> None:
    clips, split, rows = nh.read_recordings(SHARED_DATA / "limbs"), "session=day2", []
    if is_validation:
        clips, split = [clip for clip in clips if clip.columns["session"] == "day1"], "take=2"
    for seed in SEEDS:
        for case, rules in ("limbs.pl", "limbs"), ("no rules", None):
            rows.append(
                {
                    "case": case,
                    "per window": nh.train_and_test(rules, clips, split, seed=seed).scores.accuracy,
                }
            )
    print_means(f"limbs, tested on {split}", rows)


def run_camera(_: bool) -> None:
    """Each concept's agreement with the camera on every window of S1's end. The CSI is simulated."""
    paired = simulate_from_keypoints(nh.read_recordings(SHARED_DATA / "keypoints" / "s1.csv"))
    agreement = {}
    for case, uses_camera in ("labels alone", False), ("with the camera", None):
        trial = nh.train_and_test("deepprobhar", paired, "time", camera=uses_camera, window_s=3.0)
        agreement[case] = nh.evaluate(trial.model, trial.test, baselines=False).concepts.camera_accuracy
    print(f"\nAgreement with the camera (simulated CSI)\n{pd.DataFrame(agreement).round(3)}")


def main(arguments: list[str] | None = None) -> None:
    if not SHARED_DATA.is_dir():
        print("This needs the real recordings in ../shared/data.")
        return
    warnings.simplefilter("ignore", nh.Notice)
    experiments = {
        name.removeprefix("run_"): run for name, run in globals().items() if name.startswith("run_")
    }
    names = [argument for argument in arguments or () if argument != "--validation"]
    for name in names or experiments:
        experiments[name]("--validation" in (arguments or ()))


if __name__ == "__main__":
    main(sys.argv[1:])
