"""Weighted nodes that stand for the distribution of an outcome."""
