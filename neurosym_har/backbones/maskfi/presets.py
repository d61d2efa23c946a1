"""The hyperparameter presets of MaskFi."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    """Architecture and optimiser settings, with the `paper` preset as defaults. Model files store the fields.

    Attributes:
        filters: The number of motion filters per curve group and dilation. With None the inputs are images,
            which the fields from `subcarriers` to `image_pool` describe.
        hops, frame_hops: The lengths of a window and of a frame in hops. A frame starts at every hop where
            it fits in the window.
        subcarriers, packets: The size of one antenna's CSI image. A patch spans all packets.
        patch_subcarriers: The number of subcarriers per CSI patch.
        motion_scale: If set, the scale of the asinh function that amplifies log-amplitude changes within a
            frame. The `small` preset of format version 1 uses it.
        image_px, patch_px: The side lengths of a camera image and of its patches.
        image_pool: Patch outputs are average-pooled to this many cells per side of the image.
        codebook: The number of tokens.
        camera_codebook: If set, the number of camera tokens instead of `codebook`.
        tokenizer_width, tokenizer_steps: A discrete VAE's hidden channels and maximum training steps.
        width, depth, heads: The transformer's embedding size, block count and attention head count.
        alone_share: For frames with both streams, the fraction of steps in which only one stream is visible.
        cross_modal: Whether an invisible stream is fully masked instead of omitted, which trains the
            transformer to predict camera tokens from Wi-Fi alone.
        joint: Whether the streams of a frame are also encoded together after pretraining. With separate
            encoding, poor data in one stream cannot degrade the features of the other.
        gru_width: The GRU's hidden size, which is also the backbone's feature count.
        pretrain_epochs, tune_epochs: The minimum numbers of pretraining and fine-tuning epochs.
        pretrain_steps, tune_steps: Epochs are added until these step counts are reached, up to 40 epochs of
            pretraining.
        pretrain_batch, tune_batch: The batch sizes, in frames and in windows.
        pretrain_rate, tune_rate: The peak learning rates.
        centre_weight: The weight of the centre loss during fine-tuning.
        cnn_width: The number of channels of the CNN that reads whole windows where Wi-Fi is the only stream.
            None means no CNN. It requires `filters` and `centre_weight`.
    """

    filters: int | None = None
    hops: int = 8
    frame_hops: int = 1
    subcarriers: int = 114
    packets: int = 10
    patch_subcarriers: int = 6
    motion_scale: float | None = None
    image_px: int = 224
    patch_px: int = 16
    image_pool: int = 2
    codebook: int = 8192
    camera_codebook: int | None = None
    tokenizer_width: int = 512
    tokenizer_steps: int = 5000
    width: int = 256
    depth: int = 4
    heads: int = 4
    alone_share: float = 0.3
    cross_modal: bool = False
    joint: bool = True
    gru_width: int = 256
    pretrain_epochs: int = 80
    pretrain_steps: int | None = None
    pretrain_batch: int = 128
    pretrain_rate: float = 5e-4
    tune_epochs: int = 10
    tune_steps: int | None = None
    tune_batch: int = 32
    tune_rate: float = 4e-4
    centre_weight: float = 0.0
    cnn_width: int | None = None

    def get_codebook_size(self, stream: str) -> int:
        return self.codebook if stream == "csi" else self.camera_codebook or self.codebook

    def get_patch_shape(self, stream: str) -> tuple[int, int]:
        return (self.patch_subcarriers, self.packets) if stream == "csi" else (self.patch_px, self.patch_px)


PRESETS = {
    "small": Preset(
        filters=64,
        hops=6,
        frame_hops=4,
        image_px=32,
        codebook=128,
        # A small codebook separates movements. A large one would separate people, and Wi-Fi would learn that.
        camera_codebook=16,
        width=192,
        depth=1,
        alone_share=0.8,
        cross_modal=True,
        joint=False,
        gru_width=128,
        pretrain_epochs=4,
        pretrain_steps=600,
        pretrain_batch=64,
        pretrain_rate=1e-3,
        tune_steps=400,
        tune_batch=64,
        tune_rate=1e-2,
        centre_weight=30.0,
        cnn_width=96,
    ),
    "paper": Preset(),
}
