"""The worker process that runs in MediaPipe's environment. It must not import `neurosym_har`.

For each video, it reads a line `FRAMES HEIGHT WIDTH` and then the raw RGB frames from standard input. For
each frame, it writes a JSON line with [x, y, visibility] per landmark, or [] if no person is detected.
"""

import json
import sys

import numpy as np


def main() -> None:
    from mediapipe.python.solutions.pose import Pose

    for line in sys.stdin.buffer:
        frame_count, height, width = map(int, line.split())
        # The wheel includes this model size. Smoothing would attenuate the movements being measured.
        with Pose(model_complexity=1, smooth_landmarks=False) as tracker:
            for _ in range(frame_count):
                frame = np.frombuffer(sys.stdin.buffer.read(height * width * 3), np.uint8)
                pose = tracker.process(frame.reshape(height, width, 3)).pose_landmarks
                points = [[point.x, point.y, point.visibility] for point in pose.landmark] if pose else []
                print(json.dumps(points), flush=True)


if __name__ == "__main__":
    main()
