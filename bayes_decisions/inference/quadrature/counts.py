"""Supports and quantiles of count distributions, on plain arrays.

Parameters have the draws on their first axis and a last axis of length 1, along which the nodes are laid.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayes_decisions.inference.quadrature.densities import Array, Rule

#: A support ends where the rest holds about this share of the variance.
_NEGLIGIBLE = 1e-11
#: Beyond this, floats cannot tell one count from the next.
LARGEST_COUNT = 2.0**53
#: A row's number of nodes is chosen on this many draws.
TRIAL_DRAWS = 32
#: A row gets nodes for its bulk and its tails, unless it is so wide that one count is under 1% of its deviation.
_TAIL_NODES, _THINNED_NODES, _WIDE = 32, 128, 100.0
#: Nodes that are worked on at a time.
_CACHED = 2**15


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

    def sizes(self, *params: Array) -> tuple[np.ndarray, Array]:
        """For each row, the nodes that its bulk and tails need, and about how many would list it whole."""
        params = tuple(param[spread(len(param), TRIAL_DRAWS)] for param in np.broadcast_arrays(*params))
        mean, variance, _ = self.cumulants(*params)
        first, last = _bulk(mean, variance)
        bulk, sd = np.quantile([last - first + 1, np.sqrt(variance)], 0.9, axis=1, method="higher")
        wanted = np.where(sd <= _WIDE, 16 * np.ceil(bulk / 16) + _TAIL_NODES, _THINNED_NODES).astype(int)
        widest = variance.argmax(axis=0, keepdims=True)
        low, high = self.span(*(np.take_along_axis(param, widest, axis=0) for param in params))
        return wanted, 1.05 * (high - low)[0] + 4

    def nodes(self, offset: Array, count: int, *params: Array) -> Rule:
        """The support with its probabilities, or where it exceeds `count` values, a thinned support.

        The bulk is spared if it can be. A thinned support is reweighted to the exact mean and variance.
        """
        shape = np.broadcast_shapes(*(param.shape for param in params), (*offset.shape, 1))
        params = tuple(np.broadcast_to(param, shape) for param in params)
        mean, variance, _ = self.cumulants(*params)
        # Draws that are alike get offsets that are far apart, so that the gaps of one are filled by the next.
        rank = mean.argsort(axis=0, kind="stable").argsort(axis=0)
        low, high = self.span(*params)
        first, last = _bulk(mean, variance)
        columns = (low, high, np.maximum(first, low), np.minimum(last, high), offset.ravel()[rank % offset.size])
        cells = [np.reshape(part, (-1, 1)) for part in (*columns, _bends(low, high, count), mean, variance, *params)]
        values, weight = np.empty((2, len(cells[0]), count))
        step = max(1, _CACHED // count)
        for start in range(0, len(values), step):
            some = slice(start, start + step)
            values[some], weight[some] = self._rule(count, *(part[some] for part in cells))
        return values.reshape(*shape[:-1], count), weight.reshape(*shape[:-1], count)

    def _rule(self, count: int, *cells: Array) -> Rule:
        low, high, first, last, offset, bend, mean, variance, *params = cells
        if not (high < LARGEST_COUNT).all():  # the caller names the row
            return np.broadcast_to(high, (len(high), count)), np.zeros(1)
        listed = (high - low < count)[:, 0]
        spared = ~listed & (last - first < count - _TAIL_NODES // 2)[:, 0]
        values = low + np.arange(count)
        if spared.any():
            values[spared] = _with_bulk(count, *(part[spared] for part in (low, high, first, last, offset)))
        if (thinned := ~listed & ~spared).any():
            values[thinned] = _bent(low[thinned], bend[thinned], offset[thinned], count)
        log_pmf = self.log_pmf(values, *params)
        weight = np.exp(log_pmf - log_pmf.max(-1, keepdims=True))
        if not listed.all():
            some = ~listed if listed.any() else slice(None)
            standard = (values[some] - mean[some]) / np.sqrt(variance[some])
            weight[some] = _standardise(standard, weight[some] * _widths(values[some]))
        return values, weight / weight.sum(-1, keepdims=True)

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
    values, listed = low + np.arange(count), high - low < count
    if not listed.all():
        values = np.where(listed, values, _bent(low, _bends(low, high, count), offset[..., None], count))
    return values, _widths(values)


def spread(size: int, most: int) -> np.ndarray:
    """At most `most` evenly spread places out of `size`."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)


def _bends(low: Array, high: Array, count: int) -> Array:
    """The A of `lattice`."""
    log_bend, step = np.full(low.shape, -5.0), 24.0
    for _ in range(14 if (high - low >= count).any() else 0):
        bend = np.exp(log_bend + step)
        log_bend += step * (bend * (np.arcsinh(high / bend) - np.arcsinh(low / bend)) <= count - 2)
        step /= 2
    least = log_bend.min(axis=0, keepdims=True)
    return np.exp(least + 0.3 * np.floor((log_bend - least) / 0.3))


