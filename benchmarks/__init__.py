"""Time kalmanac beside its peers: `python -m benchmarks`."""
