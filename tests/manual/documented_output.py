"""Compares output quoted in the docs with actual output."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NUMBER_PATTERN = r"(?<![\w.])(?:0|[1-9]\d*(?:,\d{3})*)(?:\.\d+)?(?!\w)"
# Floating-point results vary slightly between CPUs, and times vary by whole strides.
PROBABILITY_TOLERANCE, RELATIVE_TOLERANCE, TIME_TOLERANCE_S = 0.06, 0.1, 1.0


def extract_code_blocks(text, language):
    code_blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert code_blocks
    return code_blocks


def parse_numbers(text):
    return [ast.literal_eval(number.replace(",", "")) for number in re.findall(NUMBER_PATTERN, text)]


def _split_words(line):
    """Mask numbers and window IDs; the ranking of windows with probability near 1 depends on rounding."""
    return re.sub(r"\bw\d+|─", "", re.sub(NUMBER_PATTERN, "#", line)).split()


def _is_matching_line(expected_text, actual_text):
    if _split_words(expected_text) != _split_words(actual_text):
        return False
    pairs = zip(parse_numbers(expected_text), parse_numbers(actual_text), strict=True)
    return all(abs(expected - actual) <= _get_tolerance(expected) for expected, actual in pairs)


def _get_tolerance(number):
    if isinstance(number, int):
        return RELATIVE_TOLERANCE * number
    return PROBABILITY_TOLERANCE if number <= 1 else max(TIME_TOLERANCE_S, PROBABILITY_TOLERANCE * number)


def assert_output_matches(expected_text, actual_text):
    """Assert that each expected line except `...` occurs in order, with numbers equal within tolerance."""
    actual_lines = iter(actual_text.splitlines())
    for line in expected_text.splitlines():
        if _split_words(line) not in ([], ["..."]):
            assert any(_is_matching_line(line, actual_line) for actual_line in actual_lines), (
                f"{line!r} is not in:\n{actual_text}"
            )
