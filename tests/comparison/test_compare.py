import sys

import numpy as np
import pandas as pd
import pytest
import torch
from rich.console import Console
from scipy import stats

import neurosym_har as nh
from neurosym_har.cli.compare import _print_comparison
from neurosym_har.comparison import Comparison, runs
from neurosym_har.comparison.methods import shuffle_labels
from neurosym_har.logic import load_program
from tests.audit.synthetic_data import CONCEPT_VALUES

SUBJECTS = "Ann", "<b>Bob_&", "=Cy"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Short clips of three subjects, with enough variation that the folds score differently."""
    directory, rng = tmp_path_factory.mktemp("people"), np.random.default_rng(0)
    lines = ["latents,activity,subject,rate_hz,window_s"]
    for subject_index, subject in enumerate(SUBJECTS):
        for label, centre in CONCEPT_VALUES.items():
            subject_centre = rng.normal(centre, 0.2 * (subject_index + 1))
            np.save(directory / f"{label}{subject_index}.npy", rng.normal(subject_centre, 0.1, (10, 1, 6)))
            lines.append(f"{label}{subject_index}.npy,{label},{subject},5,1")
    (directory / "manifest.csv").write_text("\n".join(lines))
    return directory / "manifest.csv"


def run_comparison(manifest, rules="deepprobhar", **options):
    return nh.compare(manifest, rules, **{"by": "subject", "seeds": 1, "jobs": 1, "epochs": 20} | options)


def test_compare_command_reports_the_scores_of_train(cli, manifest, tmp_path):
    shared_arguments = manifest, "--rules", "deepprobhar", "--epochs", 10, "--json"
    record = cli(
        "compare", *shared_arguments, "--by", "Subject", "--seeds", 2, "--jobs", 1, "-o", tmp_path
    ).json
    assert [method["name"] for method in record["methods"]] == ["deepprobhar", "no rules", "shuffled rules"]
    user_method = record["methods"][0]
    assert (
        len(user_method["scores"]) == 6
        and user_method["sd"] == pytest.approx(np.std(user_method["scores"], ddof=1))
        and user_method["sd"] > 0
    )
    train_record = cli(
        "train", *shared_arguments, "--split", "subject==Cy", "--seed", 1, "-o", tmp_path / "model"
    ).json
    (run,) = [row for row in record["runs"][:6] if (row["fold"], row["seed"]) == ("subject==cy", 1)]
    assert all(
        run[key] == train_record[key] for key in ("accuracy", "clip_accuracy", "answered", "test_windows")
    )
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;bob" in page and "<b>bob" not in page and f"{user_method['mean']:.3f}" in page
    assert r"bob\_\&" in (tmp_path / "folds.tex").read_text() and (tmp_path / "scores.pdf").is_file()
    assert pd.read_csv(tmp_path / "methods.csv")["mean"][0] == pytest.approx(user_method["mean"])


def test_cached_runs_are_reused_until_the_rules_change(manifest, monkeypatch, tmp_path):
    executed_splits, execute_run = [], runs.execute_run

    def interrupt_third_run(run):
        executed_splits.append(run.split)
        if len(executed_splits) == 3:
            raise KeyboardInterrupt
        return execute_run(run)

    monkeypatch.setattr(runs, "execute_run", interrupt_third_run)
    (rules := tmp_path / "rules.pl").write_text(load_program("deepprobhar").text + "% user's copy\n")
    with pytest.raises(KeyboardInterrupt):
        run_comparison(manifest, rules, controls=False)
    resumed = run_comparison(manifest, rules, controls=False)
    assert executed_splits[2:] == ["subject=ann"] * 2 and len(resumed.runs) == 3
    rules.write_text(rules.read_text() + "% edited\n")
    pd.testing.assert_frame_equal(run_comparison(manifest, rules, controls=False).runs, resumed.runs)
    assert len(executed_splits) == 7


def test_confidence_interval_equals_paired_t_interval_over_folds():
    method_scores, baseline_scores = [0.9, 0.7, 0.8], [0.85, 0.5, 0.78]
    rows = [
        {"method": name, "fold": str(fold), "seed": seed, "clip_accuracy": score}
        for name, scores in (("method", method_scores), ("baseline", baseline_scores))
        for fold, score in enumerate(scores)
        for seed in range(5)
    ]
    difference = Comparison(pd.DataFrame(rows), ("method",), {}).differences.iloc[0]
    assert (difference.low, difference.high) == pytest.approx(
        stats.ttest_rel(method_scores, baseline_scores).confidence_interval()
    )


def test_tables_of_ten_folds_fit_80_columns(capsys, monkeypatch):
    names = ["people", "people, maskfi", "edited_rules", "other", "no rules", "shuffled rules", "still room"]
    rows = [
        {"method": name, "fold": f"subject==s{fold}", "seed": 0, "clip_accuracy": (10 * index + fold) / 100}
        for index, name in enumerate(names)
        for fold in range(10)
    ]
    constants = dict.fromkeys(
        ["clip_answered", "clip_answered_accuracy", "accuracy", "leaking", "simulated"], 0
    )
    monkeypatch.setattr("neurosym_har.support.terminal.create_console", lambda: Console(width=80))
    _print_comparison(Comparison(pd.DataFrame(rows).assign(**constants), ("people",), {}), None)
    output = capsys.readouterr().out
    assert all(f"{row['clip_accuracy']:.3f}" in output and row["fold"] in output for row in rows)


def test_label_shuffle_is_a_derangement(manifest):
    recordings = nh.read_recordings(manifest)
    pairs = {
        (original.activity, shuffled.activity)
        for original, shuffled in zip(recordings, shuffle_labels(recordings, 0), strict=True)
    }
    assert (
        len(pairs) == 7
        and {shuffled for _, shuffled in pairs} == set(CONCEPT_VALUES)
        and all(original != shuffled for original, shuffled in pairs)
    )


def test_invalid_arguments_are_rejected_before_training(cli, manifest, tmp_path, monkeypatch):
    def get_error_message(*arguments):
        return cli("compare", manifest, "--rules", "deepprobhar", *arguments, status=2).stderr

    monkeypatch.setattr(runs, "execute_run", None)
    assert "Did you mean subject?" in get_error_message("--by", "subjct")
    assert "either --by" in get_error_message() and "1 or more" in get_error_message(
        "--by", "subject", "--seeds", 0
    )
    assert "must be unique" in get_error_message("--by", "subject", "--rules", "deepprobhar")
    (tmp_path / "runs.csv").write_text("my own table")
    assert "would be lost" in get_error_message("--by", "subject", "-o", tmp_path)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "neurosym-har[dask]" in get_error_message("--by", "subject", "--cluster", "tcp://127.0.0.1:1")


def test_dask_cluster_scores_equal_local_scores(manifest, monkeypatch, tmp_path):
    distributed = pytest.importorskip("distributed")
    local_result = run_comparison(manifest, controls=False)
    monkeypatch.setenv("NEUROSYM_HAR_CACHE", str(tmp_path))
    worker_names, execute_run = set(), runs.execute_run

    def record_worker_name(run):
        worker_names.add(distributed.get_worker().name)
        return execute_run(run)

    monkeypatch.setattr(runs, "execute_run", record_worker_name)
    # In-process workers avoid two imports of torch. Runs are still serialised and sent over TCP.
    cluster_options = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster:
        cluster_result = run_comparison(
            manifest, controls=False, cluster=cluster.scheduler_address, jobs=None
        )
    pd.testing.assert_frame_equal(cluster_result.runs, local_result.runs)
    assert len(worker_names) == 2


def test_dask_scheduler_without_workers_raises_input_error(manifest, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(runs, "WORKER_TIMEOUT_S", 0.1)
    cluster_options = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=0, **cluster_options) as cluster,
        pytest.raises(nh.InputError, match=r"no worker after 0\.1 s.*dask worker tcp://127"),
    ):
        run_comparison(manifest, controls=False, cluster=cluster.scheduler_address, jobs=None)


def test_variables_of_the_files_in_a_dataframe_have_their_own_cache_keys(tmp_path):
    raw, filtered = np.random.default_rng(0).uniform(20, 30, (2, 100, 30, 1))
    np.savez(tmp_path / "clip.npz", raw=raw, filtered=filtered)
    table = pd.DataFrame({"csi": [str(tmp_path / "clip.npz")], "activity": "walk", "rate_hz": 20})
    handles = [runs.DataHandle.from_data(table, format=name) for name in ("raw", "filtered", "raw")]
    keys = [
        runs.Run(nh.Method("m", None), handle, "time", 0, False).compute_cache_key() for handle in handles
    ]
    assert keys[0] == keys[2] != keys[1]


def test_start_models_with_equal_descriptions_have_their_own_cache_keys(manifest):
    handle = runs.DataHandle.from_data(manifest)
    models = [nh.train("deepprobhar", manifest, epochs=1, seed=seed) for seed in (0, 1)]
    methods = [nh.Method("m", None, options={"start": model}) for model in models]
    assert len({runs.Run(method, handle, "time", 0, False).compute_cache_key() for method in methods}) == 2


def test_custom_backbone_runs_bypass_the_cache(manifest):
    class ScaledLatents(nh.Backbone):
        streams, feature_count, gain = ("latents",), 6, 1

        @classmethod
        def configure(cls, windows, settings):
            return {}

        def encode(self, windows):
            return self.gain * torch.tensor(
                np.stack([windows.view(index, "latents")[0, 0] for index in range(len(windows))])
            )

    def compute_mean_score():
        result = run_comparison(
            manifest, backbones=ScaledLatents, by=None, splits="subject=Ann", controls=False
        )
        return result.methods["mean"]["deepprobhar, ScaledLatents"]

    assert compute_mean_score() > 0.5
    ScaledLatents.gain = 0
    assert compute_mean_score() == pytest.approx(1 / 7)


def test_concept_options_do_not_affect_the_no_rules_control(manifest):
    networks = {"left_forearm_moves": torch.nn.Linear(6, 2)}
    method = nh.Method("custom", "deepprobhar", options={"networks": networks, "hidden": (4,)})
    one_fold = {"by": None, "splits": ["subject=Ann"], "seeds": np.array([3, 3])}
    custom_result, default_result = (
        run_comparison(manifest, (), methods=[method], **one_fold),
        run_comparison(manifest, **one_fold),
    )
    assert custom_result.runs.seed.tolist() == [3] * 3 and custom_result.runs.iloc[1].equals(
        default_result.runs.iloc[1]
    )


def test_singular_backbone_argument_raises_input_error(manifest):
    with pytest.raises(nh.InputError, match="backbones="):
        run_comparison(manifest, backbone="latents")
