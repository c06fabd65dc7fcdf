"""Readings, times and inputs as users give them, checked and laid on one timeline that every method reads."""
