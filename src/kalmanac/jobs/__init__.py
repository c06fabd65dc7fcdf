"""Ready-made jobs, written on the public API. They know nothing of files."""
