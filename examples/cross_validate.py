"""Cross-validate arrays with scikit-learn, leaving one subject out. The data is simulated."""

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

import neurosym_har as nh
from neurosym_har.simulation import Radio, simulate

clips = simulate(people=4, duration_s=6, radio=Radio(rate_hz=50, subcarriers=16, antennas=2))
X = np.stack([clip.signal("csi").values for clip in clips])  # (clip, time, subcarrier, antenna)
y = [clip.activity for clip in clips]
subjects = [clip.columns["subject"] for clip in clips]

# Without rules it is a plain classifier on the same features, which is the fair baseline.
for name, rules in ("The paper's rules", "deepprobhar"), ("No rules", None):
    classifier = nh.RuleClassifier(rules, rate_hz=50, window_s=3)
    scores = cross_val_score(classifier, X, y, groups=subjects, cv=LeaveOneGroupOut())
    print(f"{name}: {scores.mean():.2f} on people left out, each {scores.round(2)} (simulated data)")
