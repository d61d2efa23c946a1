"""Backbones, which turn windows into the features that the concept networks read."""

from neurosym_har.backbones.base import Backbone, Batch, Schedule, Tunable

__all__ = ["Backbone", "Batch", "Schedule", "Tunable"]
