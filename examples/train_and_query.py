"""From captures on disk to a saved model, a timeline and a query. The captures are simulated."""

from pathlib import Path
from tempfile import TemporaryDirectory

import neurosym_har as nh
from neurosym_har.scoring import score
from neurosym_har.simulation import Radio, simulate, write_recordings

with TemporaryDirectory() as directory:
    # With your own captures, start from their manifest.
    manifest = write_recordings(simulate(3, 6, radio=Radio(50, 16, 2)), Path(directory, "manifest.csv"))

    windows = nh.make_windows(nh.read_recordings(manifest), length_s=3.0)
    training, held_out = nh.split_windows(windows, by="subject")
    nh.train(nh.load_program("deepprobhar"), training, epochs=1).save(Path(directory, "model.nhar"))

    model = nh.load_model(Path(directory, "model.nhar"))
    print("On a new person:", score(model, held_out))
    print(model.segments(held_out).drop(columns="file").round(2))
    print(model.query("activity(X, wave)", held_out).head())
