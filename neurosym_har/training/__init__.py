"""From rules and windows to a model."""
