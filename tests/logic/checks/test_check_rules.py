import itertools
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurosym_har.errors import InputError, Notice
from neurosym_har.logic import parse_program
from neurosym_har.logic.checks import check_rules, load_checked_program
from neurosym_har.logic.source import list_bundled_programs

BASE_RULES = """\
nn(leg_net, [X], Y, [yes, no]) :: legs_move(X, Y).
nn(arm_net, [X], Y, [yes, no]) :: arms_move(X, Y).
activity(X, walk) :- legs_move(X, yes).
activity(X, wave) :-
    legs_move(X, no),
    arms_move(X, yes).
activity(X, sit) :- is_resting(X).
is_resting(X) :- legs_move(X, no), arms_move(X, no).
"""
LAST_GOAL = "arms_move(X, no).\n"
ORDER = "follows(walk, wave).\nfollows(wave, sit).\nfollows(sit, walk).\n"
LIMBS = "limb(arm). limb(leg). moves(X, arm) :- arms_move(X, yes). moves(X, leg) :- legs_move(X, yes).\n"
EARLY_NEGATION = "\\+ moves(X, L), limb(L)"

# (old text, new text, expected severity, expected line, a phrase of the message or fix)
MISTAKES = {
    "missing full stop": ("legs_move(X, yes).", "legs_move(X, yes)", "error", 3, "full stop"),
    "missing last full stop": (LAST_GOAL, "arms_move(X, no)\n", "error", 8, "full stop"),
    "missing comma": ("legs_move(X, no),\n", "legs_move(X, no)\n", "error", 5, "comma"),
    "full stop for a comma": ("legs_move(X, no),\n", "legs_move(X, no).\n", "error", 6, "with a comma"),
    "open bracket": ("arms_move(X, yes)", "arms_move(X, yes", "error", 6, "syntax"),
    "unknown predicate": ("arms_move(X, yes)", "arm_move(X, yes)", "error", 6, "Did you mean arms_move"),
    "library not loaded": (
        LAST_GOAL,
        LAST_GOAL + "f(X) :- at_least(2, wave, X, 5).",
        "error",
        9,
        ":- consult(time).",
    ),
    "empty brackets": ("is_resting(X).", "is_resting().", "error", 7, "empty argument"),
    "wrong arity": ("arms_move(X, yes)", "arms_move(X)", "error", 6, "arms_move/2"),
    "unknown value": ("arms_move(X, yes)", "arms_move(X, yess)", "error", 6, "Did you mean yes?"),
    "negated unknown value": ("arms_move(X, yes)", "\\+ arms_move(X, noo)", "error", 6, "Did you mean no?"),
    "misspelt head": ("activity(X, wave)", "activty(X, wave)", "error", 4, "Write activity"),
    "transposed letters in head": ("activity(X, wave)", "acitivty(X, wave)", "error", 4, "Write activity"),
    "head without a window": ("activity(X, wave)", "activity(wave)", "error", 4, "activity(X, label)"),
    "misspelt helper": ("\nis_resting(X)", "\nis_restng(X)", "error", 7, "is_restng"),
    "misspelt second helper": (
        LAST_GOAL,
        LAST_GOAL + "is_restng(X) :- arms_move(X, no).",
        "warning",
        9,
        "is_resting?",
    ),
    "misspelt label": (
        LAST_GOAL,
        LAST_GOAL + "activity(X, wlak) :- legs_move(X, yes).",
        "warning",
        9,
        "mean walk?",
    ),
    "label in two spellings": (
        LAST_GOAL,
        LAST_GOAL + "activity(X, 'Walk') :- legs_move(X, yes).",
        "error",
        9,
        "Write walk",
    ),
    "unknown label in a rule": (
        LAST_GOAL,
        LAST_GOAL + "busy(X) :- activity(X, wav).",
        "error",
        9,
        "mean wave?",
    ),
    "unknown label over time": (
        LAST_GOAL,
        LAST_GOAL + ":- consult(time).\ngreets(X) :- in_order([walk, wav], X, 5).",
        "error",
        10,
        "mean wave?",
    ),
    "capital value": ("arms_move(X, yes)", "arms_move(X, Yes)", "error", 6, "Write yes."),
    "capital value twice": (
        "(X, no), arms_move(X, no)",
        "(X, No), arms_move(X, No)",
        "error",
        8,
        "Write no.",
    ),
    "quoted value": ("arms_move(X, yes)", "arms_move(X, 'yes')", "error", 6, "Write yes."),
    "string value": ("arms_move(X, yes)", 'arms_move(X, "yes")', "error", 6, "Write yes."),
    "capital label": ("activity(X, wave)", "activity(X, Wave)", "error", 4, "Write wave."),
    "capital declared value": ("[yes, no]) :: arms", "[Yes, no]) :: arms", "error", 2, "Write yes."),
    "singleton window": ("arms_move(X, yes)", "arms_move(Z, yes)", "error", 6, "singleton"),
    "singleton value": ("arms_move(X, yes)", "arms_move(X, yes), legs_move(X, V)", "warning", 6, "singleton"),
    "constant window": ("arms_move(X, yes)", "arms_move(x, yes)", "error", 6, "Write X."),
    "swapped arguments": ("activity(X, wave)", "activity(wave, X)", "error", 4, "activity(X, label)"),
    "duplicate declaration": (
        LAST_GOAL,
        LAST_GOAL + "nn(n, [X], Y, [yes, no]) :: arms_move(X, Y).",
        "error",
        9,
        "twice",
    ),
    "duplicate value": ("[yes, no]) :: arms", "[yes, no, yes]) :: arms", "error", 2, "twice"),
    "probability above 1": ("activity(X, wave)", "1.2::activity(X, wave)", "error", 4, "from 0 to 1"),
    "probabilities above 1": (LAST_GOAL, LAST_GOAL + "0.7::a; 0.6::b.", "error", 9, "add up to 1.3"),
    "impossible activity": ("arms_move(X, yes)", "legs_move(X, yes)", "error", 4, "wave can never hold"),
    "unused concept": (
        LAST_GOAL,
        LAST_GOAL + "nn(n, [X], Y, [yes, no]) :: nods(X, Y).",
        "warning",
        9,
        "nods is unused",
    ),
    "overlap": ("    legs_move(X, no),\n", "\n", "warning", 4, "when legs_move = yes, arms_move = yes"),
    "gap": ("activity(X, sit)", "rests(X, sit)", "warning", 3, "when legs_move = no, arms_move = no"),
    "negation before its variable's value": (
        LAST_GOAL,
        LAST_GOAL + LIMBS + f"f(X) :- {EARLY_NEGATION}.",
        "warning",
        10,
        "for no L",
    ),
    "negation of a variable left unbound by a caller": (
        LAST_GOAL,
        LAST_GOAL + LIMBS + f"f(X, L) :- {EARLY_NEGATION}.\ng(X) :- f(X, _).",
        "warning",
        10,
        "Put limb(L) before",
    ),
    "activity in an idle window": ("is_resting(X).", "idle(X).", "error", 7, "window that is idle"),
    "misspelt in the order": (
        LAST_GOAL,
        LAST_GOAL + ORDER.replace("(walk", "(wlak"),
        "error",
        9,
        "Did you mean walk?",
    ),
    "capital in the order": (
        LAST_GOAL,
        LAST_GOAL + ORDER.replace("(walk", "(Walk"),
        "error",
        9,
        "Write walk.",
    ),
    "misspelt in a table": (
        LAST_GOAL,
        LAST_GOAL + "n(sit, wlak).\nfollows(A, B) :- n(A, B).",
        "error",
        10,
        "mean walk?",
    ),
    "list in the order": (
        LAST_GOAL,
        LAST_GOAL + "follows(sit, [walk, wave]).",
        "error",
        9,
        "one fact for each",
    ),
    "events in an activity": (
        LAST_GOAL,
        LAST_GOAL + "activity(X, a) :- times(1, sit, X).",
        "error",
        9,
        "in recordings",
    ),
    "next window in an activity": (
        LAST_GOAL,
        LAST_GOAL + "activity(X, a) :- next_window(X, _).",
        "error",
        9,
        "one window",
    ),
    "misspelt follows": (
        LAST_GOAL,
        LAST_GOAL + ORDER.replace("follows", "folows", 1),
        "warning",
        9,
        "follows(first",
    ),
    "unreachable": (
        LAST_GOAL,
        LAST_GOAL + ORDER.replace("walk, wave", "walk, sit"),
        "warning",
        10,
        "wave is unreachable",
    ),
    "dead end": (
        LAST_GOAL,
        LAST_GOAL + ORDER.replace("wave, sit", "walk, sit"),
        "warning",
        9,
        "nothing can follow wave",
    ),
    "left out of the order": (
        LAST_GOAL,
        LAST_GOAL + "follows(walk, sit). follows(sit, walk).",
        "warning",
        4,
        "any time",
    ),
    "probabilistic follows": (
        LAST_GOAL,
        LAST_GOAL + ORDER + "0.1::follows(wave, walk).",
        "error",
        12,
        "must be deterministic",
    ),
    "misspelt in a limit": (LAST_GOAL, LAST_GOAL + "max_duration(wav, 3).", "error", 9, "Did you mean wave?"),
    "limit that is no number": (
        LAST_GOAL,
        LAST_GOAL + "max_duration(wave, long).",
        "error",
        9,
        "seconds above 0",
    ),
    "minimum above maximum": (
        LAST_GOAL,
        LAST_GOAL + "min_duration(wave, 3).\nmax_duration(wave, 2).",
        "error",
        10,
        "at most 2 s",
    ),
    "misspelt in a count": (LAST_GOAL, LAST_GOAL + "twice(X) :- times(2, wav, X).", "error", 9, "mean wave?"),
    "misspelt intent": (LAST_GOAL, LAST_GOAL + "intended(gap).", "warning", 9, "Did you mean gaps?"),
}

