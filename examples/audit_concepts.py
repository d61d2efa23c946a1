"""Audit each limb's network on a held-out subject. The data is simulated."""

import tempfile
from pathlib import Path

import neurosym_har as nh
from neurosym_har.simulation import Radio, simulate

recordings = simulate(people=3, duration_s=8, radio=Radio(rate_hz=50, subcarriers=16, antennas=2))
training, _ = nh.split_windows(nh.make_windows(recordings, length_s=3.0), by="subject")
model = nh.train("deepprobhar", training, epochs=1)

# evaluate() excludes the training windows itself, so it can take all recordings.
audit = nh.evaluate(model, recordings)
print(audit)

print("\nEach concept where the label fixes its value, and against the camera on every window:")
print(audit.concepts[["accuracy", "direct_accuracy", "camera_accuracy"]].round(2))

print("\nThe rules ask about the left forearm only to tell clap from wipe. What does it say elsewhere?")
forearm = audit.meanings[audit.meanings.concept == "left_forearm_moves"]
print(forearm[["activity", "rules", "says", "camera_accuracy"]].round(2).fillna("-").to_string(index=False))

report_path = Path(tempfile.mkdtemp(), "audit.html")
audit.to_html(report_path)
print(f"\nThe whole report is in {report_path}")
