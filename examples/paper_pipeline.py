"""The paper's pipeline on simulated data: a VAE for each antenna, then six small MLPs under the tree."""

import neurosym_har as nh
from neurosym_har.scoring import score
from neurosym_har.simulation import simulate

# One person and one recording of each activity, as in the paper, but small enough to run in seconds.
recordings = simulate(people=1, duration_s=30)
training, held_out = nh.split_windows(nh.make_windows(recordings, length_s=3.0), by="time")

vae = nh.pretrain(training, "vae", preset="paper", fusion="delayed", epochs=8)
print("Latents:", tuple(vae.encode(training).shape), "(two means and two log-variances for each antenna)")

model = nh.train("deepprobhar", training, backbone=vae)
print("Parameters of each MLP:", model.heads.parameter_counts())
print("The end of each recording:", score(model, held_out))

# A VAE of raw amplitude also encodes the static channel, which depends on the subject's position.
new_subject = simulate(people=1, duration_s=10, seed=1)
print("Another person:", score(model, new_subject))
