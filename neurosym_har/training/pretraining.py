"""Preparation of a backbone and its windows for training: by pretraining, from a file or from the cache."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Unpack

from torch import Tensor, nn

from neurosym_har.backbones.base import BACKBONE_OPTIONS, Backbone, Tunable
from neurosym_har.backbones.cache import CacheEntry, compute_content_key, load_or_compute_entry
from neurosym_har.backbones.module import ModuleBackbone, copy_module
from neurosym_har.backbones.registry import get_backbone_class, select_default_backbone
from neurosym_har.backbones.storage import describe_backbone, load_backbone, restore_backbone
from neurosym_har.errors import InputError, aggregate_notices
from neurosym_har.optimisation import select_device, use_torch_seed
from neurosym_har.recordings import ReadOptions, Stream
from neurosym_har.support.files import StrPath
from neurosym_har.support.names import normalize_name
from neurosym_har.support.settings import Settings, TrainingOptions
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.inputs import Data, check_precut_windows, load_recordings
from neurosym_har.windows.splits import split_windows

# A name, a file from `pretrain`, a class or an instance of `Backbone`, or any torch module.
type BackboneChoice = StrPath | type[Backbone] | nn.Module | None
type ResolvedBackbone = type[Backbone] | nn.Module | None


@aggregate_notices()
def pretrain(
    data: Data,
    backbone: str | type[Backbone] = "vae",
    *,
    window_s: float | None = None,
    stride_s: float | None = None,
    rate_hz: float | None = None,
    format: str | None = None,
    **options: Unpack[TrainingOptions],
) -> Backbone:
    """Train a new backbone on data without its labels. The backbone records what it has seen.

    Args:
        data: As for `train`.
        backbone: `vae`, `motion`, `maskfi` or a subclass of `Backbone`.
        window_s, stride_s: The window length and stride in seconds. By default they follow the data.
        rate_hz: Packets per second, for arrays and for files without timestamps.
        format: The layout of files where it is ambiguous, as in a manifest.
        options: The fields of `Settings`. `epochs`, `batch_size` and `learning_rate` apply to pretraining.

    Returns:
        A backbone for `train`.

    Raises:
        InputError: If the backbone has nothing to pretrain, or the data or an option is invalid.
    """
    settings = Settings.from_options(options)
    backbone_class = resolve_backbone(backbone, settings.preset)
    if not isinstance(backbone_class, type) or "pretrain_epochs" not in backbone_class.options:
        raise InputError(f"The backbone {backbone} has nothing to pretrain. Use it with train.")
    for name in "hidden", "scale", "engine":
        if getattr(settings, name) != getattr(Settings, name):
            raise InputError(f"{name} applies only to the concept networks. Pass it to train() instead.")
    _check_supported_options(backbone_class, settings)
    if settings.epochs and settings.pretrain_epochs is not None:
        raise InputError(
            "Pass either epochs or pretrain_epochs to pretrain(); "
            f"got epochs={settings.epochs} and pretrain_epochs={settings.pretrain_epochs}."
        )
    settings = replace(settings, epochs=settings.epochs or settings.pretrain_epochs or None)
    if (settings.batch_size or settings.learning_rate) and not backbone_class.is_seed_dependent(settings):
        raise InputError(
            f"The {backbone_class.name} backbone is solved without gradient steps, so batch_size or "
            "learning_rate has no effect. Omit them, or enable gradient steps with --epochs."
        )
    windows = cut_windows(
        data, backbone_class, settings.preset, window_s, stride_s, ReadOptions(rate_hz=rate_hz, format=format)
    )
    return _fit_backbone(backbone_class, windows, settings)[0]


def select_pretraining_windows(windows: Windows, split: str = "auto", seed: int = 0) -> Windows:
    """Select the windows that may be pretrained on if `train` is to test on this split later.

    A margin of one stride precedes the test windows, because the split's boundary depends on the stride.
    """
    try:
        training, test = split_windows(windows, split, seed=seed)
    except InputError as error:
        raise InputError(f"{error} To pretrain for a model that is tested with --test, add --all.") from error
    shifted_test = replace(test, start_s=test.start_s - test.stride_s)
    is_near_test = Coverage.from_windows(shifted_test).overlaps(training)
    return training if is_near_test.all() or normalize_name(split) == "random" else training[~is_near_test]


def resolve_backbone(backbone: BackboneChoice, preset: str | None) -> ResolvedBackbone:
    """Convert a name to its class and a file to its backbone. Classes and modules are returned unchanged."""
    if isinstance(backbone, str) and not Path(backbone).is_file():
        return get_backbone_class(backbone, preset)
    if isinstance(backbone, str | os.PathLike):
        return load_backbone(backbone)
    is_class = isinstance(backbone, type) and issubclass(backbone, Backbone)
    if not (backbone is None or is_class or isinstance(backbone, nn.Module)):
        raise InputError(
            f"backbone must be a name, a file or a torch module instance; got {type(backbone).__name__}."
        )
    return backbone


def cut_windows(
    data: Data,
    backbone: ResolvedBackbone,
    preset: str | None,
    window_s: float | None,
    stride_s: float | None,
    read_options: ReadOptions,
) -> Windows:
    """Cut `data` into windows for a backbone from `resolve_backbone`."""
    if isinstance(backbone, Backbone):
        preset = backbone.config.get("preset")
        window_s = backbone.config.get("length_s") if window_s is None else window_s
    if isinstance(data, Windows):
        return check_precut_windows(data, window_s, stride_s, **read_options)
    backbone_class = backbone if isinstance(backbone, type | Backbone | None) else ModuleBackbone
    # Outside a manifest, only the backbone distinguishes an array of latents from CSI.
    stream: Stream = "csi"
    if backbone_class and backbone_class.streams == ("latents",) and not isinstance(data, list | tuple):
        stream, read_options = "latents", read_options | {"window_s": window_s}
    recordings = load_recordings(data, stream, **read_options)
    backbone_class = backbone_class or get_backbone_class(select_default_backbone(recordings), preset)
    return backbone_class.make_windows(recordings, window_s, stride_s, preset)


def prepare_backbone(
    windows: Windows, backbone: ResolvedBackbone, settings: Settings
) -> tuple[Backbone, Tensor | None]:
    """Return a backbone that `train` may modify, and the features of `windows` if fitting computed them.

    It is a copy of a given one, or a new one. Pretraining is done once for the same data and choices.
    """
    if not len(windows):
        raise InputError("There are no windows to learn from.")
    backbone = backbone or get_backbone_class(select_default_backbone(windows.recordings), settings.preset)
    if isinstance(backbone, Backbone):
        _check_unchanged_options(backbone, settings)
        return copy_module(backbone).to(select_device(settings)), None
    if isinstance(backbone, nn.Module):
        _check_supported_options(ModuleBackbone, settings)
        wrapped = ModuleBackbone.from_module(backbone, windows, settings)
        return wrapped.to(select_device(settings)), None
    _check_supported_options(backbone, settings)
    # What concerns the concept networks alone stays out of pretraining, and so out of the key.
    shared_options = {name: getattr(settings, name) for name in (*BACKBONE_OPTIONS, "seed", "device")}
    pretraining_settings = Settings(epochs=settings.pretrain_epochs or None, **shared_options)
    fit = _fit_with_cache if backbone.is_cached else _fit_backbone
    prepared, features = fit(backbone, windows, pretraining_settings)
    return prepared.to(select_device(settings)), features


def is_tuned(backbone: Backbone) -> bool:
    """Whether training changes the weights of `backbone`."""
    return isinstance(backbone, Tunable) and any(weight.requires_grad for weight in backbone.parameters())


def _fit_backbone(
    backbone_class: type[Backbone], windows: Windows, settings: Settings
) -> tuple[Backbone, Tensor | None]:
    with use_torch_seed(settings.seed):
        backbone = backbone_class(backbone_class.configure(windows, settings))
        features = backbone.fit(windows, settings)
    if "pretrain_epochs" in backbone_class.options:
        backbone.record_training(Coverage.from_windows(windows))
    return backbone.cpu().eval(), features


def _fit_with_cache(
    backbone_class: type[Backbone], windows: Windows, settings: Settings
) -> tuple[Backbone, Tensor | None]:
    def compute_entry() -> CacheEntry:
        backbone, features = _fit_backbone(backbone_class, windows, settings)
        extra = {} if features is None else {"": features}
        return describe_backbone(backbone), backbone.state_dict() | extra

    key_settings = settings if backbone_class.is_seed_dependent(settings) else replace(settings, seed=0)
    key = compute_content_key(windows, backbone_class.streams, backbone_class.name, asdict(key_settings))
    description, tensors = load_or_compute_entry("backbone", key, compute_entry)
    state = {name: tensor for name, tensor in tensors.items() if name}
    with use_torch_seed(settings.seed):
        return restore_backbone(description, state), tensors.get("")


def _check_supported_options(backbone_class: type[Backbone], settings: Settings) -> None:
    for name in BACKBONE_OPTIONS:
        if getattr(settings, name) is not None and name not in backbone_class.options:
            raise InputError(f"The {backbone_class.name} backbone has no option {name}. Omit it.")


def _check_unchanged_options(backbone: Backbone, settings: Settings) -> None:
    """Reject settings that differ from those that an existing backbone was built with."""
    for name in BACKBONE_OPTIONS:
        requested, actual = getattr(settings, name), backbone.config.get(name)
        if requested not in (None, actual):
            detail = f"with {name}={actual}, not {requested}" if name in backbone.config else "already"
            raise InputError(
                f"This {backbone.name} backbone was built {detail}. Omit {name}, or pretrain another."
            )
