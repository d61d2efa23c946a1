"""The inspect command on real files."""

import pytest


@pytest.mark.parametrize(
    ("name", "shape", "rate_hz"),
    [
        ("atheros/ath_csi_1.dat", [401, 56, 6], 458.96),
        ("esp32_csi_tool/example_csi.csv", [13, 64, 1], 129.66),
        ("esp32_csi_tool/example_data.csv", [60, 64, 1], 4.71),
        ("esp_csi/c5c6_readme_row.csv", [1, 128, 1], None),
        ("esp_csi/console_test_first500.csv", [500, 192, 1], 68.81),
        ("esp_csi/csi_data_with_head.csv", [116, 192, 1], 8.92),
        ("feitcsi/HT20_2452.csi", [48, 56, 2], 20.04),
        ("feitcsi/HESU20_5500.csi", [28, 242, 2], 13.39),
        ("intel5300/example.dat", [26, 30, 6], 12.41),
        ("intel5300/log.all_csi.6.7.6.dat", [29, 30, 3], None),
        ("intel5300/sample_0x1_ap.dat", [540, 30, 6], 9.04),
        ("intel5300/matlab_reference/example.mat", [26, 30, 6], 12.41),
        ("nexmon/example_43455c0.pcap", [566, 256, 1], 108.42),
        ("nexmon/example_4358.pcap", [1, 256, 4], None),
        ("nexmon/example_4366c0.pcap", [293, 256, 1], 9.77),
        ("nexmon/matlab_reference/example_43455c0.mat", [566, 256, 1], None),
        ("picoscenes/rx_by_iwl5300.csi", [383, 30, 2], 9.41),
        ("picoscenes/rx_by_qca9300.csi", [1000, 56, 3], 1136.17),
        ("mmfi/frame001.mat", [10, 114, 3], None),
    ],
)
def test_inspect_reports_shape_and_mean_rate(cli, shared_data, name, shape, rate_hz):
    actual = cli("inspect", shared_data / "formats" / name, "--json").json
    assert (actual["shape"], actual["rate_hz"]) == (shape, pytest.approx(rate_hz, abs=0.006))


@pytest.mark.parametrize(
    ("name", "kind", "shape"),
    [
        ("formats/openpose_body25", "keypoints", [9, 25, 2]),
        ("latents/manifest.csv", "recordings", [57_755, 4, 4]),
        ("chairs/D1/e01_rx_tx.npy", "csi", [1020, 56, 1]),
    ],
)
def test_inspect_detects_kind_and_shape(cli, shared_data, name, kind, shape):
    actual = cli("inspect", shared_data / name, "--json").json
    assert (actual["kind"], actual["shape"]) == (kind, shape)