VALID_PROGRAMS = {
    "order": BASE_RULES
    + ORDER
    + "follows(_, idle). follows(idle, _). min_duration(_, 0.5). max_duration(sit, 60).",
    "linear order": BASE_RULES
    + "follows(sit, walk). follows(walk, wave). intended(start(sit)). intended(end(wave)).",
    "follows of another kind": BASE_RULES + "follows(tuesday, monday).\nf(D) :- follows(D, monday).",
    "negation of a given value": BASE_RULES
    + LIMBS
    + f"f(X, L) :- {EARLY_NEGATION}.\ng(X) :- f(X, arm); \\+ moves(X, L); limb(L).",
    "categories": BASE_RULES + "activity(X, active) :- \\+ is_resting(X).\nintended(overlap(active, _)).",
    "any overlap": BASE_RULES + "activity(X, active) :- \\+ is_resting(X).\nintended(overlaps).",
    "gaps": BASE_RULES.replace("activity(X, sit)", "rests(X, sit)") + "intended(gaps).",
    "noisy rule": BASE_RULES.replace("activity(X, wave)", "t(0.9)::activity(X, wave)"),
    "noisy fact": BASE_RULES.replace("yes).", "yes), \\+ glitch(X).") + "0.1::glitch(X).",
    "helpers for queries": BASE_RULES
    + "inactivity(X, long) :- is_resting(X).\nactive(X, very) :- legs_move(X, yes).\n"
    + "arm_l(X) :- arms_move(X, yes).\narm_r(X) :- arm_l(X).\nf(X) :- arms_move(X, _), legs_move(X, _V).",
    "shared value": BASE_RULES + "same(X) :- legs_move(X, V), arms_move(X, V).",
    "time": BASE_RULES + ":- consult(time).\nf(X) :- in_order([walk, wave], X, 5), at_least(2, wave, X, 5).",
    "list of activities": BASE_RULES
    + "activity(walk). activity(wave).\nknown(X) :- activity(A), activity(X, A).",
    "computed labels": "nn(n, [X], Y, [a, 'b c', 3]) :: kind(X, Y).\nactivity(X, Y) :- kind(X, Y).",
    "yes or no": "nn(n, [X]) :: moves(X).\nactivity(X, go) :- moves(X).\nactivity(X, stay) :- \\+ moves(X).",
    "addition": "nn(n, [X], Y, [0, 1, 2]) :: digit(X, Y).\n"
    "add(A, B, S) :- digit(A, I), digit(B, J), S is I+J.",
    "graph": "0.5::edge(a, b). 0.5::edge(b, a).\npath(X, Y) :- edge(X, Y).\n"
    "path(X, Y) :- edge(X, Z), path(Z, Y).\nlone :- \\+ edge(a, z).\n"
    "query(path(a, X)). evidence(edge(a, b)).",
    "libraries": ":- use_module(library(lists)).\nP::coin(P) :- member(P, [0.2, 0.5]).\n"
    "n(N) :- findall(P, coin(P), L), length(L, N).\nquery(n(_)).",
    "unknown means false": ":- unknown(fail).\na :- \\+ b.\nquery(a).",
}


