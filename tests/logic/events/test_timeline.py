"""Event decoding and counting, compared with exhaustive enumeration of timelines."""

import itertools
import time
from collections import Counter

import numpy as np
import pytest

from neurosym_har.errors import InputError
from neurosym_har.logic import parse_program
from neurosym_har.logic.events.decoding import EventDecoder
from neurosym_har.logic.events.grid import TimeGrid
from neurosym_har.logic.events.timeline import Timeline
from tests.logic.query_helpers import index_by_bindings, run_query

OUTCOMES = ["sit", "rise", "walk", "idle", "unknown"]
RULES = "nn(n, [X], Y, [sit, rise, walk]) :: pose(X, Y).\n" + "".join(
    f"activity(X, {name}) :- pose(X, {name}).\n" for name in OUTCOMES[:3]
)
ORDER = "follows(sit, rise). follows(rise, walk). follows(walk, sit).\n"


def make_timeline(probabilities, rules=RULES + ORDER, stride_s=0.125, file_indices=None, durations=None):
    """Build a timeline of 1 s windows from `probabilities` (window, `OUTCOMES`)."""
    trained_probability = probabilities[:, :3].sum(axis=1, keepdims=True)
    log_probs = np.log(
        np.hstack([probabilities[:, :3] / trained_probability, trained_probability, probabilities[:, 3:]])
    )
    file_indices = np.zeros(len(log_probs), int) if file_indices is None else np.array(file_indices)
    start_s = np.arange(len(log_probs)) * stride_s
    program = parse_program(rules).with_states(["sit", "rise", "walk"])
    return Timeline(program, log_probs, file_indices, start_s, TimeGrid(1.0, stride_s), durations or {})


def make_probabilities(text, confidence=0.99):
    """Expand (outcome, seconds) pairs such as `sit 2 rise 1` to 8 windows per second."""
    words = text.split()
    names = np.repeat([*map(OUTCOMES.index, words[::2])], [round(8 * float(s)) for s in words[1::2]])
    return np.where(np.eye(5)[names], confidence, (1 - confidence) / 4)


def format_events(timeline):
    return [f"{event.activity} {event.breaks}".strip() for _, event in timeline.events]


def query_timeline(timeline, goal, engine="circuit"):
    answers = run_query(timeline.program, goal, timeline.log_probs, engine=engine, timeline=timeline)
    return index_by_bindings(answers, np.arange(len(timeline.log_probs)))


def enumerate_timelines(timeline, rows):
    """Return the posterior of every outcome sequence, and the sequence of the best state path.

    This enumerates state paths explicitly, and shares only the prior's parameters with `EventChain`.
    """
    chain = timeline.chain
    likelihoods = timeline.grid.compute_likelihoods(np.arange(len(rows)), timeline.probabilities[rows])
    paths = [((state,), weight) for state, weight in enumerate(chain.initial) if weight]
    for _ in rows[1:]:
        extended = []
        for path, weight in paths:
            phase, hazard = chain.state_phase[path[-1]], chain.hazard[path[-1]]
            extended.append(((*path, min(path[-1] + 1, chain.last_state[phase])), weight * (1 - hazard)))
            transitions = zip(chain.first_state, chain.transition[phase], strict=True)
            extended += [
                ((*path, state), weight * hazard * probability)
                for state, probability in transitions
                if probability
            ]
        paths = extended
    total, best = Counter(), Counter()
    for path, weight in paths:
        columns = chain.state_outcome[list(path)]
        names = tuple(chain.outcomes[state_outcome][0] for state_outcome in columns)
        weight *= likelihoods[np.arange(len(rows)), columns].prod()
        total[names] += weight
        best[names] = max(best[names], weight)
    return {names: weight / total.total() for names, weight in total.items()}, best.most_common(1)[0][0]


def collapse_runs(names):
    return [name for name, _ in itertools.groupby(names)]


def has_subsequence(sequence, names):
    remaining = iter(collapse_runs(names))
    return all(name in remaining for name in sequence)


@pytest.fixture(scope="module", params=[ORDER + "max_duration(rise, 1). min_duration(walk, 2).", ""])
def random_case(request):
    probabilities = np.random.default_rng(len(request.param)).dirichlet(np.full(5, 0.3), 5)
    timeline = make_timeline(
        probabilities, RULES + request.param, stride_s=1.0, durations={"sit": [1.5, 0.4]}
    )
    return timeline, *enumerate_timelines(timeline, np.arange(5))


def test_viterbi_path_and_marginals_match_enumeration(random_case):
    timeline, posterior, best = random_case
    assert [event.activity for _, event in timeline.events] == collapse_runs(best)
    for _, event in timeline.events:
        steps = range(round(event.start_s), round(event.stop_s))
        marginals = [sum(p for names, p in posterior.items() if names[i] == event.activity) for i in steps]
        event_probabilities = timeline.probabilities[steps, timeline.chain.outcomes.index((event.activity,))]
        assert event.probability == pytest.approx(np.minimum(marginals, event_probabilities).max(), abs=1e-6)


