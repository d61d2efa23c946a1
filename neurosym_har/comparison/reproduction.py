"""The DeepProbHAR paper's Tables I to III: one model per antenna fusion method, audited under two splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from neurosym_har.audit.record import DIRECT_ROW, MODEL_ROW, VIDEO_ROW
from neurosym_har.audit.result import Audit
from neurosym_har.comparison import Method, compare
from neurosym_har.errors import InputError, emit_notice, format_short_list
from neurosym_har.logic import Program, load_program
from neurosym_har.logic.checks import load_checked_program
from neurosym_har.logic.source import list_bundled_programs
from neurosym_har.model.model import Rules
from neurosym_har.recordings import Recording
from neurosym_har.support.names import normalize_name

PAPER_SPLIT = "random"


@dataclass(frozen=True)
class PaperTables:
    """The paper's tables for one split. Each table has one row per architecture.

    Attributes:
        split: The name of the split.
        audits: The audit of each architecture, such as `No-Fused-1`.
    """

    split: str
    audits: dict[str, Audit]

    @property
    def leaking(self) -> bool:
        return any(audit.leaking for audit in self.audits.values())

    @property
    def simulated(self) -> bool:
        return any(audit.simulated for audit in self.audits.values())

    def table_1(self) -> pd.DataFrame:
        """Return accuracy with its interval, precision, recall and F1, after any video reference's row."""
        classifiers = next(iter(self.audits.values())).classifiers
        rows = {}
        if VIDEO_ROW in classifiers.index:
            name = "Video reference" + " (leaking)" * bool(classifiers.leaking[VIDEO_ROW])
            rows[name] = classifiers.loc[VIDEO_ROW]
        rows |= {name: audit.classifiers.loc[MODEL_ROW] for name, audit in self.audits.items()}
        table = _build_table(rows).infer_objects()
        return table[["architecture", "accuracy", "low", "high", "precision", "recall", "f1"]]

    def table_2(self) -> pd.DataFrame:
        """Return the accuracy of the model, the MLPs and, with raw CSI, the still-channel baseline."""
        rows = {name: audit.classifiers.accuracy for name, audit in self.audits.items()}
        return _build_table(rows).drop(columns=[DIRECT_ROW, VIDEO_ROW], errors="ignore")

    def table_3(self) -> pd.DataFrame:
        """Return each concept's accuracy, the `overall` accuracy and its `product` estimate."""
        rows = {
            name: {**audit.concepts.accuracy, "overall": audit.accuracy, "product": audit.product_estimate}
            for name, audit in self.audits.items()
        }
        return _build_table(rows)

    def table_3_direct(self) -> pd.DataFrame:
        """Return the lower half of Table III: the accuracies with directly trained concepts."""
        rows = {
            name: {
                **audit.concepts.direct_accuracy,
                "overall": audit.classifiers.accuracy.get(DIRECT_ROW, np.nan),
            }
            for name, audit in self.audits.items()
        }
        return _build_table(rows)


def reproduce(
    recordings: Sequence[Recording],
    rules: Rules | None = None,
    *,
    early: Sequence[Recording] = (),
    split: str = "auto",
    length_s: float | None = None,
    stride_s: float | None = None,
    seed: int = 0,
    **options: Any,
) -> list[PaperTables]:
    """Train and audit every fusion method that the data supports, under the paper's split and under `split`.

    Args:
        recordings: Per-antenna latents, or raw CSI, which the paper's VAE encodes.
        rules: By default, the bundled program that derives the most labels. Recordings whose label has no
            rule are excluded.
        early: With latents, the same recordings encoded by an early-fusion VAE.
        split: The leak-free split: "auto", "time", "recording" or a manifest column.
        length_s: The window length in seconds, with the default of `train`.
        stride_s: The window stride in seconds, with the default of `train`.
        seed: The seed of the splits, the training and the audits.
        **options: Passed to `train`, such as `epochs`.

    Returns:
        The tables for the paper's random split, which leaks, and then those for `split` if it differs.

    Raises:
        InputError: The rules derive fewer than two labels, `early` is passed with raw CSI, or the data
            cannot be split by `split`.
    """
    program = load_checked_program(rules) if rules else _select_bundled_program(recordings)
    recordings = _select_derivable_recordings(program, recordings)
    early_recordings = _select_derivable_recordings(program, early) if early else None
    methods = _list_fusion_methods(program, recordings, early_recordings)
    # `split` runs first, so that an invalid one raises before any training.
    audits = compare(
        recordings,
        methods=methods,
        splits=[split, PAPER_SPLIT],
        seeds=[seed],
        controls=False,
        audit=True,
        jobs=1,
        window_s=length_s,
        stride_s=stride_s,
        **options,
    ).audits
    return [
        PaperTables(split_name, {method.name: audits[method.name, split_name, seed] for method in methods})
        for split_name in dict.fromkeys([PAPER_SPLIT, split])
    ]


def _list_fusion_methods(
    program: Program, recordings: Sequence[Recording], early: Sequence[Recording] | None
) -> list[Method]:
    """List the paper's architectures that the data supports. None of them uses camera supervision."""
    has_latents = all("latents" in recording.sources for recording in recordings)
    if early and not has_latents:
        raise InputError(
            "--early applies only to latents; got raw CSI, from which early fusion is trained. Omit --early."
        )
    if has_latents:
        backbone, preset, antenna_count = "latents", None, recordings[0].signal("latents").values.shape[1]
    else:
        backbone, preset, antenna_count = "vae", "paper", recordings[0].signal("csi").values.shape[2]

    def make_method(name: str, data: Sequence[Recording] | None = None, **fusion_options: Any) -> Method:
        return Method(name, program, backbone, {"preset": preset, "camera": False, **fusion_options}, data)

    methods = [make_method(f"No-Fused-{i}", fusion="single", antenna=i) for i in range(1, antenna_count + 1)]
    if early or (antenna_count > 1 and not has_latents):
        methods.append(make_method("Early-Fusing", early, fusion="early"))
    elif antenna_count > 1:
        emit_notice(
            "Early-Fusing is skipped: it needs raw CSI, or the latents of an early-fusion VAE as --early."
        )
    if antenna_count > 1:
        methods.append(make_method("Delayed-Fusing", fusion="delayed"))
    return methods


def _select_bundled_program(recordings: Sequence[Recording]) -> Program:
    """Return the bundled program with concepts that derives the most labels, preferring the paper's."""
    labels = {normalize_name(recording.activity or "") for recording in recordings}
    programs = [load_program(name) for name in dict.fromkeys(["deepprobhar", *list_bundled_programs()])]
    candidates = (program for program in programs if program.concepts)
    return max(candidates, key=lambda program: len(labels & set(map(normalize_name, program.activities))))


def _select_derivable_recordings(program: Program, recordings: Sequence[Recording]) -> list[Recording]:
    labels = {normalize_name(recording.activity) for recording in recordings if recording.activity}
    derivable = labels & set(map(normalize_name, program.activities))
    if len(derivable) < 2:
        raise InputError(
            f"{program.name} derives {len(derivable)} of the data's {len(labels)} labels; at least 2 are "
            "required. Pass --rules with rules for these labels."
        )
    if excluded := sorted(labels - derivable):
        excluded_text = format_short_list(excluded, 6)
        emit_notice(f"{program.name} has no rule for {excluded_text}; those recordings are skipped.")
    return [recording for recording in recordings if normalize_name(recording.activity or "") in derivable]


def _build_table(rows: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(rows).T.rename_axis(index="architecture", columns=None).reset_index()
