"""The one reading of a user's functions, and their moments, draws, densities and slopes inside a program."""
