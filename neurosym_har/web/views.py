"""The rendered content of the page's regions, shared by all browser tabs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from neurosym_har.audit.verdicts import MIN_AGREEMENT, VERDICT_SUMMARIES
from neurosym_har.logic.states import NON_ACTIVITY_STATES

ASSETS_DIRECTORY = Path(__file__).with_name("assets")

_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(ASSETS_DIRECTORY),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_environment.filters["basename"] = lambda path: Path(path).name
_environment.filters["count"] = "{:,}".format
_environment.filters["probability"] = lambda value: "n/a" if pd.isna(value) else f"{value:.3f}"
_environment.filters["percent"] = lambda value: "n/a" if pd.isna(value) else f"{value:.0%}"
_environment.globals |= {
    "summaries": VERDICT_SUMMARIES,
    "min_agreement": MIN_AGREEMENT,
    "states": NON_ACTIVITY_STATES,
}
_environment.tests["measured"] = pd.notna


class Views:
    """The latest value of each region. A page reads `values` when it loads, and then receives updates.

    Attributes:
        values: By region name, its HTML or the data of its widget.
        on_update: Receives the name and value of each update and transient message, on the calling thread.
    """

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.on_update: Callable[[str, Any], object] = lambda name, value: None

    def set_value(self, name: str, value: object) -> None:
        """Store a region's value and send it to the open pages."""
        self.values[name] = value
        self.on_update(name, value)

    def render_region(self, name: str, /, **context: object) -> None:
        """Set a region's HTML from the template `assets/NAME.html`, which escapes every value."""
        self.set_value(name, _environment.get_template(f"{name}.html").render(context))

    def notify(self, text: str, kind: str = "note") -> None:
        """Show a transient `note` or `error` on the open pages."""
        self.on_update("notification", (text, kind))
