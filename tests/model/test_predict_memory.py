import subprocess
import sys

import pytest

# Each step runs in its own process, because peak resident memory never decreases.
SCRIPT = """
import gc, re, signal, sys
import numpy as np
import torch
import neurosym_har as nh
from neurosym_har.recordings import Recording, Signal, Source

def make_recording(duration_s, frequency_hz, label=None):
    times_s = np.arange(100 * duration_s)[:, None, None] / 100
    values = 2 + np.sin(6.28 * frequency_hz * times_s + np.arange(56)[:, None] / 9)
    values += np.random.default_rng(frequency_hz).normal(0, 0.01, values.shape)
    return Recording({"csi": Source.of(Signal(values.astype(np.float32), 100))}, label)

if sys.argv[1] == "train":
    clips = [make_recording(8, 1, "slow"), make_recording(8, 3, "fast")]
    nh.train(None, nh.make_windows(clips, 1.0), epochs=1).save("m.nhar")
else:
    model = nh.load_model("m.nhar")
    windows = model.windows([make_recording(61, 1)], stride_s=0.01)
    tensor_counts = []

    def count_tensors(*_):
        tensor_counts.append(sum(type(item) is torch.Tensor for item in gc.get_objects()))

    gc.freeze()
    signal.signal(signal.SIGVTALRM, count_tensors)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    for window_count in 600, 6000:
        model.predict(windows[:window_count])
        # Unlike ru_maxrss, this peak is not inherited from the parent process.
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(min(tensor_counts[-len(tensor_counts) // 4 :]) - min(tensor_counts[len(tensor_counts) // 8 :]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.end_to_end
def test_predict_peak_memory_grows_less_than_10_kb_per_window(tmp_path):
    for step in "train", "predict":
        command = [sys.executable, "-c", SCRIPT, step]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    short_kb, long_kb, retained_tensor_count = map(int, process.stdout.split())
    # Retained small tensors fragment the heap, but only under some address space layouts, so count them.
    assert retained_tensor_count < 40
    assert (long_kb - short_kb) / 5400 < 10
