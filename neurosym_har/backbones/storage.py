"""Serialisation of a backbone as JSON and tensors, in a backbone file or as part of a model file."""

import json
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from neurosym_har.backbones.base import Backbone
from neurosym_har.backbones.migration import migrate_backbone_from_v1
from neurosym_har.backbones.module import ModuleBackbone, copy_module
from neurosym_har.backbones.registry import get_backbone_class
from neurosym_har.errors import InputError
from neurosym_har.support.archive import read_archive, write_archive
from neurosym_har.support.files import StrPath
from neurosym_har.windows.coverage import Coverage


def save_backbone(backbone: Backbone, path: StrPath) -> None:
    """Write a backbone file, which `train` accepts as its `backbone`."""
    write_archive(path, "backbone", describe_backbone(backbone), backbone.state_dict())


def load_backbone(path: StrPath) -> Backbone:
    """Read a backbone file of any format version."""
    description, state = read_archive(path, "backbone")
    if description["format_version"] == 1:
        description, state = migrate_backbone_from_v1(description, state)
    return restore_backbone(description, state)


def describe_backbone(backbone: Backbone) -> dict[str, Any]:
    """Return the JSON description for `restore_backbone`. Raise InputError if restoring would fail."""
    backbone_class = type(backbone)
    for name, value in backbone.state_dict().items():
        if not isinstance(value, Tensor):
            raise InputError(
                f"The backbone's state dict entry {name} is a {type(value).__name__}, and a file stores only "
                "tensors. Make it a buffer."
            )
    if backbone_class is ModuleBackbone:
        return _build_description(backbone)
    try:
        description = json.loads(json.dumps(_build_description(backbone)))
        if get_backbone_class(backbone.name, backbone.config.get("preset")) is not backbone_class:
            raise InputError(f"the name {backbone.name} is registered for another class")
        if not backbone_class.is_cached:
            restore_backbone(description, backbone.state_dict())
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{backbone_class.__name__} could not be loaded again ({error}), so it is not saved. Give the "
            "class a name of its own and a JSON-serialisable config, such that cls(config) accepts its "
            "state dict."
        ) from error
    return description


def restore_backbone(
    description: Mapping[str, Any], state: Mapping[str, Tensor], module: nn.Module | None = None
) -> Backbone:
    """Rebuild a backbone in evaluation mode. A `ModuleBackbone` needs `module`, of the same architecture."""
    config = description["config"]
    if description["name"] != ModuleBackbone.name:
        if module is not None:
            raise InputError(f"This file contains its {description['name']} backbone. Omit backbone=.")
        backbone = get_backbone_class(description["name"], config.get("preset"))(config)
        backbone.load_state_dict(state)
    elif not isinstance(module, nn.Module):
        raise InputError(
            f"The backbone is a torch module of the class {config['class']}, and a file stores no code. "
            f"Open it from Python, with load_model(path, backbone={config['class']}(...))."
        )
    else:
        backbone = ModuleBackbone(config, copy_module(module))
        try:
            backbone.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(
                f"backbone={type(module).__name__}(...) does not match the weights of the stored "
                f"{config['class']}. Build it with the same layers."
            ) from error
    backbone.record_training(Coverage.from_json(description["seen"]), description["uses_labels"])
    return backbone.eval()


def _build_description(backbone: Backbone) -> dict[str, Any]:
    return {
        "name": backbone.name,
        "config": backbone.config,
        "seen": backbone.seen.to_json(),
        "uses_labels": backbone.uses_labels,
    }
