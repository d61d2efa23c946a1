"""Training settings, and validation of numeric options."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, get_args

from neurosym_har.errors import InputError, format_suggestion

Fusion = Literal["single", "early", "delayed"]
Engine = Literal["circuit", "deepproblog"]


@dataclass(frozen=True)
class Settings:
    """The keyword options of `train` and `pretrain`. None selects the backbone's default.

    Attributes:
        fusion: One antenna (`single`), one encoder for all antennas (`early`), or one each (`delayed`).
        antenna: The antenna for `single` fusion, counted from 1.
        epochs: The exact number of passes over the training data.
        pretrain_epochs: The number of unsupervised passes, if `train` has to pretrain the backbone.
        batch_size: The number of windows per optimisation step.
        learning_rate: A constant learning rate. The default is a short warm-up followed by decay to zero.
        hidden: The hidden layer widths of each concept network. The default is the paper's (8, 8).
        scale: Whether to standardise features with the statistics of the training windows.
        seed: The random seed, from 0 to 2**32 - 1.
        engine: Evaluate the rules with the compiled `circuit`, or with stock `deepproblog`.
        preset: The name of the backbone's size, if it has several.
        device: A torch device. The default is a GPU if one is available.

    Raises:
        InputError: If a value is out of range, or `antenna` is combined with another fusion than `single`.
    """

    fusion: Fusion | None = None
    antenna: int | None = None
    epochs: int | None = None
    pretrain_epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    hidden: tuple[int, ...] | None = None
    scale: bool = True
    seed: int = 0
    engine: Engine = "circuit"
    preset: str | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        for name, choices in ("fusion", get_args(Fusion)), ("engine", get_args(Engine)):
            if (value := getattr(self, name)) not in (*choices, None):
                raise InputError(f"There is no {name} {value}. {format_suggestion(str(value), choices)}")
        # Hyperparameter searches pass NumPy scalars, which neither torch's seeding nor JSON accepts.
        converted: dict[str, Any] = {"seed": check_seed(self.seed), "scale": bool(self.scale)}
        converted["learning_rate"] = check_positive_number("learning_rate", self.learning_rate)
        for name, minimum in ("antenna", 1), ("epochs", 1), ("batch_size", 1), ("pretrain_epochs", 0):
            if getattr(self, name) is not None:
                converted[name] = _check_integer(name, getattr(self, name), minimum)
        if self.hidden is not None:
            widths = self.hidden if isinstance(self.hidden, Iterable) else [self.hidden]
            converted["hidden"] = tuple(_check_integer("Each width in hidden", width, 1) for width in widths)
        vars(self).update(converted)
        if self.antenna is not None and self.fusion not in (None, "single"):
            raise InputError(f"antenna={self.antenna} requires fusion=single, not {self.fusion}. Omit one.")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Settings:
        """Create settings from keyword options.

        Args:
            options: Values by field name.

        Returns:
            The validated settings, with defaults for the omitted fields.

        Raises:
            InputError: If a name is unknown or a value is invalid.
        """
        check_option_names(options, cls)
        return cls(**options)


class TrainingOptions(TypedDict, total=False):
    """The fields of `Settings` as typed keyword arguments."""

    fusion: Fusion | None
    antenna: int | None
    epochs: int | None
    pretrain_epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    hidden: tuple[int, ...] | None
    scale: bool
    seed: int
    engine: Engine
    preset: str | None
    device: str | None


def check_option_names(names: Iterable[str], config_class: type) -> None:
    """Raise `InputError` for a name that is not a field of the dataclass `config_class`."""
    valid_names = [field.name for field in fields(config_class)]
    for name in names:
        if name not in valid_names:
            raise InputError(f"There is no option {name}. {format_suggestion(name, valid_names)}")


def check_seed(seed: Any) -> int:
    """Return `seed` as a built-in `int` if it is an unsigned 32-bit integer."""
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**32):
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}.")
    return int(seed)


def check_positive_number(name: str, value: Any) -> float | None:
    """Return `value` as a built-in `float` if it is finite and positive. None is returned unchanged."""
    if value is None:
        return None
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def _check_integer(name: str, value: Any, minimum: int) -> int:
    if not (isinstance(value, Integral) and int(value) >= minimum):
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)
