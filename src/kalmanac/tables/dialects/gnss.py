"""Receivers, phones, trackers and feeds."""

from .dialect import Dialect

GNSS: list[Dialect] = []
