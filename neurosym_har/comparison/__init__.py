"""Cross-validation of several methods over folds and seeds, with controls."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import pandas as pd

from neurosym_har.comparison.methods import (
    STILL_ROOM,
    Method,
    check_unique_names,
    combine_methods,
    make_controls,
    resolve_method,
)
from neurosym_har.comparison.result import Comparison
from neurosym_har.comparison.runs import DataHandle, Run, RunResult, execute_runs
from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.model.model import Rules
from neurosym_har.recordings import Recording
from neurosym_har.support.files import StrPath
from neurosym_har.support.names import make_natural_sort_key, normalize_name
from neurosym_har.support.settings import check_seed
from neurosym_har.windows.inputs import DATA_OPTION_NAMES, Data

__all__ = ["Comparison", "Method", "compare"]
_PLURAL_ARGUMENTS = {
    "seed": "seeds=[...]",
    "backbone": "backbones=[...]",
    "split": "splits=[...]",
    "test": "splits=[...]",
}


def compare(
    data: Data,
    rules: Rules | Sequence[Rules] = (),
    backbones: Any = None,
    *,
    by: str | None = None,
    splits: str | Sequence[str] = (),
    seeds: int | Sequence[int] = 3,
    methods: Sequence[Method] = (),
    controls: bool = True,
    audit: bool = False,
    output: StrPath | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    **options: Any,
) -> Comparison:
    """Train and test each rule file with each backbone, for every fold and seed.

    Args:
        data: Labelled data in any form that `train` accepts, except `Windows`.
        rules: A rule file, bundled program name or `Program`, or a list of them.
        backbones: A backbone as for `train`, or a list of them. By default that of `train`.
        by: A manifest column, for leave-one-group-out cross-validation over its values.
        splits: One split per fold, such as `"repetition=9,10"`, instead of `by`.
        seeds: A count N for the seeds 0 to N - 1, or a sequence of seeds.
        methods: Additional methods, each with its own name and options.
        controls: Whether to add the controls: no rules, shuffled rules and the still room (a classifier of
            the time-averaged channel).
        audit: Whether to audit every model. Audited runs are not cached, so they cannot be resumed.
        output: The output directory for the report, tables and figures. By default nothing is written.
        jobs: The number of parallel runs. By default one per core, up to four.
        cluster: The address of a Dask scheduler whose workers can read the data at the same path.
        options: Options of `train`, for every method. For arrays, `groups` becomes the column `group`.

    Returns:
        The score of every run, with summaries and paired differences.

    Raises:
        InputError: If an argument is invalid, two methods have the same name, `output` contains a file that
            would be overwritten, or a run rejects its data.
    """
    for name in options.keys() & _PLURAL_ARGUMENTS:
        raise InputError(f"compare() has no parameter {name}. Pass {_PLURAL_ARGUMENTS[name]} instead.")
    read_options = {name: options.pop(name, None) for name in DATA_OPTION_NAMES}
    user_methods = [*combine_methods(_as_list(rules), _as_list(backbones)), *methods]
    if not user_methods:
        raise InputError("rules and methods are both empty. Pass at least one rule file with --rules.")
    user_methods = [resolve_method(method, options) for method in user_methods]
    all_methods = user_methods + (make_controls(user_methods) if controls else [])
    check_unique_names(all_methods)
    seeds = list(dict.fromkeys(map(check_seed, seeds if isinstance(seeds, Iterable) else range(seeds))))
    if not seeds or (jobs is not None and jobs < 1):
        raise InputError(f"The seed count and jobs must be 1 or more; got {len(seeds)} seeds and {jobs=}.")
    if (by is None) == (not splits):
        raise InputError(f"Pass either --by, such as --by subject, or --split; got {by=} and {splits=}.")
    if output:
        Comparison.check_output_directory(output)
    shared_data = DataHandle.from_data(data, **read_options)
    folds = dict.fromkeys(_as_list(splits) if by is None else _list_folds(shared_data.load_recordings(), by))
    runs = []
    for method in all_methods:
        dataset = shared_data if method.data is None else DataHandle.from_data(method.data, **read_options)
        runs += [Run(method, dataset, fold, seed, audit) for fold, seed in product(folds, seeds)]
    comparison = _build_comparison(runs, execute_runs(runs, jobs, cluster), user_methods)
    if output:
        comparison.save(output)
    return comparison


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _list_folds(recordings: Sequence[Recording], by: str) -> list[str]:
    """Return one split for each value of the column `by` among the labelled recordings."""
    column = normalize_name(by)
    column_names = {name for recording in recordings for name in recording.columns}
    if column not in column_names:
        raise InputError(f"{by=} is not a manifest column. {format_suggestion(by, sorted(column_names))}")
    values = {
        normalize_name(recording.columns.get(column, "")) for recording in recordings if recording.activity
    }
    values.discard("")
    if len(values) < 2:
        raise InputError(f"{by=} needs at least 2 values among the labelled recordings; got {len(values)}.")
    return [f"{column}={value}" for value in sorted(values, key=make_natural_sort_key)]


def _build_comparison(
    runs: Sequence[Run], results: Sequence[RunResult], user_methods: Sequence[Method]
) -> Comparison:
    rows, still_room_rows, audits = [], [], {}
    for run, result in zip(runs, results, strict=True):
        fold_and_seed = {"fold": run.split, "seed": run.seed}
        rows.append({"method": run.method.name, **fold_and_seed, **result.scores})
        if result.still_room_scores:
            still_room_rows.append({"method": STILL_ROOM, **fold_and_seed, **result.still_room_scores})
        if result.audit:
            audits[run.method.name, run.split, run.seed] = result.audit
    method_names = tuple(method.name for method in user_methods)
    return Comparison(pd.DataFrame(rows + still_room_rows), method_names, audits)
