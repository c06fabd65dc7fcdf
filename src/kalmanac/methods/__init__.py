"""The ways to estimate a state. Each is a `base.Method`, and takes the same model and timeline."""
