"""Lists directories and path patterns as manifest rows."""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from neurosym_har.errors import InputError, emit_notice, format_count, format_short_list
from neurosym_har.readers import mmfi
from neurosym_har.readers.formats import IMAGE_SUFFIXES
from neurosym_har.readers.latents import PICKLE_SUFFIXES
from neurosym_har.readers.tables import TABLE_SUFFIXES
from neurosym_har.recordings import STREAMS, Stream
from neurosym_har.support.names import make_natural_sort_key, normalize_name

# A row's location for error messages, and its cells: a Path per stream, floats in numeric columns, else text.
ManifestRow = tuple[str, dict[str, Any]]
StreamDetector = Callable[[Path], Stream]

ARRAY_SUFFIXES = (".npy", ".npz", ".mat", *TABLE_SUFFIXES)
_STREAM_BY_SUFFIX: dict[str, Stream] = {
    ".json": "keypoints",
    **dict.fromkeys(PICKLE_SUFFIXES, "latents"),
    **dict.fromkeys((".mp4", ".avi", ".mov", ".mkv", ".webm"), "video"),
}
_IGNORED_NAME_PATTERN = re.compile(
    r"(?i)\..*|thumbs\.db|desktop\.ini|__macosx|__pycache__|(readme|licen[cs]e)(\..*)?"
    r"|.*\.(md|pdf|html|py|ipynb|m|sh|zip|pl|nhar)"
)
_SPLIT_PATTERN = re.compile(r"(?:^|_)[xy]?(train|test|val)(?:ing|id|idation)?(?:set|data|x|y)?(?:_|$)")
# Parts of a split's name that say nothing about its content, as in train_data_1.
_GENERIC_WORD_PATTERN = re.compile(r"(?<![a-z])(?:x|data|set|dataset|csi|amp|features|split)(?![a-z])|[\d_]")
_DIGIT_BOUNDARY = r"(?:(?<=\D)(?=\d)|(?<=\d)(?=\D))"
_FIELD_PATTERN = re.compile(r"\{([^{}=!/]*)(?:(!?=)([^{}/]*))?\}")


def list_entries(directory: Path) -> list[Path]:
    """List a directory in natural order, without hidden and non-data files. A file has no entries."""
    names = [entry.name for entry in directory.iterdir()] if directory.is_dir() else []
    data_names = [name for name in names if not _IGNORED_NAME_PATTERN.fullmatch(name)]
    return [directory / name for name in sorted(data_names, key=make_natural_sort_key)]


def detect_stream(file: Path, default: Stream, has_format: bool) -> Stream:
    """Detect the stream of a file or frame directory. With `has_format`, an array of any shape is CSI."""
    suffix = file.suffix.lower()
    if suffix in _STREAM_BY_SUFFIX:
        return _STREAM_BY_SUFFIX[suffix]
    entries = list_entries(file)
    if entries and not _drop_images(entries):
        return "video"
    if default == "csi" and not has_format and (entries or suffix in ARRAY_SUFFIXES):
        from neurosym_har.readers.csi import detect_array_format
        from neurosym_har.readers.keypoints import is_keypoints

        if (entries or detect_array_format(file)) and is_keypoints(file):
            return "keypoints"
    return default


def find_split_directories(directory: Path) -> dict[Path, str]:
    """Map subdirectories such as train/ and test/ to their value of the `split` column."""
    subdirectories = [entry for entry in _list_subdirectories(directory) if list_entries(entry)]
    if splits := _find_splits(subdirectories):
        _report_unread_files(directory, splits, f"the splits {format_short_list(e.name for e in splits)}")
    return splits


def list_directory_rows(path: Path, detector: StreamDetector) -> list[ManifestRow]:
    """List a directory of `activity/file`, of files, or of clip arrays with label files; or a single file."""
    entries = list_entries(path)
    if path.is_dir() and not any(entry.is_file() or any(entry.glob("*")) for entry in entries):
        raise InputError(f"{path}: is empty. Expected a manifest.csv, or files arranged as activity/file.")
    # A single image is a plot or a photo, not a recording.
    activities = {file: entry.name for entry in entries for file in _drop_images(list_entries(entry))}
    files = [file for file in [*entries, *activities] if file.is_file()]
    if label_files := _find_label_files(files):
        _report_unread_files(path, [*label_files, *label_files.values()], "the labelled arrays")
        return _make_file_rows(list(label_files), lambda _: "csi")
    if not entries:
        return _make_file_rows([path], detector)
    top_entries = [entry for entry in entries if entry.is_file() or (not activities and list_entries(entry))]
    if not activities or _is_top_level_data(_drop_images(top_entries), activities):
        _report_unread_files(path, top_entries, "the files directly in it")
        is_single_recording = _is_frame_directory(path, top_entries)
        return _make_file_rows([path] if is_single_recording else _drop_images(top_entries), detector)
    _report_unread_files(path, activities, "its subdirectories as activities")
    rows = []
    for file, activity in activities.items():
        stream = detector(file)
        if stream == "csi" and file.is_dir() and not mmfi.find_frame_reader(stream, file):
            raise InputError(
                f"{file}: is a directory, and {path} must hold its captures as activity/file. For any other "
                f"layout, pass a pattern such as '{path}/{{subject}}/{{activity}}/*', or list them in a "
                "manifest."
            )
        rows.append((str(file), {stream: file, "activity": activity}))
    return rows


