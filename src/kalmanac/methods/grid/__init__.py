"""The histogram filter and smoother."""

from .method import Grid

__all__ = ["Grid"]
