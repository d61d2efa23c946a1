"""Fine-tune a model on a new subject and an unseen activity. The data is simulated."""

import neurosym_har as nh
from neurosym_har.simulation import ACTIVITIES, Radio, simulate

radio = Radio(rate_hz=50, subcarriers=16, antennas=2)
training_activities = [activity for activity in ACTIVITIES if activity != "walk"]
recordings = simulate(people=3, duration_s=6, activities=training_activities, radio=radio)
model = nh.train("deepprobhar", nh.make_windows(recordings, length_s=3.0), epochs=1)

# Fine-tune on two labelled repetitions by the new subject, and test on the third.
new_subject = simulate(people=1, duration_s=6, repetitions=3, radio=radio, seed=1)
adaptation_windows, test_windows = nh.split_windows(model.windows(new_subject), by="repetition=3")
columns = ["label", "activity", "best", "novelty"]
print("Before:", model.predict_clips(test_windows)[columns].round(2), sep="\n")

adapted = nh.train(model.program, adaptation_windows, start=model, epochs=1)
print("After:", adapted.predict_clips(test_windows)[columns].round(2), sep="\n")
