"""A model as C for small devices."""
