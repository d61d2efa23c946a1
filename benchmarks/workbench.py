"""CPU latency of the query shell and of `check`, and the gain from corrections.

python -m benchmarks.workbench [checks] [latency] [commands] [corrections]
"""

import io
import random
import statistics
import sys
import tempfile
import time
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import neurosym_har as nh
from benchmarks.harness import SHARED_DATA
from neurosym_har.logic import parse_program
from neurosym_har.logic.checks import check_rules
from neurosym_har.shell.commands import Shell
from neurosym_har.shell.prompt import preload_modules

ROUND_COUNT = 15
CORRECTION_COUNT = 20
# The selection of windows was designed on s1 to s3.
NEW_PEOPLE = "s7", "s8", "s9", "s10"


def generate_rules(condition_count: int | None, concept_count: int = 30, activity_count: int = 100) -> str:
    """Return the rules of a random decision tree, or rules of `condition_count` random conditions each."""
    rng, names = random.Random(0), [f"c{index}" for index in range(concept_count)]
    rules: list[dict[str, str]] = [{}]
    while len(rules) < activity_count:
        path = rules.pop(rng.randrange(len(rules)))
        name = rng.choice([name for name in names if name not in path])
        rules += [path | {name: "yes"}, path | {name: "no"}]
    if condition_count:
        rules = [
            {name: rng.choice(["yes", "no"]) for name in rng.sample(names, condition_count)} for _ in rules
        ]
    lines = [f"nn({name}_net, [X], Y, [yes, no]) :: {name}(X, Y)." for name in names]
    for index, rule in enumerate(rules):
        body = ", ".join(f"{name}(X, {value})" for name, value in rule.items())
        lines.append(f"activity(X, a{index}) :- {body}.")
    return "\n".join(lines)


def time_checks() -> None:
    print("\ncheck on 30 concepts and 100 activities (CPU time)")
    for condition_count in None, 30, 10, 6, 4:
        start_s = time.process_time()
        findings = check_rules(parse_program(generate_rules(condition_count)))
        duration_s = time.process_time() - start_s
        error_count = sum(finding.severity == "error" for finding in findings)
        shape = f"{condition_count} random conditions per rule" if condition_count else "a decision tree"
        print(f"  {shape:34} {duration_s:6.2f} s  {len(findings)} findings, {error_count} errors")


def time_shell(directory: Path) -> None:
    data, rules = SHARED_DATA / "latents" / "manifest.csv", directory / "rules.pl"
    windows, program = nh.make_windows(nh.read_recordings(data)), nh.load_program("presence")
    model = nh.train(program, nh.split_windows(windows, by="time")[0], epochs=1)
    rules.write_text(program.text)
    swapped = program.text.replace("walk)", "_)").replace("run)", "walk)").replace("_)", "run)")
    shell = Shell(nh.Workbench(model, windows, rules))
    latencies_ms: dict[str, list[float]] = {"activity(X, run), Enter to answer": [], "save to new answer": []}
    for index in range(ROUND_COUNT):
        for name, samples_ms in latencies_ms.items():
            if name.startswith("save"):
                rules.write_text(program.text if index % 2 else swapped)
            start_s = time.process_time()
            with redirect_stdout(io.StringIO()) as output:
                shell.run("activity(X, run).")
            samples_ms.append(1000 * (time.process_time() - start_s))
            assert "error" not in output.getvalue()
    print(f"\nthe shell on {len(windows):,} windows (CPU time)")
    for name, samples_ms in latencies_ms.items():
        print(f"  {name:34} {statistics.median(samples_ms):6.0f} ms median, {max(samples_ms):.0f} ms worst")


