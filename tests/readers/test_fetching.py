"""Tests of `fetch` against an HTTP server on the loopback interface."""

import hashlib
import io
import pickle
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from neurosym_har.readers import fetching, read_recordings
from tests.readers.capture_files import make_capture, make_random_csi, make_timestamps_us


@pytest.fixture
def mirror_server(tmp_path, monkeypatch, cli):
    """The served directory, the list of requested paths, and a function that fetches into `out`."""
    directory, requested_paths = tmp_path / "served", []
    directory.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested_paths.append(self.path)

        def log_error(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}/"

        def run_fetch(name, status=0):
            return cli(
                "fetch", name, "-o", tmp_path / "out", "--mirror", mirror, "--json", status=status
            ).json

        yield directory, requested_paths, run_fetch
        server.shutdown()


@pytest.fixture
def wiar_files(mirror_server, monkeypatch):
    data = b"".join(make_capture("intel5300", make_timestamps_us(5))[1])
    names = ["volunteer_7/csi_a12_3.dat", "volunteer_7/csi_a16_1.dat"]
    (mirror_server[0] / "volunteer_7").mkdir()
    for name in names:
        (mirror_server[0] / name).write_bytes(data)
    checksums = dict.fromkeys(names, hashlib.sha256(data).hexdigest())
    monkeypatch.setattr(fetching, "read_pinned_checksums", lambda _: checksums)
    return names


def test_repeated_fetch_downloads_only_corrupt_files_and_keeps_edited_manifest(
    mirror_server, wiar_files, tmp_path
):
    _, requested_paths, run_fetch = mirror_server
    result = run_fetch("WiAR")
    recordings = read_recordings(result["manifest"])
    assert "Guo" in result["citation"]
    assert [(recording.activity, recording.columns["repetition"]) for recording in recordings] == [
        ("walk", "3"),
        ("squat", "1"),
    ]
    (tmp_path / "out" / wiar_files[0]).write_bytes(b"cut")
    (tmp_path / "out/manifest.csv").write_text("edited")
    run_fetch("wiar")
    assert requested_paths[2:] == [f"/{wiar_files[0]}"]
    assert (tmp_path / "out/manifest.csv").read_text() == "edited"


def test_failed_download_leaves_no_partial_file(mirror_server, wiar_files, tmp_path):
    directory, _, run_fetch = mirror_server
    (directory / wiar_files[1]).write_bytes(b"something else")
    assert "pinned checksum" in run_fetch("wiar", status=2)["error"]
    (directory / wiar_files[1]).unlink()
    assert "404" in run_fetch("wiar", status=2)["error"]
    assert [path.name for path in (tmp_path / "out").rglob("[!.]*") if path.is_file()] == ["csi_a12_3.dat"]


def test_paper_latents_get_manifests_for_delayed_and_early_fusion(mirror_server):
    directory, _, run_fetch = mirror_server
    features, labels = np.random.default_rng(0).normal(size=(5, 60, 4)).astype("f4"), np.arange(60.0) // 5
    with zipfile.ZipFile(directory / "deepprobhar_data.zip", "w") as archive:
        for antenna, values in zip(("a0", "a1", "a2", "a3", "f"), features, strict=True):
            archive.writestr(f"dataset/s1a_{antenna}_ls2_12.pkl", pickle.dumps([values, labels]))
    evaluated, complete, early_fusion, _ = map(read_recordings, run_fetch("latents")["manifests"])
    assert [recording.activity for recording in evaluated] == [
        "walk",
        "run",
        "jump",
        "wave",
        "clap",
        "wipe",
        "squat",
    ]
    assert len(complete) == 12
    assert_array_equal(evaluated[3].signal("latents").values, features[:4, 30:35].transpose(1, 0, 2))
    assert_array_equal(early_fusion[3].signal("latents").values[:, 0], features[4, 30:35])


