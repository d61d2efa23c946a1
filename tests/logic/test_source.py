"""Reading and parsing rule files."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurosym_har.errors import InputError
from neurosym_har.logic import load_program, parse_program


def test_unknown_program_name_suggests_bundled_program():
    with pytest.raises(InputError, match="Did you mean presence"):
        load_program("presense")


def test_non_ascii_symbol_is_named_in_error():
    with pytest.raises(InputError, match="2: contains a no-break space"):
        parse_program("a. % é\N{NO-BREAK SPACE}\nb\N{NO-BREAK SPACE}:- a.")


def test_error_in_consulted_file_names_that_file():
    with pytest.raises(InputError, match=r"more\.pl, line 2: c/0 is not defined"):
        parse_program(":- consult(more). query(a).", includes={"more.pl": "a :- b.\nb :- c."}).solve()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_and_line_endings_are_read(tmp_path, encoding):
    (tmp_path / "r.pl").write_bytes("% Règles\r\n0.5::détente.\r\nquery(détente). % fin".encode(encoding))
    assert load_program(tmp_path / "r.pl").solve() == {"détente": 0.5}


@pytest.mark.parametrize(
    "text",
    ["a :- " + "(" * 5000 + "b" + ")" * 5000 + ".", "a :- " + "b, " * 50_000 + "b.", "%" * 2**21],
    ids=len,
)
def test_oversized_text_raises_input_error(text):
    with pytest.raises(InputError):
        parse_program(text + "\nquery(a).").solve()


CHAIRS_TEXT = load_program("chairs").text
CHAIRS_CODE = "\n".join(line for line in CHAIRS_TEXT.splitlines() if line and not line.startswith("%"))


@settings(max_examples=60)
@given(st.integers(0, len(CHAIRS_CODE)), st.integers(0, 12), st.text("()[],.:-;\\+'\"%_|Xa1 \n", max_size=3))
def test_mutated_rules_compile_or_raise_input_error(start, length, inserted):
    with contextlib.suppress(InputError):
        program = parse_program(CHAIRS_CODE[:start] + inserted + CHAIRS_CODE[start + length :])
        assert len(program.build_outcome_nodes()) == len(program.activities) + 2
