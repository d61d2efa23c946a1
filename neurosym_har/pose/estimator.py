"""Runs MediaPipe Pose in a subprocess, since it needs older versions of Python and NumPy."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_data_path
from uv import find_uv_bin

from neurosym_har.errors import InputError
from neurosym_har.readers.keypoints.skeletons import LAYOUTS
from neurosym_har.support.files import StrPath

# Later releases download their model at run time and send usage metrics to Google.
REQUIREMENT = "mediapipe==0.10.21"
PYTHON_VERSIONS = ">=3.9,<3.13"
# Only what Pose imports. MediaPipe's declared dependencies add JAX and an OpenCV that needs GUI libraries.
_DEPENDENCIES = ("absl-py", "attrs", "matplotlib", "numpy<2", "opencv-python-headless", "protobuf>=4.25.3,<5")
_PYTHON_ADVICE = f"Or pass --python with a Python 3.9 to 3.12 after: pip install {REQUIREMENT}"
_WORKER_PATH = Path(__file__).with_name("worker.py")
_BATCH_FRAME_COUNT = 32


def find_python(python: StrPath | None, install: bool) -> Path:
    """Resolve the interpreter that has MediaPipe: `python`, or by default that of the managed environment."""
    if python:
        if install:
            raise InputError(f"Pass either --install or --python; got both, with --python {python}.")
        executable = shutil.which(_get_interpreter_path(Path(python)) if Path(python).is_dir() else python)
        if not executable:
            raise InputError(f"{python}: no such Python or environment. Check the path.")
        return Path(executable)
    if install:
        install_environment()
    if not is_environment_installed():
        raise InputError(
            "MediaPipe needs a separate environment. Add --install to download it into "
            f"{_get_environment_directory()}, where it takes about 400 MB. {_PYTHON_ADVICE}"
        )
    return _get_interpreter_path(_get_environment_directory())


def is_environment_installed() -> bool:
    """Whether `install_environment` has run to completion."""
    return (_get_environment_directory() / REQUIREMENT).exists()


def install_environment() -> None:
    """Create MediaPipe's environment with uv and a supported interpreter, unless it exists."""
    if is_environment_installed():
        return
    directory = _get_environment_directory()
    install_arguments = ["pip", "install", "--python", str(directory)]
    commands = (
        ["venv", "--no-project", "--clear", "--python", PYTHON_VERSIONS, str(directory)],
        [*install_arguments, *_DEPENDENCIES],
        [*install_arguments, "--no-deps", REQUIREMENT],
    )
    try:
        for arguments in commands:
            subprocess.run([find_uv_bin(), "--quiet", *arguments], stdout=subprocess.DEVNULL, check=True)
    except subprocess.CalledProcessError as error:
        raise InputError(f"{REQUIREMENT} could not be installed. Try again. {_PYTHON_ADVICE}") from error
    # Written last, so that an interrupted installation is repeated.
    (directory / REQUIREMENT).touch()


@contextmanager
def start_mediapipe_worker(python: Path) -> Iterator[Callable[[Any], np.ndarray]]:
    """Yield a function that maps video frames to (frame, 17, [x, y, visibility]) in pixels, or NaN."""
    # Isolated mode keeps PYTHONPATH and the working directory from providing this process's NumPy.
    command = [str(python), "-I", str(_WORKER_PATH)]
    # MediaPipe's native code writes log lines to stderr for every video.
    worker = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    try:
        yield partial(_estimate_joints, worker)
    except (BrokenPipeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{python}: could not run MediaPipe. Install {REQUIREMENT} with its pip. If it is installed, "
            f'find the missing dependency with: {python} -c "import mediapipe.python.solutions.pose"'
        ) from error
    finally:
        worker.kill()
        with suppress(BrokenPipeError):
            worker.communicate()


def _estimate_joints(worker: subprocess.Popen[bytes], frames: Any) -> np.ndarray:
    assert worker.stdin and worker.stdout
    frame_count, height, width, _ = frames.shape
    coco_indices = LAYOUTS["mediapipe"]["coco"]
    joints = np.full((frame_count, len(coco_indices), 3), np.nan)
    worker.stdin.write(f"{frame_count} {height} {width}\n".encode())
    for start in range(0, frame_count, _BATCH_FRAME_COUNT):
        for index, frame in enumerate(frames[start : start + _BATCH_FRAME_COUNT], start):
            worker.stdin.write(frame.tobytes())
            worker.stdin.flush()
            if landmarks := json.loads(worker.stdout.readline()):
                # MediaPipe normalizes x by the width and y by the height, which would distort angles.
                joints[index] = np.array(landmarks)[coco_indices] * [width, height, 1]
    return joints


def _get_environment_directory() -> Path:
    return user_data_path("neurosym_har") / "mediapipe"


def _get_interpreter_path(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
