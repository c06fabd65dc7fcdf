"""The particle filter and smoother."""
