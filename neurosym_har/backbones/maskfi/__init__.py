"""MaskFi: a transformer on Wi-Fi and camera patches, pretrained by masked prediction, followed by a GRU."""

from neurosym_har.backbones.maskfi.backbone import MaskFi

__all__ = ["MaskFi"]
