"""Gradient descent for the concept networks, on fixed features or end to end with a backbone."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain

import torch
from torch import Tensor, nn

from neurosym_har.backbones.base import Batch, Tunable
from neurosym_har.model.heads import Heads
from neurosym_har.optimisation import make_learning_rate_schedule, minimise_loss, select_device
from neurosym_har.support.settings import Settings
from neurosym_har.windows.cutting import Windows

type Loss = Callable[[Tensor, Tensor], Tensor]
DEFAULT_BATCH_SIZE, DEFAULT_LEARNING_RATE = 256, 0.02
# Unless the settings give the epochs, training takes about this many steps, whatever the size of the data.
DEFAULT_STEP_COUNT = 1500
MAX_RETAINED_BATCH_COUNT = 64


class ReplayLoss(nn.Module):
    """The loss on stored features, which keeps the networks from forgetting their activities.

    Args:
        weight: Its weight beside the loss on new windows.
    """

    def __init__(self, features: Tensor, targets: Tensor, loss: nn.Module, weight: float) -> None:
        super().__init__()
        self.features, self.targets = nn.Buffer(features), nn.Buffer(targets)
        self.loss, self.weight = loss.requires_grad_(False), weight

    def forward(self, heads: Heads, batch_size: int) -> Tensor:
        indices = torch.randint(len(self.targets), (batch_size,))
        return self.weight * self.loss(heads(self.features[indices]), self.targets[indices])


def fit_scaling(heads: Heads, features: Tensor) -> None:
    """Set the standardisation and the bounds of `heads` from training features (window, feature)."""
    deviation, mean = torch.std_mean(features.double(), dim=0, correction=0)
    if heads.projection_size:  # Principal components keep their relative sizes.
        deviation = deviation.square().mean().sqrt().expand_as(mean)
    heads.mean.copy_(mean)
    # A feature that varies only by rounding is constant, and must not be amplified.
    heads.scale.copy_(torch.where(deviation > 1e-6 * mean.abs(), deviation, 1.0))
    heads.bounds.copy_(heads.standardise_features(torch.stack(features.aminmax(dim=0))))


def fit_heads(
    heads: Heads,
    inputs: Tensor,
    targets: Tensor,
    loss: Loss,
    settings: Settings,
    default_step_count: int = DEFAULT_STEP_COUNT,
) -> int:
    """Minimise `loss(heads.apply_networks(inputs), targets)` in shuffled batches; return the epoch count.

    If `loss` is a module, its parameters are trained too.
    """
    batch_size = settings.batch_size or DEFAULT_BATCH_SIZE
    batch_count = math.ceil(len(inputs) / batch_size)
    epoch_count = settings.epochs or math.ceil(default_step_count / batch_count)
    generator = torch.Generator().manual_seed(settings.seed)

    def iter_losses() -> Iterator[Tensor]:
        while True:
            order = torch.randperm(len(inputs), generator=generator)
            batches = zip(inputs[order].split(batch_size), targets[order].split(batch_size), strict=True)
            for batch_inputs, batch_targets in batches:
                yield loss(heads.apply_networks(batch_inputs), batch_targets)

    modules = nn.ModuleList([heads, loss] if isinstance(loss, nn.Module) else [heads]).train()
    step_count, losses = epoch_count * batch_count, iter_losses()
    schedule = make_learning_rate_schedule(settings, DEFAULT_LEARNING_RATE, step_count)
    minimise_loss(modules, lambda _: next(losses), step_count, schedule, "Training")
    modules.eval()
    return epoch_count


def tune_backbone(
    backbone: Tunable,
    heads: Heads,
    windows: Windows,
    targets: Tensor,
    loss: nn.Module,
    settings: Settings,
    replay_loss: ReplayLoss | None = None,
) -> tuple[int, list[Batch]]:
    """Minimise `loss(heads(features), targets)` over the backbone's batches.

    Returns:
        The epoch count, and the last batches, whose features show the backbone's augmentation.
    """
    schedule = backbone.schedule(windows)
    epoch_count, batch_size = settings.epochs or schedule.epochs, settings.batch_size or schedule.batch_size
    device = select_device(settings)
    modules = nn.ModuleList(filter(None, [backbone, heads, loss, replay_loss])).to(device).train()
    step_count = epoch_count * math.ceil(len(windows) / batch_size)
    generator = torch.Generator().manual_seed(settings.seed)
    batches = chain.from_iterable(backbone.epochs(windows, batch_size, generator))
    last_batches = deque[Batch](maxlen=min(step_count // 10, MAX_RETAINED_BATCH_COUNT))

    def compute_loss(_: int) -> Tensor:
        features, window_indices, penalty = next(batches)
        last_batches.append(Batch(features.detach().cpu(), window_indices.cpu()))
        total = loss(heads(features), targets[window_indices].to(device)) + penalty
        return total + replay_loss(heads, len(features)) if replay_loss else total

    rates = make_learning_rate_schedule(settings, schedule.learning_rate, step_count)
    minimise_loss(modules, compute_loss, step_count, rates, "Training", weight_decay=schedule.weight_decay)
    modules.eval()
    backbone.finalise_tuning(windows)
    modules.cpu()
    return epoch_count, list(last_batches)
