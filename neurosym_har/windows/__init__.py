"""Sliding windows over recordings: segmentation, labels, train/test splits and leakage detection."""
