"""Supports and quantiles of count distributions, on plain arrays.

Parameters have the draws on their first axis and a last axis of length 1, along which the nodes are laid.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayes_decisions.inference.densities import Array, Rule, normalised

#: A support ends where the rest holds about this share of the variance.
_NEGLIGIBLE = 1e-11


@dataclass(frozen=True)
class Count:
    """A distribution on 0, 1, 2, ... with one peak. Each function takes the parameters last."""

    cumulants: Callable[..., tuple[Array, Array, Array]]
    log_pmf: Callable[..., Array]
    cdf: Callable[..., Array]

    def span(self, *params: Array) -> tuple[Array, Array]:
        """The least and the largest count that matter to the mean and the variance."""
        mean, variance, third = self.cumulants(*params)
        certain = variance == 0
        variance = np.where(certain, 1, variance)
        sd = np.sqrt(variance)
        floor = np.log(_NEGLIGIBLE) - np.log1p(sd)

        def last_alive(far: Array) -> Array:
            inside, outside = np.log1p(mean), np.log1p(far)
            for _ in range(10):
                middle = (inside + outside) / 2
                k = np.expm1(middle)
                alive = self.log_pmf(k, *params) + np.log1p((k - mean) ** 2 / variance) > floor
                inside, outside = np.where(alive, middle, inside), np.where(alive, outside, middle)
            return np.where(certain, mean, np.expm1(outside))

        low = last_alive(np.maximum(mean - 8 * sd, 0))
        high = last_alive(mean + 8 * sd + 20 * np.maximum(third / variance, 1))
        return np.floor(low), np.ceil(high)

    def nodes(self, offset: Array, count: int, *params: Array) -> Rule:
        """The support with its probabilities, or where it exceeds `count` values, a thinned support.

        A thinned support is reweighted to the exact mean and variance.
        """
        values, cell = lattice(*self.span(*params), offset, count)
        weight = normalised(self.log_pmf(values, *params) + np.log(cell))
        thinned = (cell > 1).any(-1)
        if thinned.any():
            mean, variance, _ = (
                np.broadcast_to(part, (*thinned.shape, 1))[thinned] for part in self.cumulants(*params)
            )
            weight[thinned] = _standardise((values[thinned] - mean) / np.sqrt(variance), weight[thinned])
        return values, weight

    def quantile(self, u: Array, *params: Array) -> Array:
        """The least k with CDF(k) ≥ u, for arrays of one shape: a close guess, then a search from it."""
        shape = u.shape
        u, params = u.ravel(), tuple(param.ravel() for param in params)
        guess = self._guess(u, *params)
        cdf = self.cdf(guess, *params)
        short = cdf < u
        found = ~short & (cdf - np.exp(self.log_pmf(guess, *params)) < u)
        # The answer lies in (low, high]; the open side is galloped towards.
        low = np.where(short, guess, np.where(found, guess - 1, -1))
        high = np.where(short, np.inf, guess)
        todo, step = np.flatnonzero(high - low > 1), 1.0
        while todo.size and step < 1e40:
            below, above = low[todo], high[todo]
            middle = np.floor((below + above) / 2)
            k = np.where(short[todo], np.minimum(below + step, middle), np.maximum(above - step, middle))
            reached = self.cdf(k, *(param[todo] for param in params)) >= u[todo]
            low[todo], high[todo] = np.where(reached, below, k), np.where(reached, k, above)
            todo, step = todo[high[todo] - low[todo] > 1], 2 * step
        return high.reshape(shape)

    def _guess(self, u: Array, *params: Array) -> Array:
        """The Wilson–Hilferty quantile of a shifted gamma with the same three cumulants."""
        mean, variance, third = self.cumulants(*params)
        skew = third / np.maximum(variance, 1e-100) ** 1.5 / 6
        z = np.clip(special.ndtri(u), -9, 9) - skew
        guess = mean + np.sqrt(variance) * (z + skew * z**2 + skew**2 * z**3 / 3)
        return np.maximum(np.rint(guess), 0)


def lattice(low: Array, high: Array, offset: Array, count: int) -> Rule:
    """`count` ascending whole numbers that cover low..high, and how many counts each stands for.

    Where there are too many to list, they are round(A sinh(j / A)): steps of 1 near zero, growing in
    proportion beyond A. The draws of a row share A as far as they can, so that their offsets interleave on
    one lattice, and every count gets its due share of the pooled draws.
    """
    steps = np.arange(count)
    listed = high - low < count
    if listed.all():
        return low + steps, np.ones(count) * np.ones_like(low)
    log_bend, step = np.full(low.shape, -5.0), 24.0
    for _ in range(14):
        bend = np.exp(log_bend + step)
        log_bend += step * (bend * (np.arcsinh(high / bend) - np.arcsinh(low / bend)) <= count - 2)
        step /= 2
    least = log_bend.min(axis=0, keepdims=True)
    bend = np.exp(least + 0.3 * np.floor((log_bend - least) / 0.3))
    first = np.floor(bend * np.arcsinh(low / bend))
    values = np.rint(bend * np.sinh((first + steps + offset[..., None] - 0.5) / bend))
    values[..., :1] = np.clip(values[..., :1], 0, low)
    values = np.where(listed, low + steps, np.maximum(values, steps))
    edges = np.concatenate([values[..., :1] - 1, values, values[..., -1:] + 1], axis=-1)
    return values, (edges[..., 2:] - edges[..., :-2]) / 2


def _standardise(x: Array, weight: Array) -> Array:
    """Nearby weights under which `x` has mean 0 and variance 1. The factor is bounded, to spare the tails."""
    square = x * x
    bounded = x / np.sqrt(1 + square / (weight * square * square).sum(-1, keepdims=True))
    basis = np.stack([np.ones_like(x), bounded, bounded * bounded], axis=-1)
    moments = np.stack([weight, weight * x, weight * square], axis=-2) @ basis
    wanted = np.broadcast_to([[1.0], [0.0], [1.0]], (len(x), 3, 1))
    factor = basis @ np.linalg.solve(moments + 1e-14 * np.eye(3), wanted)
    weight = weight * np.maximum(factor[..., 0], 0)
    return weight / weight.sum(-1, keepdims=True)


def _binomial_log_pmf(k: Array, n: Array, p: Array) -> Array:
    rest = np.maximum(n - k, 0)
    ways = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(rest + 1)
    return np.where(k > n, -np.inf, ways + special.xlogy(k, p) + special.xlog1py(rest, -p))


def _binomial_cdf(k: Array, n: Array, p: Array) -> Array:
    return np.where(k >= n, 1.0, special.betainc(np.maximum(n - k, 1), k + 1, 1 - p))


def _negative_binomial_log_pmf(k: Array, n: Array, p: Array) -> Array:
    ways = special.gammaln(k + n) - special.gammaln(k + 1) - special.gammaln(n)
    if (nearly_poisson := n > 1e5).any():  # there the difference loses digits that the slower form keeps
        ways = np.where(nearly_poisson, -special.betaln(k + 1, n) - np.log(k + n), ways)
    return ways + n * np.log(p) + special.xlog1py(k, -p)


POISSON = Count(
    cumulants=lambda rate: (rate, rate, rate),
    log_pmf=lambda k, rate: special.xlogy(k, rate) - rate - special.gammaln(k + 1),
    cdf=special.pdtr,
)
BINOMIAL = Count(
    cumulants=lambda n, p: (n * p, n * p * (1 - p), n * p * (1 - p) * (1 - 2 * p)),
    log_pmf=_binomial_log_pmf,
    cdf=_binomial_cdf,
)
NEGATIVE_BINOMIAL = Count(
    cumulants=lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2, n * (1 - p) * (2 - p) / p**3),
    log_pmf=_negative_binomial_log_pmf,
    cdf=lambda k, n, p: special.betainc(n, k + 1, p),
)


def binomial_span(n: Array, p: Array) -> tuple[Array, Array]:
    """The span of the successes or of the failures, whichever are rarer."""
    low, high = BINOMIAL.span(n, np.minimum(p, 1 - p))
    return low, np.minimum(high, n)


def binomial_nodes(offset: Array, count: int, n: Array, p: Array) -> Rule:
    """Nodes for the rarer of successes and failures, which keeps the fine steps where the mass is."""
    values, weight = BINOMIAL.nodes(offset, count, n, np.minimum(p, 1 - p))
    values = np.minimum(values, n)
    flip = p > 0.5
    return np.where(flip, n - values[..., ::-1], values), np.where(flip, weight[..., ::-1], weight)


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
