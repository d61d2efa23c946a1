"""Validation, batching and resampling of CSI windows on the way to motion curves."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosym_har.backbones.base import select_antennas
from neurosym_har.backbones.motion.augmentation import augment_dynamic_component
from neurosym_har.backbones.motion.curves import (
    compute_motion_curves,
    extract_dynamic_component,
    has_stable_phase,
    resample_last_axis,
)
from neurosym_har.backbones.motion.filters import FILTER_BATCH_SIZE
from neurosym_har.errors import InputError, emit_notice
from neurosym_har.support.settings import Settings
from neurosym_har.windows.cutting import Windows, duration_to_rows, select_evenly_spaced

_DOPPLER_BANDS_HZ = (0.5, 1.0, 2.0, 3.5, 6.0, 11.0, 20.0, 36.0, 64.0)
# At 5 GHz the Doppler shifts of limbs are below half of this rate, so faster captures are downsampled.
_MAX_RATE_HZ = 150.0
# Adjacent subcarriers of a wideband capture are highly correlated, so they are subsampled.
_MAX_SUBCARRIER_COUNT, _MIN_COMPACT_SUBCARRIER_COUNT = 64, 16
# The other curve groups contain the same information.
_REDUNDANT_CURVES = ("doppler", "antenna_direction")
MIN_PACKET_COUNT = 8
_MAX_BATCH_ELEMENTS, _MAX_BLOCK_ROWS = 1 << 18, 1 << 13
# Amplitude is centred if each sign has this fraction of the values. A filter's undershoot has far less.
_MIN_CENTRED_SIGN_FRACTION = 0.2
# Centred amplitude is shifted by this multiple of its root mean square, which makes nearly all positive.
_OFFSET_RMS_RATIO = 4.0


def configure_preprocessing(windows: Windows, settings: Settings, is_compact: bool = False) -> dict[str, Any]:
    """Derive the JSON config of `read_curves` from the training windows.

    Args:
        windows: The training windows.
        settings: Selects the antennas and their fusion.
        is_compact: Whether to read every second subcarrier, and omit the curve groups that are redundant or
            depend on the person's exact position.
    """
    signals = [recording.signal("csi") for recording, _ in windows.group_by_recording()]
    antenna_count = min(signal.values.shape[2] for signal in signals)
    rate_hz = min(_MAX_RATE_HZ, *(signal.rate_hz for signal in signals))
    config = {
        **select_antennas(settings, antenna_count),
        "antenna_count": antenna_count,
        "subcarrier_counts": sorted({signal.values.shape[1] for signal in signals}),
        "rate_hz": rate_hz,
        "bands_hz": [hz for hz in _DOPPLER_BANDS_HZ if hz < 0.45 * rate_hz] or [rate_hz / 4],
        "phase": False,
    }
    if is_compact:
        subcarrier_count = min(config["subcarrier_counts"][0], _MAX_SUBCARRIER_COUNT)
        config["max_subcarriers"] = max(math.ceil(subcarrier_count / 2), _MIN_COMPACT_SUBCARRIER_COUNT)
    sample = windows[select_evenly_spaced(len(windows), 16)]
    config["offset"] = _estimate_offset(sample)
    if len(config["groups"][0]) > 1 and all(np.iscomplexobj(signal.values[:1]) for signal in signals):
        batches = _iterate_batches(sample, config | {"phase": True}, max_elements=1)
        config["phase"] = bool(np.mean([has_stable_phase(csi) for csi in batches]) > 0.5)
    encoder_curves = next(_iterate_curve_groups(windows[0], config))
    # The sign of an amplitude waveform changes when the person stands a fraction of a wavelength away.
    omitted = (*_REDUNDANT_CURVES, *([] if config["phase"] else ["shape"])) if is_compact else ()
    config["curves"] = [name for name in encoder_curves[0] if name not in omitted]
    config["curve_counts"] = [groups[name].shape[1] for groups in encoder_curves for name in config["curves"]]
    return config


def read_curves(windows: Windows, config: dict[str, Any], augment: bool = False) -> Iterator[Tensor]:
    """Yield the motion curves (window, curve, time) of consecutive batches of windows."""
    pending: list[Tensor] = []
    for encoder_curves in _iterate_curve_groups(windows, config, augment):
        pending.append(torch.cat([groups[name] for groups in encoder_curves for name in config["curves"]], 1))
        if sum(map(len, pending)) + len(pending[-1]) > FILTER_BATCH_SIZE:
            yield torch.cat(pending)
            pending = []
    if pending:
        yield torch.cat(pending)


def _iterate_curve_groups(
    windows: Windows, config: dict[str, Any], augment: bool = False
) -> Iterator[list[dict[str, Tensor]]]:
    """For each batch of windows, yield the named curve groups of each encoder's antennas."""
    for csi in _iterate_batches(windows, config):
        packet_count = csi.shape[-1]
        rate_hz = packet_count / windows.length_s
        length = round(packet_count * config["rate_hz"] / rate_hz)
        # Small rate differences are not corrected, since resampling would attenuate the highest band.
        length = length if length < 0.8 * packet_count else packet_count
        resampled_rate_hz, encoder_curves = rate_hz * length / packet_count, []
        for antennas in config["groups"]:
            dynamic = extract_dynamic_component(csi[:, antennas[0] : antennas[-1] + 1])
            dynamic = resample_last_axis(dynamic, length)
            dynamic = augment_dynamic_component(dynamic) if augment else dynamic
            encoder_curves.append(compute_motion_curves(dynamic, resampled_rate_hz, config["bands_hz"]))
        yield encoder_curves


