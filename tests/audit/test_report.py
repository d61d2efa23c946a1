import csv
import os
import shutil
import subprocess
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from bs4 import BeautifulSoup

from tests.audit.synthetic_data import (
    CONCEPT_VALUES,
    evaluate_without_retraining,
    make_latent_recordings,
    make_program,
    train_model,
)

MARKUP, FORMULA = "</svg></pre><img src=x onerror=alert(1)>&amp;", "=1+1"


def render_page(audit, directory):
    audit.to_html(directory / "audit.html")
    return BeautifulSoup((directory / "audit.html").read_text(encoding="utf-8"), "html.parser")


@pytest.fixture(scope="module")
def markup_audit():
    """An audit with markup or a formula in its labels, values, comments, file names and columns."""
    program = make_program(
        {"a": f"'{MARKUP}', '{FORMULA}'"},
        f"% {MARKUP}\nactivity(X, '{MARKUP}') :- a(X, '{MARKUP}').\n"
        f"activity(X, '{FORMULA}') :- a(X, '{FORMULA}').",
        f"{MARKUP}.pl",
    )
    centres = {MARKUP: (0, 0), FORMULA: (1, 1)}
    data = make_latent_recordings(centres, 1, 0.7, subject=MARKUP) + make_latent_recordings(
        centres, 2, 0.7, subject=FORMULA
    )
    return evaluate_without_retraining(train_model(program, centres), data)


def test_html_escapes_user_text(markup_audit, tmp_path):
    page = render_page(markup_audit, tmp_path)
    assert not page.select("img, script, link, a, [onerror], [src], [href]")
    for selector in "h1", "#tree", "#activities", "#blame", "#worst", "#groups", "#timeline", "pre":
        assert MARKUP[:20] in page.select_one(selector).text, selector


def test_csv_escapes_formulas(markup_audit, tmp_path):
    markup_audit.to_csv(tmp_path)
    assert {path.stem for path in tmp_path.iterdir()} == set(markup_audit.tables())
    cells = {
        cell
        for path in tmp_path.iterdir()
        for row in csv.reader(path.read_text().splitlines())
        for cell in row
    }
    assert f"'{FORMULA}" in cells and MARKUP in cells and not any(cell.startswith("=") for cell in cells)


def test_report_marks_undefined_leaking_and_simulated_scores(sound_model, tmp_path):
    audit = evaluate_without_retraining(
        sound_model, make_latent_recordings({"walk": CONCEPT_VALUES["walk"]}, 1, rows=20)
    )
    page = render_page(audit, tmp_path)
    assert not page.select(".mark") and "nan" not in page.text.lower().split()
    rows = {row.th.text: row.text for row in page.select("#concepts > tr, #activities > tr")}
    assert "not measurable" in rows["clap"] and "not measurable" in rows["left_forearm_moves"]
    assert "1.000" in rows["walk"]
    marked = render_page(replace(audit, leaking=True, simulated=True), tmp_path)
    assert [mark.text for mark in marked.select("h1 .mark")] == ["leaking", "simulated data"]


def test_report_is_not_green_when_a_test_did_not_run(sound_model, tmp_path):
    audit = evaluate_without_retraining(
        sound_model, make_latent_recordings({"walk": CONCEPT_VALUES["walk"]}, 1, rows=20)
    )
    audit = replace(audit, findings=[finding for finding in audit.findings if finding.severity == "note"])
    page = render_page(audit, tmp_path)
    omissions = " ".join(item.text for item in page.select("#findings .untestable"))
    assert not page.select(".clear") and "still room" in omissions and "mean their names" in omissions


def test_timeline_names_the_colour_of_every_concept_value(noisy_audit):
    texts = [text.get_text() for text in noisy_audit.figure("timeline").axes[1].texts]
    assert texts == ["wrong", *(value for _, value in noisy_audit.program.columns)]


def test_report_without_tree_stays_under_1_mb_for_100_activities(tmp_path):
    digits = ", ".join(f"d{n}" for n in range(10))
    text = "\n".join(
        f"activity(X, n{i}{j}) :- tens(X, d{i}), ones(X, d{j})." for i, j in product(range(10), repeat=2)
    )
    program = make_program(
        {"tens": digits, "ones": digits}, text + "\nactivity(X, n00) :- ones(X, d5).\nintended(overlaps)."
    )
    centres = {f"n{i}{j}": np.r_[np.eye(10)[i], np.eye(10)[j]] for i, j in product(range(10), repeat=2)}
    audit = evaluate_without_retraining(
        train_model(program, centres, epochs=10, rows=8),
        make_latent_recordings(centres, 1, rows=8),
    )
    page = render_page(audit, tmp_path)
    assert not page.select("#tree") and len(page.select(".matrix > tr")) == 100
    assert (tmp_path / "audit.html").stat().st_size < 1_000_000


def test_chromium_renders_report_without_clipping_or_overflow(noisy_audit, markup_audit, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    noisy_audit.to_html(tmp_path / "noisy.html")
    markup_audit.to_html(tmp_path / "markup.html")
    # The report runs no script, so a parent page measures it at desktop and phone widths.
    (tmp_path / "frame.html").write_text(
        """<iframe src="noisy.html" width="1000"></iframe><iframe src="noisy.html" width="400"></iframe>
        <iframe src="markup.html" width="1000"></iframe><script>
        onload = () => document.title = [...document.querySelectorAll("iframe")].map(frame => {
            const page = frame.contentDocument, selectAll = selector => [...page.querySelectorAll(selector)];
            const getBox = element => element.getBoundingClientRect();
            const clipped = selectAll("figure svg text").filter(text =>
                getBox(text).left < getBox(text.closest("svg")).left - 1 ||
                getBox(text).right > getBox(text.closest("svg")).right + 1);
            const drawn = selectAll("#tree svg, #timeline svg, #features svg")
                .filter(svg => getBox(svg).height > 20);
            const overflows = page.documentElement.scrollWidth > frame.clientWidth;
            return [page.getElementById("accuracy").innerText, drawn.length, selectAll("img").length,
                    clipped.map(text => text.textContent), overflows].join(" ");
        }).join("|")</script>"""
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    process = subprocess.run(
        [*command, (tmp_path / "frame.html").as_uri()], capture_output=True, check=True, timeout=120
    )
    desktop, phone, markup = BeautifulSoup(process.stdout, "html.parser").title.text.split("|")
    assert desktop == phone == f"{noisy_audit.accuracy:.3f} 3 0  false"
    assert markup == f"{markup_audit.accuracy:.3f} 3 0  false"
