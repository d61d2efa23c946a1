from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import neurosym_har as nh
from neurosym_har.backbones import cache
from neurosym_har.backbones.vae import PaperVae
from neurosym_har.errors import Notice
from neurosym_har.simulation import Radio, simulate
from neurosym_har.support.settings import Settings
from neurosym_har.training.pretraining import prepare_backbone

FAST_SETTINGS = Settings(antenna=1, pretrain_epochs=1)
RADIO = Radio(30, 16, 2)


@pytest.fixture(scope="module")
def windows():
    return nh.make_windows(simulate(1, 6, ["walk", "wave"], radio=RADIO), 3.0)


@pytest.fixture
def fit_calls(monkeypatch, tmp_path):
    """A list with one entry per call of `PaperVae.fit`, starting from an empty cache."""
    monkeypatch.setenv("NEUROSYM_HAR_CACHE", str(tmp_path / "cache"))
    calls, original_fit = [], PaperVae.fit
    monkeypatch.setattr(PaperVae, "fit", lambda *arguments: calls.append(original_fit(*arguments)))
    return calls


def test_changing_rules_labels_or_training_options_reuses_backbone(windows, fit_calls):
    first = nh.train("deepprobhar", windows, "vae", preset="paper", antenna=1, pretrain_epochs=1, epochs=1)
    renamed = tuple(replace(clip, activity=name) for clip, name in zip(windows.recordings, "ab", strict=True))
    relabelled_windows = replace(windows, recordings=renamed)
    second = nh.train(
        None, relabelled_windows, "vae", preset="paper", antenna=1, pretrain_epochs=1, epochs=2, batch_size=3
    )
    assert len(fit_calls) == 1
    assert torch.equal(first.backbone.encode(windows), second.backbone.encode(windows))
    assert second.backbone.seen.overlaps(windows).all()


def test_changing_data_or_backbone_options_misses_cache(windows, fit_calls):
    for options in {}, {"seed": 1}, {"antenna": 2}, {"pretrain_epochs": 2}:
        prepare_backbone(windows, PaperVae, replace(FAST_SETTINGS, **options))
    prepare_backbone(windows[1:], PaperVae, FAST_SETTINGS)
    prepare_backbone(
        nh.make_windows(simulate(1, 6, ["walk", "wave"], radio=RADIO, seed=1), 3.0), PaperVae, FAST_SETTINGS
    )
    assert len(fit_calls) == 6


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + bytes(9), lambda _: b""])
def test_corrupt_entry_is_recomputed(windows, fit_calls, tmp_path, damage):
    expected = prepare_backbone(windows, PaperVae, FAST_SETTINGS)[0].encode(windows)
    (entry,) = tmp_path.rglob("*.backbone")
    entry.write_bytes(damage(entry.read_bytes()[:-1] + b"\xff"))
    for _ in range(2):
        assert torch.equal(prepare_backbone(windows, PaperVae, FAST_SETTINGS)[0].encode(windows), expected)
    assert len(fit_calls) == 2


def test_variables_of_one_file_that_differ_in_few_rows_have_their_own_features(tmp_path):
    clean = np.random.default_rng(0).uniform(20, 30, (300, 16, 1)).astype(np.float32)
    raw = clean.copy()
    raw[7::50, 3] = 90
    np.savez(tmp_path / "capture.npz", raw=raw, clean=clean)
    raw_windows, clean_windows = (
        nh.make_windows(nh.read_recordings(tmp_path / "capture.npz", rate_hz=30, format=variable), 3, 1 / 30)
        for variable in ("raw", "clean")
    )
    backbone = prepare_backbone(raw_windows[::50], PaperVae, FAST_SETTINGS)[0]
    raw_features = cache.encode_with_cache(backbone, raw_windows)
    clean_features = cache.encode_with_cache(backbone, clean_windows)
    assert torch.equal(clean_features, backbone.encode(clean_windows))
    assert not torch.equal(clean_features, raw_features)


def test_concurrent_and_interrupted_writes_are_atomic(fit_calls, tmp_path):
    def raise_interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.load_or_compute_entry("latents", "key", raise_interrupt)
    entry = {}, {"latents": torch.arange(100_000)}
    with ThreadPoolExecutor(4) as pool:
        entries = list(
            pool.map(lambda _: cache.load_or_compute_entry("latents", "key", lambda: entry), range(8))
        )
    entries.append(cache.load_or_compute_entry("latents", "key", raise_interrupt))
    assert all(torch.equal(tensors["latents"], entry[1]["latents"]) for _, tensors in entries)
    assert [path.name for path in tmp_path.rglob("*.latents")] == ["key.latents"]


def test_cache_evicts_entries_above_size_limit(fit_calls, tmp_path, monkeypatch):
    monkeypatch.setattr("neurosym_har.support.cache.MAX_CACHE_BYTES", 10_000)
    for key in "abcd":
        cache.load_or_compute_entry("latents", key, lambda: ({}, {"latents": torch.zeros(1000)}))
    entry_paths = list(tmp_path.rglob("*.latents"))
    assert len(entry_paths) == 2


def test_unwritable_cache_computes_entry_with_notice(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NEUROSYM_HAR_CACHE", str(tmp_path / "file"))
    with pytest.warns(Notice, match="computed again"):
        assert cache.load_or_compute_entry("latents", "e", lambda: ({"done": True}, {}))[0] == {"done": True}
