"""The notice that much of the data is `unknown`."""

import numpy as np

from neurosym_har.errors import emit_notice
from neurosym_har.model.inference import Inference

# Training lets 13% of held-out examples of known people be `unknown`, so this fraction indicates a shift.
MAX_UNKNOWN_FRACTION = 0.25
MIN_MOVING_WINDOW_COUNT = 10


def report_unknown_fraction(inference: Inference, mask: np.ndarray | bool = True) -> None:
    """Emit a notice that recommends `adapt` if many moving windows in `mask` (window,) are `unknown`.

    Unreadable windows do not count, because adaptation does not change them.
    """
    is_moving = (inference.states[:, 0] > 0.5) & mask
    # `unknown` is the last outcome.
    is_unknown = inference.outcomes[is_moving].argmax(axis=1) == inference.outcomes.shape[1] - 1
    if len(is_unknown) >= MIN_MOVING_WINDOW_COUNT and is_unknown.mean() > MAX_UNKNOWN_FRACTION:
        emit_notice(
            f"{is_unknown.mean():.0%} of the {len(is_unknown):,} windows with movement are unknown. "
            "`neurosym-har adapt MODEL DATA -o NEW` helps with a new person or room."
            " A new movement needs a rule."
        )
