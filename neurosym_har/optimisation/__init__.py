"""The training loop of all networks, with device selection, data parallelism and checkpoints."""

from neurosym_har.optimisation.devices import select_device, use_torch_seed
from neurosym_har.optimisation.loop import make_learning_rate_schedule, minimise_loss
from neurosym_har.optimisation.processes import ProcessGroup

__all__ = ["ProcessGroup", "make_learning_rate_schedule", "minimise_loss", "select_device", "use_torch_seed"]
