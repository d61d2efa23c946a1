"""The abstract base classes of backbones."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from neurosym_har.errors import InputError
from neurosym_har.recordings import Recording, Source, Stream
from neurosym_har.support.settings import Settings, check_positive_number
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import Windows, make_windows

# The settings that configure a backbone. A backbone rejects those that are not in its `options`.
BACKBONE_OPTIONS = ("fusion", "antenna", "preset", "pretrain_epochs")
# Every subclass that defines `name`, in order of definition.
REGISTERED_BACKBONES: list[type[Backbone]] = []
# The lowest ratio of a capture's packet rate to the model's at which the missing packets are negligible.
MIN_RATE_RATIO = 0.9


class Backbone(nn.Module, ABC):
    """A feature extractor for windows. `cls(config)` and the state dict must restore it completely.

    A subclass is registered if it defines `name`.

    Args:
        config: The result of `configure`.

    Attributes:
        name: The value of `--backbone` that selects it.
        streams: The input streams. Windows use the clock of the first of these that a recording has.
        options: The subset of `BACKBONE_OPTIONS` that it accepts. With `pretrain_epochs`, `fit` trains it.
        presets: The accepted values of the option `preset`, the default first.
        is_default: Whether `name` without a preset selects this class, where several classes share the name.
        hidden_sizes: The default hidden layer widths of the concept networks; None for the paper's.
        is_cached: Whether its weights and features are cached, which requires that they depend on the code
            of this package alone.
        feature_count: The number of features per window.
        config: JSON-serialisable hyperparameters. With the key `length_s`, windows must have that length.
        has_principal_features: Whether the features are principal components, which have a common unit and
            are projected to fewer dimensions before the concept networks.
        uses_labels: Whether it was trained with labels. `record_training` sets it.
        seen: The data that it was trained on, with or without labels. `record_training` extends it.
    """

    name: ClassVar[str]
    streams: ClassVar[tuple[Stream, ...]] = ("csi",)
    options: ClassVar[tuple[str, ...]] = ()
    presets: ClassVar[tuple[str, ...]] = ()
    is_default: ClassVar[bool] = True
    hidden_sizes: ClassVar[tuple[int, ...] | None] = None
    is_cached: ClassVar[bool] = False
    feature_count: int

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            REGISTERED_BACKBONES.append(cls)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        self.has_principal_features = False
        self.uses_labels = False
        self.seen = Coverage()

    @classmethod
    def get_default_window_s(cls, preset: str | None) -> tuple[float | None, float | None]:
        """Return the window length and stride that a preset is designed for.

        Args:
            preset: One of `presets`, or None for the default.

        Returns:
            The length and the stride in seconds. None means that the value is derived from the data.
        """
        return None, None

    @classmethod
    def is_seed_dependent(cls, settings: Settings) -> bool:
        """Test whether the result of `fit` depends on `settings.seed`.

        Args:
            settings: The pretraining settings.

        Returns:
            False if runs with different seeds can share one cached fit.
        """
        return True

    @classmethod
    def make_windows(
        cls,
        recordings: Sequence[Recording],
        length_s: float | None = None,
        stride_s: float | None = None,
        preset: str | None = None,
    ) -> Windows:
        """Cut recordings into windows on this backbone's streams.

        Args:
            recordings: The recordings to cut.
            length_s: The window length in seconds. By default, that of `get_default_window_s`.
            stride_s: The seconds between window starts. By default, the preset's ratio of stride to length.
            preset: One of `presets`, or None for the default.

        Returns:
            The windows of all recordings.

        Raises:
            InputError: `length_s` or `stride_s` is not positive, or the recordings cannot be cut.
        """
        default_length_s, default_stride_s = cls.get_default_window_s(preset)
        length_s = check_positive_number("The window", length_s) or default_length_s
        stride_s = check_positive_number("The stride", stride_s)
        if stride_s is None and length_s and default_length_s and default_stride_s:
            stride_s = length_s * default_stride_s / default_length_s
        return make_windows(recordings, length_s, stride_s, cls.streams)

    @classmethod
    @abstractmethod
    def configure(cls, windows: Windows, settings: Settings) -> dict[str, Any]:
        """Derive the config of a new backbone from the training data.

        Args:
            windows: The training windows.
            settings: The user's settings, such as `fusion` and `preset`.

        Returns:
            A JSON-serialisable dictionary for `cls(config)`.

        Raises:
            InputError: The backbone does not support these windows or settings.
        """

    def fit(self, windows: Windows, settings: Settings) -> Tensor | None:
        """Pretrain on windows without reading their labels.

        Args:
            windows: The training windows.
            settings: The pretraining settings.

        Returns:
            The features (window, feature) if pretraining computes them as a by-product, else None.
        """
        return None

    @abstractmethod
    def encode(self, windows: Windows) -> Tensor:
        """Compute features deterministically and without gradients.

        Args:
            windows: The windows to encode.

        Returns:
            The features (window, feature), float32 on the CPU.

        Raises:
            InputError: The shape or rate of the data differs from the config's and cannot be converted.
        """

    def record_training(self, coverage: Coverage, uses_labels: bool = False) -> None:
        """Record data that the backbone was trained on, for leak detection and the audit.

        Args:
            coverage: The training data, which is added to `seen`.
            uses_labels: Whether that training used labels. Once true, `self.uses_labels` stays true.
        """
        self.seen |= coverage
        self.uses_labels = self.uses_labels or uses_labels


@dataclass(frozen=True)
class Schedule:
    """The default hyperparameters of fine-tuning. The user's settings override them.

    Attributes:
        epochs: The number of passes over the training windows.
        batch_size: The number of windows per step.
        learning_rate: The peak learning rate.
        weight_decay: AdamW's decoupled weight decay.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0