@pytest.fixture
def check_text(tmp_path):
    def check_rule_text(text):
        (tmp_path / "rules.pl").write_text(text, encoding="utf-8")
        return check_rules(tmp_path / "rules.pl")

    return check_rule_text


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake_is_reported_on_its_line(check_text, mistake):
    old, new, severity, line, phrase = MISTAKES[mistake]
    text = BASE_RULES.replace(old, new, 1)
    findings = check_text(text)
    [finding, *_] = [finding for finding in findings if phrase in f"{finding.message} {finding.fix}"] or [
        findings
    ]
    assert (finding.severity, finding.file, finding.line) == (severity, "rules.pl", line)
    assert finding.source == text.split("\n")[line - 1]
    assert finding.fix
    assert {other.severity for other in findings} == {severity}


@pytest.mark.parametrize("name", ["good", *VALID_PROGRAMS])
def test_valid_rules_have_no_findings(check_text, name):
    assert check_text(VALID_PROGRAMS.get(name, BASE_RULES)) == []


@pytest.mark.parametrize("name", list_bundled_programs())
def test_bundled_programs_have_no_findings(name):
    assert check_rules(name) == []


def test_infinite_recursion_is_an_error(check_text, monkeypatch):
    monkeypatch.setenv("NEUROSYM_HAR_GROUNDING_SECONDS", "0.2")
    [finding] = check_text("f(X) :- f(s(X)).\nquery(f(a)).")
    assert (finding.severity, "limit" in finding.message) == ("error", True)


