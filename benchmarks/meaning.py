"""Tests whether the audit distinguishes bundled rules from label-shuffled and corrupted copies."""

import re
import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

import neurosym_har as nh
from benchmarks.harness import SHARED_DATA
from neurosym_har.audit.suggestions import find_suggestions
from neurosym_har.logic import parse_program
from neurosym_har.model.model import Model
from neurosym_har.training.concept_networks import refit_state

SPLITS = {"wiar": "repetition=16,17,18,19,20", "rooms": "repetition=10,11,12"}
SHUFFLE_COUNT, EDIT_COUNT = 5, 30


def shuffle_rule_heads(program, seed):
    labels = iter(np.random.default_rng(seed).permutation(program.activities))
    return parse_program(
        re.sub(r"(?m)^activity\(X, \w+\)", lambda _: f"activity(X, {next(labels)})", program.text)
    )


def corrupt_one_value(program, rng):
    """Change one random concept value. Return the program and the repair (activity, concept, value)."""
    values = program.fixed_values()
    activity, concept = (
        str(rng.choice(program.activities)),
        program.concepts[rng.integers(len(program.concepts))],
    )
    wrong_value = str(
        rng.choice([value for value in concept.values if value != values[activity][concept.name]])
    )
    edited = values[activity] | {concept.name: wrong_value}
    if edited in values.values():
        return corrupt_one_value(program, rng)
    lines = [line for line in program.text.splitlines() if line.startswith(("nn(", "intended"))]
    for name, conditions in (values | {activity: edited}).items():
        body = ", ".join(f"{concept_name}(X, {value})" for concept_name, value in conditions.items())
        lines.append(f"activity(X, {name}) :- {body}.")
    return parse_program("\n".join(lines)), (activity, concept.name, values[activity][concept.name])


def count_repairs(trial):
    """Print how often the repair of a planted value is among the first three suggestions."""
    state, rng, rows = trial.model.state, np.random.default_rng(0), []
    start_s = time.process_time()
    suggestions = find_suggestions(trial.model, trial.inference)
    print(f"Unedited, in {time.process_time() - start_s:.1f} s:\n{suggestions.round(3).to_string()}")
    for _ in range(EDIT_COUNT):
        rules, repair = corrupt_one_value(state.program, rng)
        # The networks matter only for reversing an edit, so a model that was trained under the wrong value
        # gets the same suggestions as one that merely records those rules.
        models = {
            "after training": Model(state, rules),
            "before training": Model(replace(state, program=rules)),
        }
        tables = {name: find_suggestions(model, trial.inference[:1])[:3] for name, model in models.items()}
        rows.append(
            {
                name: repair in zip(t.activity, t.concept, t.new_value, strict=True)
                for name, t in tables.items()
            }
        )
    print(f"Repaired, of {EDIT_COUNT} values planted:", pd.DataFrame(rows).sum().to_dict(), flush=True)


def summarise_audit(name, audit):
    return {
        "rules": name,
        "per clip": audit.clip_accuracy,
        **audit.concepts[["accuracy", "transfer_accuracy", "transfer_chance"]].mean(),
        "senses": (audit.concepts.verdict == "senses").sum(),
        **{key: audit.shuffled_rules[key] for key in ("correlation", "p_value", "outcome")},
    }


def main():
    if not all((SHARED_DATA / name).is_dir() for name in SPLITS):
        print("\nmeaning: skipped, as it needs the recordings in ../shared/data")
        return
    warnings.simplefilter("ignore", nh.Notice)
    for name, split in SPLITS.items():
        trial = nh.train_and_test(name, nh.read_recordings(SHARED_DATA / name), split)
        start_s = time.process_time()
        audit = nh.evaluate(trial.model, trial.test)
        print(f"\n{name}: the audit takes {time.process_time() - start_s:.1f} s of processor time")
        print(audit.concepts.filter(regex="transfer|new_people|verdict").round(3).to_string())
        print(audit.classifiers.clip_accuracy.round(3).to_string())
        count_repairs(trial)
        rows, state = [summarise_audit(name, audit)], trial.model.state
        for index in range(SHUFFLE_COUNT if name == "wiar" else 0):
            model = Model(refit_state(state, shuffle_rule_heads(state.program, index), state.replay_buffer))
            rows.append(summarise_audit(f"shuffle {index}", nh.evaluate(model, trial.test, baselines=False)))
        print(pd.DataFrame(rows).round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
