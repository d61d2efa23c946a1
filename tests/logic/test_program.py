"""Loading, solving and analysing programs."""

import random
import subprocess
import sys
import weakref

import pytest
import torch
from problog import get_evaluatable
from problog.program import PrologString

from neurosym_har.errors import InputError
from neurosym_har.logic import Concept, RuleError, load_program, parse_program

PROBLOG_PROGRAMS = {
    "alarm": """0.7::burglary. 0.2::quake. 0.9::alarm :- burglary, quake. 0.8::alarm :- burglary, \\+quake.
        0.1::alarm :- \\+burglary, quake. evidence(alarm, true). query(burglary). query(quake).""",
    "smokers": """person(a). person(b). person(c). friend(a,b). friend(b,a). friend(b,c). friend(c,a).
        0.3::stress(X) :- person(X). 0.2::sways(X,Y) :- person(X), person(Y).
        smokes(X) :- stress(X). smokes(X) :- friend(X,Y), sways(Y,X), smokes(Y).
        0.4::asthma(X) :- smokes(X). evidence(smokes(b)). evidence(sways(c,b), false).
        query(smokes(_)). query(asthma(X)) :- person(X).""",
    "paths": """0.6::e(1,2). 0.1::e(1,3). 0.4::e(2,4). 0.3::e(2,3). 0.8::e(3,4). 0.5::e(4,1).
        link(X,Y) :- e(X,Y); e(Y,X). path(X,Y) :- link(X,Y). path(X,Y) :- link(X,Z), path(Z,Y).
        cut_off(X) :- between(2,4,X), \\+ path(1,X). query(path(1,_)). query(cut_off(_)).""",
    "dice": """1/6::d(D,1); 1/6::d(D,2); 1/6::d(D,3); 1/6::d(D,4); 1/6::d(D,5); 1/6::d(D,6).
        sum(S) :- d(a,X), d(b,Y), S is X+Y. evidence(\\+ sum(7)). query(sum(_)). query(d(a,1)).""",
    "chain": """0.5::w(sun,0); 0.5::w(rain,0).
        0.6::w(sun,T); 0.3::w(rain,T) :- T>0, P is T-1, w(sun,P).
        0.2::w(sun,T); 0.8::w(rain,T) :- T>0, P is T-1, w(rain,P). evidence(w(rain,8)). query(w(_,4)).""",
    "flexible": """weight(a,2). weight(b,4). P::take(I) :- weight(I,W), P is 1/W.
        P::coin(P). both :- take(a), take(b), coin(0.25). query(both). query(take(_)).""",
    "findall": """0.5::a(1). 0.4::a(2). 0.1::a(3); 0.3::a(4). n(N) :- findall(X, a(X), L), length(L, N).
        every :- forall(between(1,2,X), a(X)). query(n(_)). query(every).""",
    "lists": """:- use_module(library(lists)). :- use_module(library(apply)).
        0.5::ok(X) :- member(X, [a,b,c]).
        pair(X,Y) :- select_uniform(id, [a,b,c], X, Rest), member(Y, Rest), ok(Y).
        all_ok :- maplist(ok, [a,b]). query(pair(_,_)). query(all_ok).""",
    "negative heads": "0.5::a. 0.9::b :- a. 0.3::c. 0.6::\\+b :- c. query(b).",
    "certainties": """a. b :- fail. 1.0::c. 0.0::d. 0.5::e. 0.5::e. f :- e, \\+e. g(1). 'Odd one' :- e.
        query(a). query(b). query(c). query(d). query(e). query(f). query(\\+e).
        query(g(2)). query('Odd one').""",
    "each grounding": "b(1). b(2). 0.5::a :- b(_). 0.3::x; 0.3::y :- b(_). c :- x, y. query(a). query(c).",
    "unknown fails": ":- unknown(fail). 0.5::a. b :- a; missing. query(b).",
    "one head twice": "0.2::a; 0.3::a; 0.1::b. evidence(b, none). query(a).",
    "no query": "0.5::a.",
}


@pytest.mark.parametrize("name", PROBLOG_PROGRAMS)
def test_solve_matches_problog(name):
    expected = get_evaluatable("sdd").create_from(PrologString(PROBLOG_PROGRAMS[name])).evaluate()
    expected = {str(atom): probability for atom, probability in expected.items()}
    assert parse_program(PROBLOG_PROGRAMS[name]).solve() == pytest.approx(expected, abs=1e-9)


def test_solve_conditions_on_evidence_that_underflows_float64():
    text = "0.001::a(I). 0.3::b. evidence(a(I)) :- between(1, 150, I). query(b). query(a(1))."
    assert parse_program(text).solve() == pytest.approx({"b": 0.3, "a(1)": 1})


def test_deepprobhar_program_matches_published_tree():
    program = load_program("deepprobhar")
    assert program.concepts[0] == Concept("right_lower_leg_moves", "net1", ("yes", "no"), 14)
    table = {"walk": "yyn   ", "run": "yyy   ", "squat": "yn y  ", "jump": "yn n  "}
    table |= {"wave": "n   y ", "clap": "n   ny", "wipe": "n   nn"}
    assert program.activities == tuple(table)
    for label, values in program.fixed_values().items():
        assert "".join(values.get(concept.name, " ")[0] for concept in program.concepts) == table[label]


