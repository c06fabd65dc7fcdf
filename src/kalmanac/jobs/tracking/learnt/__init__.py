"""The ready-made model of boxes and points, which learns its noise, its rates and what scores mean from the stream."""
