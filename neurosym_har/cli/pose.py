"""The `pose` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from neurosym_har.cli.runner import CommandResult


def estimate_keypoints(
    data: Annotated[
        Path,
        typer.Argument(metavar="VIDEOS", help="A directory of videos, a manifest of them, or one video."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory.")],
    install: Annotated[
        bool, typer.Option("--install", help="Install MediaPipe in a separate environment.")
    ] = False,
    python: Annotated[Path | None, typer.Option(help="A Python interpreter with MediaPipe.")] = None,
    fps: Annotated[float | None, typer.Option(help="Frames per second of image directories.")] = None,
) -> CommandResult:
    """Estimate pose keypoints in videos, and write them with a manifest for extract."""
    from neurosym_har.pose import estimate_poses

    poses = estimate_poses(data, output, python=python, install=install, fps=fps)
    frame_count = poses.videos.frames.sum()
    detection_rate = (poses.videos.frames * poses.videos["found"]).sum() / frame_count
    summary = (
        f"Found a person in {detection_rate:.1%} of the {frame_count:,} frames of {len(poses.videos):,} "
        f"videos.\nWrote {poses.manifest}. Next:\n"
        f"  neurosym-har extract {shlex.quote(str(poses.manifest))} --learn-tree -o rules"
    )
    return CommandResult(
        {"manifest": poses.manifest, "found": detection_rate, "videos": poses.videos}, lambda: print(summary)
    )
