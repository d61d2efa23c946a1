"""The training configurations that `compare` runs: the user's methods and their controls."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from neurosym_har.backbones.registry import get_backbone_class
from neurosym_har.errors import InputError
from neurosym_har.logic import Program
from neurosym_har.logic.checks import load_checked_program
from neurosym_har.model.model import Rules
from neurosym_har.recordings import Recording
from neurosym_har.support.names import normalize_name
from neurosym_har.windows.inputs import Data

NO_RULES, SHUFFLED_RULES, STILL_ROOM = "no rules", "shuffled rules", "still room"
# Options of `train` that configure concepts, and so do not apply to the linear classifier without rules.
_CONCEPT_OPTION_NAMES = ("networks", "hidden", "camera")


@dataclass(frozen=True, eq=False)
class Method:
    """A named training configuration for `compare`.

    Attributes:
        name: The method's name in tables and figures. It must be unique in a comparison.
        rules: The rules as for `train`, or None for a linear classifier without rules.
        backbone: The backbone as for `train`, or None for the default.
        options: Options of `train` that override the shared options for this method.
        data: Replaces the shared data with the same recordings in another form, such as other latents.
        is_shuffled: Whether the labels are permuted over the rules, with a new permutation for each seed.
        scores_still_room: Whether its runs also score a classifier of the time-averaged channel.
    """

    name: str
    rules: Rules | None
    backbone: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)
    data: Data | None = None
    is_shuffled: bool = False
    scores_still_room: bool = False


def combine_methods(rules: Sequence[Rules], backbones: Sequence[Any]) -> list[Method]:
    """Return the Cartesian product of rule files and backbones."""
    programs = [load_checked_program(source) for source in rules]
    names = [Path(program.name).stem for program in programs]
    if len(set(names)) < len(names):
        names = [str(source) if isinstance(source, str | os.PathLike) else source.name for source in rules]
    return [
        Method(name if backbone is None else f"{name}, {_get_backbone_name(backbone)}", program, backbone)
        for (name, program), backbone in product(zip(names, programs, strict=True), backbones)
    ]


def resolve_method(method: Method, options: Mapping[str, Any]) -> Method:
    """Merge in the shared `options`, and resolve names and paths so that a worker process can run it."""
    options, backbone = {**options, **method.options}, method.backbone
    if isinstance(backbone, str) and not Path(backbone).is_file():
        backbone = get_backbone_class(backbone, options.get("preset"))
    elif isinstance(backbone, str | os.PathLike):
        backbone = Path(backbone).absolute()
    program = method.rules if isinstance(method.rules, Program | None) else load_checked_program(method.rules)
    return replace(method, rules=program, backbone=backbone, options=options)


def make_controls(methods: Sequence[Method]) -> list[Method]:
    """Return the no-rules and shuffled-rules controls. The first control also scores the still room."""
    rule_methods = [method for method in methods if method.rules]
    no_rule_controls: list[Method] = []
    for method in rule_methods:
        options = {name: value for name, value in method.options.items() if name not in _CONCEPT_OPTION_NAMES}
        control = replace(method, rules=None, options=options, scores_still_room=not no_rule_controls)
        if not any(_is_equal_except_rules(control, other) for other in no_rule_controls):
            no_rule_controls.append(control)
    shuffled_controls = [replace(method, is_shuffled=True) for method in rule_methods]
    return [
        replace(method, name=title if len(group) == 1 else f"{title} ({method.name})")
        for title, group in ((NO_RULES, no_rule_controls), (SHUFFLED_RULES, shuffled_controls))
        for method in group
    ]


def check_unique_names(methods: Sequence[Method]) -> None:
    names = [method.name for method in methods]
    if duplicates := [name for name in names if names.count(name) > 1 or name == STILL_ROOM]:
        raise InputError(f"Method names must be unique; got {duplicates[0]!r} twice. Remove or rename one.")


def shuffle_labels(recordings: Sequence[Recording], seed: int) -> list[Recording]:
    """Apply a random derangement to the labels, which assigns each activity the rule of another."""
    names = sorted({normalize_name(recording.activity) for recording in recordings if recording.activity})
    # A cyclic permutation has no fixed point.
    cycle = np.random.default_rng(seed).permutation(names).tolist()
    new_labels = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return [
        replace(recording, activity=new_labels.get(normalize_name(recording.activity or "")))
        for recording in recordings
    ]


def _get_backbone_name(backbone: Any) -> str:
    if isinstance(backbone, str | os.PathLike):
        return str(backbone)
    return getattr(backbone, "__name__", type(backbone).__name__)


def _is_equal_except_rules(first: Method, second: Method) -> bool:
    return first.backbone == second.backbone and first.data is second.data and first.options == second.options
