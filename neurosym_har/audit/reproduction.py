"""The documented import path of `reproduce`."""

from neurosym_har.comparison.reproduction import reproduce

__all__ = ["reproduce"]
