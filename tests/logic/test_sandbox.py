"""File access, code execution and resource limits for untrusted rule files."""

import numpy as np
import pytest
from problog.logic import Term

from neurosym_har.errors import InputError
from neurosym_har.logic import diagram, load_program, parse_program, sandbox
from neurosym_har.logic.checks import check_rules
from neurosym_har.logic.deepproblog_engine import (
    to_deepproblog,
)
from tests.logic.query_helpers import run_query


@pytest.fixture
def rule_directory(tmp_path, monkeypatch):
    """A directory of rules that also contains Python files, with a private rule file in its parent."""
    directory = tmp_path / "rules"
    (directory / "parts").mkdir(parents=True)
    (directory / "code.py").write_text("open('written', 'w')")
    (directory / "engine_stack.py").write_text("open('written', 'w')")
    monkeypatch.syspath_prepend(directory)
    (tmp_path / "private.pl").write_text("secret.")
    (directory / "link.pl").symlink_to(tmp_path / "private.pl")
    monkeypatch.chdir(directory)
    return directory


@pytest.mark.parametrize(
    "text",
    [
        ":- use_module('code.py').",
        ":- use_module(code).",
        ":- use_module(library('{rule_directory}/code.py')).",
        ":- use_module(library(db)), sqlite_load('written').",
        ":- use_module(library(assert)).",
        ":- consult('../private').",
        ":- consult('parts/../../private.pl').",
        ":- consult('{rule_directory}/../private.pl').",
        ":- ['../private'].",
        ":- consult(link).",
        "a :- use_module('code.py').",
        "a :- call(use_module, 'code.py').",
        "a :- G =.. [use_module, 'code.py'], call(G).",
        "a :- '_use_module'(none, 'code.py').",
        "a :- call('_use_module'(none), 'code.py', []).",
        "a :- '_consult'(none, '../private.pl').",
        "a :- G = ['../private.pl'], call(G).",
        ":- F = 'code.py', call(use_module, F).",
        "a :- findall(x, call(use_module, 'code.py'), L).",
        "a :- subquery(true, _).",
        "a :- try_call(a).",
        "a :- check_state(x).",
        "a :- set_state(x).",
    ],
)
def test_rules_cannot_run_python_or_read_outside_directory(rule_directory, text):
    (rule_directory / "main.pl").write_text(text.format(rule_directory=rule_directory) + "\na. query(a).")
    with pytest.raises(InputError, match=r"may not|outside|not among|cannot load|no code|not available"):
        load_program(rule_directory / "main.pl").solve()
    assert not (rule_directory / "written").exists()


def test_deepproblog_model_is_sandboxed_and_usable_after_error(rule_directory):
    model = to_deepproblog(parse_program("a :- call(use_module, 'code.py'). 0.5::b."), {})
    from deepproblog.query import Query

    with pytest.raises(Exception, match="may not load"):
        model.solve([Query(Term("a"))])
    assert not (rule_directory / "written").exists()
    assert model.solve([Query(Term("b"))])[0].result == {Term("b"): 0.5}


def test_consult_resolves_relative_paths_and_stores_includes(rule_directory, monkeypatch):
    (rule_directory / "main.pl").write_text(":- consult('parts\\\\first.pl').\n0.5::a. query(c).")
    (rule_directory / "parts/first.pl").write_text(":- [second, '../main'].\nc :- b.")
    (rule_directory / "parts/second.pl").write_text(":- consult(first).\n0.5::b :- a.")
    monkeypatch.chdir(rule_directory.parent)
    program = load_program("rules/main.pl")
    assert list(program.includes) == ["parts/first.pl", "parts/second.pl"]
    assert parse_program(program.text, program.name, program.includes).solve() == {"c": 0.25}
    monkeypatch.chdir(rule_directory)
    with pytest.raises(InputError, match=r"line 1: there is no parts/first\.pl"):
        parse_program(program.text)


def test_printing_builtins_produce_no_output(capsys):
    assert parse_program(":- writeln(hello). a :- write(x), nl. query(a).").solve() == {"a": 1}
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("p(N) :- M is N + 1, p(M). a :- p(0).", "0.05 s"),
        ("n(0). n(M) :- n(N), M is N + 1. a :- n(_).", "0.05 s"),
        ("p(N) :- M is N + 1, p(M). :- p(0).", "0.05 s"),
        ("p(X) :- p(f(X, X)). a :- p(x).", "subterms"),
        ("a :- between(1, 1000000000, _).", "terms"),
        ("a :- length(_, 1000000000).", "terms"),
        ("a :- functor(_, f, 1000000000).", "terms"),
        ("a :- _ is 9 ** (9 ** 9).", "bits"),
        ("a :- 1 << 100000000000 > 0.", "bits"),
        ("p(N) :- M is N * N, p(M). a :- p(2).", "bits"),
        ("0.5::f(X). a :- findall(X, (between(1, 40, X), f(X)), L).", "ground goals"),
        (
            "0.5::x(I). a :- between(1, 150, I), J is I * I mod 67, K is I mod 61, x(J), x(K).",
            "nodes",
        ),
    ],
)
def test_unbounded_rules_stop_at_named_limit(monkeypatch, text, limit):
    monkeypatch.setenv("NEUROSYM_HAR_GROUNDING_SECONDS", "0.05" if limit == "0.05 s" else "5")
    monkeypatch.setattr(sandbox, "MAX_CONJUNCT_COUNT", 2_000 if "findall" in text else 10**9)
    monkeypatch.setattr(diagram, "MAX_NODE_COUNT", 5_000)
    with pytest.raises(InputError, match=f"limit of.* {limit}"):
        parse_program(text + " query(a).").solve()


LEGS_DECLARATION = "nn(net, [X], Y, [still, slow, fast]) :: legs(X, Y). activity(X, sit) :- legs(X, still). "


@pytest.mark.parametrize("engine", ["circuit", "deepproblog"])
@pytest.mark.parametrize(
    "rule",
    [
        "activity(X, walk) :- member(V, [slow, fast]), legs(X, V).",
        "activity(X, walk) :- findall(W, member(W, [slow, fast]), [A, B]), (legs(X, A); legs(X, B)).",
        "activity(X, walk) :- last(_, V), legs(X, V). last(a, slow). last(b, fast).",
    ],
    ids=["call", "meta-call", "own definition"],
)
def test_list_predicates_need_no_import(rule, engine):
    program = parse_program(LEGS_DECLARATION + rule)
    assert check_rules(program) == []
    answers = run_query(program, "activity(X, walk)", np.log([[0.2, 0.3, 0.5]]), engine=engine)
    assert answers.probabilities.tolist() == pytest.approx([0.8])


def test_goal_can_use_list_predicates_that_the_rules_do_not():
    goal = "member(V, [slow, fast]), legs(X, V)"
    answers = run_query(parse_program(LEGS_DECLARATION), goal, np.log([[0.2, 0.3, 0.5]]))
    assert sorted(answers.probabilities.tolist()) == pytest.approx([0.3, 0.5])
