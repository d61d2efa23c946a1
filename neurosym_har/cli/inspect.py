"""The `inspect` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neurosym_har.cli.parameters import FormatOption, FpsOption, RateOption, SkeletonOption
from neurosym_har.cli.runner import CommandResult
from neurosym_har.errors import InputError, format_short_list
from neurosym_har.support.files import read_archive_kind
from neurosym_har.support.outputs import check_output

if TYPE_CHECKING:
    from neurosym_har.recordings import FileOptions


def inspect_file(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A capture, array, keypoint file, manifest, directory, pattern or model."
        ),
    ],
    rate_hz: RateOption = None,
    format: FormatOption = None,
    fps: FpsOption = None,
    skeleton: SkeletonOption = None,
    window: Annotated[
        float | None, typer.Option(metavar="S", help="Read an array as latents of windows of this length.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the recordings as an editable manifest.")
    ] = None,
) -> CommandResult:
    """Report a file's format, shape and sample rate, and any data that reading drops."""
    from neurosym_har.readers.inspection import describe_data, infer_stream_from_options
    from neurosym_har.readers.manifest import find_manifest, list_manifest_rows, write_manifest

    file_options: FileOptions = {
        "rate_hz": rate_hz,
        "format": format,
        "fps": fps,
        "skeleton": skeleton,
        "window_s": window,
    }
    if archive_kind := read_archive_kind(file):
        if output:
            raise InputError(f"{file}: is a {archive_kind} file, and -o applies only to recordings. Omit -o.")
        record = _describe_backbone(file) if archive_kind == "backbone" else _describe_model(file)
    elif output:
        # No data file is read, so the user can add missing metadata to the manifest afterwards.
        rows = list_manifest_rows(file, infer_stream_from_options(file_options), **file_options)
        write_manifest(rows, check_output(output, "manifest", [file, find_manifest(file)]))
        record = {"kind": "recordings", "manifest": str(output), "rows": len(rows)}
    else:
        record = describe_data(file, **file_options)
    return CommandResult(record, lambda: print(*_format_lines(record), sep="\n"))


def _describe_backbone(path: Path) -> dict[str, Any]:
    from neurosym_har.training.pretraining import load_backbone

    backbone = load_backbone(path)
    return {"kind": "backbone", "backbone": backbone.name, "config": backbone.config}


def _describe_model(path: Path) -> dict[str, Any]:
    from neurosym_har.loading import load_model

    model = load_model(path)
    return {
        "kind": "model",
        "rules": model.program.name,
        "activities": list(model.program.activities),
        "concepts": {concept.name: list(concept.values) for concept in model.program.concepts},
        "window_s": model.length_s,
        "stride_s": model.stride_s,
        "train_windows": model.history.window_count,
        "simulated": model.simulated,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "backbone": model.backbone.name,
        "config": model.backbone.config,
    }


def _format_lines(record: dict[str, Any], indent: str = "") -> Iterator[str]:
    width = max(map(len, record), default=0)
    for name, value in record.items():
        if isinstance(value, dict) and value:
            yield indent + name
            yield from _format_lines(value, indent + "  ")
        else:
            yield f"{indent}{name:{width}}  {_format_value(value, name)}"


def _format_value(value: Any, name: str = "") -> str:
    if name == "shape":
        return " x ".join(map(str, value))
    if isinstance(value, list | tuple | dict):
        parts = [
            f"({_format_value(item)})" if isinstance(item, list | tuple) else _format_value(item)
            for item in value
        ]
        return format_short_list(parts, 20) or "none"
    return "n/a" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
