"""Temporal segmentation with a hidden semi-Markov model (HSMM) whose constraints come from the rules."""
