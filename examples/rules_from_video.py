"""Learn rules from video keypoints, edit a threshold, and score the edit. The people here are simulated."""

from pathlib import Path
from tempfile import TemporaryDirectory

import neurosym_har as nh
from neurosym_har.extraction import camera_view, extract, read_thresholds
from neurosym_har.simulation import simulate

# With your own data: recordings = nh.read_recordings("lab/manifest.csv", "keypoints")
recordings = simulate(people=3, duration_s=15)
windows = nh.make_windows(recordings, streams=["keypoints"])
training, held_out = nh.split_windows(windows, by="subject")

paper_tree = extract(training, test=held_out)
learned_tree = extract(training, learn_tree=True, test=held_out)
print(learned_tree.program.text)
print(
    f"On a new simulated person: the paper's tree {paper_tree.accuracy:.3f}, "
    f"learned {learned_tree.accuracy:.3f}"
)

with TemporaryDirectory() as directory:
    paper_tree.save(directory)

    # Raise one threshold, as a user would in a spreadsheet.
    table = paper_tree.thresholds.to_frame()
    table.loc[table.concept == "right_lower_leg_moves", "threshold"] = 40
    table.to_csv(Path(directory, "thresholds.csv"), index=False)
    edited_tree = extract(
        training, test=held_out, thresholds=read_thresholds(Path(directory, "thresholds.csv"))
    )
    print(f"\nWith right_lower_leg_moves above 40 degrees: {edited_tree.accuracy:.3f}")
    print(edited_tree.by_activity().to_string(index=False))

    # rules.pl can be passed to nh.train, which loads thresholds.csv from the same directory.
    program = nh.load_program(Path(directory, "rules.pl"))
    view = camera_view(program, held_out)
    print(f"\nThe camera sees {view.predicted[0]} in {held_out.names[0]}:")
    for concept, value in zip(program.concepts, view.values[0], strict=True):
        print(f"  {concept.name}: {concept.values[value] if value >= 0 else 'unknown'}")
