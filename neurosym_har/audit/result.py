"""`Audit`, with its text, JSON, table, figure and HTML output."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from neurosym_har.audit.record import AuditFinding, Measurements
from neurosym_har.audit.verdicts import VERDICT_SUMMARIES
from neurosym_har.evaluation.scores import Scores
from neurosym_har.support.exports import ExportMixin, format_score_caveats
from neurosym_har.support.files import StrPath
from neurosym_har.support.outputs import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Audit(Measurements, ExportMixin):
    """The result of `evaluate`. `Scores` and `Measurements` document its attributes."""

    kind = "audit"
    notebook_tables = ("suggestions", "classifiers")
    per_window_tables = ("windows", "answers")
    latex_columns: ClassVar = {
        "concepts": ["accuracy", "transfer_accuracy", "transfer_chance", "verdict"],
        "classifiers": ["accuracy", "low", "high", "clip_accuracy", "f1", "leaking"],
        "worst": ["window", "label", "predicted", "corrections"],
    }

    def __repr__(self) -> str:
        return f"<Audit: {Scores.__str__(self)}, {len(self.findings)} findings>"

    def __str__(self) -> str:
        return "\n".join([Scores.__str__(self), *self.format_verdicts(), *map(str, self.findings)])

    def format_verdicts(self) -> list[str]:
        """Format the verdicts as text.

        Returns:
            One paragraph per concept, with its name, verdict and explanation.
        """
        return [
            f"{name} {VERDICT_SUMMARIES[row.verdict]}. {row.explanation}"
            for name, row in self.concepts.iterrows()
        ]

    def format_caveats(self) -> str:
        """Format the suffix for titles and captions.

        Returns:
            The marks for a leaking or simulated result, or an empty string.
        """
        return format_score_caveats(self.leaking, self.simulated)

    @classmethod
    def table_names(cls) -> list[str]:
        """List the tables without running an audit.

        Returns:
            The keys of `tables()`.
        """
        return ["findings", *(field.name for field in fields(cls) if field.type is pd.DataFrame)]

    def tables(self) -> dict[str, pd.DataFrame]:
        """Collect the tables.

        Returns:
            The findings as a DataFrame, and every DataFrame attribute, by name.
        """
        findings = [asdict(finding) | {"concepts": ", ".join(finding.concepts)} for finding in self.findings]
        tables = {name: getattr(self, name) for name in self.table_names()}
        tables["findings"] = pd.DataFrame(findings, columns=[field.name for field in fields(AuditFinding)])
        return tables

    def plots(self) -> Mapping[str, Callable[[], Figure]]:
        """List the figures that this audit has data for.

        Returns:
            By name, a function that creates the figure.
        """
        from neurosym_har.audit.figures import get_plot_functions

        return get_plot_functions(self)

    def to_dict(self) -> dict[str, Any]:
        """Convert the audit to JSON-compatible values, without the per-window tables and the plot data.

        Returns:
            The attributes by name, with None for NaN. A table with a named index is a dictionary keyed by
            that index, and any other table is a list of rows.
        """
        record: dict[str, Any] = {}
        for name, value in vars(self).items():
            if name in (*self.per_window_tables, "shuffled_correlations", "worst_recording"):
                continue
            if isinstance(value, pd.DataFrame):
                value = value.to_dict("index") if value.index.name else value.to_dict("records")
            record[name] = value
        record["program"] = self.program.name
        return json.loads(json.dumps(record, default=asdict), parse_constant=lambda _: None)

    def to_html(self, path: StrPath) -> None:
        """Write the report as one HTML file with no scripts and no network requests.

        Args:
            path: The output file.

        Raises:
            InputError: `path` is not writable, or is an existing file that must not be overwritten.
        """
        from neurosym_har.audit.report import render_audit_report

        write_text(render_audit_report(self), path, "audit report")
