"""The monitor as a fall alarm on `people`: recall, false alarms, delay, memory growth and CPU load."""

import itertools
import os
import pty
import subprocess
import sys
import tempfile
import time
import tty
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import neurosym_har as nh
from benchmarks.harness import SHARED_DATA
from neurosym_har.streaming.activities import DEFAULT_ACTIVITY_THRESHOLD
from neurosym_har.windows.movement import compute_envelope

RATE_HZ = 50
PAIRS = [(f"s{number}", f"s{number + 1}") for number in range(1, 10, 2)]
# The threshold is the lowest at which the training people meet these limits.
MAX_FALSE_FALL_FRACTION, MAX_FALSE_FALLS_PER_HOUR = 0.04, 2
THRESHOLDS = np.arange(0.3, 0.995, 0.01).round(2)
ALARM_GOAL = "activity(X, fall), next_window(X, Y), idle(Y)"


def select_people(
    clips: list[nh.Recording], people: tuple[str, ...], is_included: bool = True
) -> list[nh.Recording]:
    return [clip for clip in clips if (clip.columns["subject"] in people) == is_included]


def train_without(clips: list[nh.Recording], people: tuple[str, ...]) -> nh.Model:
    training_clips = select_people([clip for clip in clips if clip.activity], people, is_included=False)
    return nh.train("people", training_clips, seed=0)


def describe_clip(clip: nh.Recording) -> dict[str, object]:
    hours = clip.signal("csi").duration_s / 3600
    return {"subject": clip.columns["subject"], "label": clip.activity or "idle", "hours": hours}


def score_events(model: nh.Model, clips: list[nh.Recording]) -> pd.DataFrame:
    """List the probabilities of each clip's falls, as decoded from the complete file."""
    events, rows = model.segments(clips), []
    events = events[events.activity.isin(model.program.activities)]
    for clip in clips:
        clip_events = events[events.file == str(clip.get_source("csi").path)]
        probabilities = clip_events.probability[clip_events.activity == "fall"].tolist()
        wrong_count = (clip_events.activity != clip.activity).sum()
        rows.append({**describe_clip(clip), "probabilities": probabilities, "wrong_count": wrong_count})
    return pd.DataFrame(rows)


def count_falls(events: pd.DataFrame, threshold: float) -> pd.DataFrame:
    return events.assign(fall_count=[sum(p >= threshold for p in falls) for falls in events.probabilities])


def summarise_counts(counts: pd.DataFrame) -> dict[str, float]:
    is_fall, is_idle = counts.label == "fall", counts.label == "idle"
    return {
        "falls found": (counts.fall_count[is_fall] > 0).mean(),
        "false falls": (counts.fall_count[~is_fall & ~is_idle] > 0).mean(),
        "per idle hour": counts.fall_count[is_idle].sum() / counts.hours[is_idle].sum(),
        "reported twice": (counts.fall_count[is_fall] > 1).mean(),
        "wrong starts per clip": counts.wrong_count[~is_idle].mean(),
        "median delay_s": counts.delay_s[is_fall].median() if "delay_s" in counts else np.nan,
    }


def choose_thresholds(clips: list[nh.Recording]) -> dict[tuple[str, str], float]:
    """Choose each test pair's threshold by nested cross-validation, in which no model has seen that pair."""
    validation_events: dict[tuple[str, str], list[pd.DataFrame]] = {pair: [] for pair in PAIRS}
    for first, second in itertools.combinations(PAIRS, 2):
        model = train_without(clips, first + second)
        validation_events[first].append(score_events(model, select_people(clips, second)))
        validation_events[second].append(score_events(model, select_people(clips, first)))

    def meets_limits(events: pd.DataFrame, threshold: float) -> bool:
        summary = summarise_counts(count_falls(events, threshold))
        return (
            summary["false falls"] <= MAX_FALSE_FALL_FRACTION
            and summary["per idle hour"] <= MAX_FALSE_FALLS_PER_HOUR
        )

    return {
        pair: next((float(p) for p in THRESHOLDS if meets_limits(pd.concat(events), p)), THRESHOLDS[-1])
        for pair, events in validation_events.items()
    }


def estimate_movement_end_s(values: np.ndarray) -> float:
    """Return the time by which 95% of the motion power above twice the noise floor has occurred."""
    envelope = compute_envelope(values, RATE_HZ, len(values))
    power = np.square(envelope.level)
    excess = (power - 2 * np.quantile(power, 0.2)).clip(min=0).cumsum()
    return (excess.searchsorted(0.95 * excess[-1]) + envelope.support_rows / 2) / RATE_HZ


def replay_clip(
    model: nh.Model, clip: nh.Recording, threshold: float, lead_in_s: int = 0
) -> dict[str, object]:
    """Run a new monitor on one clip. Its messages do not depend on how the rows are batched."""
    values = clip.signal("csi").values[:]
    # A lead-in reflects the first second back and forth, so that the movement enters the window from its end.
    lead_in = np.pad(values[:RATE_HZ], [(lead_in_s * RATE_HZ, 0), (0, 0), (0, 0)], "reflect")[:-RATE_HZ]
    monitor = nh.Monitor(nh.Live(model, rate_hz=RATE_HZ), thresholds={"fall": threshold})
    monitor.live.push(np.concatenate([lead_in, values]))
    messages = monitor.collect_messages()
    monitor.live.close()
    messages += monitor.collect_messages()
    starts_s = [
        message.stream_s for message in messages if (message.type, message.activity) == ("start", "fall")
    ]
    delay_s = starts_s[0] - lead_in_s - estimate_movement_end_s(values) if starts_s else np.nan
    wrong_count = sum(message.type == "start" and message.activity != clip.activity for message in messages)
    return {
        **describe_clip(clip),
        "fall_count": len(starts_s),
        "wrong_count": wrong_count,
        "delay_s": delay_s,
    }


