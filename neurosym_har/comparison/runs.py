"""Executes training runs in parallel with joblib, and caches their results."""

import json
import numbers
import os
import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Unpack

import joblib

from neurosym_har.audit.baselines import train_still_channel_baseline
from neurosym_har.audit.context import AuditContext
from neurosym_har.audit.pipeline import evaluate
from neurosym_har.audit.result import Audit
from neurosym_har.comparison.methods import Method, shuffle_labels
from neurosym_har.errors import InputError, Notice, emit_notice
from neurosym_har.evaluation.scores import score_inference
from neurosym_har.extraction import find_thresholds
from neurosym_har.logic import Program
from neurosym_har.recordings import ReadOptions, Recording
from neurosym_har.support.cache import hash_source_code, load_or_compute_bytes, make_cache_key
from neurosym_har.support.files import hash_content
from neurosym_har.support.progress import track_progress
from neurosym_har.training.holdout import train_and_test
from neurosym_har.windows.cutting import Windows
from neurosym_har.windows.inputs import Data, load_recordings

# Each worker process holds the data and a model, so memory limits parallelism before the core count does.
MAX_AUTO_JOBS = 4
WORKER_TIMEOUT_S = 10
# torch's random state and the SDD library are process-global, and a Dask worker may have several threads.
_RUN_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False)
class DataHandle:
    """A picklable reference to the data, for worker processes.

    Attributes:
        source: A path that the worker reads, or in-memory recordings.
        digest: A hash of the files' content, labels, columns and read options.
    """

    source: Path | Sequence[Recording]
    read_options: ReadOptions
    digest: str

    @classmethod
    def from_data(cls, data: Data, **read_options: Unpack[ReadOptions]) -> DataHandle:
        if isinstance(data, Windows):
            raise InputError("data must be recordings; got Windows. Pass recordings, window_s and stride_s.")
        recordings = load_recordings(data, **read_options)
        rows = [
            vars(recording) | {"location": None, "sources": _get_source_digests(recording)}
            for recording in recordings
        ]
        digest = make_cache_key(json.dumps(rows, sort_keys=True, default=dict))
        if isinstance(data, str | os.PathLike):
            return cls(Path(data).absolute(), read_options, digest)
        return cls(recordings, {}, digest)

    def load_recordings(self) -> Sequence[Recording]:
        if isinstance(self.source, Path):
            return _load_cached(self.source, self.digest, **self.read_options)
        return self.source


@dataclass(frozen=True, eq=False)
class Run:
    """The arguments of one `train_and_test` call, which `evaluate` follows if `is_audited`."""

    method: Method
    data: DataHandle
    split: str
    seed: int
    is_audited: bool

    def compute_cache_key(self) -> str:
        """Hash the source code, data, rules and options on which the result depends."""
        method, rules = self.method, self.method.rules
        assert isinstance(rules, Program | None)
        thresholds = rules and find_thresholds(rules)
        parts = {
            "code": hash_source_code("."),
            "data": [self.data.digest, self.split],
            "rules": rules
            and [rules.text, rules.includes, rules.parameters, thresholds and thresholds.to_json()],
            "method": [_fingerprint_option(method.backbone), method.is_shuffled, method.scores_still_room],
            "options": [self.seed, _fingerprint_option(method.options)],
        }
        return make_cache_key(json.dumps(parts, sort_keys=True))


@dataclass(frozen=True)
class RunResult:
    """The result of one run.

    Attributes:
        scores: The method's `Scores`, as a dictionary.
        still_room_scores: The same for the still-room control, if this run scored it.
        notes: The messages of the warnings that the run emitted.
        audit: The audit, if `Run.is_audited`.
        is_cached: Whether the result was read from the cache.
    """

    scores: dict[str, Any]
    still_room_scores: dict[str, Any] | None
    notes: list[str]
    audit: Audit | None = None
    is_cached: bool = False


def execute_runs(runs: Sequence[Run], jobs: int | None, cluster: str | None) -> list[RunResult]:
    """Execute the runs, and cache each result on completion so that an interrupted comparison resumes."""
    tasks = [joblib.delayed(_execute_with_cache)(run, run.compute_cache_key()) for run in runs]
    with _create_worker_pool(jobs, cluster, len(tasks)) as parallel:
        results = list(track_progress(parallel(tasks), "Comparing", len(tasks)))
    if cached_count := sum(result.is_cached for result in results):
        emit_notice(f"{cached_count} of the {len(runs)} runs were loaded from the cache.")
    for note in dict.fromkeys(note for result in results for note in result.notes):
        emit_notice(note)
    return results


