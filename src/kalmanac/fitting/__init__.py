"""Maximum likelihood for a model's parameters."""
