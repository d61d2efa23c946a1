"""The end-to-end demo on simulated data: rule extraction, training, an audit and a zero-shot rule."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from neurosym_har.audit import evaluate
from neurosym_har.evaluation.scores import Scores, score
from neurosym_har.extraction import extract
from neurosym_har.logic import parse_program
from neurosym_har.model.queries import rank_answers
from neurosym_har.readers import read_recordings
from neurosym_har.simulation import simulate, write_recordings
from neurosym_har.support.files import StrPath
from neurosym_har.support.outputs import write_text
from neurosym_har.support.settings import check_seed
from neurosym_har.training.train import train
from neurosym_har.windows.cutting import make_windows

GOAL = "activity(X, wave)"
NEW_GOAL = "activity(X, jumping_jack)"
# The paper's tree covers every combination of concept values, so no movement would be `unknown`. The camera
# shows still upper arms in every jump, and requiring that leaves a gap.
JUMP_HEAD, JUMP_CONDITION = "activity(X, jump) :-", "\n    left_upper_arm_moves(X, no),"
GAP_DECLARATION = "\n% A jump with moving upper arms has no rule, so it is unknown.\nintended(gaps).\n"
NEW_RULE = """
% No training clip shows this. The legs move as in a jump, and the upper arm swings.
activity(X, jumping_jack) :-
    right_lower_leg_moves(X, yes), right_lower_leg_moves_a_lot(X, no), left_upper_leg_moves(X, no),
    left_upper_arm_moves(X, yes).
"""
# Several short clips generalise better than one long clip, because each has another position in the room.
SUBJECT_COUNT, REPETITION_COUNT, DURATION_S = 7, 2, 6.0


@dataclass(frozen=True)
class DemoResult:
    """The demo's results on the held-out subject.

    Attributes:
        output_directory: The directory that contains the demo's files.
        video_accuracy: The accuracy per window of the rules on keypoints.
        scores: The scores of the model on CSI.
        spans: The intervals in which `GOAL` holds.
        predictions_before_rule: The prediction for each clip of the new activity, without `NEW_RULE`.
        new_spans: The intervals in which `NEW_GOAL` holds, with `NEW_RULE`.
    """

    output_directory: Path
    video_accuracy: float
    scores: Scores
    spans: pd.DataFrame
    predictions_before_rule: list[str]
    new_spans: pd.DataFrame


def run_demo(
    output_directory: StrPath = "demo", seed: int = 0, log: Callable[[str], object] = print
) -> DemoResult:
    """Run the demo in `output_directory` or, if that is not empty, in a new subdirectory."""
    check_seed(seed)
    directory = _create_empty_directory(Path(output_directory))
    log(f"Simulating {SUBJECT_COUNT} people doing seven activities before a camera and four antennas.")
    clips = simulate(SUBJECT_COUNT, DURATION_S, repetitions=REPETITION_COUNT, seed=seed)
    test_count = len(clips) // SUBJECT_COUNT
    train_recordings = read_recordings(write_recordings(clips[:-test_count], directory / "train.csv"))
    test_recordings = read_recordings(write_recordings(clips[-test_count:], directory / "test.csv"))

    log(f"Fitting the paper's tree to the keypoints of {SUBJECT_COUNT - 1} of them.")
    keypoint_windows = make_windows(train_recordings, streams=["keypoints"])
    extraction = extract(keypoint_windows, test=make_windows(test_recordings, streams=["keypoints"]))
    rule_text = extraction.program.text.replace(JUMP_HEAD, JUMP_HEAD + JUMP_CONDITION) + GAP_DECLARATION
    replace(extraction, program=parse_program(rule_text)).save(directory)

    log("Training one network for each concept on their CSI, from the labels and the camera.")
    model = train(
        directory / "rules.pl", make_windows(train_recordings, keypoint_windows.length_s), seed=seed
    )
    model.save(directory / "model.nhar")

    log("Testing and auditing it on the last person, whom it has never seen.")
    test_windows = model.windows(test_recordings)
    evaluate(model, test_windows).to_html(directory / "audit.html")
    spans = rank_answers(GOAL, model.infer(test_windows)).spans()

    log("That person now does jumping jacks. Adding a rule for them, without training again.")
    clips = simulate(SUBJECT_COUNT, DURATION_S, ["jumping_jack"], REPETITION_COUNT, seed=seed)
    new_recordings = read_recordings(write_recordings(clips[-REPETITION_COUNT:], directory / "new.csv"))
    write_text(model.program.text + NEW_RULE, directory / "new_rules.pl", "rule file")
    edited_model = model.with_rules(directory / "new_rules.pl")
    return DemoResult(
        output_directory=directory,
        video_accuracy=extraction.accuracy,
        scores=score(model, test_windows),
        spans=spans,
        predictions_before_rule=model.predict_clips(new_recordings).activity.tolist(),
        new_spans=rank_answers(NEW_GOAL, edited_model.infer([*test_recordings, *new_recordings])).spans(),
    )


def _create_empty_directory(output_directory: Path) -> Path:
    """Return `output_directory` if it is empty, and otherwise a new subdirectory `run-N`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    if not any(output_directory.iterdir()):
        return output_directory
    for run_number in itertools.count(2):
        with suppress(FileExistsError):
            (output_directory / f"run-{run_number}").mkdir()
            break
    return output_directory / f"run-{run_number}"
