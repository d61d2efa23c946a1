"""Speed of a pretraining step at the paper's input size, against a reference implementation."""

import copy
import math
from dataclasses import asdict

import torch
from torch.nn import functional

from benchmarks.harness import measure_throughput, print_throughput
from neurosym_har.backbones.maskfi import MaskFi
from neurosym_har.backbones.maskfi.presets import PRESETS


def compute_reference_loss(model, images, mask_indices):
    """Compute the loss with per-batch tokenization, explicit attention, and logits for every patch."""
    with torch.no_grad():
        tokens = {name: model.tokenizer[name].tokenize(image) for name, image in images.items()}
    encoder = model.encoder
    parts = [encoder.patches[name](image, mask_indices[name]) for name, image in images.items()]
    state = torch.cat(parts, 1)
    for block in encoder.blocks:
        normed = block.norm(state)
        projected = torch.cat([block.query(normed), block.key_value(normed)], 2)
        query, key, value = projected.unflatten(2, (3, block.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (query @ key.transpose(2, 3) / math.sqrt(key.shape[3])).softmax(3)
        state = state + block.mix((weights @ value).transpose(1, 2).flatten(2))
        state = state + block.mlp(state)
    losses = []
    for name, output in zip(
        images, encoder.norm(state).split([part.shape[1] for part in parts], 1), strict=True
    ):
        logits = encoder.patches[name].logits(output).flatten(0, 1)
        patch_losses = functional.cross_entropy(logits, tokens[name].flatten(), reduction="none")
        losses.append(patch_losses.view_as(tokens[name]).gather(1, mask_indices[name]))
    return torch.cat(losses, 1).mean()


def benchmark_step(batch_size, rounds):
    preset = PRESETS["paper"]
    torch.manual_seed(0)
    backbone = MaskFi({"sizes": asdict(preset), "antennas": [0, 1, 2], "streams": ["csi", "video"]})
    backbone.set_frozen(False)
    reference = copy.deepcopy(backbone)
    images = {"csi": torch.randn(batch_size, 1, 3 * 114, 10), "video": torch.randn(batch_size, 3, 224, 224)}
    mask_indices = backbone.encoder.sample_mask_indices(list(images), batch_size, torch.Generator())
    tokens = {name: backbone.tokenizer[name].tokenize(image) for name, image in images.items()}
    torch.testing.assert_close(
        backbone.encoder(images, mask_indices, tokens),
        compute_reference_loss(reference, images, mask_indices),
    )

    def make_step_workload(model, compute_loss, **options):
        optimiser = torch.optim.Adam(model.encoder.parameters(), preset.pretrain_rate, **options)

        def run_step():
            optimiser.zero_grad()
            compute_loss().backward()
            optimiser.step()
            return batch_size

        return run_step

    workloads = {
        "neurosym_har": make_step_workload(
            backbone, lambda: backbone.encoder(images, mask_indices, tokens), fused=True
        ),
        "reference implementation": make_step_workload(
            reference, lambda: compute_reference_loss(reference, images, mask_indices)
        ),
    }
    title = (
        f"MaskFi pretraining step in float32, batch {batch_size}, "
        f"{preset.depth} blocks of width {preset.width}"
    )
    print_throughput(title, measure_throughput(workloads, rounds), "frames")


def main():
    benchmark_step(16, rounds=5)
    benchmark_step(PRESETS["paper"].pretrain_batch, rounds=2)
