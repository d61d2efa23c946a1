"""Event F1 on continuous recordings of `chairs`, false alarms on `rooms`, and decoding time."""

import re
import time
from dataclasses import replace

import numpy as np
import pandas as pd

import neurosym_har as nh
from benchmarks.harness import SHARED_DATA
from neurosym_har.evaluation.event_scores import match_events, score_events
from neurosym_har.logic import parse_program
from neurosym_har.logic.events.timeline import Timeline
from neurosym_har.model.inference import Inference
from neurosym_har.recordings import Recording, Signal, Source

# In every file someone stands up, walks, turns and sits down, once. So the last two goals are false.
GOALS = [
    "round_trip(X)",
    "in_order([standing_up, walking, turn, sitting_down], X, 10)",
    "in_order([sitting_down, walking, standing_up], X, 10)",
    "episodes(2, sitting_down, X, 8)",
]
NON_ACTIVITY_LABELS = ["idle", "unknown", "no activity"]


def to_whole_files(spans: list[Recording]) -> list[Recording]:
    files = {span.get_source("csi"): span for span in spans}
    return [replace(span, activity=None, start_s=0.0, end_s=None) for span in files.values()]


def evaluate_chairs() -> None:
    spans = nh.read_recordings(SHARED_DATA / "chairs" / "manifest.csv")
    training, test = ([span for span in spans if span.columns["session"] == name] for name in ("D1", "D2"))
    ordered_model = nh.train("chairs", training)
    lines = [line for line in ordered_model.program.text.splitlines() if not line.startswith("follows")]
    concatenated = Signal(
        np.concatenate([file.signal("csi").values[:] for file in to_whole_files(test)]), 100
    )
    for name, model in (
        ("with", ordered_model),
        ("without", ordered_model.with_rules(parse_program("\n".join(lines)))),
    ):
        print(f"\nchairs, D1 to D2, {name} follows: {score_events(model, test)}")
        inference = model.infer(to_whole_files(test))
        for goal in GOALS:
            max_probabilities = model.query(goal, inference).groupby("file").probability.max()
            print(f"  {goal}: best in each file {max_probabilities.round(3).tolist()}")
        count = model.query("times(K, sitting_down)", [Recording({"csi": Source.of(concatenated)})]).iloc[0]
        print(f"  the four files joined: sits down {count.K} times, with probability {count.probability:.3f}")
    scores = score_events(ordered_model, test)
    baseline_scores = match_events(merge_equal_predictions(scores.inference), scores.reference_events)
    print(f"\nrun-length baseline: {baseline_scores}")
    reversed_rules = re.sub(r"follows\((\w+), (\w+)\)", r"follows(\2, \1)", ordered_model.program.text)
    reversed_scores = score_events(ordered_model.with_rules(parse_program(reversed_rules)), test)
    events = reversed_scores.inference.segments()
    violation_count = (events.breaks != "").sum()
    print(
        f"under the order reversed: F1 {reversed_scores.f1:.3f}, {violation_count} of {len(events)} flagged"
    )
    time_decoding(scores.inference)


def merge_equal_predictions(inference: Inference) -> pd.DataFrame:
    """The run-length baseline, in which each window covers one stride around its centre."""
    windows, table = inference.windows, inference.table()
    table["start_s"] += (windows.length_s - windows.stride_s) / 2
    table["stop_s"] = table.start_s + windows.stride_s
    is_run_start = (table.activity != table.activity.shift()) | (table.file != table.file.shift())
    return table.groupby(is_run_start.cumsum()).agg(
        {"file": "first", "start_s": "min", "stop_s": "max", "activity": "first"}
    )


def time_decoding(inference: Inference) -> None:
    """Time event decoding with the window probabilities tiled to one hour and to ten hours."""
    base_timeline, durations_s = inference.timeline, []
    for hours in 1, 10:
        count = int(hours * 3600 / base_timeline.grid.stride_s)
        log_probs = np.resize(base_timeline.log_probs, (count, base_timeline.log_probs.shape[1]))
        start_s = np.arange(count) * base_timeline.grid.stride_s
        timeline = Timeline(
            base_timeline.program,
            log_probs,
            np.zeros(count, int),
            start_s,
            base_timeline.grid,
            base_timeline.durations,
        )
        start_time_s = time.process_time()
        events = timeline.events
        durations_s.append(time.process_time() - start_time_s)
        print(f"{hours} h, {count:,} windows: {len(events):,} events in {durations_s[-1]:.2f} s of CPU time")
    print(f"ten hours take {durations_s[1] / durations_s[0]:.1f} times as long as one")


def evaluate_rooms() -> None:
    clips = nh.read_recordings(SHARED_DATA / "rooms" / "manifest.csv")
    model = nh.train("rooms", [clip for clip in clips if int(clip.columns["repetition"]) <= 9])
    inference = model.infer(SHARED_DATA / "rooms" / "idle.csv")
    idle_events = inference.segments()
    durations_h = (idle_events.stop_s - idle_events.start_s).groupby(idle_events.activity).sum() / 3600
    alarm_count = int((~idle_events.activity.isin(NON_ACTIVITY_LABELS)).sum())
    total_h = durations_h.sum()
    print(f"\nrooms, idle.csv: {alarm_count} events in {total_h:.2f} h, {alarm_count / total_h:.1f} per hour")
    print(f"  idle for {durations_h.get('idle', 0) / total_h:.3f} of the time")
    baseline_alarms = ~merge_equal_predictions(inference).activity.isin(NON_ACTIVITY_LABELS)
    print(f"  run-length baseline: {baseline_alarms.sum()} events")
    held_out = [clip for clip in clips if int(clip.columns["repetition"]) > 9]
    print(f"rooms, {len(held_out)} held-out clips without labels:")
    inference = model.infer(to_whole_files(held_out))
    timelines = {"events": inference.segments(), "run-length baseline": merge_equal_predictions(inference)}
    fractions = {
        name: classify_clip_events(table, held_out).value_counts(normalize=True)
        for name, table in timelines.items()
    }
    print(pd.DataFrame(fractions).fillna(0).round(3).to_string())


def classify_clip_events(events: pd.DataFrame, clips: list[Recording]) -> pd.Series:
    activities_by_file = events[~events.activity.isin(NON_ACTIVITY_LABELS)].groupby("file").activity.agg(list)

    def classify_clip(clip: Recording) -> str:
        activities = activities_by_file.get(str(clip.get_source("csi").path), [])
        if set(activities) != {clip.activity}:
            return "  another activity" if activities else "  no event"
        return (
            "  the correct activity, once"
            if len(activities) == 1
            else "  the correct activity, more than once"
        )

    return pd.Series(map(classify_clip, clips))


def main() -> None:
    if not SHARED_DATA.is_dir():
        print("\nevents: skipped, as it needs the recordings in ../shared/data")
        return
    evaluate_chairs()
    evaluate_rooms()


if __name__ == "__main__":
    main()
