"""Readers for manifests and for each family of file formats."""

from neurosym_har.readers.manifest import read_recordings

__all__ = ["read_recordings"]
