"""Weighted means and resampling, along the last axis of plain arrays."""

import numpy as np

#: Relative error allowed for float64 arithmetic, when two means are compared.
ROUNDING = 16 * float(np.finfo(float).eps)


def normalise(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 along the last axis."""
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def average(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The mean along the last axis, under weights that sum to 1 along it."""
    if weights is None or values.shape[-1] == 1:
        return values.mean(axis=-1)
    return (values * weights).sum(axis=-1)


def resample(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Equally weighted values along the last axis, by systematic resampling at the strata's midpoints."""
    if weights is None:
        return values
    size = weights.shape[-1]
    ends = np.ceil(np.cumsum(weights, axis=-1) * size - 0.5).clip(0, size).astype(np.intp)
    ends[..., -1] = size
    copies = np.diff(ends, axis=-1, prepend=0)
    picks = np.repeat(np.arange(copies.size) % size, copies.ravel()).reshape(weights.shape)
    shape = np.broadcast_shapes(values.shape, picks.shape)
    return np.take_along_axis(np.broadcast_to(values, shape), np.broadcast_to(picks, shape), axis=-1)
