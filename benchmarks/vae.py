"""Speed of the paper's VAE against a literal torch implementation, or its peak memory with `--memory`."""

import os
import resource
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.nn import functional

import neurosym_har as nh
from benchmarks.harness import measure_throughput, print_throughput
from neurosym_har.backbones.vae import DEFAULT_BATCH_SIZE, PaperVae
from neurosym_har.recordings import Recording, Signal, Source
from neurosym_har.support.settings import Settings

RATE_HZ, PACKET_COUNT, WINDOW_ROWS, SUBCARRIER_COUNT = 150.0, 12_000, 450, 2048


def make_random_csi(packet_count, antenna_count, seed=0):
    """Complex CSI of the paper's width. Neither speed nor memory depends on the values."""
    pairs = np.random.default_rng(seed).random(
        (packet_count, SUBCARRIER_COUNT, 2 * antenna_count), np.float32
    )
    return pairs.view(np.complex64)


def benchmark_vae(antenna_count):
    csi = make_random_csi(PACKET_COUNT, antenna_count)
    windows = nh.make_windows([Recording({"csi": Source.of(Signal(csi, RATE_HZ))})], 3.0, 1 / RATE_HZ)
    settings = Settings(fusion="early", epochs=1, device="cpu")
    vae = PaperVae(PaperVae.configure(windows, settings))
    network, rng = vae.networks[0], np.random.default_rng(0)
    # The reference gets precomputed amplitudes, whereas the toolkit starts from the complex values.
    amplitude = torch.from_numpy(np.abs(csi) / vae.config["peak"])

    def stack_windows(starts):
        return torch.stack([amplitude[start : start + WINDOW_ROWS] for start in starts]).permute(0, 3, 1, 2)

    @torch.no_grad()
    def encode_reference(starts):
        return network.encoder(stack_windows(starts))

    optimiser = torch.optim.Adam(network.parameters())

    def run_reference_step():
        batch = stack_windows(rng.choice(len(windows), DEFAULT_BATCH_SIZE))
        optimiser.zero_grad()
        # The decoder's activations take 12 GB for a whole batch, so accumulate micro-batch gradients.
        for part in batch.split(5):
            mean, log_variance = network.encoder(part).chunk(2, dim=1)
            logits = network.decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean))
            error = functional.binary_cross_entropy_with_logits(logits, part, reduction="sum")
            divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
            ((error + divergence) / DEFAULT_BATCH_SIZE).backward()
        optimiser.step()
        return DEFAULT_BATCH_SIZE

    def run_epoch(subset):
        vae.fit(subset, settings)
        return len(subset)

    size = f"{WINDOW_ROWS} x {SUBCARRIER_COUNT} x {antenna_count}"
    training = {
        "neurosym_har, every window": lambda: run_epoch(windows[:1000]),
        "neurosym_har, default stride": lambda: run_epoch(windows[::75]),
        "literal": run_reference_step,
    }
    throughputs = measure_throughput(training, rounds=2)
    print_throughput(f"Training at {size}", throughputs)
    _, default_stride_throughput, reference_throughput = throughputs.values()
    speed_up = default_stride_throughput / reference_throughput
    print(f"  at the default stride, against literal: {speed_up:.1f}x")
    # Training on noise collapses the latents, which would make the equality check trivial.
    network.initialise_weights(amplitude[:WINDOW_ROWS])
    sampled_starts = rng.choice(len(windows), 2 * DEFAULT_BATCH_SIZE).reshape(2, -1)
    encoding = {
        "neurosym_har": lambda: len(vae._encode_without_notice(windows)),
        "literal": lambda: sum(len(encode_reference(starts)) for starts in sampled_starts),
    }
    title = f"Encoding every window of {PACKET_COUNT:,} packets at {size}, without the cache"
    print_throughput(title, measure_throughput(encoding, 2))
    expected = encode_reference(sampled_starts[0])
    max_difference = (vae._encode_without_notice(windows)[sampled_starts[0]] - expected).abs().max()
    print(f"  latents differ by at most {max_difference:.1e}, and vary by {expected.std(dim=0).mean():.1e}")


def measure_peak_memory():
    """Train and encode on 12 files of the paper's size, which take 9.4 GB of temporary space."""
    with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, NEUROSYM_HAR_CACHE=directory):
        for index in range(12):
            path = Path(directory, "data", ("walk", "run", "wave")[index % 3], f"{index}.npy")
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, make_random_csi(PACKET_COUNT, 4, index))
        recordings = nh.read_recordings(Path(directory, "data"), rate_hz=RATE_HZ)
        model = nh.train("deepprobhar", recordings, "vae", preset="paper", pretrain_epochs=1, epochs=1)
        latents = model.backbone.encode(nh.make_windows(recordings, 3.0, 1 / RATE_HZ))
    peak_gb = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
    print(
        f"Trained with delayed fusion and encoded {len(latents):,} windows: at most {peak_gb:.2f} GB resident"
    )


def main():
    for antenna_count in 1, 4:
        benchmark_vae(antenna_count)


if __name__ == "__main__":
    measure_peak_memory() if "--memory" in sys.argv else main()