def is_pattern(path: Path) -> bool:
    return bool(_FIELD_PATTERN.search(str(path)) or "*" in str(path)) and not path.exists()


def list_pattern_rows(pattern: Path, detector: StreamDetector) -> list[ManifestRow]:
    """List the files that match a pattern such as `lab/{subject}_{activity}.dat`, with a column per field.

    The search is recursive if `**` follows the literal prefix, or if nothing matches directly below it.
    """
    prefix_length = next(index for index, part in enumerate(pattern.parts) if "{" in part or "*" in part)
    root, is_recursive = Path(*pattern.parts[:prefix_length]), pattern.parts[prefix_length] == "**"
    parts = [part.replace("*", "{}") for part in pattern.parts[prefix_length + is_recursive :]] or ["{}"]
    field_matches = _FIELD_PATTERN.findall("/".join(parts))
    fields = [(normalize_name(name), *condition) for name, *condition in field_matches]
    if streams := [name for name, _, _ in fields if name in STREAMS]:
        raise InputError(f"{pattern}: the column {streams[0]} is reserved for file paths. Rename that field.")
    regex = re.compile("/".join(map(_translate_to_regex, parts)), re.IGNORECASE)
    for bases in ([root], _walk_directories(root))[is_recursive:]:
        matches = {
            file: regex.fullmatch(name) for base in bases for name, file in _iter_at_depth(base, len(parts))
        }
        if any(matches.values()):
            break
    else:
        example = f" An existing path is {min(matches, key=Path.is_dir)}." if matches else ""
        raise InputError(f"{pattern}: no file matches this pattern.{example} Quote it, and check it.")
    _report_unmatched_files(pattern, root, matches)
    cells_by_file = {
        file: cells
        for file, match in matches.items()
        if match and (cells := _extract_field_values(fields, match.groups())) is not None
    }
    _add_split_cells(root, cells_by_file)
    rows: list[ManifestRow] = [
        (str(file), {detector(file): file, **cells}) for file, cells in cells_by_file.items()
    ]
    if not rows:
        raise InputError(f"{pattern}: the field filters exclude every file. Check their spelling.")
    return rows


def _list_subdirectories(directory: Path) -> list[Path]:
    return [entry for entry in list_entries(directory) if entry.is_dir()]


def _list_unread_files(directory: Path, read_paths: Collection[Path]) -> list[Path]:
    """List the data files at any depth of `directory` that are neither in `read_paths` nor below one."""
    excluded_paths, files = {path.resolve() for path in read_paths}, []
    for parent, directory_names, file_names in directory.walk():
        for names in directory_names, file_names:  # Editing `directory_names` in place prunes the walk.
            names[:] = [
                name
                for name in names
                if (parent / name).resolve() not in excluded_paths
                and not _IGNORED_NAME_PATTERN.fullmatch(name)
            ]
        files += [parent / name for name in file_names]
    return sorted(_drop_images(files), key=lambda file: make_natural_sort_key(str(file)))


def _report_unread_files(directory: Path, read_paths: Collection[Path], description: str) -> None:
    if files := _list_unread_files(directory, read_paths):
        emit_notice(
            f"{directory}: reads {description}, and ignores {format_count(len(files), 'other file')}: "
            f"{format_short_list(file.relative_to(directory) for file in files)}. To select other files, "
            "pass a pattern or a manifest."
        )


def _report_unmatched_files(pattern: Path, root: Path, matches: dict[Path, re.Match[str] | None]) -> None:
    """Report the entries below `root` that have the suffix of a matching entry, but do not match."""
    matched = [file for file, match in matches.items() if match]
    suffixes = {file.suffix.lower() for file in matched}
    candidates = [*(file for file, match in matches.items() if not match), *_list_unread_files(root, matched)]
    if unmatched := [file for file in dict.fromkeys(candidates) if file.suffix.lower() in suffixes]:
        count = format_count(len(unmatched), "non-matching file")
        emit_notice(f"{pattern}: ignores {count}: {format_short_list(unmatched)}.")


def _is_top_level_data(top_files: list[Path], activities: dict[Path, str]) -> bool:
    """Whether a directory's recordings are its own files, and not those in its subdirectories."""
    suffixes = {file.suffix.lower() for file in activities}
    similar_count = sum(file.suffix.lower() in suffixes for file in top_files)
    if len(set(activities.values())) == 1:  # Activity labels need at least two subdirectories.
        return similar_count > 0 or len(top_files) > len(activities)
    return similar_count > len(activities)


def _match_split_names(paths: list[Path]) -> dict[Path, str]:
    """Map paths to `train` or `test` by name. Validation data is the test split only if there is no other."""
    names = {path: match[1] for path in paths if (match := _SPLIT_PATTERN.search(normalize_name(path.stem)))}
    test_name = "test" if "test" in names.values() else "val"
    if not {"train", test_name} <= set(names.values()):
        return {}
    return {path: "test" if name == test_name else "train" for path, name in names.items()}


