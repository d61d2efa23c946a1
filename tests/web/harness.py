"""Starts the `workbench` command and Chromium, for the tests and the benchmark."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def run_server(*arguments, **popen_options):
    """Yield the process and its printed URL, and end it as Ctrl-C does."""
    command = [sys.executable, "-m", "neurosym_har", "workbench", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), url
            yield process, url
        finally:
            process.send_signal(signal.SIGTERM)


@contextmanager
def open_page(scale=1):
    """Yield a blank page with the screen size of a small laptop."""
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        context = browser.new_context(
            viewport={"width": 1280, "height": 800}, device_scale_factor=scale, reduced_motion="reduce"
        )
        yield context.new_page()
        browser.close()


def select_in_editor(page, old, after=""):
    """Select the first occurrence of `old` that follows `after` in the editor."""
    page.evaluate(
        """([old, after]) => {
            const { editor } = getElement(document.querySelector(".nicegui-codemirror"));
            const text = editor.state.doc.toString();
            const anchor = text.indexOf(old, text.indexOf(after));
            if (anchor < 0) throw new Error(`The editor lacks ${old}`);
            editor.dispatch({ selection: { anchor, head: anchor + old.length }, scrollIntoView: true });
            editor.focus();
        }""",
        [old, after],
    )


def replace_in_editor(page, old, new, after=""):
    select_in_editor(page, old, after)
    page.keyboard.type(new)


def get_editor_text(page):
    return page.evaluate(
        "getElement(document.querySelector('.nicegui-codemirror')).editor.state.doc.toString()"
    )


def run_goal(page, goal):
    page.get_by_label("Goal").fill(goal)
    page.get_by_label("Goal").press("Enter")
