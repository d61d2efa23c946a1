"""Opening a model file of any format version."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from torch import nn

from neurosym_har.errors import InputError
from neurosym_har.model.migration import migrate_contents
from neurosym_har.model.model import Model
from neurosym_har.model.state import ModelState
from neurosym_har.model.storage import restore_model
from neurosym_har.support.archive import read_archive
from neurosym_har.support.files import StrPath

# The networks of earlier versions were not trained on generated inputs, so they cannot answer `unknown`.
_FIRST_VERSION_WITH_GENERATED_INPUTS = 3


def load_model(
    path: StrPath, backbone: nn.Module | None = None, networks: Mapping[str, nn.Module] | None = None
) -> Model:
    """Open a model file. No code in it is run, and no other file is read.

    The concept networks of format versions 1 and 2 are trained further on the windows that the file stores,
    which takes about a second. Save the model to do that only once.

    Args:
        path: A file that `train` or `Model.save` wrote, in any release.
        backbone: If `train` was given a torch module as the backbone, a module of the same architecture.
        networks: Likewise for custom concept networks, by the name of the concept or its network.

    Returns:
        The model, under the rules that were active when it was saved.

    Raises:
        InputError: If the file is missing, damaged or of a newer format, or the modules do not match it.
    """
    header, tensors = read_archive(path, "model")
    try:
        state, program = restore_model(*migrate_contents(header, tensors), backbone, networks or {})
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if header["format_version"] < _FIRST_VERSION_WITH_GENERATED_INPUTS:
        state = _upgrade_state(state)
    return Model(state, program, file=Path(path).absolute())


def _upgrade_state(state: ModelState) -> ModelState:
    """Fit what older files lack. Networks that cannot gain from generated inputs keep their weights."""
    from neurosym_har.training.calibration import fit_feature_range
    from neurosym_har.training.concept_networks import refit_state
    from neurosym_har.training.objective import has_gaps

    program, buffer = state.program, state.replay_buffer
    if state.heads.projection_size or has_gaps(program):
        # The rules' learned probabilities stay as they were stored.
        return replace(refit_state(state, program, buffer), program=program)
    return replace(state, feature_range=fit_feature_range(state.heads, buffer))
