"""The `neurosym-har` command. Each subcommand imports heavy libraries only when it runs."""

import atexit
import gc
import io
import sys

import typer

from neurosym_har.cli.adapt import adapt_model
from neurosym_har.cli.audit import audit_model
from neurosym_har.cli.check import check_rule_file
from neurosym_har.cli.compare import compare_methods
from neurosym_har.cli.demo import demonstrate_pipeline
from neurosym_har.cli.draft import draft_rules
from neurosym_har.cli.extract import extract_rules
from neurosym_har.cli.fetch import fetch_data_set
from neurosym_har.cli.inspect import inspect_file
from neurosym_har.cli.monitor import monitor_stream
from neurosym_har.cli.pose import estimate_keypoints
from neurosym_har.cli.predict import predict_activities
from neurosym_har.cli.pretrain import pretrain_backbone
from neurosym_har.cli.query import query_model
from neurosym_har.cli.record import record_takes
from neurosym_har.cli.reproduce import reproduce_tables
from neurosym_har.cli.runner import Command, wrap_command
from neurosym_har.cli.train import train_model
from neurosym_har.cli.view import plot_recording
from neurosym_har.cli.workbench import serve_workbench

# In the order in which `--help` lists them.
_COMMANDS: dict[str, Command] = {
    "demo": demonstrate_pipeline,
    "record": record_takes,
    "inspect": inspect_file,
    "view": plot_recording,
    "draft": draft_rules,
    "pose": estimate_keypoints,
    "extract": extract_rules,
    "check": check_rule_file,
    "pretrain": pretrain_backbone,
    "train": train_model,
    "adapt": adapt_model,
    "predict": predict_activities,
    "monitor": monitor_stream,
    "query": query_model,
    "workbench": serve_workbench,
    "audit": audit_model,
    "compare": compare_methods,
    "fetch": fetch_data_set,
    "reproduce": reproduce_tables,
}

app = typer.Typer(
    help="Recognise human activities from Wi-Fi CSI with rules that people can read.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _name, _command in _COMMANDS.items():
    app.command(_name)(wrap_command(_command))


def main() -> None:
    # Avoid a UnicodeEncodeError, after the work is done, on a terminal that cannot encode δ or an accent.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing torch creates a million long-lived objects; collecting them takes 10% of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(prog_name="neurosym-har")
