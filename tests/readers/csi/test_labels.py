"""Labels stored with CSI."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers import read_recordings
from tests.readers.capture_files import make_capture, make_random_csi, make_timestamps_us

pytestmark = pytest.mark.filterwarnings("error")
VALUES = np.abs(make_random_csi(40, 30, 1)[..., 0]).astype(float).round(2)
UNNAMED = pd.DataFrame(VALUES)
NAMED = UNNAMED.add_prefix("sc_")
TIMES_S = np.arange(40) / 20


def prepend_columns(table, **columns):
    return pd.concat([pd.DataFrame(columns), table], axis=1)


@pytest.mark.parametrize("labels", [np.arange(6) % 3, np.eye(3)[np.arange(6) % 3], np.array([*"012012"])])
def test_labelled_clip_array_gives_one_recording_per_clip(save_arrays, labels):
    values = np.abs(make_random_csi(6 * 50, 30, 1)).reshape(6, 50, 30)
    clips = read_recordings(save_arrays(X=values, y=labels), rate_hz=25)
    assert [clip.activity for clip in clips] == [*"012012"]
    assert len({clip.get_source("csi").digest for clip in clips}) == 6
    assert_array_equal([clip.signal("csi").values[..., 0] for clip in clips], values)


def test_label_column_gives_spans(save_csv):
    labels = ["Walk"] * 10 + ["sit"] * 30
    spans = read_recordings(
        save_csv(prepend_columns(NAMED, time=TIMES_S, activity=labels).to_csv(index=False))
    )
    assert [(span.activity, span.start_s, span.end_s) for span in spans] == [
        ("walk", 0, 0.5),
        ("sit", 0.5, 2),
    ]


def test_activity_label_variable_is_used_and_others_are_reported(save_arrays):
    values = np.abs(make_random_csi(6 * 50, 30, 1)).reshape(6, 50, 30)
    labels = {"train_location_label": np.arange(6) // 3, "train_activity_label": np.arange(6) % 3}
    with pytest.warns(Notice, match="ignores train_location_label"):
        clips = read_recordings(save_arrays("v5.mat", train_data=values, **labels), rate_hz=25)
    assert [clip.activity for clip in clips] == [*"012012"]


def test_unrecognized_label_column_is_reported(save_csv):
    with pytest.warns(Notice, match="ignores posture, which may be labels"):
        read_recordings(save_csv(NAMED.assign(posture=["sit", "lie"] * 20).to_csv()), rate_hz=20)


def test_annotation_file_may_lack_the_date_and_the_last_labels(tmp_path):
    prepend_columns(NAMED, time=TIMES_S).to_csv(tmp_path / "input_161219_p1_1.csv")
    (tmp_path / "annotation_p1_1.csv").write_text("sit\n" * 10 + "walk\n" * 28)
    with pytest.warns(Notice, match="last 2 packets"):
        spans = read_recordings(tmp_path)
    assert [(span.activity, span.end_s) for span in spans] == [("sit", 0.5), ("walk", pytest.approx(1.9))]
    (tmp_path / "annotation_p1_1.csv").write_text("sit\n" * 10 + "walk\n" * 20)
    with pytest.raises(InputError, match="has 30 labels"):
        read_recordings(tmp_path)


@pytest.mark.parametrize(("column", "newline"), [("label", "\n"), ("class", "\r")])
def test_esp32_label_column_gives_spans_that_a_manifest_can_correct(save_csv, cli, tmp_path, column, newline):
    header, records, _ = make_capture("esp32", make_timestamps_us(40, rate_hz=20))
    cells = [column, *["walk"] * 10, *["sit"] * 30]
    lines = [f"{line.decode().strip()},{cell}" for line, cell in zip([header, *records], cells, strict=True)]
    cli("inspect", save_csv(newline.join(lines)), "-o", manifest := tmp_path / "manifest.csv")

    def list_spans():
        return [(span.activity, span.start_s, span.end_s) for span in read_recordings(manifest)]

    assert list_spans() == [("walk", 0, 0.5), ("sit", 0.5, 2)]
    manifest.write_text(manifest.read_text().replace(",walk,", ",sit,"))
    assert list_spans() == [("sit", 0, 0.5), ("sit", 0.5, 2)]
