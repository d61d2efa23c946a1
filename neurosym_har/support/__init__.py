"""Utilities shared by all stages: files, caching, names, settings, terminal output and exports."""
