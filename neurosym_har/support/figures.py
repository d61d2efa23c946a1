"""The shared Matplotlib style, and saving figures. Pyplot's global state is not used."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from neurosym_har.errors import InputError
from neurosym_har.support.files import StrPath
from neurosym_har.support.outputs import write_output

TEXT_COLOR, MUTED_TEXT_COLOR, LINE_COLOR, FILL_COLOR = "#1c2430", "#5a6575", "#98a2b0", "#e6eaf0"
BLUE, RED = "#1f5fa8", "#b3261e"
PALETTE = (
    *("#2f6db5", "#e8892b", "#3d9a6a", "#9467bd", "#c9a716", "#2aa5b8", "#d96aa7", "#8c6248"),
    *("#7f8a99", "#1b3a66", "#8fbf4d", "#a34710", "#8fb4e3", "#5b2d7a", "#14604a", "#f2b89a"),
)
_FIGURE_SUFFIXES = (".svg", ".pdf", ".png")
_STYLE: dict[Any, Any] = {
    # A label such as `$5 or $6` is text, not a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "text.color": TEXT_COLOR,
    "axes.edgecolor": LINE_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    # Text is not converted to paths, so it can be searched and edited. Journals reject Type 3 fonts.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "svg.hashsalt": "neurosym_har",
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


class NotebookFigure(Figure):
    """A figure that notebooks display although it is not registered with pyplot."""

    def _repr_svg_(self) -> str:
        return render_svg(self)


@contextmanager
def create_figure(width_in: float, height_in: float, layout: str | None = "constrained") -> Iterator[Figure]:
    """Yield a new figure. The shared style applies to artists added within the block."""
    with matplotlib.rc_context(_STYLE):
        yield NotebookFigure((width_in, height_in), layout=layout)  # type: ignore[arg-type]


def assign_colors(names: Iterable[str]) -> dict[str, str]:
    """Map each distinct name to a colour, cycling through `PALETTE`."""
    return dict(zip(dict.fromkeys(names), cycle(PALETTE), strict=False))


def truncate_label(text: str, max_length: int = 24) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def check_figure_path(path: StrPath) -> Path:
    """Return `path` if its suffix is that of a supported image format."""
    if Path(path).suffix.lower() not in _FIGURE_SUFFIXES:
        raise InputError(f"{path}: unsupported image format. End its name in {', '.join(_FIGURE_SUFFIXES)}.")
    return Path(path)


def save_figure(figure: Figure, path: StrPath, kind: str = "figure", overwrite: bool = False) -> None:
    """Write a figure as SVG, PDF or PNG, according to the suffix of `path`."""
    path = check_figure_path(path)
    with write_output(path, kind, overwrite=overwrite) as temporary_path, matplotlib.rc_context(_STYLE):
        figure.savefig(temporary_path, dpi=150)


def render_svg(figure: Figure) -> str:
    """Render a figure as an inline `<svg>` element, with its text escaped."""
    buffer = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser renders the text with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", dpi=150, metadata=_NO_METADATA)
    document = buffer.getvalue()
    return document[document.index("<svg") :]
