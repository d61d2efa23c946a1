"""Self-contained HTML reports. Jinja's autoescaping covers all text from the user's files."""

from collections.abc import Callable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from neurosym_har.audit.figures import format_score, get_plot_functions
from neurosym_har.audit.record import Measurements
from neurosym_har.audit.verdicts import VERDICT_SUMMARIES
from neurosym_har.support.figures import render_svg


def render_template(
    package: str, template: str, plots: Mapping[str, Callable[[], Figure]], **variables: Any
) -> str:
    """Render a template of `package` with `variables`, and each of `plots` as inline SVG in `figures`."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"score": format_score, "count": "{:,.0f}".format, "percent": "{:.0%}".format}
    environment.tests["measured"] = pd.notna
    figures = {name: Markup(render_svg(plot())) for name, plot in plots.items()}
    return environment.get_template(template).render(figures=figures, **variables)


def render_audit_report(audit: Measurements) -> str:
    return render_template(
        __package__,
        "report.html",
        get_plot_functions(audit),
        audit=audit,
        verdict_summaries=VERDICT_SUMMARIES,
        relative_paths=_strip_common_directory(list(pd.unique(audit.windows.file))),
        meanings={(row.activity, row.concept): row for row in audit.meanings.itertuples()},
    )


def _strip_common_directory(paths: list[str]) -> dict[str, str]:
    """Map each path to one relative to the common parent, so that a report reveals no local directories."""
    levels = zip(*(Path(path).parent.parts for path in paths), strict=False)
    common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {path: Path(*Path(path).parts[common_depth:]).as_posix() for path in paths}
