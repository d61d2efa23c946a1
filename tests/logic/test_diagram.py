"""Variable ordering and size limits of SDD compilation."""

import pytest

from neurosym_har.errors import InputError
from neurosym_har.logic import diagram, parse_program


def test_paired_facts_compile_regardless_of_grounding_order():
    text = "0.1::x(I) :- between(1, 40, I). 0.5::y(I). any :- x(_). pair :- x(I), y(I)."
    probabilities = parse_program(text + " evidence(any). query(pair).").solve()
    assert probabilities == pytest.approx({"pair": (1 - 0.95**40) / (1 - 0.9**40)})


def test_aborted_compilation_does_not_affect_later_ones(monkeypatch):
    monkeypatch.setattr(diagram, "MAX_NODE_COUNT", 20_000)
    lines = [f"nn(n{i}, [X]) :: c{i}(X)." for i in range(41)]
    lines += [f"activity(X, a{i}) :- c{i}(X), c{i * 7 % 41}(X), c{i * 16 % 41}(X)." for i in range(41)]
    program = parse_program("\n".join(lines))
    with pytest.raises(InputError, match="limit of 20000 nodes"):
        program.build_outcome_nodes()
    assert program.fixed_values()["a1"] == dict.fromkeys(["c1", "c7", "c16"], "true")
