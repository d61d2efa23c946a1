"""The model file: rules, configuration, weights and provenance. It holds no data path and no pickle."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from neurosym_har.backbones.storage import describe_backbone, restore_backbone
from neurosym_har.errors import InputError, format_short_list
from neurosym_har.logic import Program, parse_program
from neurosym_har.model.binding import get_output_sizes, index_by_network
from neurosym_har.model.heads import Heads
from neurosym_har.model.replay_buffer import INDEX_FIELDS, ReplayBuffer
from neurosym_har.model.signal_checks import FeatureRange, SignalThresholds
from neurosym_har.model.state import ModelState, TrainingHistory
from neurosym_har.support.archive import write_archive
from neurosym_har.support.files import StrPath
from neurosym_har.windows.coverage import Coverage

type Tensors = dict[str, Tensor]
_HEADER_KEYS = (
    *("rules", "edited_rules", "backbone", "hidden_sizes", "custom_networks"),
    *("signal_thresholds", "history", "seen", "adapted", "replay_buffer"),
)
_TENSOR_NAMES = (
    *("heads.mean", "heads.projection", "feature_range.centroids", "feature_range.radius"),
    *(f"replay_buffer.{name}" for name in ("features", "labels", *INDEX_FIELDS)),
)


def write_model(path: StrPath, state: ModelState, program: Program) -> None:
    """Write `state` atomically, with `program` as the active rules."""
    heads, buffer, networks = state.heads, state.replay_buffer, list(get_output_sizes(state.program))
    text_columns = {"labels": buffer.labels} | {f"observed.{name}": v for name, v in buffer.observed.items()}
    factorised = {name: pd.factorize(values) for name, values in text_columns.items()}
    header = {
        "rules": _describe_program(state.program),
        "edited_rules": None if program is state.program else _describe_program(program),
        "backbone": describe_backbone(state.backbone),
        "hidden_sizes": heads.hidden_sizes,
        "custom_networks": {networks[i]: type(m).__name__ for i, m in heads.get_custom_networks().items()},
        "signal_thresholds": asdict(state.signal_thresholds),
        "history": asdict(state.history),
        "seen": state.seen.to_json(),
        "adapted": state.adapted.to_json(),
        "replay_buffer": {name: categories.tolist() for name, (_, categories) in factorised.items()},
    }
    index_columns = {name: codes for name, (codes, _) in factorised.items()}
    index_columns |= {name: getattr(buffer, name) for name in INDEX_FIELDS}
    tensors = {
        **state.backbone.state_dict(prefix="backbone."),
        **heads.state_dict(prefix="heads."),
        **{f"feature_range.{name}": tensor for name, tensor in vars(state.feature_range).items()},
        **{f"replay_buffer.{name}": torch.tensor(values).int() for name, values in index_columns.items()},
        "replay_buffer.features": buffer.features,
        **({} if buffer.still_channel is None else {"replay_buffer.still_channel": buffer.still_channel}),
    }
    write_archive(path, "model", header, tensors)


def restore_model(
    header: Mapping[str, Any],
    tensors: Tensors,
    backbone_module: nn.Module | None,
    custom_networks: Mapping[str, nn.Module],
) -> tuple[ModelState, Program]:
    """Validate the contents of a file of the current format; return its state and the active rules."""
    check_entries(header, _HEADER_KEYS)
    check_entries(tensors, _TENSOR_NAMES)
    program = _restore_program(header["rules"])
    backbone = restore_backbone(header["backbone"], select_tensors(tensors, "backbone."), backbone_module)
    state = ModelState(
        program=program,
        backbone=backbone,
        heads=_restore_heads(header, tensors, program, backbone.feature_count, custom_networks),
        signal_thresholds=SignalThresholds(**header["signal_thresholds"]),
        feature_range=FeatureRange(**select_tensors(tensors, "feature_range.")),
        history=TrainingHistory(**header["history"]),
        replay_buffer=_restore_buffer(header["replay_buffer"], select_tensors(tensors, "replay_buffer.")),
        seen=Coverage.from_json(header["seen"]),
        adapted=Coverage.from_json(header["adapted"]),
    )
    return state, _restore_program(header["edited_rules"]) if header["edited_rules"] else program


def check_entries(entries: Collection[str], required_names: Collection[str]) -> None:
    if missing := [name for name in required_names if name not in entries]:
        raise InputError(f"lacks the entries {format_short_list(missing)}. Train the model again.")


def select_tensors(tensors: Tensors, prefix: str) -> Tensors:
    """Return the tensors whose names start with `prefix`, without that prefix."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _restore_heads(
    header: Mapping[str, Any],
    tensors: Tensors,
    program: Program,
    feature_count: int,
    custom_networks: Mapping[str, nn.Module],
) -> Heads:
    modules = index_by_network(program, copy.deepcopy(custom_networks))
    stored_classes = index_by_network(program, header["custom_networks"])
    if modules.keys() != stored_classes.keys():
        arguments = ", ".join(f'"{name}": {cls}(...)' for name, cls in header["custom_networks"].items())
        raise InputError(
            "The file stores the weights of custom concept networks, but not their code. "
            f"Load it from Python, with load_model(path, networks={{{arguments}}})."
        )
    weights, output_sizes = select_tensors(tensors, "heads."), list(get_output_sizes(program).values())
    modules = {index: modules[index] for index in stored_classes}
    hidden_sizes, projection_size = header["hidden_sizes"], weights["projection"].shape[1]
    heads = Heads(
        feature_count, output_sizes, hidden_sizes, projection_size=projection_size, custom_networks=modules
    )
    expected_shapes = {(name, tensor.shape) for name, tensor in heads.state_dict().items()}
    if mismatches := expected_shapes ^ {(name, tensor.shape) for name, tensor in weights.items()}:
        names = format_short_list(sorted({name for name, _ in mismatches}))
        fix = "Pass networks with the stored architecture." if modules else "Train the model again."
        raise InputError(f"the stored weights {names} do not fit the concept networks. {fix}")
    heads.to(weights["mean"].dtype).load_state_dict(weights)
    return heads


def _restore_buffer(categories: Mapping[str, list[str]], tensors: Tensors) -> ReplayBuffer:
    columns = {name: np.array(values, object)[tensors[name].numpy()] for name, values in categories.items()}
    return ReplayBuffer(
        features=tensors["features"],
        labels=columns.pop("labels"),
        **{name: tensors[name].long().numpy() for name in INDEX_FIELDS},
        observed={name.removeprefix("observed."): values for name, values in columns.items()},
        still_channel=tensors.get("still_channel"),
    )


def _describe_program(program: Program) -> dict[str, Any]:
    return {
        "name": program.name,
        "text": program.text,
        "includes": dict(program.includes),
        "columns": program.columns,
        "parameters": program.parameters,
    }


def _restore_program(description: Mapping[str, Any]) -> Program:
    program = parse_program(description["text"], description["name"], description["includes"])
    if [list(column) for column in program.columns] != description["columns"]:
        raise InputError("the stored rules do not declare the stored concepts. Train the model again.")
    return program.with_parameters(description["parameters"])
