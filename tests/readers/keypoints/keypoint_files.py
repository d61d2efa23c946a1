"""Converts COCO-17 keypoints to the layouts and file formats of pose estimators."""

import json

import numpy as np
import pandas as pd

from neurosym_har.readers.keypoints import JOINTS

# Each layout's joint order, from its estimator's documentation. A dash is a joint that COCO lacks.
BODY_25 = """nose - right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist - right_hip
    right_knee right_ankle left_hip left_knee left_ankle right_eye left_eye right_ear left_ear - - - - - -"""
JOINT_ORDERS = {
    "BODY_25": BODY_25,
    "coco18": " ".join(BODY_25.split()[:8] + BODY_25.split()[9:19]),
    "body25b": " ".join(JOINTS) + " -" * 8,
    "halpe26": " ".join(JOINTS) + " -" * 9,
    "mediapipe": "nose - left_eye - - right_eye - left_ear right_ear - - "
    + " ".join([*JOINTS[5:11], *"------", *JOINTS[11:], *"----"]),
    "h36m": """- right_hip right_knee right_ankle left_hip left_knee left_ankle - - nose -
        left_shoulder left_elbow left_wrist right_shoulder right_elbow right_wrist""",
}


def to_layout(clip, layout):
    placeholder = np.full_like(clip[:, 0], 7)
    return np.stack(
        [clip[:, JOINTS.index(n)] if n != "-" else placeholder for n in JOINT_ORDERS[layout].split()], axis=1
    )


def to_triples(pose, confidence=0.9):
    return np.column_stack([pose, np.full(len(pose), confidence)]).ravel().tolist()


def to_mediapipe(clip):
    """Convert to (frame, 33, [x, y, z, visibility])."""
    return np.pad(to_layout(clip, "mediapipe"), [(0, 0), (0, 0), (0, 2)]) + np.array([0, 0, -0.1, 0.9])


def to_landmarks(pose):
    return [dict(zip(["x", "y", "z", "visibility"], joint, strict=False)) for joint in pose.tolist()]


def to_yolo_json(pose):
    x, y = pose.T.tolist()
    return [{"name": "person", "box": {"x1": 0, "y1": 0}, "keypoints": {"x": x, "y": y, "visible": [1] * 17}}]


def to_wide_table(clip, name_template="{joint}_{axis}"):
    names = [
        name_template.format(joint=j, axis=axis, number=n) for n, j in enumerate(JOINTS) for axis in "xy"
    ]
    return pd.DataFrame(clip.reshape(len(clip), -1), columns=names)


def to_long_table(poses, names):
    rows = [(n, name, *xy) for n, pose in enumerate(poses) for name, xy in zip(names, pose, strict=True)]
    return pd.DataFrame(rows, columns=["frame", "joint", "x", "y"])


def to_flat_table(clip):
    return pd.DataFrame(np.dstack([clip, np.full(clip.shape[:2], 0.8)]).reshape(len(clip), -1))


def write_openpose(directory, frames):
    directory.mkdir()
    for number, poses in frames.items():
        people = [{"pose_keypoints_2d": to_triples(pose)} for pose in poses]
        (directory / f"cam2_{number:012}_keypoints.json").write_text(json.dumps({"people": people}))
    return directory


def write_keypoint_file(file_format, clip, directory):
    path = directory / f"clip.{file_format.partition('.')[2]}"
    match file_format:
        case "plain.npy":
            np.save(path, clip)
        case "scored.npy":
            np.save(path, np.dstack([clip, np.full(clip.shape[:2], 0.8)]))
        case "videopose3d.npz":
            np.savez(path, positions_2d={"a.mp4": {"custom": [clip]}}, metadata={"layout_name": "coco"})
        case "named.csv":
            to_wide_table(clip).to_csv(path, index=False)
        case "numbered.csv":
            to_wide_table(clip, "{axis}{number}").to_csv(path)
        case "excel.csv":
            text = to_wide_table(clip, " {joint} {axis}").to_csv(sep=";", decimal=",", index=False).upper()
            path.write_text(f"Trial é\n\n{text};;;\n", encoding="utf-8-sig", newline="\r\n")
        case "alphapose.json":
            entries = [{"image_id": f"{n}.jpg", "keypoints": to_triples(pose)} for n, pose in enumerate(clip)]
            path.write_text(json.dumps(sorted(entries, key=lambda entry: entry["image_id"])))
        case "mmpose.json":
            frames = [{"frame_id": n, "instances": [{"keypoints": p.tolist()}]} for n, p in enumerate(clip)]
            path.write_text(json.dumps(frames))
        case "flat.npy":
            np.save(path, np.dstack([clip, np.full(clip.shape[:2], 0.8)]).reshape(len(clip), -1))
        case "counted.txt":
            pd.DataFrame(to_mediapipe(clip).reshape(len(clip), -1)).to_csv(path)
        case "bare.txt":
            scored = np.dstack([clip, np.full(clip.shape[:2], 0.8)]).reshape(len(clip), -1)
            np.savetxt(path, np.column_stack([np.arange(len(clip)), scored]))
        case "bare.csv":
            np.savetxt(path, (to_mediapipe(clip) / [1000, 1000, 1, 1]).reshape(len(clip), -1), delimiter=",")
        case "prefixed.csv":
            body = to_wide_table(clip, "PoseLandmark.{joint}.{axis}")
            non_body_tables = [
                to_wide_table(clip + 5, "world_{joint}_{axis}"),
                to_wide_table(clip, "left_hand_{number}_{axis}"),
            ]
            pd.concat([body, *non_body_tables], axis=1).to_csv(path)
        case "long.csv":
            rows = [(n, j + 1, *xy) for n, pose in enumerate(to_mediapipe(clip)) for j, xy in enumerate(pose)]
            table = pd.DataFrame(rows, columns=["Frame", "LandmarkID", "X", "Y", "Z", "Visibility"])
            table.sort_values("LandmarkID").to_csv(path, index=False)
        case "long_named.csv":
            rows = [(j.upper(), *xy) for pose in clip for j, xy in zip(JOINTS, pose, strict=True)]
            pd.DataFrame(rows, columns=["joint", "x", "y"]).to_csv(path, index=False)
        case "mediapipe.json":
            path.write_text(json.dumps([to_landmarks(pose) for pose in to_mediapipe(clip)]))
        case "tasks.json":
            frames = [
                {
                    "frame": n,
                    "pose_world_landmarks": [to_landmarks(-pose)],
                    "pose_landmarks": [to_landmarks(pose)],
                }
                for n, pose in enumerate(to_mediapipe(clip))
            ]
            path.write_text(json.dumps({"size": [640, 480], "frames": frames[::-1]}))
        case "by_name.json":
            poses = [dict(zip(JOINTS[::-1], to_landmarks(pose)[::-1], strict=True)) for pose in clip]
            path.write_text(json.dumps({f"frame_{n}": pose for n, pose in enumerate(poses)}))
        case "ultralytics.json":
            path.write_text(json.dumps([to_yolo_json(pose) for pose in clip]))
        case "ultralytics.directory":
            path.mkdir()
            for n, pose in enumerate(clip, 1):
                (path / f"clip_{n}.json").write_text(json.dumps(to_yolo_json(pose)))
        case "labels.directory":
            path.mkdir()
            for n, pose in enumerate(clip, 1):
                (path / f"clip_{n}.txt").write_text(
                    " ".join(map(str, [0, *[0.5] * 4, *to_triples(pose), 0.9]))
                )
        case "openpose.directory":
            write_openpose(path, {n: [pose] for n, pose in enumerate(to_layout(clip, "coco18"))})
    return path
