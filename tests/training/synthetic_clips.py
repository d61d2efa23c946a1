"""Synthetic CSI clips whose concepts are known: each concept is a sinusoid that is present or absent."""

import itertools

import numpy as np

import neurosym_har as nh
from neurosym_har.logic import parse_program

RATE_HZ = 20
FREQUENCIES_HZ = {"slow": 0.8, "middle": 1.8, "fast": 3.4}
# A movement has a 0 or 1 for each concept.
STILL, *MOVEMENTS = itertools.product((0, 1), repeat=len(FREQUENCIES_HZ))
ACTIVITY_NAMES = {STILL: "rest"} | {movement: "m" + "".join(map(str, movement)) for movement in MOVEMENTS}
UNTRAINED_MOVEMENT = (1, 0, 1)
TRAINED_MOVEMENTS = [movement for movement in MOVEMENTS if movement != UNTRAINED_MOVEMENT]


def make_program(movements, extra_rules=""):
    """Create rules that define one activity per movement."""
    lines = [f"nn({name}_net, [X], Y, [no, yes]) :: {name}(X, Y)." for name in FREQUENCIES_HZ]
    for movement in movements:
        goals = [
            f"{name}(X, {('no', 'yes')[bit]})" for name, bit in zip(FREQUENCIES_HZ, movement, strict=True)
        ]
        lines.append(f"activity(X, {ACTIVITY_NAMES[movement]}) :- {', '.join(goals)}.")
    return parse_program("\n".join([*lines, extra_rules, "intended(gaps)."]))


def make_clip(movement, seed, duration_s=12, moving_s=(4, 7), amplitude=1.0, is_labelled=True, **columns):
    """Create a still channel of 16 subcarriers, with the sinusoids of `movement` added during `moving_s`."""
    rng, times_s = np.random.default_rng(seed), np.arange(duration_s * RATE_HZ)[:, None] / RATE_HZ
    sinusoids = [
        np.sin(2 * np.pi * frequency_hz * times_s + rng.uniform(0, 6) + np.arange(16) / 3)
        for frequency_hz in FREQUENCIES_HZ.values()
    ]
    modulation = 0.1 * amplitude * rng.uniform(0.8, 1.25) * np.tensordot(movement, sinusoids, 1)
    is_moving = (moving_s[0] <= times_s) & (times_s < moving_s[1])
    values = 1 + modulation * is_moving + rng.normal(0, 0.01, modulation.shape)
    source = nh.Source.of(nh.Signal(values[..., None].astype(np.float32), RATE_HZ), f"clip {seed}")
    return nh.Recording({"csi": source}, ACTIVITY_NAMES[movement] if is_labelled else None, columns=columns)


def make_clips(movements, repetition_count, first_seed=0, **options):
    """Create `repetition_count` clips of each movement, with consecutive seeds. See `make_clip`."""
    seeded_movements = enumerate(movements * repetition_count, first_seed)
    return [make_clip(movement, seed, **options) for seed, movement in seeded_movements]
