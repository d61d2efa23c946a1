from itertools import permutations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurosym_har.audit.shortcuts import find_shortcuts
from tests.audit.synthetic_data import (
    make_program,
)


@pytest.mark.parametrize(
    ("concepts", "body", "description"),
    [
        ("ab", "a(X, yes); b(X, yes)", "a and b are swapped"),
        ("ab", "a(X, yes), b(X, no)", "a and b are swapped with their values permuted"),
        (
            "abcd",
            "a(X, yes), b(X, no), c(X, no); a(X, no), b(X, yes), d(X, no)",
            "a and b are swapped while c and d are swapped",
        ),
        ({"a": "still, slow, fast"}, "\\+ a(X, still)", "a exchanges slow and fast"),
    ],
)
def test_shortcut_description_names_the_permutation(concepts, body, description):
    declared = concepts if isinstance(concepts, dict) else dict.fromkeys(concepts, "yes, no")
    program = make_program(declared, f"activity(X, on) :- {body}.\nactivity(X, off) :- \\+ activity(X, on).")
    assert description in [shortcut.description for shortcut in find_shortcuts(program, ["on", "off"])[1]]


@given(st.lists(st.sampled_from("xyz"), min_size=8, max_size=8))
def test_shortcuts_match_brute_force_enumeration(outcomes):
    table = dict(zip(product([0, 1], repeat=3), outcomes, strict=True))
    text = "\n".join(
        f"activity(X, {label}) :- "
        + ", ".join(f"{c}(X, {['yes', 'no'][v]})" for c, v in zip("abc", world, strict=True))
        + "."
        for world, label in table.items()
    )
    unused, shortcuts = find_shortcuts(
        make_program(dict.fromkeys("abc", "yes, no"), text), sorted(set(outcomes))
    )
    unused_indices = [
        i for i in range(3) if all(table[w] == table[(*w[:i], 1 - w[i], *w[i + 1 :])] for w in table)
    ]
    permuted_concepts = set()
    for order, flips in product(permutations(range(3)), product([0, 1], repeat=3)):
        if all(
            table[w] == table[tuple(w[j] ^ flip for j, flip in zip(order, flips, strict=True))] for w in table
        ):
            permuted_concepts |= {
                "abc"[i] for i in range(3) if i not in unused_indices and (order[i] != i or flips[i])
            }
    assert unused == ["abc"[i] for i in unused_indices]
    assert {name for shortcut in shortcuts for name in shortcut.concepts} == permuted_concepts


def test_search_finds_joint_permutations_of_values_and_concepts():
    digits = dict.fromkeys("ab", ", ".join("0123456789"))
    modulo = make_program(digits, "activity(X, S) :- a(X, A), b(X, B), S is (A + B) mod 10.")
    descriptions = [shortcut.description for shortcut in find_shortcuts(modulo, modulo.activities)[1]]
    assert any(description.count("exchanges 0, 1, 2") == 2 for description in descriptions)
    chain = [f"p{n}(X) :- p{n - 1}(X), c{n}(X, no); \\+ p{n - 1}(X), c{n}(X, yes)." for n in range(1, 16)]
    base_rules = "p0(X) :- c0(X, yes). activity(X, odd) :- p15(X). activity(X, even) :- \\+ p15(X)."
    parity = make_program({f"c{n}": "yes, no" for n in range(16)}, "\n".join([*chain, base_rules]))
    unused, shortcuts = find_shortcuts(parity, ["odd", "even"])
    assert not unused and all(len(shortcut.concepts) == 2 for shortcut in shortcuts)
    assert len({name for shortcut in shortcuts for name in shortcut.concepts}) == 16
