"""Recognise human activities from Wi-Fi channel state information with rules that people can read."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neurosym_har.audit import Audit as Audit
    from neurosym_har.audit import evaluate as evaluate
    from neurosym_har.backbones import Backbone as Backbone
    from neurosym_har.comparison import Method as Method
    from neurosym_har.comparison import compare as compare
    from neurosym_har.drafting import draft as draft
    from neurosym_har.errors import InputError as InputError
    from neurosym_har.errors import Notice as Notice
    from neurosym_har.evaluation.scores import Scores as Scores
    from neurosym_har.evaluation.scores import score as score
    from neurosym_har.extraction import extract as extract
    from neurosym_har.loading import load_model as load_model
    from neurosym_har.logic import Program as Program
    from neurosym_har.logic import load_program as load_program
    from neurosym_har.logic.neural_query import NeuralQuery as NeuralQuery
    from neurosym_har.model.inference import Inference as Inference
    from neurosym_har.model.model import Model as Model
    from neurosym_har.pose import estimate_poses as estimate_poses
    from neurosym_har.readers import read_recordings as read_recordings
    from neurosym_har.readers.fetching import fetch as fetch
    from neurosym_har.recordings import Recording as Recording
    from neurosym_har.recordings import Signal as Signal
    from neurosym_har.recordings import Source as Source
    from neurosym_har.shell import Workbench as Workbench
    from neurosym_har.streaming.live import Live as Live
    from neurosym_har.streaming.monitor import Monitor as Monitor
    from neurosym_har.support.settings import Settings as Settings
    from neurosym_har.training.adaptation import adapt as adapt
    from neurosym_har.training.estimator import RuleClassifier as RuleClassifier
    from neurosym_har.training.holdout import train_and_test as train_and_test
    from neurosym_har.training.pretraining import pretrain as pretrain
    from neurosym_har.training.train import train as train
    from neurosym_har.viewer import view as view
    from neurosym_har.windows.cutting import Windows as Windows
    from neurosym_har.windows.cutting import make_windows as make_windows
    from neurosym_har.windows.splits import split_windows as split_windows

# Compiling ProbLog's source raises this warning, wherever an installer wrote no bytecode.
warnings.filterwarnings("ignore", category=SyntaxWarning, module=r".*problog")

# Names load on first use, so that checking a rule file never waits for torch.
_MODULE_BY_EXPORT = {
    "Audit": "audit",
    "Backbone": "backbones",
    "Inference": "model.inference",
    "InputError": "errors",
    "Live": "streaming.live",
    "Method": "comparison",
    "Model": "model.model",
    "Monitor": "streaming.monitor",
    "NeuralQuery": "logic.neural_query",
    "Notice": "errors",
    "Program": "logic",
    "Recording": "recordings",
    "RuleClassifier": "training.estimator",
    "Scores": "evaluation.scores",
    "Settings": "support.settings",
    "Signal": "recordings",
    "Source": "recordings",
    "Windows": "windows.cutting",
    "Workbench": "shell",
    "adapt": "training.adaptation",
    "compare": "comparison",
    "draft": "drafting",
    "estimate_poses": "pose",
    "evaluate": "audit",
    "extract": "extraction",
    "fetch": "readers.fetching",
    "load_model": "loading",
    "load_program": "logic",
    "make_windows": "windows.cutting",
    "pretrain": "training.pretraining",
    "read_recordings": "readers",
    "score": "evaluation.scores",
    "split_windows": "windows.splits",
    "train": "training.train",
    "train_and_test": "training.holdout",
    "view": "viewer",
}
__all__ = list(_MODULE_BY_EXPORT)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_EXPORT[name]}"), name)


def __dir__() -> list[str]:
    return __all__
