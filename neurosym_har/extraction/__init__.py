"""Rule extraction from video: keypoint measures, thresholds, decision trees and the video reference."""

from neurosym_har.extraction.measures import MEASURES, measure
from neurosym_har.extraction.pipeline import extract
from neurosym_har.extraction.reference import CameraView, camera_view
from neurosym_har.extraction.result import Extraction
from neurosym_har.extraction.thresholds import Threshold, Thresholds, find_thresholds, read_thresholds

__all__ = [
    "MEASURES",
    "CameraView",
    "Extraction",
    "Threshold",
    "Thresholds",
    "camera_view",
    "extract",
    "find_thresholds",
    "measure",
    "read_thresholds",
]
