"""A small compiler from NumPy functions to machine code. It knows nothing about filtering."""
