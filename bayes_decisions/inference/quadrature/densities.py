"""Weighted nodes for continuous distributions, on plain arrays.

Every rule is the trapezoid rule on an even grid, carried to the outcome's scale by a smooth ascending map.
Its error falls exponentially with the number of nodes for a smooth loss, and averages to zero over the grid's
offset for any loss. Parameters and `ticks` broadcast against each other, with the nodes on the last axis.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[np.float64]
Rule = tuple[Array, Array]

#: A rule reaches out until the density has fallen by this many nats.
TAIL = 27.0
_SCORES = 7.0
_GOLDEN = (np.sqrt(5) - 1) / 2
_TINY = np.finfo(float).tiny
_HUGE = 1e150


def offsets(start: int, stop: int) -> Array:
    """The grid's offset in these draws: a golden-ratio sequence, which fills (0, 1) evenly from one half."""
    return (0.5 + _GOLDEN * np.arange(start, stop)) % 1


def even_ticks(offset: Array, count: int) -> Array:
    """`count` even steps across (0, 1) for each offset, on a new last axis."""
    return (np.arange(count) + offset[..., None]) / count


def normalised(log_weight: Array) -> Array:
    """Weights that sum to 1 on the last axis."""
    return special.softmax(log_weight, axis=-1)


def _scores(ticks: Array, low: Array | float = -_SCORES, high: Array | float = _SCORES) -> Rule:
    """Normal scores and their weights. Very few nodes give up some reach to stay close together."""
    scores = (low + (high - low) * ticks) * min(1.0, np.sqrt(ticks.shape[-1] / 16))
    return scores, normalised(-0.5 * scores**2)


def _exponential_quantile(scores: Array) -> Array:
    return -special.log_ndtr(-scores)


def normal(ticks: Array, loc: Array, scale: Array) -> Rule:
    scores, weight = _scores(ticks)
    return loc + scale * scores, weight


def lognormal(ticks: Array, mu: Array, sigma: Array) -> Rule:
    # The second moment's mass is centred 2σ up the scores.
    scores, weight = _scores(ticks, -6.0, 6.0 + 2 * np.minimum(sigma, 8))
    return np.exp(mu + sigma * scores), weight


def student_t(ticks: Array, nu: Array, loc: Array, scale: Array) -> Rule:
    # Beyond tail probability p lies about p^(1 - 2/ν) of the variance.
    log_tail = np.log(1e-5) / np.maximum(1 - 2 / nu, 1e-3)
    reach = np.clip(-special.ndtri_exp(log_tail), _SCORES, 12.0)
    scores, weight = _scores(ticks, -reach, reach)
    size = np.abs(special.stdtrit(nu, special.ndtr(-np.abs(scores))))
    return loc + scale * np.copysign(np.minimum(size, _HUGE), scores), weight


def exponential(ticks: Array, scale: Array) -> Rule:
    scores, weight = _scores(ticks)
    return scale * _exponential_quantile(scores), weight


def weibull(ticks: Array, shape: Array, scale: Array) -> Rule:
    scores, weight = _scores(ticks, -6.0, 9.0)
    return scale * _exponential_quantile(scores) ** (1 / shape), weight


def half_normal(ticks: Array, loc: Array, scale: Array) -> Rule:
    scores, weight = _scores(ticks)
    return loc - scale * special.ndtri(special.ndtr(-scores) / 2), weight


def laplace(ticks: Array, loc: Array, scale: Array) -> Rule:
    scores, weight = _scores(ticks)
    return loc + scale * np.sign(scores) * (_exponential_quantile(np.abs(scores)) - np.log(2)), weight


def logistic(ticks: Array, loc: Array, scale: Array) -> Rule:
    scores, weight = _scores(ticks)
    return loc + scale * (special.log_ndtr(scores) - special.log_ndtr(-scores)), weight


def gumbel(ticks: Array, loc: Array, scale: Array) -> Rule:
    scores, weight = _scores(ticks)
    return loc - scale * np.log(_exponential_quantile(-scores)), weight


def uniform(ticks: Array, low: Array, high: Array) -> Rule:
    scores, weight = _scores(ticks, -6.0, 6.0)
    return low + (high - low) * special.ndtr(scores), weight


def gamma(ticks: Array, shape: Array, scale: Array) -> Rule:
    """Nodes in log y, weighted by the density: inverting the CDF at each node would cost far more."""

    def log_density(t: Array) -> Array:  # of t = log(y / mean)
        return shape * (t - np.expm1(t))

    t, weight = _stretched(ticks, log_density, np.log1p(1 / shape), 1 / np.sqrt(shape + 1))
    return np.maximum(shape * scale * np.exp(t), _TINY), weight


def beta(ticks: Array, a: Array, b: Array) -> Rule:
    """Nodes in logit y, weighted by the density, which also serves U-shaped densities."""

    def log_density(t: Array) -> Array:
        return a * np.minimum(t, 0) - b * np.maximum(t, 0) - (a + b) * np.log1p(np.exp(-np.abs(t)))

    width = np.sqrt(1 / (a + 1) + 1 / (b + 1))
    t, weight = _stretched(ticks, log_density, np.log((a + 1) / (b + 1)), width)
    return np.clip(special.expit(t), _TINY, np.nextafter(1, 0)), weight


def _stretched(ticks: Array, log_density: Callable[[Array], Array], centre: Array, width: Array) -> Rule:
    """A rule for a log-concave density: even within a few widths of `centre`, and geometric beyond."""
    scale = 2 * width
    floor = log_density(centre) - min(TAIL, 1.5 * ticks.shape[-1])
    ends = []
    for side in (-1, 1):
        inside, step = np.zeros_like(floor), 12.0
        for _ in range(10):
            with np.errstate(over="ignore"):
                alive = log_density(centre + side * scale * np.sinh(inside + step)) > floor
            inside = inside + step * alive
            step /= 2
        ends.append(side * (inside + 2 * step))
    u = ends[0] + (ends[1] - ends[0]) * ticks
    t = centre + scale * np.sinh(u)
    weight = np.exp(log_density(t) - floor) * np.cosh(u)
    return t, weight / weight.sum(-1, keepdims=True)
