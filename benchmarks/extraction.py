"""Speed of δ against pandas and NumPy, and leave-one-scenario-out accuracy of both decision trees."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from benchmarks.harness import SHARED_DATA, measure_throughput, print_throughput
from neurosym_har.errors import InputError
from neurosym_har.extraction import MEASURES, camera_view, extract, measure
from neurosym_har.extraction.body import LIMBS
from neurosym_har.pose import estimate_poses
from neurosym_har.readers import read_recordings
from neurosym_har.readers.keypoints import JOINTS
from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.simulation import simulate
from neurosym_har.support.terminal import print_table
from neurosym_har.windows.cutting import Windows, make_windows

FPS, FRAMES_PER_HOUR = 30, 108_000
PARENTS, CHILDREN = np.array([[JOINTS.index(joint) for joint in limb] for limb in LIMBS.values()]).T
# Applied to the test scenario's keypoints, shape (frames, 17, 2), in pixels at 30 frames per second.
PERTURBATIONS: dict[str, Callable[[np.ndarray], Signal]] = {
    "as recorded": lambda xy: Signal(xy, FPS),
    "mirrored": lambda xy: Signal(xy[:, [0, *(np.arange(16) ^ 1) + 1]] * [-1, 1], FPS),
    "a third the size, shifted": lambda xy: Signal(xy / 3 + 500, FPS),
    "camera rolled by 10 degrees": lambda xy: Signal(xy @ [[0.985, 0.174], [-0.174, 0.985]], FPS),
    "2 pixels of jitter": lambda xy: Signal(xy + np.random.default_rng(0).normal(0, 2, xy.shape), FPS),
    "10 frames a second": lambda xy: Signal(xy[::3], 10),
    "60 frames a second": lambda xy: Signal(
        CubicSpline(range(len(xy)), xy)(np.arange(0, len(xy) - 1, 0.5)), 60
    ),
    "a fifth slower": lambda xy: Signal(xy, 0.8 * FPS),
}


def main() -> None:
    measure_speed()
    if (SHARED_DATA / "keypoints").is_dir():
        evaluate_scenarios()
    if (SHARED_DATA / "videos").is_dir():
        evaluate_videos()


def measure_speed() -> None:
    minute_keypoints = simulate(people=1, duration_s=60, activities=["walk"])[0].signal("keypoints").values

    def make_tiled_windows(frames: int, length_s: float) -> Windows:
        source = Source.of(Signal(np.resize(minute_keypoints, (frames, 17, 2)), FPS))
        return make_windows([Recording({"keypoints": source})], length_s, 1 / FPS)

    def make_workload(frames: int, compute: Callable[[], object]) -> Callable[[], int]:
        return lambda: (compute(), frames)[1]

    hour_windows = make_tiled_windows(FRAMES_PER_HOUR, 3)
    values = hour_windows.recordings[0].signal("keypoints").values
    assert np.allclose(measure(hour_windows)[5:-5], compute_delta_pandas(values)[5:-5], atol=1e-3)
    implementations = {
        "measure": partial(measure, hour_windows),
        "pandas rolling": partial(compute_delta_pandas, values),
    }
    implementations["NumPy sliding windows"] = partial(compute_delta_numpy, values)
    throughputs = measure_throughput(
        {name: make_workload(FRAMES_PER_HOUR, compute) for name, compute in implementations.items()}, rounds=3
    )
    print_throughput("δ of eight limbs for an hour at 30 fps, a window at every frame", throughputs, "frames")
    print(f"  An hour takes {FRAMES_PER_HOUR / throughputs['measure']:.2f} s.")
    workloads = {
        "an hour, 3 s windows": make_workload(FRAMES_PER_HOUR, partial(measure, hour_windows)),
        "an hour, 300 s windows": make_workload(
            FRAMES_PER_HOUR, partial(measure, make_tiled_windows(FRAMES_PER_HOUR, 300))
        ),
        "ten hours, 3 s windows": make_workload(
            10 * FRAMES_PER_HOUR, partial(measure, make_tiled_windows(10 * FRAMES_PER_HOUR, 3))
        ),
        f"an hour, all {len(MEASURES)} measures": make_workload(
            FRAMES_PER_HOUR, partial(measure, hour_windows, MEASURES)
        ),
    }
    print_throughput("Other sizes", measure_throughput(workloads, rounds=2), "frames")


def compute_delta_pandas(values: np.ndarray) -> np.ndarray:
    joints = (
        pd.DataFrame(values[:, 5:].reshape(len(values), -1)).rolling(5, center=True, min_periods=1).median()
    )
    rolling = pd.DataFrame(compute_limb_angles(joints.to_numpy().reshape(-1, 12, 2))).rolling(90)
    return (rolling.max() - rolling.min()).to_numpy()[89:]


def compute_delta_numpy(values: np.ndarray) -> np.ndarray:
    view_windows = partial(np.lib.stride_tricks.sliding_window_view, axis=0)
    return np.ptp(
        view_windows(compute_limb_angles(np.median(view_windows(values[:, 5:], 5), axis=-1)), 90), axis=-1
    )


def compute_limb_angles(joints: np.ndarray) -> np.ndarray:
    """Return unwrapped limb angles in degrees from the 12 joints below the head, shape (frames, 12, 2)."""
    limbs = joints[:, CHILDREN - 5] - joints[:, PARENTS - 5]
    return np.degrees(np.unwrap(np.arctan2(limbs[..., 1], limbs[..., 0]), axis=0))


def evaluate_scenarios() -> None:
    recordings = read_recordings(SHARED_DATA / "keypoints" / "manifest.csv")
    windows = make_windows(recordings)
    session = windows.column("session")
    rows = []
    for left_out in pd.unique(session):
        training, test = windows[session != left_out], windows[session == left_out]
        trees = {"paper's": extract(training, test=test), "learned": extract(training, True, test=test)}
        for name, perturb in PERTURBATIONS.items():
            perturbed_windows = make_windows(
                [
                    replace(
                        recording,
                        sources={"keypoints": Source.of(perturb(recording.signal("keypoints").values))},
                    )
                    for recording, _ in test.group_by_recording()
                ]
            )
            for tree, extraction in trees.items():
                is_correct = (
                    camera_view(extraction.program, perturbed_windows, extraction.thresholds).predicted
                    == perturbed_windows.labels
                )
                rows.append((tree, name, left_out, is_correct.mean()))
    table = pd.DataFrame(rows, columns=["tree", "test keypoints", "left out", "accuracy"])
    table = table.pivot_table("accuracy", ["tree", "test keypoints"], "left out", sort=False)
    print()
    print_table(table.assign(mean=table.mean(axis=1)).reset_index(), "Accuracy with each scenario left out")


def evaluate_videos() -> None:
    with TemporaryDirectory() as directory:
        try:
            poses = estimate_poses(SHARED_DATA / "videos", directory)
        except InputError as error:
            print(f"\nThe videos are left out. {error}")
            return
        cross_validate_subjects(read_recordings(poses.manifest))


def cross_validate_subjects(recordings: list[Recording]) -> None:
    people = dict.fromkeys(recording.columns["subject"] for recording in recordings)
    trees = [extract(recordings, learn_tree=True, split=f"subject={person}") for person in people]
    windows = pd.concat(tree.table[tree.table.part == "test"] for tree in trees)
    clips = windows.groupby("file")[["label", "predicted"]].agg(lambda names: names.mode()[0])
    print(f"\nLearned trees on {len(people)} people's videos, each left out")
    for name, rows in ("windows", windows), ("clips, by majority", clips):
        tree_accuracy = (rows.label == rows.predicted).mean()
        majority_accuracy = rows.label.value_counts(normalize=True).max()
        print(f"  {tree_accuracy:.3f} on {len(rows)} {name}; majority baseline {majority_accuracy:.3f}")
    print(pd.crosstab(clips.label, clips.predicted).to_string())