def evaluate_alarms(clips: list[nh.Recording]) -> None:
    thresholds, results, fall_answers = choose_thresholds(clips), {}, []
    for pair in PAIRS:
        model, test_clips = train_without(clips, pair), select_people(clips, pair)
        counts = {"every event of the complete file": count_falls(score_events(model, test_clips), 0)}
        for name, options in {
            "monitor, default threshold": (DEFAULT_ACTIVITY_THRESHOLD, 0),
            "monitor, validated threshold": (thresholds[pair], 0),
            "the same after a lead-in": (thresholds[pair], 10),
        }.items():
            counts[name] = pd.DataFrame([replay_clip(model, clip, *options) for clip in test_clips])
        fall_answers += [
            *model.predict_clips([clip for clip in test_clips if clip.activity == "fall"]).activity
        ]
        for name, table in counts.items():
            results.setdefault(name, []).append(table)
        print(f"{pair}: window {model.length_s:g} s, validated threshold {thresholds[pair]:.2f}", flush=True)
    print("answers for whole clips of falls:", pd.Series(fall_answers).value_counts().to_dict())
    summaries = {name: summarise_counts(pd.concat(tables)) for name, tables in results.items()}
    print(pd.DataFrame(summaries).T.round(3).to_string(), flush=True)


def generate_log(clips: list[nh.Recording], packets_per_chunk: int) -> Iterator[bytes]:
    """Yield an endless esp-csi log that cycles through `clips`."""
    values = np.concatenate([clip.signal("csi").values[:, :, 0] for clip in clips])
    pairs = np.stack([values.imag, values.real], axis=-1).reshape(len(values), -1).astype(int)
    arrays = [",".join(map(str, row)).encode() for row in pairs.tolist()]
    template = b'CSI_DATA,1,02:00:00:00:00:01,-40,11,1,7,0,1,1,0,0,0,0,-90,0,6,0,%d,0,66,0,%d,0,"[%b]"\n'
    for indices in itertools.batched(itertools.count(), packets_per_chunk, strict=True):
        yield b"".join(
            template % (index * 10**6 // RATE_HZ % 2**32, pairs.shape[1], arrays[index % len(arrays)])
            for index in indices
        )


def start_monitor(model_path: Path, source: str) -> psutil.Popen:
    command = [sys.executable, "-m", "neurosym_har", "monitor", model_path, source, "--goal", ALARM_GOAL]
    return psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)


def measure_memory_growth(model_path: Path, clips: list[nh.Recording]) -> None:
    """Compare the resident memory after ten minutes of signal with its peak over the next 24 hours."""
    with start_monitor(model_path, "-") as process:
        resident_mb = []
        for minute in itertools.islice(generate_log(clips, 60 * RATE_HZ), 10 + 24 * 60):
            process.stdin.write(minute)
            resident_mb.append(process.memory_info().rss / 2**20)
        cpu_s = sum(process.cpu_times()[:2])
    assert process.returncode == 0
    growth_mb = max(resident_mb[9:]) - resident_mb[9]
    print(
        f"24 replayed hours: {resident_mb[9]:.0f} MB grew by {growth_mb:.1f} MB, in {cpu_s:.0f} s of CPU time"
    )


def measure_cpu_load(model_path: Path, clips: list[nh.Recording], duration_s: int = 60) -> None:
    """Write one packet at a time to a pseudo-terminal, and measure after a warm-up of the same duration."""
    controller_fd, device_fd = pty.openpty()
    tty.setraw(device_fd)
    with start_monitor(model_path, os.ttyname(device_fd)) as process:
        packets, cpu_s = generate_log(clips, 1), []
        for _ in range(2):
            start_s = time.monotonic()
            for index, packet in enumerate(itertools.islice(packets, duration_s * RATE_HZ)):
                time.sleep(max(start_s + index / RATE_HZ - time.monotonic(), 0))
                os.write(controller_fd, packet)
            cpu_s.append(sum(process.cpu_times()[:2]))
        process.terminate()
    assert process.returncode == 0
    print(f"real time on a serial port: {(cpu_s[1] - cpu_s[0]) / duration_s:.1%} of one core", flush=True)


def measure_resources(clips: list[nh.Recording]) -> None:
    # One clip of each activity per person, so that most windows have movement and are encoded.
    replayed_clips = [
        clip for clip in select_people(clips, PAIRS[0]) if clip.columns.get("repetition") == "1"
    ]
    with tempfile.TemporaryDirectory() as directory:
        train_without(clips, PAIRS[0]).save(model_path := Path(directory) / "model.nhar")
        measure_cpu_load(model_path, replayed_clips)
        measure_memory_growth(model_path, replayed_clips)


def read_clips() -> list[nh.Recording]:
    return [
        clip
        for name in ("manifest.csv", "idle.csv")
        for clip in nh.read_recordings(SHARED_DATA / "people" / name)
    ]


def main() -> None:
    if not SHARED_DATA.is_dir():
        print("\nmonitor: skipped, as it needs the recordings in ../shared/data")
        return
    evaluate_alarms(clips := read_clips())
    measure_resources(clips)


if __name__ == "__main__":
    main()
