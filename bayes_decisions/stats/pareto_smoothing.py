"""ArviZ's Pareto-smoothed importance sampling, the same under both of its generations."""

import math

import numpy as np
import scipy.special

#: The fewest draws whose largest fifth is a tail that can be fitted.
FEWEST_DRAWS = 25
#: No draw matters much where none has more than this many times the mean weight, whatever the tail's shape.
_HARMLESS = 3.0


def smooth(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log weights (row, draw), and each row's Pareto k: NaN where its largest weights are all equal."""
    weights, shapes = np.empty(log_weights.shape), np.empty(len(log_weights))
    for i, row in enumerate(log_weights):
        weights[i], shapes[i] = _smooth_row(row.astype(float))
    return weights, shapes


def k_limit(n_draws: int) -> float:
    """The Pareto k above which so many weighted draws can't be trusted."""
    return min(1 - 1 / math.log10(n_draws), 0.7)


def unreliable(log_weights: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Which rows of the result of `smooth` have too heavy a tail."""
    n_draws = log_weights.shape[-1]
    return (shapes > k_limit(n_draws)) & (np.exp(log_weights.max(axis=-1)) * n_draws > _HARMLESS)


def _smooth_row(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The two generations of ArviZ take opposite signs."""
    import arviz

    size = len(log_weights)
    # The shorter of the tails that the two generations fit: ArviZ 1 rounds its length down, and refuses a flat one.
    tail = np.sort(log_weights)[-math.floor(min(size / 5, 3 * math.sqrt(size))) :]
    if tail[-1] - tail[0] > 1e-10:
        with np.errstate(all="ignore"):
            if int(arviz.__version__.partition(".")[0]) < 1:
                smoothed, shape = arviz.psislw(log_weights)
            else:
                from arviz_stats.base import array_stats

                smoothed, shape = array_stats.psislw(-log_weights)
        if np.isfinite(shape) and np.isfinite(smoothed).all():
            return smoothed, float(shape)
    return log_weights - scipy.special.logsumexp(log_weights), np.inf if tail[-1] - tail[0] > 1e-10 else np.nan
