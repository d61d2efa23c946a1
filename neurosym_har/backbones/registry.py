"""Lookup of backbone classes by name: built-in, defined by the running program, or from an entry point."""

from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import entry_points

from neurosym_har.backbones.base import REGISTERED_BACKBONES, Backbone
from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.recordings import Recording

_ENTRY_POINT_GROUP = "neurosym_har.backbones"
# The modules that define each built-in name. They are imported on demand.
_MODULES = {"latents": ["latents"], "motion": ["motion"], "vae": ["motion", "vae"], "maskfi": ["maskfi"]}


def get_backbone_class(name: str, preset: str | None = None) -> type[Backbone]:
    """Return the last registered class with this name and preset, or the default class if preset is None."""
    for module in _MODULES.get(name, ()):
        import_module(f"{__package__}.{module}")
    if not any(backbone_class.name == name for backbone_class in REGISTERED_BACKBONES):
        for entry_point in entry_points(group=_ENTRY_POINT_GROUP, name=name):
            entry_point.load()
    candidates = [candidate for candidate in reversed(REGISTERED_BACKBONES) if candidate.name == name]
    if not candidates:
        names = [*_MODULES, *entry_points(group=_ENTRY_POINT_GROUP).names]
        raise InputError(
            f"There is no backbone or backbone file {name}. {format_suggestion(name, names)} "
            "For a custom backbone, import or install the code that defines it."
        )
    for candidate in candidates:
        if preset in candidate.presets or (preset is None and candidate.is_default):
            return candidate
    presets = [preset_name for candidate in candidates for preset_name in candidate.presets]
    raise InputError(f"The {name} backbone has no preset {preset}. {format_suggestion(str(preset), presets)}")


def select_default_backbone(recordings: Sequence[Recording]) -> str:
    """Return the name of the default backbone for the stream that all recordings have."""
    for stream, name in ("latents", "latents"), ("csi", "motion"):
        if all(stream in recording.sources for recording in recordings):
            return name
    return "maskfi"