class Batch(NamedTuple):
    """The output of a backbone for one fine-tuning step.

    Attributes:
        features: (batch, feature), with gradients.
        window_indices: (batch,), the index of each row among the training windows.
        penalty: A scalar that is added to the loss.
    """

    features: Tensor
    window_indices: Tensor
    penalty: Tensor | float = 0.0


class Tunable(Backbone):
    """A backbone whose parameters with `requires_grad` are fine-tuned with labels, through the rules."""

    @abstractmethod
    def schedule(self, windows: Windows) -> Schedule:
        """Choose the default fine-tuning hyperparameters.

        Args:
            windows: The training windows.

        Returns:
            The hyperparameters.
        """

    @abstractmethod
    def epochs(
        self, windows: Windows, batch_size: int, generator: torch.Generator
    ) -> Iterator[Iterator[Batch]]:
        """Iterate over shuffled training epochs.

        Args:
            windows: The training windows.
            batch_size: The number of windows per batch.
            generator: The random number generator for shuffling and augmentation.

        Returns:
            An infinite iterator of epochs, each an iterator of batches.
        """

    def finalise_tuning(self, windows: Windows) -> None:
        """Replace running estimates by final statistics. It is called once after fine-tuning.

        Args:
            windows: The training windows.
        """


def check_single_encoder(settings: Settings, backbone_name: str) -> None:
    """Reject delayed fusion, for a backbone that cannot have one encoder per antenna."""
    if settings.fusion == "delayed":
        raise InputError(f"{backbone_name} has one encoder for all antennas. Use fusion early or single.")


def check_csi_shape(source: Source, expected_shape: list[int]) -> None:
    """Reject a capture whose (subcarrier, antenna) counts differ from the model's."""
    if (shape := list(source.signal.values.shape[1:])) != expected_shape:
        raise InputError(
            f"{source.path}: has {shape[0]} subcarriers and {shape[1]} antennas, and the model takes "
            f"{expected_shape[0]} and {expected_shape[1]}. Use captures like the training data, or retrain."
        )


def select_antennas(settings: Settings, antenna_count: int, default_fusion: str = "early") -> dict[str, Any]:
    """Return the config entries `fusion`, `antenna` and `groups` (the antenna indices of each encoder)."""
    antenna = settings.antenna
    fusion = settings.fusion or (default_fusion if antenna is None else "single")
    if antenna is None and fusion == "single" and antenna_count > 1:
        raise InputError(f"fusion=single needs an antenna. Add --antenna, from 1 to {antenna_count}.")
    if antenna is not None and antenna > antenna_count:
        raise InputError(f"There is no antenna {antenna}: the data has antennas 1 to {antenna_count}.")
    indices = list(range(antenna_count)) if antenna is None else [antenna - 1]
    groups = [[index] for index in indices] if fusion == "delayed" else [indices]
    return {"fusion": fusion, "antenna": antenna, "groups": groups}
