import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from neurosym_har.errors import InputError
from neurosym_har.support.exports import ExportMixin
from neurosym_har.support.figures import create_figure

SPECIAL_LABELS = [r"\input{x} 5% & #1 $a^b$ ~", "[sic] <b>|", "*a--b", "$5 or $6"]


class Result(ExportMixin):
    notebook_tables = ("words",)

    def tables(self):
        return {"words": pd.DataFrame({"p&l": [0.5, -1, np.nan, 2]}, pd.Index(SPECIAL_LABELS, name="word"))}

    def plots(self):
        return {"bars": self.plot_bars}

    def format_caveats(self):
        return " (simulated data)"

    def plot_bars(self):
        with create_figure(4, 2) as figure:
            figure.subplots().barh(SPECIAL_LABELS, range(4))
        return figure


def test_saved_figure_contains_literal_labels_and_caveats(tmp_path):
    Result().save_figure("bars", tmp_path / "bars.svg")
    assert {*SPECIAL_LABELS, "(simulated data)"} <= set(
        ElementTree.parse(tmp_path / "bars.svg").getroot().itertext()
    )
    Result().save_figure("bars", tmp_path / "bars.pdf")
    assert (tmp_path / "bars.pdf").read_bytes().startswith(b"%PDF")


def test_unknown_figure_name_or_suffix_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="Did you mean bars"):
        Result().figure("bar")
    with pytest.raises(InputError, match=r"\.svg, \.pdf"):
        Result().save_figure("bars", tmp_path / "bars.doc")


def test_cell_text_is_escaped_in_html_and_latex():
    assert "&lt;b&gt;" in Result()._repr_html_() and "<b>" not in Result()._repr_html_()
    latex = Result().to_latex("words")
    assert r"\textbackslash{}input\{x\} 5\% \& \#1" in latex and "Words (simulated data)" in latex


@pytest.mark.skipif(not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="needs TeX")
def test_exported_latex_compiles_and_prints_labels_literally(tmp_path):
    body = Result().to_latex("words")
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "page.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], cwd=tmp_path, check=True, capture_output=True)
    pdf_text = subprocess.check_output(["pdftotext", "page.pdf", "-"], cwd=tmp_path, text=True)
    assert all(part in pdf_text for part in ("input{x} 5% & #1", "[sic] <b>|", "*a--b", "n/a"))
