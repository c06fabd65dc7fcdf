"""The Kalman filter's family. `equations` has the mathematics, and `step` wraps gates and heavy tails round it."""
