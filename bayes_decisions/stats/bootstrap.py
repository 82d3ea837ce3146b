"""The Bayesian bootstrap over cases, on plain arrays."""

import math

import numpy as np

#: Weights drawn at a time.
_BATCH_VALUES = 2**20


def dirichlet(counts: np.ndarray, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """The total weight (draw, *groups) of groups of `counts` cases, under flat Dirichlet weights of the cases."""
    size = (n_draws, counts.size)
    weights = rng.standard_exponential(size) if (counts == 1).all() else rng.standard_gamma(counts.ravel(), size)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights.reshape(n_draws, *counts.shape)


def bootstrap_means(values: np.ndarray, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draws (..., draw) of the mean over cases of `values` (..., case, own draw), all under the same weights.

    Each of the own draws is used equally often. Cases that are alike throughout are weighted as one group.
    """
    *series, cases, own = values.shape
    rows = np.moveaxis(values.reshape(-1, cases, own), (2, 1), (0, 1))
    counts: np.ndarray = np.ones(cases)
    if own == 1:
        distinct = np.unique(rows[0], axis=0, return_counts=True)
        rows, counts = distinct[0][None], distinct[1]
    repeats, step = math.ceil(n_draws / own), max(1, _BATCH_VALUES // len(counts))
    means = [
        dirichlet(counts, min(step, repeats - start), rng) @ losses
        for losses in rows
        for start in range(0, repeats, step)
    ]
    return np.concatenate(means).T.reshape(*series, -1)
