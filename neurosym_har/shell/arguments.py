"""Parsing of the arguments of shell commands."""

from collections.abc import Callable
from pathlib import Path

from neurosym_har.errors import InputError


def parse_path(text: str) -> Path:
    if not text:
        raise InputError("The FILE argument is missing. Add a path after the command.")
    return Path(text.strip("'\"")).expanduser()


def parse_number[Number: (int, float)](
    text: str, convert: Callable[[str], Number], minimum: float, maximum: float, expected: str
) -> Number:
    try:
        number = convert(text.replace(",", "."))
        if minimum <= number <= maximum:
            return number
    except ValueError:
        pass
    raise InputError(f"Invalid argument {text!r}. Expected {expected}")