def _iterate_batches(
    windows: Windows, config: dict[str, Any], max_elements: int = _MAX_BATCH_ELEMENTS
) -> Iterator[Tensor]:
    """Stack consecutive windows of equal shape into batches (window, antenna, subcarrier, packet)."""
    batch: list[np.ndarray] = []
    for csi in _iterate_windows(windows, config):
        if batch and (csi.shape != batch[0].shape or len(batch) * csi.size >= max_elements):
            yield _stack_normalised(batch)
            batch = []
        batch.append(csi)
    if batch:
        yield _stack_normalised(batch)


def _stack_normalised(batch: list[np.ndarray]) -> Tensor:
    """Stack windows and divide each by its peak, so that squares neither overflow nor underflow."""
    csi = torch.from_numpy(np.stack(batch))
    values = (torch.view_as_real(csi) if csi.is_complex() else csi).flatten(1)
    peaks = values.amax(1, keepdim=True).maximum(-values.amin(1, keepdim=True))
    values /= peaks.where(peaks > 0, 1)
    return csi.to(torch.complex64 if csi.is_complex() else torch.float32)


def _iterate_windows(windows: Windows, config: dict[str, Any]) -> Iterator[np.ndarray]:
    """Yield each window's CSI (antenna, subcarrier, packet). Overlapping windows are read as one block."""
    for indices in np.split(np.arange(len(windows)), np.flatnonzero(np.diff(windows.recording_indices)) + 1):
        if not len(indices):
            continue
        rate_hz = windows.recordings[windows.recording_indices[indices[0]]].signal("csi").rate_hz
        row_count = duration_to_rows(windows.length_s, rate_hz)
        start_rows = windows.get_start_rows("csi", indices)
        steps, block_indices = np.diff(start_rows), start_rows // _MAX_BLOCK_ROWS
        is_new_block = np.diff(block_indices) != 0
        is_boundary = (steps < 0) | (steps > row_count) | is_new_block | (start_rows[:-1] < 0)
        for block in np.split(np.arange(len(indices)), np.flatnonzero(is_boundary) + 1):
            offsets = start_rows[block] - start_rows[block[0]]
            span = replace(windows[indices[block[0]]], length_s=(offsets[-1] + row_count) / rate_hz)
            csi = _read_block(span, row_count, config)
            yield from (csi[..., offset : offset + row_count] for offset in offsets.tolist())


