"""Downloads public data sets from their publishers and writes their manifests."""

import csv
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.readers import latents
from neurosym_har.readers.downloads import download_files
from neurosym_har.readers.latents import PAPER_ACTIVITIES, PAPER_RATE_HZ, PAPER_WINDOW_S
from neurosym_har.support.files import (
    KNOWLEDGE_DIRECTORY,
    MEGABYTE,
    StrPath,
    check_writable,
    write_atomically,
)
from neurosym_har.support.names import normalize_name
from neurosym_har.support.outputs import write_csv
from neurosym_har.support.progress import track_progress

_ACTIVITY_BY_LETTER = dict(zip("ABCDEFGHIJKL", PAPER_ACTIVITIES, strict=True))
# The seven of the twelve recorded activities that the paper evaluates.
_EVALUATED_ACTIVITIES = ("walk", "run", "jump", "wave", "clap", "wipe", "squat")
_PAPER_DURATION_S = 80
_WIAR_ACTIVITIES = (
    *("horizontal_wave", "high_wave", "two_hand_wave", "high_throw", "draw_x", "draw_tick", "toss_paper"),
    *("forward_kick", "side_kick", "bend", "clap", "walk", "phone_call", "drink", "sit_down", "squat"),
)
_S1_COLUMNS = {"subject": "A", "session": "S1", "rate_hz": PAPER_RATE_HZ}
# In the order of the codes in the file names. The table in the publisher's README contradicts the files.
_ESPFI_ACTIVITIES = ("run", "walk", "jump", "squat", "arm_wave", "turn", "fall")
# The files have no timestamps, so rate_hz is an assumption.
_ESPFI_ROWS = [
    {
        "csi": f"{'test' if person == 1 else 'train'}_amp/{activity}/3-{person}-{code}-{repetition}.mat",
        "activity": activity,
        "subject": f"p{person}",
        "repetition": repetition,
        "rate_hz": 100,
    }
    for person in range(1, 9)
    for code, activity in enumerate(_ESPFI_ACTIVITIES, 1)
    for repetition in range(1, 11)
]

# The rows of each manifest, by file name.
Manifests = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class DataSet:
    """A published data set.

    Attributes:
        prepare: Converts the downloaded files, given their directory and names, and returns the manifests.
        unverified_files: Files below `url` without a pinned checksum. The others are listed in
            knowledge/checksums.csv.
    """

    summary: str
    url: str
    citation: str
    licence: str
    prepare: Callable[[Path, list[str]], Manifests]
    unverified_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class FetchResult:
    """A downloaded data set.

    Attributes:
        manifests: The paths of the manifests, starting with the main one.
        citation: The publication to cite.
        licence: The publisher's licence terms.
        unverified: The names of the files that have no pinned checksum.
    """

    manifests: list[Path]
    citation: str
    licence: str
    unverified: list[str]


def fetch(name: str, output_directory: StrPath | None = None, mirror: str | None = None) -> FetchResult:
    """Download a published data set and write its manifests. Intact files and existing manifests are kept.

    Args:
        name: `keypoints`, `latents`, `csi`, `third-party-latents`, `wiar` or `espfi`.
        output_directory: The destination, by default `data/NAME`.
        mirror: A base URL that serves the same files as the publisher.

    Returns:
        The manifest paths, the citation and the licence.

    Raises:
        InputError: If `name` is unknown, `output_directory` is not writable, a download fails, or a file
            has the wrong checksum or content.
    """
    if (key := normalize_name(name).replace("_", "-")) not in DATA_SETS:
        raise InputError(f"Unknown data set {name}. {format_suggestion(name, DATA_SETS)}")
    data_set, directory = DATA_SETS[key], Path(output_directory or Path("data", key))
    check_writable(directory / "manifest.csv")
    checksums = {**dict.fromkeys(data_set.unverified_files), **read_pinned_checksums(key)}
    download_files(mirror or data_set.url, checksums, directory)
    manifests = {directory / file: rows for file, rows in data_set.prepare(directory, [*checksums]).items()}
    for path, rows in manifests.items():
        if not path.exists():  # The user may have edited an existing manifest.
            write_csv(pd.DataFrame(rows), path, "manifest of a download")
    return FetchResult(list(manifests), data_set.citation, data_set.licence, list(data_set.unverified_files))


