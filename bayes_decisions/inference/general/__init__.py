"""The general route: PyMC's own samplers, repeated under each draw, for what is not predicted row by row."""