def _read_block(span: Windows, window_rows: int, config: dict[str, Any]) -> np.ndarray:
    """Return the validated CSI (antenna, subcarrier, packet) of the single window in `span`."""
    source = span.recordings[span.recording_indices[0]].get_source("csi")
    csi = span.view(0, "csi")
    if mismatch := _describe_mismatch(csi[:window_rows], source.signal.rate_hz, config):
        raise InputError(f"{source.path}: {mismatch}")
    if csi.shape[2] > (antenna_count := config["antenna_count"]):
        emit_notice(
            f"Some captures have {csi.shape[2]} antennas or streams. "
            f"The model reads the first {antenna_count}."
        )
    subcarrier_step = math.ceil(csi.shape[1] / config.get("max_subcarriers", _MAX_SUBCARRIER_COUNT))
    csi = np.ascontiguousarray(csi[:, ::subcarrier_step, :antenna_count].T, np.result_type(csi, np.float32))
    if not np.isfinite(csi).all():
        raise InputError(f"{source.path}: contains NaN or infinite values. Remove those packets.")
    return csi if config["phase"] else np.abs(csi + config.get("offset", 0))


def _is_centred(csi: np.ndarray) -> bool:
    """Return whether `csi` is real and has both signs, as amplitude has after its mean is subtracted."""
    if np.iscomplexobj(csi):
        return False
    return bool(min((csi < 0).sum(), (csi > 0).sum()) > _MIN_CENTRED_SIGN_FRACTION * csi.size)


def _estimate_offset(windows: Windows) -> float:
    """Return the constant that replaces the mean of centred amplitude, or 0 for any other CSI."""
    values = np.concatenate([windows.view(index, "csi").ravel() for index in range(len(windows))])
    return (
        _OFFSET_RMS_RATIO * math.sqrt(np.square(values, dtype=float).mean()) if _is_centred(values) else 0.0
    )


def _describe_mismatch(csi: np.ndarray, rate_hz: float, config: dict[str, Any]) -> str | None:
    """Return an error message if `csi` (packet, subcarrier, antenna) is incompatible with `config`."""
    advice = "Use captures like the training data, or train a model on these."
    # A second spatial stream repeats the antennas, and the first stream is equivalent to a normal capture.
    if csi.shape[2] % config["antenna_count"] or csi.shape[1] not in config["subcarrier_counts"]:
        return (
            f"has {csi.shape[1]} subcarriers and {csi.shape[2]} antennas, and the model takes "
            f"{' or '.join(map(str, config['subcarrier_counts']))} and {config['antenna_count']}. {advice}"
        )
    if config["phase"] and not np.iscomplexobj(csi):
        return f"contains amplitude alone, and the model also needs the phase between antennas. {advice}"
    if config.get("offset") == 0 and _is_centred(csi):
        return f"contains centred amplitude, such as z-scores, and the training data did not. {advice}"
    if config.get("offset") and (np.iscomplexobj(csi) or (csi.size and csi.mean() > config["offset"])):
        return f"is not centred, and the model was trained on centred amplitude, such as z-scores. {advice}"
    if rate_hz < (min_rate_hz := 2 * config["bands_hz"][-1]):
        return (
            f"has {rate_hz:.3g} packets per second, too few for a model that was trained at "
            f"{config['rate_hz']:.3g} and needs at least {min_rate_hz:.3g}. {advice}"
        )
    if len(csi) < MIN_PACKET_COUNT:
        return (
            f"a window has {len(csi)} packets, and the minimum is {MIN_PACKET_COUNT}. "
            f"Use --window {MIN_PACKET_COUNT / rate_hz:.2g} or longer."
        )
    return None