def test_logically_irrelevant_concept_is_reported_unused(check_text):
    [finding] = check_text(BASE_RULES.replace("activity(X, wave)", "activity(X, sit)"))
    assert (finding.line, "arms_move is unused" in finding.message) == (2, True)


def test_intended_overlap_suppresses_only_its_pair(check_text):
    rules = "activity(X, active) :- \\+ is_resting(X).\nintended(overlap(active, walk))."
    [finding] = check_text(BASE_RULES + rules)
    assert "active overlaps wave:" in finding.message


def test_finding_names_the_consulted_file(check_text, tmp_path):
    for mistake in "b(X) :- arms_move(X, yse).", "b(X) :- arms_move(X, yes)":
        (tmp_path / "more.pl").write_text(f"% more\n{mistake}\nc.")
        [finding] = check_text(BASE_RULES + ":- consult(more).")
        assert (finding.file, finding.line, finding.source) == ("more.pl", 2, mistake)


def test_crlf_and_bom_do_not_change_findings(check_text, tmp_path):
    text = BASE_RULES.replace("yes).", "yess).", 1)
    (tmp_path / "saved" / "rules.pl").parent.mkdir()
    (tmp_path / "saved" / "rules.pl").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert check_rules(tmp_path / "saved" / "rules.pl") == check_text(text) != []


def test_load_checked_program_raises_errors_and_emits_warnings():
    with pytest.raises(InputError, match=r"rules.pl:6: error: arms_move has no value yess"):
        load_checked_program(parse_program(BASE_RULES.replace("arms_move(X, yes)", "arms_move(X, yess)")))
    program = parse_program(BASE_RULES.replace("activity(X, sit)", "rests(X, sit)"))
    with pytest.warns(Notice, match="gap"):
        assert load_checked_program(program) is program


