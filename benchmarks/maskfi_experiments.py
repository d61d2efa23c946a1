"""Accuracy of MaskFi's default preset, trained through the rules, as the mean of three seeds.

python -m benchmarks.maskfi_experiments [new_people] [wiar] [camera] [camera_alone]
"""

import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np

import neurosym_har as nh
from benchmarks.accuracy import iter_group_folds
from benchmarks.harness import SHARED_DATA
from neurosym_har.backbones.maskfi import MaskFi
from neurosym_har.backbones.maskfi.images import draw_skeletons
from neurosym_har.errors import Notice
from neurosym_har.evaluation.scores import score
from neurosym_har.recordings import Signal, Source
from neurosym_har.simulation import simulate_from_keypoints

SEEDS = range(3)


def select_streams(streams, recordings):
    return tuple(
        replace(recording, sources={name: recording.sources[name] for name in streams})
        for recording in recordings
    )


def evaluate_new_people():
    """Each person (on people, each pair) left out in turn, per clip, as the mean of the folds"""
    for name, seed in product(("people", "espfi"), SEEDS):
        folds = iter_group_folds(name, "subject", is_validation=False)
        scores = [score(nh.train(name, training, "maskfi", seed=seed), test) for training, test in folds]
        yield name, np.mean([fold_scores.clip_accuracy for fold_scores in scores])


def evaluate_wiar():
    """WiAR, pretrained on repetitions 1-15 and tested on 16-20, per clip"""
    windows = MaskFi.make_windows(nh.read_recordings(SHARED_DATA / "wiar"))
    repetition = windows.column("repetition").astype(int)
    training, labelled_subset, test = (
        windows[repetition <= 15],
        windows[repetition <= 2],
        windows[repetition > 15],
    )
    for seed in SEEDS:
        maskfi = nh.pretrain(training, "maskfi", seed=seed)
        motion = nh.pretrain(training, "motion")
        for name, labelled, options in (
            ("maskfi, labels of 1-15", training, {"backbone": maskfi}),
            ("motion, labels of 1-15", training, {"backbone": motion}),
            ("maskfi, labels of 1-2", labelled_subset, {"backbone": maskfi}),
            (
                "maskfi at random weights, labels of 1-2",
                labelled_subset,
                {"backbone": "maskfi", "pretrain_epochs": 0},
            ),
            ("motion, labels of 1-2", labelled_subset, {"backbone": motion}),
        ):
            yield (
                name,
                nh.train_and_test("wiar", labelled, test=test, seed=seed, **options).scores.clip_accuracy,
            )


def evaluate_camera():
    """Real keypoints with simulated CSI: 10 s of S1 labels per activity, CSI only, per window"""
    paired = simulate_from_keypoints(nh.read_recordings(SHARED_DATA / "keypoints/manifest.csv"))
    training, test = nh.split_windows(MaskFi.make_windows(paired, 3.0), "time")
    csi_training, test = (
        replace(part, recordings=select_streams(["csi"], paired)) for part in (training, test)
    )
    labelled_subset, is_s1 = (
        csi_training[(csi_training.column("session") == "S1") & (csi_training.stop_s <= 10)],
        test.column("session") == "S1",
    )
    for seed in SEEDS:
        for name, unlabelled in ("without the camera", csi_training), ("with the camera", training):
            model = nh.train(
                "deepprobhar", labelled_subset, nh.pretrain(unlabelled, "maskfi", seed=seed), seed=seed
            )
            for scenarios, test_subset in ("S1", test[is_s1]), ("the other three", test[~is_s1]):
                yield f"pretrained {name}, tested on {scenarios}", score(model, test_subset).accuracy


def evaluate_camera_alone():
    """The real keypoints of S1, and a video of their skeletons, tested on the last fifth, per window"""

    def render_skeleton_video(recording):
        poses = recording.signal("keypoints")
        video = Signal(draw_skeletons(poses.values, poses.values, 32), poses.rate_hz)
        return replace(recording, sources={"video": Source.of(video)})

    recordings = nh.read_recordings(SHARED_DATA / "keypoints/s1.csv")
    for name, data in (
        ("keypoints", recordings),
        ("video", [render_skeleton_video(recording) for recording in recordings]),
    ):
        for seed in SEEDS:
            trial = nh.train_and_test("deepprobhar", data, "time", backbone="maskfi", camera=False, seed=seed)
            yield name, trial.scores.accuracy


def main(names=()):
    if not SHARED_DATA.is_dir():
        print("These need the real recordings in ../shared/data.")
        return
    warnings.simplefilter("ignore", Notice)
    for experiment in evaluate_new_people, evaluate_wiar, evaluate_camera, evaluate_camera_alone:
        if experiment.__name__.removeprefix("evaluate_") in names or not names:
            scores = defaultdict(list)
            for name, accuracy in experiment():
                scores[name].append(accuracy)
            print(experiment.__doc__)
            for name, values in scores.items():
                print(f"  {name:58} {np.mean(values):.3f}   {np.round(values, 3)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