GOALS = {
    "episodes(2, walk, w1, 4)": lambda names: collapse_runs(names[1:]).count("walk") >= 2,
    "in_order([sit, idle, sit], w0, 4)": lambda names: has_subsequence(["sit", "idle", "sit"], names[:4]),
    "times(1, rise)": lambda names: collapse_runs(names).count("rise") == 1,
    "times(0, [rise, walk], w3)": lambda names: not has_subsequence(["rise", "walk"], names),
    "in_order([rise], w1, 2), \\+ episodes(1, walk, w2, 9)": (
        lambda names: "rise" in names[1:3] and "walk" not in names[2:]
    ),
}


@pytest.mark.parametrize("goal", GOALS)
def test_event_goal_matches_enumeration(random_case, goal):
    timeline, posterior, _ = random_case
    expected = sum(p for names, p in posterior.items() if GOALS[goal](names))
    assert query_timeline(timeline, goal) == pytest.approx({(): expected}, abs=1e-6)
    if "\\+" in goal:
        with pytest.raises(InputError, match="several counts of events"):
            query_timeline(timeline, goal, "deepproblog")
    else:
        assert query_timeline(timeline, goal, "deepproblog") == pytest.approx({(): expected}, abs=1e-6)


def test_variable_and_conditional_event_goals_match_enumeration(random_case):
    timeline, posterior, _ = random_case

    def sum_posterior(predicate):
        return sum(p for names, p in posterior.items() if predicate(names))

    expected = {
        (str(k), f"w{x}"): sum_posterior(
            lambda names, k=k, x=x: collapse_runs(names[x : x + 3]).count("sit") >= k
        )
        for k in range(3)
        for x in range(5)
    }
    assert query_timeline(timeline, "episodes(K, sit, X, 3)") == pytest.approx(expected, abs=1e-6)
    joint = sum_posterior(lambda names: names[0] == "sit" and "walk" not in names)
    conditional = query_timeline(timeline, "times(0, walk) given in_order([sit], w0, 1)")
    assert conditional == pytest.approx(
        {(): joint / sum_posterior(lambda names: names[0] == "sit")}, abs=1e-6
    )


def test_event_counts_sum_over_files():
    cycle = make_probabilities("sit 2 rise 1 walk 2")
    timeline = make_timeline(
        np.tile(cycle, (30, 1)), file_indices=np.repeat([0, 1], [len(cycle), 29 * len(cycle)])
    )
    assert query_timeline(timeline, "times(K, rise)")["30",] > 0.9
    assert query_timeline(timeline, "times(K, [rise, walk], w0)")["1",] > 0.99
    counts = query_timeline(make_timeline(cycle), "times(K, A)")
    assert {key for key, p in counts.items() if p > 0.5} == {("1", "sit"), ("1", "rise"), ("1", "walk")}
    assert sum(counts.values()) == pytest.approx(3)


@pytest.mark.parametrize("file_order", [(0, 1), (1, 0)])
def test_sequence_counts_of_two_files_are_the_convolution_of_their_counts(file_order):
    probabilities = np.random.default_rng(1).dirichlet(np.full(5, 0.3), (2, 6))
    goal = "times(K, [sit, rise])"
    first, second = (query_timeline(make_timeline(part, stride_s=1.0), goal) for part in probabilities)
    expected = Counter()
    for ((k1,), p1), ((k2,), p2) in itertools.product(first.items(), second.items()):
        expected[str(int(k1) + int(k2)),] += p1 * p2
    timeline = make_timeline(np.vstack(probabilities), stride_s=1.0, file_indices=np.repeat(file_order, 6))
    counts = query_timeline(timeline, goal)
    assert all(counts.get(key, 0) == pytest.approx(p, abs=1e-6) for key, p in expected.items())


def test_sequence_does_not_span_files_after_many_occurrences():
    parts = [make_probabilities(text) for text in ("sit 2 rise 2 walk 2 " * 30 + "sit 2", "rise 2")]
    timeline = make_timeline(np.vstack(parts), file_indices=np.repeat([0, 1], list(map(len, parts))))
    assert query_timeline(timeline, "times(K, [sit, rise])")["30",] > 0.9


def test_counting_time_is_excluded_from_grounding_timeout(monkeypatch):
    timeline = make_timeline(make_probabilities("sit 1 rise 1 walk 1"))
    distribution = timeline.compute_count_distribution

    def compute_with_clock_jump(*arguments):
        later_s = time.thread_time() + 60
        monkeypatch.setattr("time.thread_time", lambda: later_s)
        return distribution(*arguments)

    monkeypatch.setattr(timeline, "compute_count_distribution", compute_with_clock_jump)
    assert query_timeline(timeline, "times(K, A), between(1, 40, _)")["1", "rise"] > 0.9


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ("times(walk, K)", "count first"),
        ("episodes(2, walk, X, N)", "number of windows"),
        ("times(K, wlak)", "mean walk"),
    ],
)
def test_invalid_event_goal_raises_input_error(goal, message):
    with pytest.raises(InputError, match=message):
        query_timeline(make_timeline(make_probabilities("sit 1")), goal)


