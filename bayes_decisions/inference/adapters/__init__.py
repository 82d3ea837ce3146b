"""Bambi and BART models, rewritten as plain PyMC models."""
