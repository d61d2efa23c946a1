import numpy as np

from neurosym_har.backbones.maskfi.images import compute_csi_images, draw_skeletons
from neurosym_har.backbones.maskfi.presets import PRESETS
from tests.backbones.maskfi.helpers import make_noise


def test_csi_images_are_finite_and_invariant_to_gain():
    csi = make_noise(2, 12, 56, 2)
    csi[:, :, :6] = 0
    images = compute_csi_images(csi, PRESETS["paper"])
    assert np.isfinite(images).all()
    assert np.allclose(
        compute_csi_images(csi * 50j * make_noise(2, 12, 1, 1), PRESETS["paper"]), images, atol=1e-3
    )


def test_skeleton_image_is_invariant_to_translation_and_scale():
    poses = np.random.default_rng(0).uniform(0, 1, (1, 17, 2))
    (image,) = draw_skeletons(poses, poses, 32)
    assert np.array_equal(draw_skeletons(poses * 400 + 90, poses * 400 + 90, 32)[0], image)


def test_skeleton_image_omits_bones_with_missing_joints():
    poses = np.random.default_rng(0).uniform(0, 1, (1, 17, 2))
    (image,) = draw_skeletons(poses, poses, 32)
    poses[:, 9] = np.nan  # The left wrist.
    assert draw_skeletons(poses, poses, 32)[..., 0].sum() < image[..., 0].sum()
    assert np.ptp(draw_skeletons(poses * np.nan, poses * np.nan, 32)) == 0
