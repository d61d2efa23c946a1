"""Interactive querying of a model while its rules are edited, from Python or a terminal shell."""

from neurosym_har.shell.changes import Change, Correction, Retraining
from neurosym_har.shell.session import RuleEdit
from neurosym_har.shell.workbench import Workbench

__all__ = ["Change", "Correction", "Retraining", "RuleEdit", "Workbench"]