def execute_run(run: Run) -> RunResult:
    """Train and test as the `train` command does."""
    method = run.method
    with _RUN_LOCK, warnings.catch_warnings(record=True) as captured:
        warnings.simplefilter("always", Notice)
        recordings = run.data.load_recordings()
        if method.is_shuffled:
            recordings = shuffle_labels(recordings, run.seed)
        trial = train_and_test(
            method.rules, recordings, run.split, backbone=method.backbone, seed=run.seed, **method.options
        )
        leaking, still_room_scores = trial.scores.leaking, None
        if method.scores_still_room:
            control = train_still_channel_baseline(AuditContext(trial.model, trial.inference, run.seed))
            still_room_scores = control and asdict(score_inference(trial.model, control.inference))
        audit = (
            evaluate(trial.model, trial.test, include_seen=leaking, seed=run.seed) if run.is_audited else None
        )
    notices = [str(warning.message) for warning in captured]
    return RunResult(asdict(trial.scores), still_room_scores, notices, audit)


def _execute_with_cache(run: Run, key: str) -> RunResult:
    computed_results: list[RunResult] = []

    def compute_json() -> bytes:
        computed_results.append(execute_run(run))
        return json.dumps(asdict(computed_results[0])).encode()

    try:
        if run.is_audited:
            return execute_run(run)
        record = json.loads(load_or_compute_bytes("comparison", key, compute_json))
        return RunResult(**record | {"is_cached": not computed_results})
    except InputError as error:
        raise InputError(f"{run.method.name}, tested on {run.split}: {error}") from error


@lru_cache(maxsize=1)
def _load_cached(path: Path, digest: str, **read_options: Unpack[ReadOptions]) -> Sequence[Recording]:
    """Cache the recordings and their loaded signals for the worker's next run. `digest` is the cache key."""
    return load_recordings(path, **read_options)


@contextmanager
def _create_worker_pool(jobs: int | None, cluster: str | None, task_count: int) -> Iterator[joblib.Parallel]:
    options: dict[str, Any] = {"return_as": "generator", "batch_size": 1}
    if cluster is None:
        try:
            job_count = jobs or min(joblib.cpu_count(), MAX_AUTO_JOBS)
            yield joblib.Parallel(max(1, min(job_count, task_count)), **options)
        finally:
            _load_cached.cache_clear()
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("cluster requires Dask. Run: pip install 'neurosym-har[dask]'") from error
    try:
        client = Client(cluster)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot connect to a Dask scheduler at {cluster=}. Check the address.") from error
    with client, joblib.parallel_config(backend="dask", wait_for_workers_timeout=WORKER_TIMEOUT_S):
        try:
            joblib.effective_n_jobs(-1)  # Submits a task, which makes an adaptive cluster start a worker.
        except TimeoutError as error:
            raise InputError(
                f"The Dask scheduler at {cluster=} has no worker after {WORKER_TIMEOUT_S:g} s. "
                f"Start one with: dask worker {cluster}"
            ) from error
        yield joblib.Parallel(jobs or -1, **options)


def _get_source_digests(recording: Recording) -> dict[str, str]:
    return {stream: source.digest for stream, source in recording.sources.items()}


def _fingerprint_option(option: Any) -> Any:
    """Return an option's cache identity as JSON: a content hash for a file, or else its value."""
    if isinstance(option, Mapping):
        return {name: _fingerprint_option(value) for name, value in option.items()}
    if isinstance(option, list | tuple):
        return list(map(_fingerprint_option, option))
    if isinstance(option, str | os.PathLike) and Path(option).is_file():
        return hash_content(Path(option))
    if isinstance(option, type) and option.__module__.startswith("neurosym_har."):
        return repr(option)
    if isinstance(option, str | numbers.Number | None):
        return repr(option)
    # User code, a network or a model can change undetected, so its runs must never hit the cache.
    return uuid.uuid4().hex
