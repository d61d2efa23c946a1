"""Tests of video files and image directories."""

from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from neurosym_har import InputError, read_recordings
from neurosym_har.readers.video import read_video

CODECS = [
    ("mp4", "libx264"),
    ("mov", "mpeg4"),
    ("mkv", "libx264"),
    ("webm", "libvpx"),
    ("avi", "mjpeg"),
    ("avi", "mpeg4"),
    ("avi", "libx264"),
]


def encode_frame_number(number):
    """Encode `number` as the position of a bright column."""
    pixels = np.full((32, 128, 3), 30, dtype=np.uint8)
    pixels[:, 2 * number : 2 * number + 2] = 230
    return pixels


def decode_frame_numbers(frames):
    return (frames.mean(axis=(1, 3)).argmax(axis=1) // 2).tolist()


def write_video(path, codec="libx264", frame_numbers=range(60), rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec, rate=30, options={"g": "12", "bf": "2" if codec in ("libx264", "mpeg4") else "0"}
        )
        stream.cctx.height, stream.cctx.width, stream.cctx.bit_rate = 32, 128, 400_000
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for number in frame_numbers:
            frame = av.VideoFrame.from_ndarray(encode_frame_number(number), "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_image_directory(directory, names):
    directory.mkdir()
    for number, name in names.items():
        Image.fromarray(encode_frame_number(number)).save(directory / name)
    return directory


@pytest.mark.parametrize(("suffix", "codec"), CODECS)
def test_random_access_returns_the_requested_frames(tmp_path, suffix, codec):
    signal = read_video(write_video(tmp_path / f"clip: é.{suffix}", codec))
    assert (signal.rate_hz, signal.values.shape, signal.gaps_s) == (30, (60, 32, 128, 3), ())
    assert decode_frame_numbers(signal.values[:]) == list(range(60))
    rows = [59, 3, 3, 13, 11, 40, 24]
    assert decode_frame_numbers(signal.values[np.array(rows)]) == rows
    assert signal.values[7].shape == (32, 128, 3)
    assert len(signal.values[60:]) == 0


def test_dropped_frames_preserve_timing_and_long_dropout_is_a_gap(tmp_path):
    frame_numbers = [*range(10), *range(11, 20), *range(45, 60)]
    signal = read_video(write_video(tmp_path / "clip.mp4", frame_numbers=frame_numbers))
    assert decode_frame_numbers(signal.values[np.array(frame_numbers)]) == frame_numbers
    assert np.allclose(signal.gaps_s, [(20 / 30, 45 / 30)])


def test_display_rotation_is_applied(tmp_path):
    frame = read_video(write_video(tmp_path / "clip.mp4", rotation=-90)).values[0]
    # A clockwise rotation by 90 degrees moves the left edge to the top.
    assert frame.shape == (128, 32, 3)
    assert frame.mean(axis=(1, 2)).argmax() < 2


def test_images_are_ordered_by_frame_number(tmp_path):
    directory = write_image_directory(
        tmp_path / "clip", {n: f"Frame{n + 1}.PNG" for n in range(12) if n != 4}
    )
    (directory / "._Frame1.PNG").write_bytes(b"resource fork")
    (tmp_path / "manifest.csv").write_text("video,fps\nclip,10\n")
    signal = read_recordings(tmp_path)[0].signal("video")
    assert signal.rate_hz == 10
    assert read_recordings(directory, fps=10)[0].signal("video").values.shape == signal.values.shape
    assert decode_frame_numbers(signal.values[5:]) == list(range(5, 12))
    with pytest.raises(InputError, match="column fps"):
        read_video(directory)


def test_images_named_by_timestamp_are_consecutive_frames(tmp_path):
    directory = write_image_directory(
        tmp_path / "clip", {n: f"{1700000000000 + 33 * n}.jpg" for n in range(5)}
    )
    assert decode_frame_numbers(read_video(directory, 30).values[:]) == list(range(5))


def test_depth_images_are_mapped_to_grey_levels(tmp_path):
    Image.fromarray(np.array([[0, 4096, 60000]], dtype=np.uint16)).save(tmp_path / "frame001.png")
    assert read_video(tmp_path, 10).values[0].tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


def test_invalid_image_raises_input_error_on_access(tmp_path):
    directory = write_image_directory(tmp_path / "clip", {n: f"{n}.png" for n in range(3)})
    (directory / "1.png").write_bytes((directory / "1.png").read_bytes()[:60])
    Image.new("RGB", (8, 8)).save(directory / "2.png")
    frames = read_video(directory, 10).values
    with pytest.raises(InputError, match=r"1\.png: cannot be read"):
        frames[1]
    with pytest.raises(InputError, match="128 x 32 and of 8 x 8"):
        frames[2]


def test_playlist_with_video_suffix_is_rejected(tmp_path):
    write_video(tmp_path / "other.mp4")
    (tmp_path / "clip.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="damaged, or not"):
        read_video(tmp_path / "clip.mp4")


@pytest.fixture(scope="module", params=["mp4", "mkv", "avi"])
def intact_video(request, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / f"intact.{request.param}", frame_numbers=range(24))


@given(fraction=st.floats(0, 1))
def test_truncated_video_returns_complete_frames_or_raises_input_error(intact_video, fraction):
    data, truncated = intact_video.read_bytes(), intact_video.with_stem("truncated")
    truncated.write_bytes(data[: int(fraction * len(data))])
    try:
        frame_numbers = np.array(decode_frame_numbers(read_video(truncated).values[:]))
    except InputError as error:
        assert str(truncated) in str(error)
    else:
        # Frames are stored out of order, so a neighbouring frame can replace one of the last.
        assert np.abs(frame_numbers - np.arange(len(frame_numbers))).max() <= 2


@given(fraction=st.floats(0, 1), noise=st.binary(min_size=1, max_size=8))
def test_corrupt_video_is_read_or_raises_input_error(intact_video, fraction, noise):
    data, corrupt = bytearray(intact_video.read_bytes()), intact_video.with_stem("corrupt")
    offset = int(fraction * len(data))
    data[offset : offset + len(noise)] = noise
    corrupt.write_bytes(data)
    try:
        assert read_video(corrupt).values[:24].dtype == np.uint8
    except InputError as error:
        assert str(corrupt) in str(error)
