"""Simulated captures with known activities, and helpers that drive a monitor."""

import time

import numpy as np

from tests.readers.capture_files import encode_esp32_packet

RATE_HZ = 50
RULES = """
:- consult(time).
nn(net, [X], Y, [yes, no]) :: fast(X, Y).
activity(X, fall) :- fast(X, yes).
activity(X, walk) :- fast(X, no).
alarm(X) :- activity(X, fall), next_window(X, Y), idle(Y).
"""
_ANGULAR_FREQUENCIES = {"idle": 0, "walk": 12, "fall": 40}
FIRST_SENDER, SECOND_SENDER = "02:a0:b0:c0:d0:e1", "02:a0:b0:c0:d0:ff"


def simulate_scene(*scene, seed=0):
    """Return CSI (time, 64, 1) for a sequence of (activity, duration_s)."""
    frequencies = np.concatenate([[_ANGULAR_FREQUENCIES[name]] * round(s * RATE_HZ) for name, s in scene])
    modulation = 25 * np.sin(frequencies * np.arange(len(frequencies)) / RATE_HZ)
    values = 60 + modulation[:, None] * np.cos(np.arange(64) / 5)
    values += np.random.default_rng(seed).normal(0, 1, values.shape)
    values[:, [0, *range(28, 36)]] = 0
    return np.rint(values).astype(np.complex64)[..., None]


def encode_scene(*scene, start_s=0, sender=FIRST_SENDER):
    """Return the ESP32 log of a scene."""
    return b"".join(
        encode_esp32_packet(packet, round((start_s + index / RATE_HZ) * 1e6), sender)
        for index, packet in enumerate(simulate_scene(*scene))
    )


def split_bytes(data, chunk_size):
    return [data[offset : offset + chunk_size] for offset in range(0, len(data), chunk_size)]


def summarise_messages(messages):
    return [" ".join(filter(None, [message.type, message.activity, message.goal])) for message in messages]


def wait_until(is_satisfied, poll=lambda: time.sleep(0.02), timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not is_satisfied():
        assert time.monotonic() < deadline_s, "the condition was not met in time"
        poll()


def read_until(monitor, chunks, message_type):
    """Feed `monitor` from `chunks` until it reports `message_type`, and return all its messages."""
    messages = []

    def feed_chunk():
        monitor.live.feed(next(chunks))
        messages.extend(monitor.collect_messages())

    wait_until(lambda: any(message.type == message_type for message in messages), feed_chunk)
    return messages