def _bent(low: Array, bend: Array, offset: Array, count: int) -> Array:
    steps, first = np.arange(count), np.floor(bend * np.arcsinh(low / bend))
    values = np.rint(bend * np.sinh((first + offset - 0.5 + steps) / bend))
    values[..., :1] = np.clip(values[..., :1], 0, low)
    return np.maximum(values, steps)


def _bulk(mean: Array, variance: Array) -> Rule:
    """The counts within three standard deviations of the mean."""
    reach = 3 * np.sqrt(variance)
    return np.floor(np.maximum(mean - reach, 0)), np.ceil(mean + reach)


def _with_bulk(count: int, low: Array, high: Array, first: Array, last: Array, offset: Array) -> Array:
    """Every count from `first` to `last`, and steps that grow from there out to `low` and `high`."""
    spare = count - (last - first + 1)
    below = np.minimum(first - low, spare // 2)
    above = spare - below
    values = first - below + np.arange(count)
    for side, beyond, nodes, length in (
        (1, values - last, above, high - last),
        (-1, first - values, below, first - low),
    ):
        if (length > nodes).any():
            share = np.maximum(beyond - offset, 0) / np.maximum(nodes - (offset if side < 0 else 0.5), 0.5)
            values += side * np.rint(np.maximum(length - nodes, 0) * share * share * share)
    return values


def _widths(values: Array) -> Array:
    """How many counts each node stands for."""
    edges = np.concatenate([values[..., :1] - 1, values, values[..., -1:] + 1], axis=-1)
    return (edges[..., 2:] - edges[..., :-2]) / 2


def _standardise(x: Array, weight: Array) -> Array:
    """Nearby weights under which `x` has mean 0 and variance 1. The factor is bounded, to spare the tails."""
    moments, basis = np.ones((2, 3, *x.shape))
    square = x * x
    moments[0] = weight = weight / weight.sum(-1, keepdims=True)
    moments[1], moments[2] = weight * x, weight * square
    basis[1] = x / np.sqrt(1 + square / np.einsum("cn,cn->c", moments[2], square)[:, None])
    basis[2] = basis[1] * basis[1]
    wanted = np.broadcast_to([[1.0], [0.0], [1.0]], (len(x), 3, 1))
    terms = np.linalg.solve(np.einsum("icn,jcn->cij", moments, basis) + 1e-14 * np.eye(3), wanted)
    return weight * np.maximum(np.einsum("jcn,cj->cn", basis, terms[..., 0]), 0)


def _log_factorial(k: Array) -> Array:
    """log k!, from a table where there are many whole numbers in a short range."""
    if k.size > 1024 and (most := k.max()) - (least := k.min()) < k.size / 2:
        places = (k - least).astype(np.intp)
        if least % 1 == 0 and (places + least == k).all():
            return special.gammaln(np.arange(least, most + 1) + 1)[places]
    return special.gammaln(k + 1)


def _times(k: Array, log_value: Array) -> Array:
    """k times a logarithm, where 0 · log 0 is 0."""
    return k * np.maximum(log_value, -1e200)


def _binomial_log_pmf(k: Array, n: Array, p: Array) -> Array:
    rest = np.maximum(n - k, 0)
    ways = special.gammaln(n + 1) - _log_factorial(k) - _log_factorial(rest)
    return np.where(k > n, -np.inf, ways + _times(k, special.xlogy(1, p)) + _times(rest, special.xlog1py(1, -p)))


def _binomial_cdf(k: Array, n: Array, p: Array) -> Array:
    return np.where(k >= n, 1.0, special.betainc(np.maximum(n - k, 1), k + 1, 1 - p))


def _negative_binomial_log_pmf(k: Array, n: Array, p: Array) -> Array:
    ways = special.gammaln(k + n) - _log_factorial(k) - special.gammaln(n)
    if (nearly_poisson := n > 1e5).any():  # there the difference loses digits that the slower form keeps
        ways = np.where(nearly_poisson, -special.betaln(k + 1, n) - np.log(k + n), ways)
    return ways + n * np.log(p) + _times(k, special.xlog1py(1, -p))


POISSON = Count(
    cumulants=lambda rate: (rate, rate, rate),
    log_pmf=lambda k, rate: _times(k, special.xlogy(1, rate)) - rate - _log_factorial(k),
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


def binomial_sizes(n: Array, p: Array) -> tuple[np.ndarray, Array]:
    """The sizes for the successes or for the failures, whichever are rarer."""
    wanted, whole = BINOMIAL.sizes(n, np.minimum(p, 1 - p))
    return wanted, np.minimum(whole, n.max(axis=0) + 1)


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