@pytest.mark.parametrize("seed", range(25))
def test_overlaps_and_gaps_match_enumeration(seed):
    rng, names, values = random.Random(seed), ["c0", "c1", "c2"], ["low", "mid", "high"]
    rules = [
        {name: rng.sample(values, rng.randint(1, 2)) for name in rng.sample(names, rng.randint(1, 2))}
        for _ in range(rng.randint(2, 6))
    ]
    text = "".join(f"nn({name}_net, [X], Y, [low, mid, high]) :: {name}(X, Y).\n" for name in names)
    for index, rule in enumerate(rules):
        body = ", ".join(
            "(" + "; ".join(f"{c}(X, {v})" for v in allowed) + ")" for c, allowed in rule.items()
        )
        text += f"activity(X, a{index}) :- {body}.\n"
    worlds = [dict(zip(names, world, strict=True)) for world in itertools.product(values, repeat=3)]

    def count_matching_rules(example=()):
        consistent_worlds = [world for world in worlds if all(world[c] == v for c, v in example)]
        return [sum(all(world[c] in rule[c] for c in rule) for rule in rules) for world in consistent_worlds]

    messages = [matching_messages.message for matching_messages in check_rules(parse_program(text))]
    for word, is_violation in ("overlaps", lambda count: count > 1), ("gap", lambda count: count == 0):
        matching_messages = [message for message in messages if word in message]
        assert bool(matching_messages) == any(map(is_violation, count_matching_rules()))
        for message in matching_messages:
            assert all(
                map(
                    is_violation,
                    count_matching_rules([(c, v) for c in names for v in values if f"{c} = {v}" in message]),
                )
            )


def test_gap_is_found_when_the_union_is_too_large_to_compile():
    rng, names = random.Random(0), [f"c{index}" for index in range(30)]
    rules = [[(name, rng.choice(["yes", "no"])) for name in rng.sample(names, 6)] for _ in range(100)]
    text = "".join(f"nn({name}_net, [X], Y, [yes, no]) :: {name}(X, Y).\n" for name in names)
    for index, rule in enumerate(rules):
        text += f"activity(X, a{index}) :- {', '.join(f'{c}(X, {v})' for c, v in rule)}.\n"
    [gap] = check_rules(parse_program(text + "intended(overlaps)."))
    for rule in rules:
        assert any(f" {c} = " in gap.message and f" {c} = {v}" not in gap.message for c, v in rule)


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(BASE_RULES)), st.integers(0, 9), st.text("X_a1.,;()[]'\\+:-% \n", max_size=3)
        ),
        max_size=3,
    )
)
def test_corrupted_rules_yield_findings_without_raising(tmp_path_factory, edits):
    text = BASE_RULES
    for start, length, insert in edits:
        text = text[:start] + insert + text[start + length :]
    (path := tmp_path_factory.mktemp("damaged") / "rules.pl").write_text(text)
    assert all(1 <= finding.line <= text.count("\n") + 1 for finding in check_rules(path))


def test_check_command_reports_exit_status_and_json(cli, tmp_path):
    (path := tmp_path / "rules.pl").write_text(BASE_RULES.replace("yes).", "yess).", 1))
    [finding] = cli("check", path, "--json", status=1).json["findings"]
    assert (finding["severity"], finding["line"], finding["fix"]) == ("error", 3, "Did you mean yes?")
    assert "3 | activity(X, walk) :- legs_move(X, yess)." in cli("check", path, status=1).output
    path.write_text(BASE_RULES.replace("activity(X, sit)", "rests(X, sit)"))
    assert "1 warning" in cli("check", path).output
    assert cli("check", "deepprobhar", "--json").json["findings"] == []
    cli("check", tmp_path / "absent.pl", status=2)


@pytest.mark.parametrize("arguments", [["check", "deepprobhar"], ["--help"]])
def test_command_does_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "neurosym_har", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules
    assert not modules & {"torch", "pandas"}


def test_file_without_rules_yields_warning():
    (finding,) = check_rules(parse_program("% Only a comment.\n"))
    assert (finding.severity, finding.message) == ("warning", "contains no rule.")
