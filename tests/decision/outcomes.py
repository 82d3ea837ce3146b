"""Numeric outcomes for the tests of continuous actions."""

import numpy as np
import xarray as xr
from scipy import stats


def labelled(values):
    """Values (draw, case) as two chains of draws over the cases 'a', 'b', ..."""
    values = np.asarray(values)
    values = values.reshape(2, -1, *values.shape[1:])
    return xr.DataArray(values, dims=["chain", "draw", "obs"], coords={"obs": names(values.shape[-1])})


def names(count):
    return [chr(97 + i) for i in range(count)]


def by_case(*values):
    return xr.DataArray(list(values), dims="obs", coords={"obs": names(len(values))})


def skewed(draws=200, cases=3, seed=0):
    return labelled(np.random.default_rng(seed).lognormal(np.linspace(1, 2, cases), 0.5, (draws, cases)))


def rows(draws):
    """A plain row of draws for each case."""
    return draws.transpose("obs", ...).to_numpy().reshape(draws.sizes["obs"], -1)


def even_sample(distribution, size=4000):
    """Evenly spaced quantiles in a random order, which leave next to no Monte Carlo error."""
    levels = (np.random.default_rng(0).permutation(size) + 0.5) / size
    return xr.DataArray(distribution.ppf(levels), dims="draw")


def continuous_nodes(of_scores, draws, nodes=64):
    """An even grid of normal scores (draw, node) with an offset in each draw, carried to the outcome's scale."""
    offsets = (0.5 + 0.6180339887 * np.arange(draws)[:, None]) % 1
    scores = 14 * (np.arange(nodes) + offsets) / nodes - 7
    weight = stats.norm.pdf(scores)
    dims = ("draw", "replicate")
    variables = {"outcome": (dims, of_scores(scores)), "weight": (dims, weight / weight.sum(axis=1, keepdims=True))}
    return xr.Dataset(variables, attrs={"nodes": "continuous"})


def poisson_nodes(rates, size=60):
    support = np.broadcast_to(np.arange(size), (len(rates), size))
    weight = stats.poisson.pmf(support, np.asarray(rates)[:, None])
    dims = ("draw", "replicate")
    return xr.Dataset({"outcome": (dims, support), "weight": (dims, weight)}, attrs={"nodes": "discrete"})


def squared(outcome, action):
    return (outcome - action) ** 2


def bid_profit(price, bid, cost=2.0):
    return (bid < price) * (bid - cost)


def risks(loss, outcomes, actions):
    """The mean loss of each action, by brute force."""
    return loss(outcomes, np.asarray(actions)[:, None]).mean(axis=1)