def read_pinned_checksums(name: str) -> dict[str, str]:
    """Read the known SHA-256 checksums of a data set, by file name."""
    text = (KNOWLEDGE_DIRECTORY / "checksums.csv").read_text()
    return {file: checksum for data_set, file, checksum in csv.reader(text.splitlines()) if data_set == name}


def _extract_files(archive_path: Path, names: list[str]) -> list[Path]:
    """Extract files beside a zip archive, atomically, so that no partly written file is reused."""
    paths = [archive_path.with_name(name) for name in names]
    try:
        with zipfile.ZipFile(archive_path) as archive:
            entries = {Path(entry).name: entry for entry in archive.namelist()}
            for path in track_progress([path for path in paths if not path.exists()], "Extracting"):
                with write_atomically(path) as temporary_path, temporary_path.open("wb") as output:
                    shutil.copyfileobj(archive.open(entries[path.name]), output, MEGABYTE)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise InputError(f"{archive_path}: is not the expected ZIP. Delete it and fetch again.") from error
    return paths


def _make_paper_manifests(rows: list[dict[str, Any]], subset_name: str, full_name: str) -> Manifests:
    return {subset_name: [row for row in rows if row["activity"] in _EVALUATED_ACTIVITIES], full_name: rows}


def _save_latents(
    directory: Path, prefix: str, antennas: list[dict[str, np.ndarray]]
) -> Iterator[dict[str, Any]]:
    """Save each activity's latents as (window, antenna, feature), and yield its manifest row."""
    shapes = [{activity: values.shape for activity, values in antenna.items()} for antenna in antennas]
    if any(shape != shapes[0] for shape in shapes):
        raise InputError(f"{directory}: the antennas' files differ in shape. Delete them and fetch again.")
    for activity in antennas[0]:
        values = np.stack([antenna[activity] for antenna in antennas], axis=1)
        with write_atomically(directory / (file := f"{prefix}{activity}.npy")) as temporary_path:
            np.save(temporary_path, values.astype(np.float32))
        yield {"latents": file, "activity": activity, **_S1_COLUMNS, "window_s": PAPER_WINDOW_S}


def _prepare_keypoints(_: Path, files: list[str]) -> Manifests:
    rows = []
    for file in files:
        session, letter = Path(file).stem.split("_")[-2:]
        columns = {"subject": "B" if session == "S2" else "A", "session": session, "fps": 30}
        rows.append({"keypoints": file, "activity": _ACTIVITY_BY_LETTER[letter], **columns})
    return {"manifest.csv": rows, "s1.csv": [row for row in rows if row["session"] == "S1"]}


def _prepare_csi(directory: Path, files: list[str]) -> Manifests:
    paths = _extract_files(directory / files[0], [f"S1a_{letter}.mat" for letter in _ACTIVITY_BY_LETTER])
    columns = {**_S1_COLUMNS, "end_s": _PAPER_DURATION_S, "format": "csi:time,subcarrier,antenna"}
    rows = [{"csi": path.name, "activity": _ACTIVITY_BY_LETTER[path.stem[-1]], **columns} for path in paths]
    return _make_paper_manifests(rows, "manifest.csv", "all.csv")


def _prepare_latents(directory: Path, files: list[str]) -> Manifests:
    def read_by_activity(path: Path) -> dict[str, np.ndarray]:
        signal, spans = latents.read_labelled_latents(path, None, None)
        return {
            activity: signal.values[
                round(start_s * PAPER_RATE_HZ) : round((end_s - PAPER_WINDOW_S) * PAPER_RATE_HZ) + 1, 0
            ]
            for activity, start_s, end_s in spans
        }

    names = [f"s1a_{antenna}_ls2_12.pkl" for antenna in ("a0", "a1", "a2", "a3", "f")]
    *antennas, fused = map(read_by_activity, _extract_files(directory / files[0], names))
    return {
        **_make_paper_manifests([*_save_latents(directory, "", antennas)], "manifest.csv", "all.csv"),
        **_make_paper_manifests([*_save_latents(directory, "early/", [fused])], "early.csv", "early_all.csv"),
    }


