"""The `fetch` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from neurosym_har.cli.runner import CommandResult
from neurosym_har.errors import format_short_list


def fetch_data_set(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Omit it to list the data sets.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="data/NAME by default.")
    ] = None,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Download from this mirror.")] = None,
) -> CommandResult:
    """Download a public data set from its publisher, and write its manifests."""
    from neurosym_har.readers import fetching

    if name is None:
        summaries = {key: data_set.summary for key, data_set in fetching.DATA_SETS.items()}
        lines = [f"{key:21}{summary}" for key, summary in summaries.items()]
        return CommandResult({"data_sets": summaries}, lambda: print(*lines, sep="\n"))
    download = fetching.fetch(name, output, mirror)
    lines = [f"Ready: {', '.join(map(str, download.manifests))}"]
    lines += [f"Please cite: {download.citation}", f"Licence: {download.licence}"]
    if download.unverified:
        lines.append(f"No checksum is pinned for {format_short_list(download.unverified)}.")
    return CommandResult(
        {"manifest": download.manifests[0], **asdict(download)}, lambda: print(*lines, sep="\n")
    )
