"""Correcting for other class shares, and estimating them."""
