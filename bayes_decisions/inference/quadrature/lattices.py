"""Whole numbers that stand for a range of counts which is too long to list, on plain arrays."""

import numpy as np

from bayes_decisions.inference.quadrature.densities import Array, Rule, easing


def lattice(low: Array, high: Array, offset: Array, count: int) -> Rule:
    """`count` ascending whole numbers that cover low..high, and how many counts each stands for.

    Where there are too many to list, they are round(A sinh(j / A)): steps of 1 near zero, growing in
    proportion beyond A. The draws of a row share A as far as they can, so that their offsets interleave on
    one lattice, and every count gets its due share of the pooled draws.
    """
    values, listed = low + np.arange(count), high - low < count
    if not listed.all():
        values = np.where(listed, values, bent(low, bends(low, high, count), offset[..., None], count))
    return values, widths(values)


def spread(size: int, most: int) -> np.ndarray:
    """At most `most` evenly spread places out of `size`."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)


def bends(low: Array, high: Array, count: int) -> Array:
    """The A of `lattice`."""
    log_bend, step = np.full(low.shape, -5.0), 24.0
    for _ in range(14 if (high - low >= count).any() else 0):
        bend = np.exp(log_bend + step)
        log_bend += step * (bend * (np.arcsinh(high / bend) - np.arcsinh(low / bend)) <= count - 2)
        step /= 2
    least = log_bend.min(axis=0, keepdims=True)
    return np.exp(least + 0.3 * np.floor((log_bend - least) / 0.3))


def bent(low: Array, bend: Array, offset: Array, count: int) -> Array:
    """The values of `lattice`, for a given A."""
    steps, first = np.arange(count), np.floor(bend * np.arcsinh(low / bend))
    values = np.exp((first + offset - 0.5 + steps) / bend)
    values -= 1 / values  # twice the sinh, which NumPy is slow at
    values *= bend / 2
    np.rint(values, out=values)
    values[..., :1] = np.clip(values[..., :1], 0, low)
    # The probability may fall too steeply after 0 for 0 to stand for 1 as well.
    values[..., 1:2] = np.where(low == 0, 1, values[..., 1:2])
    return np.maximum(values, steps, out=values)


def eased(low: Array, high: Array, bend: Array, offset: Array, count: int) -> Rule:
    """As `lattice`, but with steps that shrink to 1 towards `low` and `high`, where a truncation cuts the support."""
    first, last = np.arcsinh(low / bend), np.arcsinh(high / bend)
    ticks, slope = easing((np.arange(count) + offset) / count)
    exact = bend * np.sinh(first + (last - first) * ticks)
    values, step = np.rint(exact), np.hypot(exact, bend) * (last - first) * (slope / count)
    # Differences overstate steps that grow fast, and the slope misses the rounding of short ones.
    return values, np.where(step > 4, step, widths(values))


def widths(values: Array) -> Array:
    """How many counts each node stands for."""
    edges = np.concatenate([values[..., :1] - 1, values, values[..., -1:] + 1], axis=-1)
    found = edges[..., 2:] - edges[..., :-2]
    return np.multiply(found, 0.5, out=found)


def listed_quantile(u: Array, weight: Array) -> np.ndarray:
    """The index of the node in which each `u` (..., samples) falls, by `weight` (..., nodes)."""
    total = np.cumsum(weight, axis=-1)
    level = u * total[..., -1:]
    # Bisection on all cells at once: searchsorted takes one table at a time.
    index, step = np.zeros(level.shape, dtype=np.int64), 1 << (weight.shape[-1] - 1).bit_length()
    while step := step >> 1:
        probe = np.minimum(index + step, weight.shape[-1]) - 1
        index += step * (np.take_along_axis(total, probe, axis=-1) <= level)
    return np.minimum(index, weight.shape[-1] - 1)
