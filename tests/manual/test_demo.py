"""The demo, and the documented commands that use its output files."""

import shlex
from contextlib import chdir
from pathlib import Path

import pytest

from neurosym_har.demo import _create_empty_directory
from tests.manual.documented_output import ROOT, assert_output_matches, extract_code_blocks

README = (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def demo(cli, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("my work")):
        yield cli("demo", "--json").json


def assert_spans_cover_both_clips(spans, activity):
    """The held-out subject has two clips of 6 s, with seven windows each."""
    correct_spans = [span for span in spans if f"p7_{activity}_" in span["file"]]
    assert len({span["file"] for span in correct_spans}) == 2 and all(
        span["probability"] > 0.7 for span in correct_spans
    )
    correct_count, total_count = (
        sum(span["windows"] for span in subset) for subset in (correct_spans, spans)
    )
    assert correct_count >= 12 and total_count - correct_count <= 2


def test_demo_recognises_the_held_out_subject(demo):
    assert demo["accuracy"] >= 0.9 and demo["video_accuracy"] >= 0.9
    assert demo["simulated"] and not demo["leaking"]
    assert_spans_cover_both_clips(demo["spans"], "wave")
    assert "p7" not in Path("demo/train.csv").read_text()
    assert "simulated" in Path("demo/audit.html").read_text(encoding="utf-8").lower()


def test_demo_suggests_working_query_and_check_commands(cli, demo):
    query_command, check_command, *_ = (shlex.split(command)[1:] for command in demo["next"].values())
    answers = cli(*query_command, demo["goal"], "--json").json["answers"]
    matching_windows = {answer["bindings"]["X"] for answer in answers if answer["probability"] >= 0.5}
    assert len(matching_windows) == sum(span["windows"] for span in demo["spans"])
    assert cli(*check_command, "--json").json["findings"] == []


def test_demo_rule_detects_an_untrained_activity(cli, demo):
    assert "jumping_jack" not in Path("demo/train.csv").read_text()
    assert demo["new_answers"] == ["unknown"] * 2
    assert_spans_cover_both_clips(demo["new_spans"], "jumping_jack")
    result = cli("query", "demo/model.nhar", "demo/new.csv", demo["new_goal"], "--rules", "demo/new_rules.pl")
    assert "in 2 spans" in result.stdout


def test_demo_never_writes_into_a_non_empty_directory(cli, tmp_path):
    (tmp_path / "rules.pl").write_text("user rules")
    assert [_create_empty_directory(tmp_path) for _ in range(2)] == [tmp_path / "run-2", tmp_path / "run-3"]
    assert "rules.pl" in cli("demo", "-o", tmp_path / "rules.pl", status=2).output
    assert (tmp_path / "rules.pl").read_text() == "user rules"


def test_readme_shell_transcript_matches_output(cli, demo):
    lines = extract_code_blocks(README, "console")[0].splitlines()
    command = next(line for line in lines if line.startswith("$ neurosym-har"))
    expected_lines = lines[lines.index(command) + 1 :]
    goals = "\n".join(line.removeprefix("?- ") for line in expected_lines if line.startswith("?- "))
    assert goals
    assert_output_matches("\n".join(expected_lines), cli(*shlex.split(command)[2:], stdin=goals).stdout)
    assert_output_matches(
        extract_code_blocks(README, "prolog")[0], Path("demo/new_rules.pl").read_text(encoding="utf-8")
    )


def test_readme_commands_succeed(cli, demo):
    lines = [
        line
        for line in "".join(extract_code_blocks(README, "sh")).splitlines()
        if line.startswith("neurosym-har")
    ]
    for command, *arguments in (shlex.split(line, comments=True)[1:] for line in lines):
        is_slow = command == "train" and {"--backbone", "--preset"} & set(arguments)
        fast_options = ["--epochs", 1, "--pretrain-epochs", 1] if is_slow else []
        result = cli(command, *arguments, *fast_options, "--json").json
        if command in ("train", "audit") and not is_slow:
            assert result["accuracy"] >= 0.9 and not result["leaking"]
        if "-o" in arguments:
            assert Path(arguments[arguments.index("-o") + 1]).exists()


def test_python_page_code_runs(demo, capsys):
    exec("\n".join(extract_code_blocks((ROOT / "docs/python.md").read_text(encoding="utf-8"), "python")), {})
    assert "wave" in capsys.readouterr().out and Path("model.nhar").is_file()
