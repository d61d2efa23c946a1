from xml.etree import ElementTree

import pytest

from neurosym_har.errors import InputError
from neurosym_har.logic import load_program, parse_program
from neurosym_har.logic.circuit_drawing import CircuitDrawing
from neurosym_har.logic.query_parser import parse_query
from neurosym_har.logic.query_solver import GroundedQuery

TREE = load_program("deepprobhar")
TERNARY_CONCEPTS = "".join(f"nn({name}_net, [X], Y, [low, mid, high]) :: {name}(X, Y).\n" for name in "abc")


def draw_circuit(program, goal):
    return CircuitDrawing(GroundedQuery(parse_query(program, goal)))


def test_wave_circuit_matches_the_paper(tmp_path):
    drawing = draw_circuit(TREE, "activity(X, wave)")
    assert str(drawing).split("\n") == [
        "activity(X,wave)",
        "└─ ⊗",
        "   ├─ right_lower_leg_moves(X, no)  net1",
        "   └─ left_upper_arm_moves(X, yes)  net5",
    ]


def test_save_writes_only_image_formats(tmp_path):
    drawing = draw_circuit(TREE, "activity(X, wave)")
    drawing.save(tmp_path / "wave.png")
    assert (tmp_path / "wave.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="End its name"):
        drawing.save(tmp_path / "wave.pl")


def test_oversized_circuit_raises_input_error():
    with pytest.raises(InputError, match="limit of 200 gates"):
        draw_circuit(TREE, "at_least(10, wave, X, 30)")


def test_svg_escapes_activity_names():
    program = parse_program(TERNARY_CONCEPTS + "activity(X, '--><script>$^^$') :- a(X, low); b(X, low).")
    svg = ElementTree.fromstring(draw_circuit(program, "activity(X, A)")._repr_svg_())
    assert not [element for element in svg.iter() if "script" in element.tag]
