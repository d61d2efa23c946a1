"""The `workbench` command."""

import json
import sys
import threading
import webbrowser
from importlib.util import find_spec
from typing import Annotated, NoReturn

import typer

from neurosym_har.cli.parameters import (
    DataArgument,
    FormatOption,
    ModelArgument,
    RateOption,
    RulesOption,
    StrideOption,
)
from neurosym_har.errors import InputError


def serve_workbench(
    model_path: ModelArgument,
    data: DataArgument,
    rules: RulesOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The loopback port; 0 is any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
    stride: StrideOption = None,
    rate_hz: RateOption = None,
    format: FormatOption = None,
    as_json: bool = False,
) -> NoReturn:
    """Edit rules, run queries, and inspect the signal and the audit on one page in the browser."""
    if not find_spec("nicegui"):
        raise InputError("workbench requires NiceGUI. Run: pip install 'neurosym-har[web]'")
    from neurosym_har.loading import load_model
    from neurosym_har.shell import Workbench
    from neurosym_har.web.server import open_socket, serve_session
    from neurosym_har.web.session import Session

    def announce_url(url: str) -> None:
        print(json.dumps({"url": url}) if as_json else url, flush=True)
        print("The workbench runs at this URL until you press Ctrl-C.", file=sys.stderr)
        if browser:  # A text-mode browser would block this thread.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    with open_socket(port) as listener:
        model = load_model(model_path).with_rules(rules)
        windows = model.windows(data, stride, rate_hz=rate_hz, format=format)
        session = Session(Workbench(model, windows), model_path, data)
        serve_session(session, listener, announce_url)
    if path := session.rules.save_recovery_copy():
        print(f"The unsaved rules are in {path}.", file=sys.stderr)
    raise typer.Exit
