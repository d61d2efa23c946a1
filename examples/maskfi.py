"""Pretrain MaskFi on unlabelled CSI and keypoints, fine-tune it through the rules, and test on CSI only."""

from dataclasses import replace

import neurosym_har as nh
from neurosym_har.backbones.maskfi import MaskFi
from neurosym_har.backbones.maskfi.masking import score_tokens
from neurosym_har.scoring import score
from neurosym_har.simulation import Radio, simulate

recordings = simulate(people=1, duration_s=40, activities=["run", "squat", "wave"], radio=Radio(50, 16, 2))
training, held_out = nh.split_windows(MaskFi.make_windows(recordings), by="time")

# Far fewer epochs than the default, so that the example runs in seconds.
backbone = nh.pretrain(training, "maskfi", epochs=25)
for stream, scores in score_tokens(backbone, held_out).items():
    print(f"{stream}: {scores.accuracy:.2f} of masked tokens right, {scores.commonest:.2f} by the commonest")

model = nh.train("deepprobhar", training, backbone, epochs=40)
print("Wi-Fi and camera:", score(model, held_out))

csi_recordings = tuple(
    replace(recording, sources={"csi": recording.sources["csi"]}) for recording in recordings
)
print("Wi-Fi alone:     ", score(model, replace(held_out, recordings=csi_recordings)))
