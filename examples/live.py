"""Classify a CSI stream in real time. The CSI here is simulated; docs/live.md shows a real ESP32."""

import numpy as np

import neurosym_har as nh
from neurosym_har.simulation import Radio, simulate

radio = Radio(rate_hz=100, subcarriers=16, antennas=3)
training = simulate(people=2, duration_s=8, radio=radio)
model = nh.train(nh.load_program("deepprobhar"), nh.make_windows(training, 3.0, 0.5), epochs=1)

# A new subject performs three activities in sequence, and the rows arrive in chunks of 0.1 s.
new_subject = simulate(people=1, duration_s=6, activities=["walk", "squat", "wave"], radio=radio, seed=1)
csi = np.concatenate([recording.signal("csi").values for recording in new_subject])
print("Simulated: walk until 6 s, squat until 12 s, then wave.")

live = nh.Live(model, stride_s=1.0, rate_hz=radio.rate_hz, remember=True)
for rows in np.array_split(csi, len(csi) // 10):
    for prediction in live.push(rows).itertuples():
        print(f"{prediction.stop_s:5.1f} s  {prediction.activity:12} {prediction.probability:.2f}")
live.close()
print(live.inference.segments().drop(columns="file").to_string(index=False))
