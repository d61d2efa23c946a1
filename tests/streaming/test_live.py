"""Streaming inference equals inference on the complete file, in constant memory."""

import os
import signal
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import neurosym_har as nh
from neurosym_har.cli.live import predict_stream
from neurosym_har.errors import InputError, Notice
from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.streaming import Live, growing_file, open_source
from tests.readers import capture_files

BACKBONES = ["motion", "vae", "maskfi"]
RULES = """
nn(net, [X], Y, [yes, no]) :: moves(X, Y).
activity(X, wave) :- moves(X, yes).
activity(X, rest) :- moves(X, no).
"""


def simulate_csi(times_s, is_waving, seed=0):
    modulation = 25 * is_waving * np.sin(9 * times_s)
    noise = np.random.default_rng(seed).normal(0, 2, (len(times_s), 16, 1))
    return np.rint(60 + modulation[:, None, None] * np.cos(np.arange(16))[:, None] + noise).astype(
        np.complex64
    )


def encode_esp32_log(times_s):
    packets = simulate_csi(times_s, times_s // 4 % 2)
    return b"".join(
        map(capture_files.encode_esp32_packet, packets, (times_s * 1e6).astype(int).tolist(), strict=True)
    )


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """One 50 Hz model per backbone, and a 60 Hz ESP32 log with jitter, packet loss and a gap."""
    data_directory = tmp_path_factory.mktemp("live")
    (data_directory / "rules.pl").write_text(RULES)
    recordings = [
        Recording(
            {"csi": Source.of(Signal(simulate_csi(np.arange(500) / 50, is_waving, is_waving), 50))}, name
        )
        for is_waving, name in enumerate(["rest", "wave"])
    ]
    windows = nh.make_windows(recordings, 1.0, 0.3)
    for name in BACKBONES:
        nh.train(data_directory / "rules.pl", windows, name, epochs=1, pretrain_epochs=1).save(
            data_directory / name
        )
    rng = np.random.default_rng(1)
    times_s = (np.r_[0:500, 600:900] + rng.uniform(0, 0.4, 800))[rng.random(800) > 0.05] / 60
    (data_directory / "log.csv").write_bytes(encode_esp32_log(times_s))
    return data_directory


@pytest.fixture(scope="module")
def model(data_directory):
    return nh.load_model(data_directory / "vae")


def assert_tables_close(actual, expected):
    assert len(expected) > 1
    actual, expected = (
        pd.DataFrame(table).reset_index(drop=True).assign(file="") for table in (actual, expected)
    )
    assert_frame_equal(actual, expected, atol=2e-4, rtol=0, check_dtype=False)


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize(("chunk_size", "stride_s"), [(997, None), (50_000, 1.7)])
def test_stream_predictions_equal_file_predictions(data_directory, backbone, chunk_size, stride_s):
    model, data = nh.load_model(data_directory / backbone), (data_directory / "log.csv").read_bytes()
    chunks = (data[offset : offset + chunk_size] for offset in range(0, len(data), chunk_size))
    expected = model.predict(model.windows(data_directory / "log.csv", stride_s))
    assert expected.probability.nunique() > 2
    assert_tables_close(pd.concat(Live(model, stride_s).follow(chunks)), expected)


def test_push_returns_each_window_as_soon_as_it_is_complete(model):
    values, live = simulate_csi(np.arange(300) / 50, 1), Live(model, rate_hz=50)
    tables = [live.push(values[offset : offset + 4]) for offset in range(0, 300, 4)]
    assert [len(table) for table in tables[:13]] == [0] * 12 + [1]
    expected = model.predict([Recording({"csi": Source.of(Signal(values, 50))})])
    assert_tables_close(pd.concat([*tables, live.close()]), expected)


def test_memory_use_is_independent_of_stream_length(model):
    chunks = [encode_esp32_log(second + np.arange(200) / 50) for second in range(0, 160, 4)]
    live, allocated_bytes = Live(model), []
    for chunk in chunks[:5]:
        live.feed(chunk)
    tracemalloc.start(1)
    for chunk in chunks[5:]:
        live.feed(chunk)
        traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/neurosym_har/*")])
        allocated_bytes.append(sum(trace.size for trace in traces.traces))
    tracemalloc.stop()
    assert allocated_bytes[-1] < allocated_bytes[2] + 200 * 16 * 8 * 3


def test_stdin_output_equals_file_output(cli, data_directory, tmp_path):
    path = data_directory / "log.csv"
    expected = cli("predict", data_directory / "motion", path, "--json").json
    live = cli("predict", data_directory / "motion", "-", "--json", stdin=path.read_bytes()).json
    assert live.keys() == expected.keys()
    for key in "windows", "segments":
        assert_tables_close(live[key], expected[key])
    options = "--windows", "-o", tmp_path / "a.csv"
    printed = cli("predict", data_directory / "motion", "-", *options, stdin=path.read_bytes()).stdout
    assert [line.split(None, 4)[4] for line in printed.splitlines()] == [
        window["activity"] for window in live["windows"]
    ]
    assert_tables_close(pd.read_csv(tmp_path / "a.csv", keep_default_na=False), expected["windows"])
    cli("predict", data_directory / "motion", "-", *options, stdin=path.read_bytes())
    assert len(pd.read_csv(tmp_path / "a.csv")) == 2 * len(expected["windows"]), "a second run appends"
    printed = cli("predict", data_directory / "motion", "-", stdin=path.read_bytes()).stdout
    assert [line.split(None, 4)[4] for line in printed.splitlines()] == [
        event["activity"] for event in live["segments"]
    ]


def test_unknown_window_prints_the_probability_of_unknown(cli, data_directory):
    constant_capture = b"".join(
        capture_files.encode_esp32_packet(np.full((16, 1), 60, np.complex64), time_us)
        for time_us in range(0, 5 * 10**6, 20_000)
    )
    printed = cli("predict", data_directory / "motion", "-", "--windows", stdin=constant_capture).stdout
    assert {line.partition(" s  ")[2] for line in printed.splitlines()} == {"1.000  unknown"}


def test_stdin_stops_after_the_idle_timeout(model, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, encode_esp32_log(np.arange(200) / 50)[:60_000])
    with os.fdopen(read_descriptor) as pipe, os.fdopen(write_descriptor, "wb"):
        monkeypatch.setattr("sys.stdin", pipe)
        with open_source("-", idle_s=0.1) as chunks:
            predict_stream(live := Live(model), chunks, None, None)
    assert live.window_count


def test_follow_reads_appended_data(cli, data_directory, model, tmp_path):
    data, path = (data_directory / "log.csv").read_bytes(), tmp_path / "growing.csv"

    def write_slowly(file):
        for offset in range(0, len(data), 20_001):
            time.sleep(0.03)
            file.write(data[offset : offset + 20_001])

    with path.open("wb", buffering=0) as file:
        (writer := threading.Thread(target=write_slowly, args=[file])).start()
        record = cli("predict", data_directory / "vae", path, "--follow", "--idle", 1.5, "--json").json
        writer.join()
    assert_tables_close(record["windows"], model.predict(path))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_the_stream_without_losing_predictions(data_directory, model, tmp_path, signal_number):
    class InterruptedLive(Live):
        def feed(self, data):
            if not self.window_count:
                signal.raise_signal(signal_number)
            return super().feed(data)

    predict_stream(InterruptedLive(model), growing_file(data_directory / "log.csv"), tmp_path / "a.csv", None)
    assert_tables_close(
        pd.read_csv(tmp_path / "a.csv", keep_default_na=False), model.predict(data_directory / "log.csv")
    )


def test_incompatible_packets_emit_a_notice(model):
    live = Live(model)
    live.feed(encode_esp32_log(np.arange(200) / 50))
    with pytest.warns(Notice, match="packets arrive, but none has"):
        for second in 4, 16:
            clocks_us = capture_files.make_timestamps_us(600, start_us=second * 10**6).tolist()
            live.feed(
                b"".join(capture_files.encode_esp32_packet(np.ones((8, 1)), clock) for clock in clocks_us)
            )


def test_invalid_push_raises_input_error(model):
    with pytest.raises(InputError, match="rate_hz"):
        Live(model).push(np.ones((5, 16, 1)))
    with pytest.raises(InputError, match="shaped"):
        Live(model, rate_hz=50).push(np.ones((5, 16)))
    with pytest.raises(InputError, match="8 subcarriers"):
        Live(model, rate_hz=50).push(np.ones((99, 8, 1)))


def test_stream_shorter_than_a_window_leaves_the_output_unchanged(cli, data_directory, tmp_path):
    (tmp_path / "a.csv").write_text("older results")
    result = cli(
        "predict",
        data_directory / "vae",
        "-",
        "-o",
        tmp_path / "a.csv",
        stdin=encode_esp32_log(np.arange(9) / 50),
        status=2,
    )
    assert "ended before" in result.stderr
    assert (tmp_path / "a.csv").read_text() == "older results"


def test_inspect_reports_model_metadata_and_capture_format(cli, data_directory):
    record = cli("inspect", data_directory / "vae", "--json").json
    assert (record["kind"], record["activities"], record["window_s"]) == ("model", ["wave", "rest"], 1.0)
    assert "esp32" in cli("inspect", data_directory / "log.csv").stdout