def test_brief_misclassification_is_smoothed_out():
    timeline = make_timeline(make_probabilities("sit 2 rise 1 walk 1 sit 0.25 walk 1 sit 2"))
    assert format_events(timeline) == ["sit", "rise", "walk", "sit"]
    assert [event.start_s for _, event in timeline.events] == [0, 2.4375, 3.4375, 5.6875]
    assert max(query_timeline(timeline, "episodes(2, walk, X, 8)").values()) < 0.1
    assert "outweigh" in timeline.describe_override(32)
    assert not timeline.describe_override(0)


def test_follows_overrides_ambiguous_windows():
    probabilities = make_probabilities("sit 2 rise 2 sit 1.5 walk 2")
    probabilities[32:44] = 0.9, 0.002, 0.09, 0.004, 0.004
    probabilities[44:] = 0.002, 0.002, 0.99, 0.003, 0.003
    assert format_events(make_timeline(probabilities, RULES)) == ["sit", "rise", "sit", "walk"]
    assert format_events(timeline := make_timeline(probabilities)) == ["sit", "rise", "walk"]
    assert "follows does not allow" in timeline.describe_override(38)


@pytest.mark.parametrize(
    ("rules", "text", "expected"),
    [
        (ORDER, "sit 2 walk 2 sit 2", ["sit", "walk follows", "sit"]),
        (ORDER, "sit 2 idle 3 rise 2", ["sit", "idle", "rise"]),
        (ORDER, "sit 2 idle 3 walk 2", ["sit", "idle", "walk follows"]),
        (ORDER, "sit 2 unknown 3 walk 2", ["sit", "unknown", "walk"]),
        ("follows(sit, rise). follows(rise, sit).", "sit 2 walk 2 sit 2", ["sit", "walk", "sit"]),
        (ORDER + "follows(_, walk).", "sit 2 walk 2", ["sit", "walk"]),
        ("max_duration(rise, 1.5).", "sit 2 rise 6 walk 2", ["sit", "rise max_duration", "walk"]),
        ("max_duration(rise, 3 / 2).", "sit 2 rise 6 walk 2", ["sit", "rise max_duration", "walk"]),
        ("min_duration(A, 5) :- A \\= walk.", "sit 2 rise 2 sit 2", ["sit", "rise min_duration", "sit"]),
        ("follows(X, Y) :- next_window(X, Y), pose(Y, sit).", "sit 2 walk 2", ["sit", "walk"]),
        ("activity(X, up) :- \\+ pose(X, sit).", "rise 2 walk 2", ["rise", "walk"]),
        (
            "activity(X, up) :- \\+ pose(X, sit). max_duration(up, 9).",
            "rise 2 walk 2",
            ["several: rise, up", "several: walk, up"],
        ),
    ],
)
def test_confident_events_are_kept_and_violations_flagged(rules, text, expected):
    assert format_events(make_timeline(make_probabilities(text), RULES + rules)) == expected


def test_min_duration_removes_ambiguous_event():
    probabilities = make_probabilities("sit 3 walk 1 sit 3")
    probabilities[24:32] = 0.015, 0.001, 0.98, 0.002, 0.002
    assert format_events(make_timeline(probabilities, RULES)) == ["sit", "walk", "sit"]
    assert "duration limit" in make_timeline(
        probabilities, RULES + "min_duration(walk, 3)."
    ).describe_override(28)


def test_fixed_lag_decoding_matches_offline_decoding():
    rng = np.random.default_rng(0)
    probabilities = (
        make_probabilities("sit 3 rise 1 walk 2 idle 4 sit 2 rise 1.5 walk 3")
        + rng.dirichlet(np.ones(5), 132) / 50
    )
    timeline = make_timeline(probabilities / probabilities.sum(axis=1, keepdims=True))
    decoder, events = EventDecoder(timeline.chain, lag_s=2), []
    for row, start_s in enumerate(timeline.start_s):
        finished_events = decoder.push(timeline.start_s[row : row + 1], timeline.probabilities[row : row + 1])
        assert all(start_s + 1 - event.stop_s <= 0.5 + 2 + 0.125 for event in finished_events)
        events += finished_events
    assert len(events) == len(timeline.events) - 1 == 6
    for event, (_, offline_event) in zip(events + decoder.close(), timeline.events, strict=True):
        assert (event.activity, event.start_s, event.stop_s) == (
            offline_event.activity,
            offline_event.start_s,
            offline_event.stop_s,
        )
        assert event.probability == pytest.approx(offline_event.probability, abs=1e-3)
