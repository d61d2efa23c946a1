"""Throughput measurement on one thread, as the best of several interleaved rounds."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def measure_throughput(workloads: Mapping[str, Callable[[], int]], rounds: int = 5) -> dict[str, float]:
    """Return items per CPU second for each workload, a function that returns its item count."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    best_throughputs = dict.fromkeys(workloads, 0.0)
    for _ in range(rounds):
        for name, run_workload in workloads.items():
            start_s = time.process_time()
            item_count = run_workload()
            best_throughputs[name] = max(best_throughputs[name], item_count / (time.process_time() - start_s))
    torch.set_num_threads(thread_count)
    return best_throughputs


def print_throughput(title: str, throughputs: Mapping[str, float], unit: str = "windows") -> None:
    """Print each throughput, and the speed-up of the first workload over it."""
    print(f"\n{title}")
    reference_throughput = next(iter(throughputs.values()))
    for name, throughput in throughputs.items():
        print(f"  {name:34} {throughput:14,.1f} {unit}/s  {reference_throughput / throughput:9.2f}x")
