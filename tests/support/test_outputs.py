"""Overwrite protection: no output replaces an input or a user's file."""

import shutil

import pandas as pd
import pytest
import torch

import neurosym_har as nh
from neurosym_har.support.files import PROGRAMS_DIRECTORY
from neurosym_har.support.outputs import append_csv, write_csv

TABLE = pd.DataFrame({"activity": ["walk"], "probability": [0.5]})


@pytest.fixture(scope="module")
def model_path(cli, latents, tmp_path_factory):
    path = tmp_path_factory.mktemp("outputs") / "model.nhar"
    cli("train", latents, "--rules", "presence", "--epochs", 1, "-o", path)
    return path


def test_train_does_not_overwrite_consulted_rules_start_model_or_manifest(cli, latents, model_path, tmp_path):
    shutil.copy(PROGRAMS_DIRECTORY / "presence.pl", tmp_path / "base.pl")
    (tmp_path / "rules.pl").write_text(":- consult('base.pl').\n")
    command = "train", latents, "--rules", tmp_path / "rules.pl", "--epochs", 1, "--start", model_path
    for path in tmp_path / "base.pl", model_path, shutil.copy(latents, tmp_path / "other.csv"):
        original_bytes = path.read_bytes()
        assert "would be lost" in cli(*command, "-o", path, status=2).stderr
        assert path.read_bytes() == original_bytes
    cli(*command, "-o", shutil.copy(model_path, tmp_path / "earlier.nhar"))


def test_audit_writes_no_table_if_one_would_overwrite_a_user_file(cli, latents, model_path, tmp_path):
    (tmp_path / "concepts.csv").write_text("concept,note\nmoving,user text\n")
    assert "concepts.csv" in cli("audit", model_path, latents, "--csv", tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["concepts.csv"]


def test_model_save_does_not_overwrite_a_user_file(model_path, tmp_path):
    (tmp_path / "notes").write_text("user text")
    with pytest.raises(nh.InputError, match="would be lost"):
        nh.load_model(model_path).save(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "user text"


def test_derived_model_does_not_overwrite_its_start_model(latents, model_path, tmp_path):
    path = shutil.copy(model_path, tmp_path / "earlier.nhar")
    start_model = nh.load_model(path)
    start_model.save(path)
    for derived in (
        nh.train("presence", latents, start=start_model, epochs=1),
        nh.adapt(start_model, latents),
    ):
        with pytest.raises(nh.InputError, match="is an input"):
            derived.save(path)


def test_only_unmodified_output_of_same_kind_is_replaced(tmp_path):
    path = tmp_path / "t.csv"
    path.touch()
    write_csv(TABLE, path, "table of answers")
    write_csv(TABLE.assign(extra=1), path, "table of answers")
    with pytest.raises(nh.InputError, match="would be lost"):
        write_csv(TABLE, path, "manifest")
    path.write_text(path.read_text().replace("walk", "run"))
    with pytest.raises(nh.InputError, match="edited"):
        write_csv(TABLE, path, "table of answers")
    assert path.read_text() == "activity,probability,extra\nrun,0.5,1\n"


def test_append_csv_appends_rows_and_rejects_other_columns(tmp_path):
    log = tmp_path / "log.csv"
    append_csv(TABLE, log)
    log.write_text(log.read_text() + "ru")
    append_csv(TABLE, log)
    with pytest.raises(nh.InputError, match="not a log"):
        append_csv(TABLE.assign(extra=1), log)
    assert log.read_text() == "activity,probability\nwalk,0.5\nru\nwalk,0.5\n"


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_out_of_memory_error_is_reported_as_such(cli, latents, model_path, monkeypatch, is_wrapped):
    def exhaust_memory(*_, **__):
        try:
            torch.empty(2**60, dtype=torch.uint8)
        except RuntimeError as error:
            if is_wrapped:
                raise nh.InputError("walk.npy: damaged.") from error
            raise

    monkeypatch.setattr(type(nh.load_model(model_path)), "infer", exhaust_memory)
    assert "Out of memory" in cli("predict", model_path, latents, status=2).stderr


def test_write_csv_escapes_spreadsheet_formulas(tmp_path):
    write_csv(pd.DataFrame({"=name": ["=1+1", "@x", "walk"], "n": [-1, 2, 3]}), tmp_path / "t.csv", "table")
    assert (tmp_path / "t.csv").read_text().split() == ["'=name,n", "'=1+1,-1", "'@x,2", "walk,3"]
