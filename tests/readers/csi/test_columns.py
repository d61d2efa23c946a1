"""CSI tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurosym_har.errors import InputError, Notice
from neurosym_har.readers import read_recordings
from neurosym_har.readers.csi import read_csi
from tests.readers.capture_files import make_random_csi

pytestmark = pytest.mark.filterwarnings("error")
VALUES = np.abs(make_random_csi(40, 30, 1)[..., 0]).astype(float).round(2)
UNNAMED = pd.DataFrame(VALUES)
NAMED = UNNAMED.add_prefix("sc_")


def prepend_columns(table, **columns):
    return pd.concat([pd.DataFrame(columns), table], axis=1)


WITHOUT_CLOCK = {
    "bare": UNNAMED.to_csv(header=False, index=False),
    "bare with an index": UNNAMED.to_csv(header=False),
    "bare with a label": UNNAMED.assign(label="walk").to_csv(header=False, index=False),
    "bare with a code": UNNAMED.assign(label=3).to_csv(header=False, index=False),
    "spaces": UNNAMED.to_csv(header=False, index=False, sep=" ", float_format="%.6e"),
    "as pandas writes it": UNNAMED.to_csv(),
    "signed subcarriers": UNNAMED.set_axis([*range(-15, 0), *range(1, 16)], axis=1).to_csv(index=False),
    "other columns": prepend_columns(NAMED, rssi=[-40] * 40, id=range(40)).to_csv(index=False),
    "as NumPy writes it": "# " + NAMED.to_csv(index=False, sep=" "),
    "pasted": "```\n" + UNNAMED.to_csv().replace(",", ", ") + "```\n",
    "sorted as text": NAMED.sort_index(axis=1).to_csv(index=False),
    "decimal commas": "Take 1\n\n" + NAMED.to_csv(index=False, sep=";", decimal=","),
    "beside phases": UNNAMED.add_prefix("amp").join(-UNNAMED.add_prefix("phase")).to_csv(),
    "an index that pandas numbered": pd.DataFrame(np.c_[np.arange(40), VALUES]).to_csv(index=False),
    "a label that pandas numbered": UNNAMED.assign(**{"30": "walk"}).to_csv(),
    "bare with signal strength": prepend_columns(UNNAMED, rssi=np.arange(40) % 3 + 30).to_csv(
        header=False, index=False
    ),
    "bare with phases": pd.concat([UNNAMED, UNNAMED % 6 - 3], axis=1).to_csv(header=False, index=False),
    "a header with decimals": UNNAMED.rename(columns=float).to_csv(index=False),
    "the Intel card's numbers": UNNAMED.set_axis(
        [*range(-28, 0, 2), -1, *range(1, 28, 2), 28], axis=1
    ).to_csv(),
    "a comment at the end": UNNAMED.to_csv(header=False, index=False) + "# done, 40 rows\n",
    "printed lists": "".join(f"{row}\n" for row in VALUES.tolist()),
}
TIMES_S = np.arange(40) / 20
CLOCK = pd.date_range("2024-03-01 23:59:59", periods=40, freq="50ms")
WITH_CLOCK = {
    "numbered by pandas": pd.DataFrame(np.c_[TIMES_S, VALUES]).to_csv(index=False),
    "days first, over midnight": prepend_columns(NAMED, time=CLOCK.strftime("%d/%m/%Y %H:%M:%S.%f")).to_csv(),
    "as a spreadsheet shows it": prepend_columns(NAMED, time=CLOCK.strftime("%M:%S.%f")).to_csv(),
    "ISO": prepend_columns(NAMED, datetime=CLOCK.strftime("%Y-%m-%dT%H:%M:%S.%f+01:00")).to_csv(),
    "the finer of two": prepend_columns(NAMED, time=TIMES_S // 1, unix_time=TIMES_S).to_csv(),
    "Arduino's": prepend_columns(NAMED, millis=TIMES_S * 1000).to_csv(),
    "a list in a cell": pd.DataFrame({"time": TIMES_S, "CSI_DATA": VALUES.tolist()}).to_csv(index=False),
    "seconds": prepend_columns(NAMED, time=1.7e9 + TIMES_S).to_csv(index=False),
    "no unit": prepend_columns(NAMED, timestamp=np.arange(40) * 50).to_csv(index=False),
    "a unit": prepend_columns(NAMED, **{"Time (ms)": TIMES_S * 1000}).to_csv(index=False),
    "dates": prepend_columns(NAMED, time=pd.date_range("2024-05-01", periods=40, freq="50ms")).to_csv(
        index=False
    ),
    "whole seconds": prepend_columns(NAMED, time_s=(TIMES_S + 0.5) // 1).to_csv(index=False),
    "wrapping": prepend_columns(NAMED, local_timestamp=(np.arange(40) * 50_000 - 10**6) % 2**32).to_csv(
        index=False
    ),
    "bare": prepend_columns(UNNAMED, time=TIMES_S).to_csv(index=False, header=False),
}


@pytest.mark.parametrize("variant", WITHOUT_CLOCK)
def test_amplitude_table_variants_give_same_values(save_csv, variant):
    assert_allclose(read_csi(save_csv(WITHOUT_CLOCK[variant]), 20).values[..., 0], VALUES)


def test_interleaved_parts_require_format(save_csv):
    values = make_random_csi(40, 64, 1)
    path = save_csv(pd.DataFrame(values[..., 0].view(np.float32)).to_csv(index=False))
    with pytest.raises(InputError, match=r"--format: imaginary,real .* real,imaginary, amplitude"):
        read_csi(path, 20)
    assert_array_equal(read_csi(path, 20, "real,imaginary").values, values)
    assert_array_equal(read_csi(path, 20, "imaginary, real").values, 1j * values.conj())


def test_column_names_determine_complex_parts_and_antennas(save_csv):
    values = make_random_csi(40, 30, 2)
    parts = {"im": values.imag, "re": values.real}
    table = {f"rx{a}_sc{s}_{part}": parts[part][:, s, a] for a in (0, 1) for s in range(30) for part in parts}
    assert_array_equal(read_csi(save_csv(pd.DataFrame(table).to_csv()), 20).values, values)
    as_matlab = pd.DataFrame(values[..., 0]).to_csv(index=False, header=False).replace("j", "i")
    assert_array_equal(read_csi(save_csv(as_matlab), 20).values, values[..., :1])


def test_truncated_row_is_dropped_with_notice(save_csv):
    with pytest.warns(Notice, match="dropped 1 of 40"):
        assert len(read_csi(save_csv(NAMED.to_csv(index=False)[:-30]), 20).values) == 39


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NAMED.to_csv(index=False).replace(f"{VALUES[2, 0]},", "oops,", 1), "line 4: sc_0 must be a plain"),
        (prepend_columns(NAMED, time=TIMES_S[::-1]).to_csv(), "line 3: '1.9' is not a time or is earlier"),
        (UNNAMED.add_prefix("a").join(UNNAMED.add_prefix("b")).to_csv(), "has a, b. Set format to"),
    ],
    ids=["word", "falling", "two series"],
)
def test_invalid_table_raises_input_error_with_cause(save_csv, text, message):
    with pytest.raises(InputError, match=message):
        read_csi(save_csv(text), 20)


@pytest.mark.parametrize(
    "parts", [("I{}", "Q{}"), ("csi_{}_r", "csi_{}_i"), ("csireal{}", "csiimag{}"), ("real{}", "img{}")]
)
def test_real_and_imaginary_column_names_are_recognized(save_csv, parts):
    values = make_random_csi(40, 30, 1)
    real, imaginary = pd.DataFrame(values.real[..., 0]), pd.DataFrame(values.imag[..., 0])
    table = imaginary.rename(columns=parts[1].format).join(real.rename(columns=parts[0].format))
    assert_array_equal(read_csi(save_csv(table.join(UNNAMED.add_prefix("amp")).to_csv()), 20).values, values)


def test_decibel_columns_are_converted_to_linear_amplitude(save_csv):
    text = (20 * np.log10(UNNAMED + 1)).add_prefix("amp_dB_").to_csv()
    assert_allclose(read_csi(save_csv(text), 20).values[..., 0], VALUES + 1, rtol=1e-5)


def test_x_columns_without_y_columns_are_csi(save_csv):
    (recording,) = read_recordings(save_csv(UNNAMED.add_prefix("x").to_csv()), rate_hz=20)
    assert_allclose(recording.signal("csi").values[..., 0], VALUES)


@pytest.mark.parametrize("variant", WITH_CLOCK)
def test_time_column_sets_rate(save_csv, variant):
    signal = read_csi(save_csv(WITH_CLOCK[variant]))
    assert signal.rate_hz == 20
    assert_allclose(signal.values[..., 0], VALUES)


@pytest.mark.parametrize(("width", "code"), [(30, 0), (29, 2), (25, 2)])
def test_integer_last_column_is_label_at_any_width(save_csv, width, code):
    text = pd.DataFrame(np.c_[VALUES[:, :width], np.full(40, code)]).to_csv()
    (recording,) = read_recordings(save_csv(text), rate_hz=20)
    assert (recording.activity, recording.signal("csi").values.shape) == (str(code), (40, width, 1))


def test_coarse_timestamps_without_complete_tick_give_no_rate(save_csv):
    with pytest.raises(InputError, match="no usable timestamps"):
        read_csi(save_csv(prepend_columns(NAMED, time_s=[0] * 30 + [1] * 10).to_csv()))


@pytest.mark.parametrize("count", [128, 64, None])
def test_metadata_before_values_is_not_csi(save_csv, count):
    values = make_random_csi(40, 64, 1)
    metadata = {"tag": "CSI", "ms": 5000 + 50 * np.arange(40), "rssi": np.arange(40) % 3 - 50, "channel": 6}
    table = prepend_columns(pd.DataFrame(values[..., 0].view("f4").astype(int)), **metadata, count=count or 7)
    path = save_csv(table.to_csv(header=False, index=False))
    (recording,) = read_recordings(path, format="real,imaginary" + ("" if count else ":columns=6-133"))
    assert (recording.activity, recording.signal("csi").rate_hz) == (None, 20)
    assert_array_equal(recording.signal("csi").values, values)


@pytest.mark.parametrize("first_index", [0, 1, -15])
def test_index_and_phase_blocks_are_not_subcarriers(save_csv, first_index):
    values = np.abs(make_random_csi(12, 30, 4)).round(2)
    amplitudes = values.transpose(0, 2, 1).reshape(12, -1)
    table = np.c_[np.tile(np.arange(30) + first_index, (12, 1)), amplitudes, amplitudes % 6 - 3]
    assert_allclose(
        read_csi(save_csv(pd.DataFrame(table).to_csv(header=False, index=False)), 20).values, values
    )


def test_table_whose_rows_may_be_subcarriers_requires_format(save_csv):
    values = np.linspace(100, 300, 52) + np.random.default_rng(0).normal(size=(256, 52))
    path = save_csv(pd.DataFrame(values.T).to_csv(header=False, index=False))
    with pytest.raises(InputError, match="rows may be subcarriers"):
        read_csi(path, 20)
    assert_allclose(read_csi(path, 20, "subcarrier,time").values[..., 0], values, rtol=1e-6)
