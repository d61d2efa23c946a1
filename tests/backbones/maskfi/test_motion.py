import torch

from neurosym_har.backbones.maskfi.motion import compute_keypoint_curves, compute_video_curves
from tests.backbones.maskfi.helpers import make_noise


def test_keypoint_curves_are_invariant_to_translation_and_scale():
    poses = torch.from_numpy(make_noise(2, 9, 17, 2))
    torch.testing.assert_close(
        compute_keypoint_curves(400 * poses + 90), compute_keypoint_curves(poses), atol=1e-3, rtol=0
    )


def test_video_curves_are_invariant_to_brightness_and_contrast():
    images = torch.from_numpy(make_noise(2, 9, 16, 16, 3))
    torch.testing.assert_close(
        compute_video_curves(90 * images + 9), compute_video_curves(30 * images), atol=1e-2, rtol=0
    )


def test_keypoint_curves_are_finite_with_missing_joints():
    poses = torch.from_numpy(make_noise(2, 9, 17, 2))
    poses[0] = poses[1, :4, 9] = poses[1, :, 11:] = torch.nan
    no_person, upper_body = compute_keypoint_curves(poses)
    assert not no_person.any() and upper_body.isfinite().all() and upper_body[:, :12].std(0).min() > 0
