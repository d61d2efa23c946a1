import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from neurosym_har.cli import app

ROOT = Path(__file__).resolve().parents[2]
PAGES = {page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target].lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_readme_links_to_every_page():
    assert all(f"(docs/{page.name}" in PAGES[ROOT / "README.md"] for page in ROOT.glob("docs/*.md"))


def test_documented_commands_use_existing_options():
    commands = get_command(app).commands
    lines = re.findall(r"^(?:\$ )?neurosym-har (.*)", "\n".join(PAGES.values()), re.MULTILINE)
    assert len(lines) > 20
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        valid_options = {
            option
            for parameter in commands[name].params
            for option in parameter.opts + parameter.secondary_opts
        }
        assert {argument for argument in arguments if re.match("--?[a-z]", argument)} <= valid_options
