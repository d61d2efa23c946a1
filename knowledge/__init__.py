"""Skeletons, limbs, concepts and fitted thresholds, as data with their provenance."""
