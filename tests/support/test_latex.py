import shutil
import subprocess

import pandas as pd
import pytest

from neurosym_har.support.latex import format_latex_table


def test_long_table_is_paginated():
    assert format_latex_table(pd.DataFrame({"a": range(50)}), "Long").count(r"\begin{table}") == 2


def test_table_without_caption_has_no_caption_command():
    assert r"\caption" not in format_latex_table(pd.DataFrame({"a": []}))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_wide_and_long_text_tables_fit_the_page(tmp_path):
    wide = pd.DataFrame(0.5, range(3), [f"subject=p{n}" for n in range(12)])
    long_text = pd.DataFrame({"why": ["it needs one of a few more words " * 6] * 10})
    body = format_latex_table(wide, "Wide") + format_latex_table(long_text, "Wordy")
    document = (
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "page.tex").write_text(document)
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "page.tex"], cwd=tmp_path, text=True)
    assert "Overfull" not in log and "too large" not in log