def _find_splits(paths: list[Path]) -> dict[Path, str]:
    """Like `_match_split_names`, but exclude names that may be activities, such as `chair_test`."""
    splits = _match_split_names(paths)
    if all(map(_has_labelled_layout, splits)):
        return splits
    qualifiers: dict[str, set[str]] = {"train": set(), "test": set()}
    for path, split in splits.items():
        remainder = _SPLIT_PATTERN.sub("_", normalize_name(path.stem))
        qualifiers[split].add(_GENERIC_WORD_PATTERN.sub("", remainder))
    shared_qualifiers = qualifiers["train"] & qualifiers["test"]
    return splits if "" in shared_qualifiers or (shared_qualifiers and len(splits) == len(paths)) else {}


def _has_labelled_layout(directory: Path) -> bool:
    """Whether a directory has a manifest, label files or activity subdirectories."""
    entries = list_entries(directory)
    return (
        any(entry.name.casefold() == "manifest.csv" for entry in entries)
        or any(entry.is_dir() and not _is_frame_directory(entry, list_entries(entry)) for entry in entries)
        or bool(_find_label_files([entry for entry in entries if entry.is_file()]))
    )


def _add_split_cells(root: Path, cells_by_file: dict[Path, dict[str, str]]) -> None:
    """Set `split` from the subdirectories of `root`, unless the pattern reads their names as activities."""
    splits = _match_split_names(_list_subdirectories(root))
    parents = {file: root / file.relative_to(root).parts[0] for file in cells_by_file}
    for file, cells in cells_by_file.items():
        activity = cells.get("activity", "")
        if activity in parents[file].name and _SPLIT_PATTERN.search(normalize_name(activity)):
            return
    for file, cells in cells_by_file.items():
        if parents[file] in splits:
            cells["split"] = splits[parents[file]]


def _make_file_rows(files: list[Path], detector: StreamDetector) -> list[ManifestRow]:
    """Make a row per file, with a `split` column for names such as train.npz and test.npz."""
    splits = _find_splits(files)
    return [
        (str(file), {detector(file): file} | ({"split": splits[file]} if file in splits else {}))
        for file in files
    ]


def _drop_images(files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]


def _find_label_files(files: list[Path]) -> dict[Path, Path]:
    """Map each array file that has a label file to it, as `X_train` to `y_train`."""
    if not (array_files := [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES]):
        return {}
    from neurosym_har.readers.csi.labels import find_label_file

    return {file: label_file for file in array_files if (label_file := find_label_file(file))}


def _is_frame_directory(directory: Path, entries: list[Path]) -> bool:
    suffixes = {entry.suffix.lower() for entry in entries}
    if suffixes == {".txt"}:
        from neurosym_har.readers.keypoints import is_keypoints

        return is_keypoints(directory)
    return suffixes <= {".json", *IMAGE_SUFFIXES} or bool(mmfi.find_frame_reader("csi", directory))


def _translate_to_regex(component: str) -> str:
    """Translate one path component of a pattern to a regular expression with a group per field.

    Only `{activity}` may contain the delimiters that separate the component's fields. Adjacent fields are
    split at the boundary between a digit and a non-digit.
    """
    texts = _FIELD_PATTERN.sub("\0", component).split("\0")
    names = [normalize_name(match[1]) for match in _FIELD_PATTERN.finditer(component)]
    delimiters = re.escape("".join(re.findall(r"[\W_]", "".join(texts[1:-1]))))
    groups = [
        "([^/]+?)" if name == "activity" else f"([^/{delimiters}]{'+' if name else '*'}?)" for name in names
    ]
    literals = [re.escape(text) for text in texts]
    literals[1:-1] = [literal or _DIGIT_BOUNDARY for literal in literals[1:-1]]
    return "".join(literal + group for literal, group in zip(literals, [*groups, ""], strict=True))


def _extract_field_values(fields: list[tuple[str, ...]], values: tuple[str, ...]) -> dict[str, str] | None:
    """Map field names to values, or return None if a filter such as `{activity!=sitting}` excludes them."""
    cells: dict[str, str] = {}
    for (name, operator, operands), value in zip(fields, values, strict=True):
        is_listed = normalize_name(value) in map(normalize_name, operands.split(","))
        if operator and is_listed != (operator == "="):
            return None
        if name:
            cells.setdefault(name, value)
    return cells


def _iter_at_depth(directory: Path, depth: int) -> Iterator[tuple[str, Path]]:
    """Yield (relative path, path) for the entries exactly `depth` levels below `directory`."""
    for entry in list_entries(directory):
        if depth == 1:
            yield entry.name, entry
        else:
            yield from ((f"{entry.name}/{name}", file) for name, file in _iter_at_depth(entry, depth - 1))


def _walk_directories(directory: Path) -> Iterator[Path]:
    yield directory
    for subdirectory in _list_subdirectories(directory):
        if not subdirectory.is_symlink():
            yield from _walk_directories(subdirectory)
