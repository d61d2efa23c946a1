"""Train once, then edit the rule file and query again without retraining. The data is simulated."""

import tempfile
from pathlib import Path

import neurosym_har as nh
from neurosym_har.logic.checks import check_rules
from neurosym_har.simulation import Radio, simulate

recordings = simulate(people=1, duration_s=20, radio=Radio(rate_hz=50, subcarriers=16, antennas=2))
training, held_out = nh.split_windows(nh.make_windows(recordings, length_s=3.0), by="time")
model = nh.train(nh.load_program("deepprobhar"), training, backbone="motion", epochs=1)

with tempfile.TemporaryDirectory() as directory:
    rules_path = Path(directory) / "rules.pl"
    workbench = nh.Workbench(model, held_out)
    workbench.save_rules(rules_path)
    print(workbench.accuracy())

    print("\nWhen does someone wave, and why is that not clapping?")
    print(workbench.spans("activity(X, wave)").to_string(index=False))
    window = workbench.query("activity(X, wave)").X[0]
    print(workbench.why(f"activity({window}, wave)"))
    print(workbench.why(f"activity({window}, clap)"))
    print(workbench.draw(f"activity({window}, wave)"))

    print("\nA new activity, with a slip:")
    gesture_rule = "activity(X, gesture) :- right_lower_leg_moves(X, No).\nintended(overlap(gesture, _)).\n"
    rules_path.write_text(model.program.text + gesture_rule)
    print(*check_rules(rules_path), sep="\n")

    print("\nCorrected:")
    rules_path.write_text(model.program.text + gesture_rule.replace("No", "no"))
    print(workbench.refresh())
    print(workbench.spans("activity(X, gesture)").to_string(index=False))
