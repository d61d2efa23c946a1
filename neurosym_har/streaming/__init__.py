"""Inference, monitoring and recording on a live stream of packets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from neurosym_har.streaming.sources import growing_file, open_source

if TYPE_CHECKING:
    from neurosym_har.streaming.live import Live

__all__ = ["Live", "growing_file", "open_source"]


def __getattr__(name: str) -> Any:
    """Import `Live` on first use, so that recording does not wait for torch."""
    if name != "Live":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from neurosym_har.streaming.live import Live

    return Live
