"""A trained model: a backbone, a small network for each concept, and the rules that combine them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from neurosym_har.backbones.cache import encode_with_cache
from neurosym_har.errors import InputError, aggregate_notices, emit_notice
from neurosym_har.logic import Program
from neurosym_har.logic.checks import load_checked_program
from neurosym_har.logic.circuit import LearnableProbabilities
from neurosym_har.model.binding import bind_outputs
from neurosym_har.model.compiled_rules import CompiledRules
from neurosym_har.model.heads import ConceptNetwork
from neurosym_har.model.inference import Inference
from neurosym_har.model.queries import rank_answers
from neurosym_har.model.signal_checks import measure_signal
from neurosym_har.model.state import ModelState, TrainingHistory
from neurosym_har.model.storage import write_model
from neurosym_har.recordings import ReadOptions
from neurosym_har.support.files import StrPath
from neurosym_har.support.outputs import check_output
from neurosym_har.support.settings import Engine
from neurosym_har.windows.coverage import Coverage
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.inputs import Data, check_precut_windows, is_array_data, load_recordings

if TYPE_CHECKING:
    import deepproblog.model

type Rules = StrPath | Program
# Few enough windows that a layer's activations stay in the processor's cache.
_BATCH_SIZE = 4096


class Model(nn.Module):
    """What `train` returns and `load_model` opens.

    Every `data` argument takes a path, a manifest as a DataFrame, recordings, windows, or clips shaped (clip,
    time, subcarrier[, antenna]). Every `read_options` are those of `read_recordings`; arrays take `labels`,
    `groups` and `rate_hz`, which defaults to that of the training data. Data that does not fit the model
    raises `InputError`.

    Attributes:
        state: Everything that training produced.
        program: The active rules. By default those of `state`.
        backbone: The encoder from windows to features.
        heads: The concept networks, from features (batch, feature) to log-probabilities.
        probabilities: The `t(p)` of the active rules, as parameters.
        file: The file that the model was loaded from, if any.
        base_files: The files of the models that this one was trained or adapted from. `save` replaces none.
    """

    def __init__(
        self,
        state: ModelState,
        program: Program | None = None,
        file: Path | None = None,
        base_files: tuple[Path, ...] = (),
    ) -> None:
        super().__init__()
        self.state, self.file, self.base_files = state, file, base_files
        self._own_files = [file] if file else []
        self.backbone, self.heads = state.backbone, state.heads  # Registers them as submodules.
        self._program = program or state.program
        self.probabilities = LearnableProbabilities(self._program.learnable_choices)
        self._compiled_rules: dict[Program, CompiledRules] = {}
        self.eval()

    def __repr__(self) -> str:
        return (
            f"<Model: {self.program.name}, {len(self.program.concepts)} concepts, "
            f"{len(self.program.activities)} activities, {self.backbone.name} backbone>"
        )

    @property
    def program(self) -> Program:
        """The active rules, with the current values of their `t(p)`."""
        if not any(parameter.any() for parameter in self.probabilities.parameters()):
            return self._program
        return _set_parameters(self._program, tuple(self.probabilities.get_values().items()))

    @property
    def history(self) -> TrainingHistory:
        """How the model was trained."""
        return self.state.history

    @property
    def labels(self) -> tuple[str, ...]:
        """The activities that have training examples."""
        return tuple(self.history.labels)

    @property
    def length_s(self) -> float:
        """The window length in seconds."""
        return self.history.length_s

    @property
    def stride_s(self) -> float:
        """The default time between window starts, in seconds."""
        return self.history.stride_s

    @property
    def simulated(self) -> bool:
        """Whether any training data was simulated."""
        return self.history.simulated

    @property
    def seen(self) -> Coverage:
        """The data that the networks or the backbone were trained on."""
        return self.state.seen

    def forward(self, features: Tensor) -> Tensor:
        """Evaluate the networks and the rules, with gradients.

        Args:
            features: (batch, feature), of windows that are taken to move.

        Returns:
            The log-probability of each activity, (batch, activity).
        """
        rules, measures = self._compile_rules(self._program), np.full((len(features), 3), np.nan)
        states = self.state.signal_thresholds.compute_states(measures, self._compute_novelty(features))
        log_probs = rules.build_inputs(self._apply_networks(features), states)
        parameters = self.probabilities.state_dict(prefix="probabilities.", keep_vars=True)
        return torch.func.functional_call(rules.activity_circuit, parameters, log_probs)

    def windows(
        self, data: Data, stride_s: float | None = None, **read_options: Unpack[ReadOptions]
    ) -> Windows:
        """Cut data as the training data was cut.

        Args:
            data, read_options: See `Model`.
            stride_s: The seconds between window starts; by default as in training.

        Returns:
            Windows of length `length_s`.
        """
        if isinstance(data, Windows):
            return check_precut_windows(data, self.length_s, stride_s, **read_options)
        if is_array_data(data):
            read_options["rate_hz"] = read_options.get("rate_hz") or self.history.rate_hz
        elif self.backbone.streams == ("latents",) and not isinstance(data, list | tuple):
            read_options["window_s"] = read_options.get("window_s") or self.length_s
        recordings = load_recordings(data, self.backbone.streams[0], **read_options)
        stride_s = self.stride_s if stride_s is None else stride_s
        return self.backbone.make_windows(recordings, self.length_s, stride_s)

    @torch.no_grad()
    @aggregate_notices()
    def infer(
        self,
        data: Data | Inference,
        encode_idle: bool = True,
        stride_s: float | None = None,
        **read_options: Unpack[ReadOptions],
    ) -> Inference:
        """Encode data, and evaluate the networks and the rules.

        Args:
            data, read_options: See `Model`. The features of an earlier `Inference` are reused.
            encode_idle: If false, unlabelled windows that are certainly idle are not encoded, which skips
                most of an uncut recording. Their answer is the same, but they have no `best` or novelty.
            stride_s: As for `windows`.

        Returns:
            The features and all probabilities, as arrays.
        """
        windows = self.windows(
            data.windows if isinstance(data, Inference) else data, stride_s, **read_options
        )
        thresholds = self.state.signal_thresholds
        if isinstance(data, Inference):
            features, measures, is_encoded = data.features, data.signal_measures, ~np.isnan(data.novelty)
        else:
            measures = measure_signal(windows, self.backbone.streams)
            may_move = thresholds.compute_states(measures)[:, 1] < 1 - 1e-5
            is_encoded = may_move | (windows.labels != "") | encode_idle
            features = self._encode_windows(windows, is_encoded)
        novelty = np.where(is_encoded, self._compute_novelty(features), np.nan)
        states, rules = thresholds.compute_states(measures, novelty), self._compile_rules(self.program)
        outputs = rules.evaluate_circuits(self._apply_networks(features), states)
        durations = self.history.durations
        return Inference(windows, rules, durations, features, measures, states, novelty, *outputs)

    def predict(
        self, data: Data, stride_s: float | None = None, **read_options: Unpack[ReadOptions]
    ) -> pd.DataFrame:
        """Classify each window.

        Args:
            data, stride_s, read_options: As for `windows`.

        Returns:
            A row per window; see `Inference.table`.
        """
        return self.infer(data, encode_idle=False, stride_s=stride_s, **read_options).table()

    def predict_clips(
        self, data: Data, stride_s: float | None = None, **read_options: Unpack[ReadOptions]
    ) -> pd.DataFrame:
        """Classify each clip.

        Args:
            data, stride_s, read_options: As for `windows`.

        Returns:
            A row per manifest row; see `Inference.clips`.
        """
        return self.infer(data, encode_idle=True, stride_s=stride_s, **read_options).clips()

    def segments(
        self, data: Data, stride_s: float | None = None, **read_options: Unpack[ReadOptions]
    ) -> pd.DataFrame:
        """Find the events in uncut recordings.

        Args:
            data, stride_s, read_options: As for `windows`.

        Returns:
            A row per event; see `Inference.segments`.
        """
        return self.infer(data, encode_idle=False, stride_s=stride_s, **read_options).segments()

    def query(self, goal: str, data: Data | Inference, engine: Engine = "circuit") -> pd.DataFrame:
        """Answer a goal.

        Args:
            goal: A goal such as `activity(X, wave)`.
            data: As for `infer`.
            engine: `circuit`, or `deepproblog` for the stock engine.

        Returns:
            A row per answer, the most probable first, with a column for each variable and `probability`.

        Raises:
            InputError: If the goal is invalid.
        """
        inference = self.infer(data, encode_idle=False)
        return rank_answers(goal, inference, engine, self.seen.overlaps(inference.windows)).table()

    def with_rules(self, rules: Rules | None) -> Model:
        """Use the same networks under other rules. They bind by the names of concepts and values.

        Args:
            rules: A program, a path or a bundled name. None keeps the present rules.

        Returns:
            A model that shares this one's weights.

        Raises:
            InputError: If the rules have errors, no activity, or a concept that was not trained.
        """
        from neurosym_har.logic.training_coverage import describe_untrained_uses

        if rules is None:
            return self
        program, trained_program = load_checked_program(rules), self.state.program
        if not program.activities:
            raise InputError(f"{program.name}: has no rule for activity(X, label). Add one.")
        bind_outputs(program, trained_program)
        observed = self.state.replay_buffer.observed
        for message in describe_untrained_uses(trained_program, self.labels, program, observed):
            emit_notice(message)
        parameters = trained_program.parameters
        model = Model(self.state, program.with_parameters(parameters), self.file, self.base_files)
        model._own_files = self._own_files
        return model

    def networks(self) -> Mapping[str, ConceptNetwork]:
        """Get the concept networks as separate modules.

        Returns:
            By network name, a module from features (..., feature) to the probabilities of its values.
        """
        indices = dict(zip(self.program.columns, bind_outputs(self.program, self.state.program), strict=True))
        return {
            concept.network: ConceptNetwork(self.heads, [indices[concept.name, v] for v in concept.values])
            for concept in self.program.concepts
        }

    def to_deepproblog(self) -> deepproblog.model.Model:
        """Export the rules as they are written, over the same networks.

        Returns:
            A stock DeepProbLog model whose inputs are rows of `infer(data).features`. It takes every window
            to move, and has no rule prior; `query(engine="deepproblog")` has both.
        """
        from neurosym_har.logic.deepproblog_engine import to_deepproblog

        return to_deepproblog(self.program, self.networks())

    def save(self, path: StrPath) -> None:
        """Write the model as one file, atomically.

        Args:
            path: The output file.

        Raises:
            InputError: If `path` is one of `base_files`, or a file other than a model.
        """
        check_output(path, "model", self.base_files)
        write_model(path, self.state, self.program)
        self._own_files.append(Path(path).expanduser().absolute())

    def get_lineage_files(self) -> tuple[Path, ...]:
        """Get the `base_files` of a model that is derived from this one.

        Returns:
            This model's `base_files`, and the files that it was loaded from or saved to.
        """
        return *self.base_files, *self._own_files

    def _encode_windows(self, windows: Windows, is_encoded: np.ndarray) -> Tensor:
        """Encode the selected windows. The others get the mean training features."""
        if is_encoded.all():
            return encode_with_cache(self.backbone, windows)
        features = self.state.replay_buffer.features.mean(0).repeat(len(windows), 1)
        # Each file's first window is always read, so that incompatible data raises instead of being idle.
        is_read = is_encoded | (np.diff(windows.file_indices, prepend=-1) != 0)
        features[is_read] = encode_with_cache(self.backbone, windows[is_read])
        return features

    def _apply_networks(self, features: Tensor) -> Tensor:
        """Map features (batch, feature) to log-probabilities (batch, program column)."""
        indices = bind_outputs(self._program, self.state.program)
        batches = features.to(self.heads.mean).split(_BATCH_SIZE)
        log_probs = torch.cat([self.heads(batch) for batch in batches])
        return log_probs if indices == list(range(log_probs.shape[1])) else log_probs[:, indices]

    @torch.no_grad()
    def _compute_novelty(self, features: Tensor) -> np.ndarray:
        batches = map(self.heads.standardise_features, features.to(self.heads.mean).split(_BATCH_SIZE))
        return np.concatenate([self.state.feature_range.compute_novelty(batch) for batch in batches])

    def _compile_rules(self, program: Program) -> CompiledRules:
        if program not in self._compiled_rules:
            self._compiled_rules = {program: CompiledRules(program, self.labels)}
        return self._compiled_rules[program]


@lru_cache(maxsize=2)
def _set_parameters(program: Program, values: tuple[tuple[str, float], ...]) -> Program:
    return program.with_parameters(dict(values))
