"""A trained model: its concept networks, its file format, and inference."""