def test_allowed_values_resolve_helpers_and_negation():
    program = parse_program(
        """nn(n, [X], Y, [low, mid, 'Very High']) :: level(X, Y). nn(m, [X]) :: moves(X).
        nn(k, [X], Y, [yes, no]) :: unused(X, Y).
        calm(X) :- level(X, low); \\+ moves(X).
        activity(X, 'Sit Down') :- \\+ calm(X).
        activity(X, L) :- level(X, V), name(V, L). name(low, rest)."""
    )
    assert program.activities == ("Sit Down", "rest")
    expected = {"level": ("mid", "Very High"), "moves": ("true",), "unused": ("yes", "no")}
    assert program.find_allowed_values()["Sit Down"] == expected
    assert program.fixed_values() == {"Sit Down": {"moves": "true"}, "rest": {"level": "low"}}


def test_shared_predicate_declares_several_concepts():
    program = parse_program(
        """nn(n, [X], Y, [yes, no]) :: moves(X, arm, Y). nn(m, [X], Y, [yes, no]) :: moves(X, leg, Y).
        activity(X, wave) :- moves(X, arm, yes), moves(X, leg, no)."""
    )
    assert program.fixed_values() == {"wave": {"moves_arm": "yes", "moves_leg": "no"}}


def test_hundred_activities_over_thirty_concepts_compile_exactly():
    rng, paths = random.Random(0), [{}]
    while len(paths) < 100:
        path = paths.pop(rng.randrange(len(paths)))
        concept = rng.choice([i for i in range(30) if i not in path])
        paths += [path | {concept: 0}, path | {concept: 1}]
    lines = [f"nn(n{i}, [X], Y, [v0, v1]) :: c{i}(X, Y)." for i in range(30)]
    for label, path in enumerate(paths):
        lines.append(f"activity(X, a{label}) :- {', '.join(f'c{i}(X, v{v})' for i, v in path.items())}.")
    log_probs = torch.randn(30, 2, dtype=torch.float64).log_softmax(1)
    expected = [sum(log_probs[i, v].item() for i, v in path.items()) for path in paths]
    outcomes = parse_program("\n".join(lines)).compile_outcome_circuit()(log_probs.flatten())
    assert outcomes.tolist() == pytest.approx([*expected, -torch.inf, -torch.inf])


CONCEPT = "nn(n, [X], Y, [yes, no]) :: c(X, Y).\n"


@pytest.mark.parametrize(
    ("text", "line", "reason"),
    [
        (CONCEPT + "a :- b,\n  d(1) % why\n\n% next\ne :- f.", 3, "full stop is missing"),
        (CONCEPT + "a :- b", 2, "full stop is missing"),
        (CONCEPT + "a :- N is\n 1, b(.", 3, "syntax error"),
        ("a.\nb :- f().", 2, "f has an empty argument"),
        (CONCEPT + CONCEPT, 2, "declared twice"),
        ("nn(n, [X], Y, [yes, yes]) :: c(X, Y).", 1, "listed twice"),
        ("nn(n, [X], Y, [Yes, no]) :: c(X, Y).", 1, "Write yes"),
        ("nn(n, [X], Y, []) :: c(X, Y).", 1, "declare a concept as"),
        ("nn(n, [X], Y) :: c(X, Y).", 1, "declare a concept as"),
        ("nn(n, [X], Z, [a, b]) :: c(X, Y).", 1, "the output Z"),
        ("nn(n, [W], Y, [a, b]) :: c(X, Y).", 1, "the input W"),
        ("a.\n1.5::b.", 2, "not a probability"),
        ("a.\n0.6::b; t(0.6)::c.", 2, "add up to 1.2"),
        ("a.\n0.6::b; c.", 2, "needs a probability"),
        ("a.\nlength(a, b).", 2, "built into ProbLog"),
        (CONCEPT + "activity(X, a) :-\n cc(X, yes).", 3, "cc/2 is not defined. Did you mean c/2?"),
        (CONCEPT + "activity(X, Walk) :- c(X, yes).", 2, "Walk"),
        (CONCEPT + "activity(X, a) :- c(Z, yes).", 1, "unbound variable"),
        (CONCEPT + "activity(X, a) :- c(other, yes).", 1, "depends on c(other)"),
        (CONCEPT + "activity(X, a) :- next_window(X, Y), c(Y, yes).", 2, "must describe one window"),
        (CONCEPT + "p(X) :- c(X, yes), \\+ p(X).\nactivity(X, a) :- p(X).", 2, "own negation"),
        ("0.5::a. evidence(a). evidence(a, false). activity(_, b).", None, "evidence can never hold"),
    ],
)
def test_rule_error_reports_cause_and_line(text, line, reason):
    with pytest.raises(RuleError) as error_info:
        parse_program(text).activity_circuit()
    assert reason in error_info.value.reason
    assert error_info.value.line == line


def test_solve_rejects_neural_query():
    with pytest.raises(InputError, match=r"depends on the neural predicate c\(x\)"):
        parse_program(CONCEPT + "query(c(x, yes)).").solve()


def test_deleting_program_frees_diagram_immediately():
    program = load_program("presence")
    diagram = weakref.ref(program.diagram)
    del program
    assert diagram() is None


def test_solving_and_querying_do_not_import_torch():
    code = """import sys
import numpy as np
from neurosym_har.logic import load_program, query_solver, window_data
program = load_program("presence")
data = window_data.WindowData(np.full((1, 8), -0.7), np.array([0]), np.array([-1]))
program.solve(), program.fixed_values(), query_solver.solve_query(program, "activity(X, A)", data)
sys.exit("torch" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
