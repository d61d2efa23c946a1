import torch
from torch import nn

from neurosym_har.backbones.maskfi.transformer import TransformerBlock
from tests.backbones.maskfi.helpers import (
    make_untrained_backbone,
)


def test_block_matches_torch_encoder_layer_at_query_indices():
    torch.manual_seed(0)
    block, layer = (
        TransformerBlock(16, 2),
        nn.TransformerEncoderLayer(16, 2, 64, 0, "gelu", batch_first=True, norm_first=True),
    )
    layer.self_attn.in_proj_weight.data = torch.cat([block.query.weight, block.key_value.weight])
    layer.self_attn.in_proj_bias.data = torch.cat([block.query.bias, torch.zeros(32)])
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.mix, block.mlp[1], block.mlp[3]
    state = torch.randn(3, 5, 16)
    assert torch.allclose(block(state, torch.tensor([[4, 1]] * 3)), layer(state)[:, [4, 1]], atol=1e-5)


def test_encoder_output_depends_only_on_unmasked_patches(paired_windows):
    encoder = make_untrained_backbone(paired_windows).encoder
    patches = {name: torch.randn(1, layer.patch_count, 960) for name, layer in encoder.patches.items()}
    mask_indices = {"csi": torch.tensor([[1]]), "keypoints": torch.tensor([[3]])}
    before = encoder.encode(patches, mask_indices)
    patches["csi"][:, 1] += 1
    patches["keypoints"][:, 3] += 1
    assert all(map(torch.equal, encoder.encode(patches, mask_indices).values(), before.values(), strict=True))
    patches["keypoints"][:, 0] += 1
    assert not torch.allclose(encoder.encode(patches, mask_indices)["csi"], before["csi"])
