"""Runs a command function, and prints its result, notices and errors as text or JSON."""

import errno
import functools
import inspect
import json
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from neurosym_har.errors import InputError, Notice

_JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
# torch's allocators raise a plain RuntimeError, so only the message identifies an allocation failure.
_TORCH_OUT_OF_MEMORY = re.compile("allocate memory|not enough memory|out of memory|bad_alloc", re.IGNORECASE)


@dataclass(frozen=True)
class CommandResult:
    """The return value of a command function.

    Attributes:
        record: The object that `--json` prints, or a function that builds it.
        print_text: Prints the result when `--json` is absent.
        exit_status: The exit status of the process.
    """

    record: dict[str, Any] | Callable[[], dict[str, Any]]
    print_text: Callable[[], object]
    exit_status: int = 0


type Command = Callable[..., CommandResult]


def wrap_command(command: Command) -> Callable[..., None]:
    """Add `--json`, print notices on standard error, and exit with status 2 and no traceback on bad input.

    A command that declares a parameter `as_json` receives the value of the flag.
    """
    parameters = inspect.signature(command).parameters

    @functools.wraps(command)
    def run_command(*, as_json: bool, **arguments: Any) -> None:
        notes: list[str] = []
        if "as_json" in parameters:
            arguments["as_json"] = as_json
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", Notice)
                warnings.showwarning = functools.partial(_show_warning, notes, warnings.showwarning)
                result = command(**arguments)
                if as_json:
                    record = result.record() if callable(result.record) else result.record
                    _print_json({**record, "notes": notes})
                else:
                    result.print_text()
        except BrokenPipeError:
            raise
        except Exception as error:
            if not isinstance(error, InputError | OSError) and not _is_out_of_memory(error):
                raise
            message = _format_error(error)
            print(f"error: {message}", file=sys.stderr)
            if as_json:
                _print_json({"error": message})
            raise typer.Exit(2) from None
        raise typer.Exit(result.exit_status)

    replace_parameter(run_command, "as_json", [("as_json", _JsonFlag, False)])
    return run_command


def replace_parameter(function: Any, removed_name: str, additions: Iterable[tuple[str, Any, Any]]) -> None:
    """Remove a parameter from the signature that Typer reads, and append (name, type, default) keywords."""
    signature = inspect.signature(function)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != removed_name]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, annotation, default in additions
    ]
    function.__signature__ = signature.replace(parameters=parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def _print_json(record: dict[str, Any]) -> None:
    print(json.dumps(_to_json_value(record), allow_nan=False), flush=True)


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Whether any exception in the chain is an allocation failure, which a reader may have wrapped."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    if isinstance(error, RuntimeError) and _TORCH_OUT_OF_MEMORY.search(str(error)):
        return True
    return _is_out_of_memory(error.__cause__ or error.__context__)


def _format_error(error: Exception) -> str:
    if _is_out_of_memory(error):
        return "Out of memory. Use fewer or shorter recordings, a longer --stride or a smaller --batch-size."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.strerror}. Free disk space for the output, and for temporary files in TMPDIR or /tmp."
    return str(error)


def _to_json_value(value: Any) -> Any:
    """Convert to strict JSON types: NaN and infinity become None, and a DataFrame a list of records."""
    match value:
        case str() | int() | None:
            return value
        case float():
            return value if math.isfinite(value) else None
        case dict():
            return {str(key): _to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_to_json_value(item) for item in value]
    if hasattr(value, "columns"):
        return _to_json_value(value.to_dict("records"))
    return _to_json_value(value.tolist()) if hasattr(value, "tolist") else str(value)


def _show_warning(
    notes: list[str], show_other_warning: Callable[..., None], message: Warning | str, *details: Any
) -> None:
    """Print each distinct `Notice` once and append it to `notes`; delegate any other warning."""
    if not isinstance(message, Notice):
        show_other_warning(message, *details)
    elif str(message) not in notes:
        notes.append(str(message))
        print(f"note: {message}", file=sys.stderr)
