"""Direct supervision of concepts, from paired keypoints or from manifest columns."""

from typing import Any

import numpy as np

from neurosym_har.errors import InputError
from neurosym_har.extraction import camera_view, find_thresholds
from neurosym_har.logic import Program
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.labels import read_concept_columns


def collect_concept_labels(
    program: Program, windows: Windows, labels: np.ndarray, camera: bool | None
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return each observed concept's value per window, or "", and their provenance for the history.

    The manifest takes precedence. The camera counts only where the label's rule allows its value.

    Args:
        camera: Whether to use paired keypoints. None uses them if they and thresholds exist.
    """
    manifest_values, thresholds = read_concept_columns(program, windows), find_thresholds(program)
    camera_values = np.full_like(manifest_values, -1)
    has_keypoints = any("keypoints" in recording.sources for recording, _ in windows.group_by_recording())
    if thresholds and has_keypoints and camera is not False:
        camera_values = camera_view(program, windows, thresholds).values
    uses_camera = bool((camera_values >= 0).any())
    if camera and not uses_camera:
        raise InputError("The camera gives no concept for any window. Check the keypoints and thresholds.")
    allowed_values = program.find_allowed_values() if uses_camera else {}
    observed, stated_concepts = {}, []
    for concept, stated, filmed in zip(program.concepts, manifest_values.T, camera_values.T, strict=True):
        value_names = np.array([*concept.values, ""], dtype=object)
        values = value_names[filmed]
        for label, allowed in allowed_values.items():
            values[(labels == label) & ~np.isin(values, allowed[concept.name])] = ""
        values[stated >= 0] = value_names[stated[stated >= 0]]
        stated_concepts += [concept.name] if stated.max() >= 0 else []
        if any(values):
            observed[concept.name] = values
    thresholds_json = thresholds.to_json(with_fitted_on=True) if thresholds else None
    return observed, {"camera": uses_camera, "stated": stated_concepts, "thresholds": thresholds_json}
