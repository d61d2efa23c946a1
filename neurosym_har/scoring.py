"""The import path of `score` that the examples use."""

from neurosym_har.evaluation.scores import score

__all__ = ["score"]