def time_commands(directory: Path) -> None:
    """Time the first run of each shell command on `rooms`, with one wrong value in the rules."""
    windows, rules = nh.make_windows(nh.read_recordings(SHARED_DATA / "rooms")), directory / "rooms.pl"
    model = nh.train("rooms", nh.split_windows(windows, by="subject")[0])
    rules.write_text(model.program.text.replace("step),  arms(X, passive)", "bend),  arms(X, passive)"))
    workbench = nh.Workbench(model, windows, rules, corrections=directory / "corrections.csv")
    shell, window = Shell(workbench), windows.names[-1]
    preload_modules()
    lines = [
        "activity(X, fall), label(X, sit_down), \\+ seen(X)",
        "errors",
        f"why {window}",
        f"view {window}",
    ]
    lines += [
        f"view {window} {directory / 'view.png'}",
        "timeline",
        "correct",
        f"correct {window} legs still",
    ]
    print(f"\nshell commands on {len(windows):,} windows of rooms (CPU time)")
    for line in *lines, "audit", "suggest", "apply 1", "train":
        start_s = time.process_time()
        with redirect_stdout(io.StringIO()) as output:
            shell.run(line)
        print(f"  {line[:34]:34} {time.process_time() - start_s:6.2f} s")
        assert "error: " not in output.getvalue(), output.getvalue()


def train_with_corrections(
    model: nh.Model, clips: list, is_chosen: bool, has_labels: bool, seed: int
) -> nh.Model:
    """Correct one concept in each of 20 windows of `clips` to the value that the label's rule requires."""
    labels = {clip.get_source("csi"): clip.activity for clip in clips}
    workbench = nh.Workbench(model, clips if has_labels else [replace(clip, activity=None) for clip in clips])
    windows, fixed_values = workbench.inference.windows, model.program.fixed_values()
    if is_chosen:
        pairs = workbench.rank_corrections(CORRECTION_COUNT)[["window", "concept"]].to_numpy()
    else:
        rng, names = np.random.default_rng(seed), windows.names[workbench.inference.states[:, 0] > 0.5]
        concepts = rng.choice([concept.name for concept in model.program.concepts], CORRECTION_COUNT)
        pairs = zip(rng.choice(names, CORRECTION_COUNT, replace=False), concepts.tolist(), strict=True)
    for window, concept in pairs:
        label = labels[windows.sources[windows.recording_indices[workbench.get_row(window)]]]
        workbench.correct(window, concept, fixed_values[label][concept])
    workbench.train()
    return workbench.model


def measure_corrections(_: Path) -> None:
    """Correct a new person's odd repetitions and test on the even ones, and the reverse."""
    clips = nh.read_recordings(SHARED_DATA / "people" / "manifest.csv")
    model = nh.train("people", [clip for clip in clips if clip.columns["subject"] not in NEW_PEOPLE])
    for has_labels in True, False:
        rows = []
        for person, parity in product(NEW_PEOPLE, range(2)):
            own_clips = [clip for clip in clips if clip.columns["subject"] == person]
            test = [clip for clip in own_clips if int(clip.columns["repetition"]) % 2 == parity]
            pool, models = [clip for clip in own_clips if clip not in test], {"none": model}
            for name in "random", "chosen":
                models[name] = train_with_corrections(model, pool, name == "chosen", has_labels, len(rows))
            rows += [(person, name, *nh.score(m, test).per_window) for name, m in models.items()]
        table = pd.DataFrame(rows, columns=["person", "corrections", "accuracy", "answered", "right"])
        print(f"\n{CORRECTION_COUNT} corrections for a new person of people, per window ({has_labels=})")
        print(table.groupby("corrections", sort=False).mean(numeric_only=True).round(3).to_string())
        print(table.pivot_table("accuracy", "corrections", "person", sort=False).round(3), flush=True)


def main() -> None:
    benchmarks = {"latency": time_shell, "commands": time_commands, "corrections": measure_corrections}
    names = [name for name in sys.argv[1:] if name in ("checks", *benchmarks)] or ["checks", *benchmarks]
    if "checks" in names:
        time_checks()
    if not SHARED_DATA.is_dir():
        print("\nthe shell: skipped, as it needs the recordings in ../shared/data")
        return
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for name in filter(benchmarks.__contains__, names):
            benchmarks[name](Path(directory))


if __name__ == "__main__":
    main()
