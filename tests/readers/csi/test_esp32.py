"""The ESP32 parser."""

import codecs
import re

import csiread
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurosym_har.errors import InputError
from tests.readers.capture_files import make_capture, make_timestamps_us
from tests.readers.csi.helpers import decode_all_packets


def reorder_columns(text):
    rows = [line.split(",", 24) for line in text.splitlines()]
    return "\n".join(",".join([row[18], row[24], *row[:18], *row[19:24]]) for row in rows)


@pytest.mark.filterwarnings("error")
def test_imaginary_part_comes_first_and_first_word_is_zeroed(read_capture):
    row = "CSI_DATA,AP,02:A0:B0:C0:D0:E1" + ",0" * 21 + ",384,[101 -48 5 0 3 4 " + "0 " * 122 + "]"
    assert read_capture(row.encode(), rate_hz=1).values[0, :3, 0].tolist() == [0, 0, 4 + 3j]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("invalid", "expected"), [(0, [19 - 27j, -15 + 11j]), (1, [0, 0])])
def test_first_word_is_zeroed_only_if_flagged_invalid(read_capture, invalid, expected):
    text = f'local_timestamp,len,first_word_invalid,data\n5,104,{invalid},"{[-27, 19, 11, -15] * 26}"'
    assert read_capture(text.encode(), rate_hz=1).values[0, :2, 0].tolist() == expected


def encode_c5_row(byte_values):
    fields = f"02:00:00:aa:bb:01,-50,11,-94,20,30,36,1000000,60,0,{len(byte_values)},0"
    return f'CSI_DATA,0,{fields},"{[int(value) for value in byte_values]}"'.encode()


def pack_12_bit_values(values):
    words = np.stack([values.imag, values.real], axis=1).round().astype("<i2") & 0xFFF
    return np.r_[words.view(np.int8).ravel(), 0, 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("phase_step", [0, 0.1, 1])
def test_c5_12_bit_values_are_unpacked(read_capture, phase_step):
    values = 300 * np.exp(1j * (4 + phase_step * np.arange(26)))
    row = encode_c5_row(pack_12_bit_values(values))
    assert_allclose(read_capture(row, rate_hz=1).values[0, :, 0], values, atol=1)


@pytest.mark.parametrize("gain", [0.6, 0.9, 1.5, 3])
def test_c5_12_bit_values_scaled_bytewise_raise_input_error(read_capture, gain):
    row = encode_c5_row(gain * pack_12_bit_values(300 * np.exp(1j * np.arange(26))))
    with pytest.raises(InputError, match="compensate_gain"):
        read_capture(row, rate_hz=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("subcarrier_count", [53, 57, 117])
def test_flat_8_bit_channel_is_not_unpacked(read_capture, subcarrier_count):
    row = encode_c5_row([40, 3] * subcarrier_count)
    assert read_capture(row, rate_hz=1).values[0, :, 0].tolist() == [3 + 40j] * subcarrier_count


@pytest.mark.filterwarnings("error")
def test_unsigned_bytes_regain_their_sign(read_capture):
    row = encode_c5_row([229, 19, 11, 241] * 32)
    assert read_capture(row, rate_hz=1).values[0, :2, 0].tolist() == [19 - 27j, -15 + 11j]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(",", ";").encode(),
        lambda text: text.replace(",", " , ").upper().replace("\n", "\n\n").encode(),
        lambda text: text.split("\n", 1)[1].lower().encode(),
        lambda text: b"Caf\xe9 \xff\x00\n" + b"I (31) boot: ESP-IDF [v5]\n" * 900 + text.encode(),
        lambda text: text.replace("CSI_DATA", "\x1b[0m[12:00:01] CSI_DATA").encode(),
        lambda text: text.split("\n", 1)[1].replace("\n", ",1700000000.5\n").encode(),
        lambda text: text.replace(",128,0,", ',128.0,"0",').replace("CSI_DATA", "").encode(),
        lambda text: reorder_columns(text).encode(),
        lambda text: text.replace("[", "(").replace("]", ")").encode(),
        lambda text: text.replace("[", "{").replace("]", "}").encode(),
        lambda text: text.replace("[", "").replace("]", "").encode(),
        lambda text: text.replace('"[', "").replace(']"', "").encode(),
        lambda text: re.sub(r'"\[(.*)\]"', lambda match: match[1].replace(",", " "), text).encode(),
        lambda text: text.replace("[", "<").replace("]", ">").encode(),
        lambda text: text.replace("[", "[[").replace("]", "]]").encode(),
        lambda text: text.replace('"[', "'").replace(']"', "'").encode(),
        lambda text: re.sub(r"\[.*\]", lambda match: match[0].replace(",", ".0,"), text).encode(),
        lambda text: text.split("\n", 1)[1].replace('"[', "").replace(']"', "").encode(),
    ],
    ids=[
        "windows",
        "utf16",
        "semicolons",
        "spaced",
        "headless",
        "boot_log",
        "monitor_prefix",
        "added_column",
        "retyped",
        "reordered",
        "parentheses",
        "braces",
        "quotes_alone",
        "cells",
        "spaces_alone",
        "angles",
        "nested",
        "single_quotes",
        "decimals",
        "headless_cells",
    ],
)
def test_reformatted_log_gives_same_values(read_capture, reformat):
    header, records, values = make_capture("esp32", make_timestamps_us(10))
    signal = read_capture(reformat(b"".join([header, *records]).decode()))
    assert signal.rate_hz == 50
    assert_array_equal(signal.values, values)


def test_values_equal_csiread_after_first_word(shared_data):
    path = shared_data / "formats/esp32_csi_tool/example_csi.csv"
    (reader := csiread.ESP32(str(path), if_report=False)).read()
    assert_array_equal(np.array(decode_all_packets(path, "esp32"))[:, 2:, 0], reader.csi[:, 2:])