def _prepare_third_party_latents(directory: Path, files: list[str]) -> Manifests:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    def read_by_activity(path: Path) -> dict[str, np.ndarray]:
        try:
            tensors = load_file(path)
            labels = tensors["labels"].ravel()
            keys = "latent_space", "log_variance"
            values = np.hstack([tensors[key].reshape(len(labels), 2) for key in keys])
        except (SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"{path}: is not the expected file. Delete it and fetch again.") from error
        return {activity: values[labels == label] for label, activity in enumerate(PAPER_ACTIVITIES[:5])}

    antennas = [read_by_activity(directory / file) for file in files]
    return {"manifest.csv": list(_save_latents(directory, "", antennas))}


def _prepare_wiar(_: Path, files: list[str]) -> Manifests:
    rows = []
    for file in files:
        person_id, activity_id, repetition = map(int, re.findall("[0-9]+", file))
        activity = _WIAR_ACTIVITIES[activity_id - 1]
        rows.append({"csi": file, "activity": activity, "subject": f"v{person_id}", "repetition": repetition})
    return {"manifest.csv": rows}


_GITHUB, _ZENODO = "https://raw.githubusercontent.com", "https://zenodo.org/records"
_RECORDINGS_CITATION = (
    'M. Cominelli, F. Gringoli and F. Restuccia, "Exposing the CSI: A Systematic Investigation of CSI-based '
    'Wi-Fi Sensing Capabilities and Limitations", PerCom 2023.'
)
DATA_SETS = {
    "keypoints": DataSet(
        "The DeepProbHAR paper's video keypoints: 7 activities in 4 scenarios.",
        f"{_GITHUB}/ansresearch/exposing-the-csi/743d15ea200827ed6cd377f1e42ed4b0d087523c/video_keypoints",
        _RECORDINGS_CITATION,
        "None stated.",
        _prepare_keypoints,
    ),
    "latents": DataSet(
        "The paper's VAE latents, for each antenna and for early fusion.",
        f"{_ZENODO}/11367112/files",
        '"Neuro-Symbolic Fusion of Wi-Fi Sensing Data for Passive Radar with Inter-Modal Knowledge '
        f'Transfer", Zenodo record 11367112. Recordings: {_RECORDINGS_CITATION}',
        "See the Zenodo record 11367112.",
        _prepare_latents,
        ("deepprobhar_data.zip",),
    ),
    "csi": DataSet(
        "The paper's raw CSI: 12 activities x 80 s, 2048 subcarriers x 4 antennas (11 GB).",
        f"{_ZENODO}/7732595/files",
        _RECORDINGS_CITATION,
        "See the Zenodo record 7732595.",
        _prepare_csi,
        ("S1.zip",),
    ),
    "third-party-latents": DataSet(
        "Another VAE's latents of the paper's recordings: 5 activities, 4 antennas.",
        f"{_GITHUB}/mnefzaoui/csi-vae/0ccddc57b71ceba065566bf7f262e6e94b1e0bcf/Latent_Space/latent_space_dataset_gaussian",
        f"github.com/mnefzaoui/csi-vae. Recordings: {_RECORDINGS_CITATION}",
        "MIT.",
        _prepare_third_party_latents,
        tuple(f"gaus_win450_ant{antenna}_seed42.safetensors" for antenna in range(4)),
    ),
    "wiar": DataSet(
        "Raw Intel 5300 captures: 3 people x 16 activities x 20 repetitions.",
        f"{_GITHUB}/linteresa/WiAR/906d4e79621c14fe03a1cd091328c8dd7722bb06/new",
        'Guo et al., "WiAR", Healthcom 2017. github.com/linteresa/WiAR',
        "None stated.",
        _prepare_wiar,
    ),
    "espfi": DataSet(
        "ESP32 amplitudes from ESP-Fi: 8 people x 7 activities x 10 repetitions (221 MB).",
        f"{_GITHUB}/AutoSmartGroup/ESP-Fi-HAR/c8bf6aa0d680fa02695c85a82b05e79b3ebb10c4/Model%20Code/Data",
        "ESP-Fi HAR, github.com/AutoSmartGroup/ESP-Fi-HAR",
        "CC BY 4.0.",
        lambda *_: {"manifest.csv": _ESPFI_ROWS},
        tuple(str(row["csi"]) for row in _ESPFI_ROWS),
    ),
}
