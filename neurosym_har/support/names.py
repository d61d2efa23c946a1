"""Normalisation of user-typed names: labels, concepts and column headers."""

import re
import unicodedata
from functools import lru_cache

# A hyphen between two words is a separator. At the start or end of a word, as in -1 and A-, it is a sign.
_SEPARATOR_HYPHEN = re.compile(r"(?<=[^\W_])-+(?=[^\W_])|(?<=[\s_])-+(?=[\s_])|(?<=[\s_])-(?=[^\W\d])")
_SEPARATORS = re.compile(r"""[\s_'"\\]+""")


@lru_cache(maxsize=4096)
def normalize_name(text: str) -> str:
    """Convert `Sit Down`, `sit-down` or ` SIT_DOWN ` to `sit_down`, preserving accents and minus signs."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-")
    return _SEPARATORS.sub("_", _SEPARATOR_HYPHEN.sub("_", folded)).strip("_")


def is_spelling_variant(first: str, second: str) -> bool:
    """Return whether two names differ only in letter case and word separators.

    This is stricter than `normalize_name`, which also equates `5'` with `5"`, `x²` with `x2`, and the single
    letters `A` and `a`.
    """

    def fold_spelling(text: str) -> str:
        name = re.sub(r"""^(['"])(.*)\1$|^'""", r"\2", unicodedata.normalize("NFC", text).strip())
        folded = re.sub(r"[\s_-]+", "_", name.casefold().replace("\N{MINUS SIGN}", "-"))
        return folded if len(name) > 1 else name

    return fold_spelling(first) == fold_spelling(second)


def format_atom(text: str) -> str:
    """Format `text` as a ProbLog atom. Normalisation removes quotes, which prevents rule injection."""
    name = normalize_name(text)
    return name if re.fullmatch(r"[a-z][a-z0-9_]*", name) else f"'{name}'"


def make_natural_sort_key(text: str) -> str:
    """Return a sort key that orders `s9` before `s10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)
