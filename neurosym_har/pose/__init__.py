"""Estimates keypoints from videos with MediaPipe Pose."""

from neurosym_har.pose.keypoints import PoseResult, estimate_poses

__all__ = ["PoseResult", "estimate_poses"]