def test_csi_archive_is_extracted_after_invalid_archive_is_rejected(mirror_server, tmp_path):
    directory, _, run_fetch = mirror_server
    (directory / "S1.zip").write_text("<html>Try later</html>")
    assert "Delete it" in run_fetch("csi", status=2)["error"]
    (tmp_path / "out/S1.zip").unlink()
    with zipfile.ZipFile(directory / "S1.zip", "w") as archive:
        for seed, letter in enumerate("ABCDEFGHIJKL"):
            scipy.io.savemat(file := io.BytesIO(), {"csi": make_random_csi(8, 64, 4, seed)})
            archive.writestr(f"S1/S1a_{letter}.mat", file.getvalue())
    result = run_fetch("csi")
    wave = read_recordings(result["manifest"])[3]
    assert (wave.activity, wave.end_s, wave.signal("csi").rate_hz) == ("wave", 80, 150)
    assert result["unverified"] == ["S1.zip"]
    assert_array_equal(wave.signal("csi").values, make_random_csi(8, 64, 4, seed=6))


def test_third_party_latents_are_stacked_by_antenna(mirror_server):
    directory, _, run_fetch = mirror_server
    values = np.random.default_rng(0).normal(size=(4, 2, 15, 2)).astype("f4")
    for name, (means, log_variances) in zip(
        fetching.DATA_SETS["third-party-latents"].unverified_files, values, strict=True
    ):
        save_file(
            {"latent_space": means, "log_variance": log_variances, "labels": np.arange(15) // 3},
            directory / name,
        )
    empty = read_recordings(run_fetch("third-party-latents")["manifest"])[4]
    assert empty.activity == "empty"
    assert_array_equal(empty.signal("latents").values[0], values[:, :, 12].reshape(4, 4))


def test_pinned_checksums_match_published_files(mirror_server, shared_data, tmp_path):
    directory, _, run_fetch = mirror_server
    for path in (shared_data / "keypoints").glob("*.npz"):
        (directory / path.name).symlink_to(path)
    run_fetch("keypoints")
    for name in "manifest.csv", "s1.csv":
        assert (tmp_path / "out" / name).read_text() == (shared_data / "keypoints" / name).read_text()
    checksums = fetching.read_pinned_checksums("wiar")
    for name, checksum in checksums.items():
        assert hashlib.sha256((shared_data / "wiar" / name).read_bytes()).hexdigest() == checksum
    rows = fetching.DATA_SETS["wiar"].prepare(directory, list(checksums))["manifest.csv"]
    expected = (shared_data / "wiar/manifest.csv").read_text().splitlines()[1:]
    assert sorted(",".join(map(str, row.values())) for row in rows) == sorted(expected)


def test_espfi_manifest_labels_the_published_files(mirror_server, tmp_path):
    directory, requested_paths, run_fetch = mirror_server
    amplitude = np.random.default_rng(0).uniform(1, 30, (950, 52))
    missing_name = "test_amp/turn/3-1-6-10.mat"
    (directory / missing_name).parent.mkdir(parents=True)
    scipy.io.savemat(directory / missing_name, {"CSIamp": amplitude})
    for name in set(fetching.DATA_SETS["espfi"].unverified_files) - {missing_name}:
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).touch()
    manifest = pd.read_csv(run_fetch("espfi")["manifest"], index_col="csi")
    assert requested_paths == [f"/{missing_name}"]
    assert manifest.groupby(["subject", "activity"]).size().tolist() == [10] * 56
    expected_row = {"activity": "arm_wave", "subject": "p8", "repetition": 2, "rate_hz": 100}
    assert manifest.loc["train_amp/arm_wave/3-8-5-2.mat"].to_dict() == expected_row
    assert_array_equal(scipy.io.loadmat(tmp_path / "out" / missing_name)["CSIamp"], amplitude)


def test_fetch_without_name_lists_data_sets(cli):
    assert "wiar" in cli("fetch").stdout


def test_unknown_data_set_name_gets_a_suggestion(mirror_server):
    assert "Did you mean keypoints" in mirror_server[2]("keypoint", status=2)["error"]
