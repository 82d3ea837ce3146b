"""The sampler's own error, along the last axis of plain arrays, which holds the chains one after another."""

import math

import numpy as np

#: Batches over all chains. Their sums keep the slow autocorrelation at a fraction of the draws' cost.
_BATCHES = 256
#: The lags within which nearly every sequence of batches has lost its autocorrelation.
_FIRST_LAGS = 24


def batch_errors(series: np.ndarray, weights: np.ndarray | None, chains: int, mean: np.ndarray) -> np.ndarray:
    """What each batch of consecutive draws adds to the error of `mean`: (case, chain, batch)."""
    size = series.shape[-1]
    length = size // chains
    step = max(1, min(size // _BATCHES, length // 16))
    starts = np.arange(0, length, step)

    def sums(values: np.ndarray) -> np.ndarray:
        values = values.reshape(len(values), chains, length)
        even = length - length % step
        whole = values[..., :even].reshape(len(values), chains, -1, step) @ np.ones(step)
        rest = [values[..., even:].sum(axis=-1, keepdims=True)] if even < length else []
        return np.concatenate([whole, *rest], axis=-1)

    if weights is None:
        return (sums(series) - mean[:, None, None] * np.diff(starts, append=length)) / size
    return sums((series - mean[:, None]) * weights)


def standard_error(errors: np.ndarray) -> np.ndarray:
    """The standard deviation of the sum of `errors` (case, chain, batch), which are centred and correlated.

    This is Geyer's initial monotone sequence estimator. The batches are centred on the mean of all chains,
    so chains that sit apart count as correlation at every lag.
    """
    _, chains, length = errors.shape
    count = chains * length
    if count < 2:
        return np.full(len(errors), np.nan)
    scale = abs(errors).max(axis=(1, 2))
    errors = errors / np.where(scale > 0, scale, 1)[:, None, None]
    first, pairs = _autocovariance(errors, min(length, _FIRST_LAGS))
    variance = 2 * pairs.sum(axis=-1) - first
    if length > _FIRST_LAGS and (slow := np.flatnonzero(pairs[:, -1])).size:
        variance[slow] = 2 * _autocovariance(errors[slow], length)[1].sum(axis=-1) - first[slow]
    variance = np.maximum(variance, first / max(1, math.log10(count)))
    # Centring on the estimated mean costs one of the effective batches.
    effective = count * first / np.where(variance > 0, variance, 1)
    return scale * np.sqrt(variance * (1 + 1 / np.maximum(effective - 1, 1)))


def _autocovariance(errors: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
    """The sums of products at lag 0, and over pairs of lags, made to fall and cut off at zero."""
    cases, chains, length = errors.shape
    lags += lags % 2
    # With the chains in one row and zeros between them, no product joins two chains.
    padded = np.zeros((cases, chains, length + lags))
    padded[..., :length] = errors
    row = padded.reshape(cases, -1)
    shifted = np.lib.stride_tricks.sliding_window_view(row, row.shape[-1] - lags + 1, axis=-1)
    products = np.vecdot(shifted, shifted[:, :1])
    return products[:, 0], np.minimum.accumulate(products[:, ::2] + products[:, 1::2], axis=-1).clip(min=0)


def mean_error(series: np.ndarray, weights: np.ndarray | None, chains: int) -> np.ndarray:
    """The Monte Carlo standard error of the mean of each row of `series` (case, draw)."""
    mean = series.mean(axis=-1) if weights is None else (series * weights).sum(axis=-1)
    return standard_error(batch_errors(series, weights, chains, mean))


def may_differ(errors: np.ndarray) -> np.ndarray:
    """Whether the chains' sums of `errors` (case, chain, batch) spread more than independent batches explain."""
    sums = errors.sum(axis=-1)
    within = np.vecdot(errors, errors) - sums**2 / errors.shape[-1]
    return ~((sums**2).sum(axis=-1) < 2 * within.sum(axis=-1))


def chain_gap(series: np.ndarray, weights: np.ndarray | None, chains: int) -> np.ndarray:
    """By how many standard errors the chains on the two sides of zero differ in the mean of `series`.

    The errors are those within the chains. The result is 0 where all chains lie on one side.
    """
    rows = series.reshape(len(series) * chains, -1)
    shares = np.ones_like(rows) if weights is None else np.broadcast_to(weights, series.shape).reshape(rows.shape)
    mass = shares.sum(axis=-1, keepdims=True)
    shares = shares / np.where(mass > 0, mass, 1)
    means = (rows * shares).sum(axis=-1)
    variance = standard_error(batch_errors(rows, shares, 1, means)).reshape(-1, chains) ** 2
    means = means.reshape(-1, chains)
    gap, noise = np.zeros(len(series)), np.zeros(len(series))
    sides = [(means > 0, 1), (means < 0, -1)]
    for side, sign in sides:
        count = np.maximum(side.sum(axis=-1), 1)
        gap += sign * (means * side).sum(axis=-1) / count
        noise += variance.mean(axis=-1) / count
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(sides[0][0].any(axis=-1) & sides[1][0].any(axis=-1), gap / np.sqrt(noise), 0)
