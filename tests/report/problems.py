"""Small decisions whose numbers can be worked by hand."""

import numpy as np
import xarray as xr

import bayes_decisions as bd

STATES = ["well", "ill"]
#: With p the chance of being ill, the risks are 10 p, 1 + 2 p and 3 - 3 p; they cross at p = 1/8 and p = 2/5.
LOSS = {"well": {"wait": 0, "test": 1, "treat": 3}, "ill": {"wait": 10, "test": 3, "treat": 0}}
UTILITY = {state: {action: -loss for action, loss in row.items()} for state, row in LOSS.items()}
#: Draws that are uniform on (-1, 1), in an order without autocorrelation. Their 89% interval is ±0.89.
UNIFORM = xr.DataArray(np.random.default_rng(0).permutation(np.linspace(-1, 1, 201)), dims="draw")


def risks(p):
    p = np.asarray(p)
    return np.stack([10 * p, 1 + 2 * p, 3 - 3 * p], axis=-1)


def chances(means, spread=0.05):
    """Draws of P(ill), uniform within `spread` of the means: one number, or a patient each."""
    if np.ndim(means):
        means = xr.DataArray(means, coords={"patient": [f"p{i}" for i in range(len(means))]})
    return means + spread * UNIFORM


def diagnose(means, spread=0.05, **options):
    form = {} if "utility" in options else {"loss": LOSS}
    return bd.decide(chances(means, spread), states=STATES, **(form | options))


def points(p, loss=LOSS, **options):
    return bd.decide(np.column_stack([1 - np.asarray(p), p]), loss, states=STATES, **options)


def priced(gains=2.0, prices=(4, 0, 1.5, 2.5), **options):
    """Buying gains a uniform amount within 1 of `gains`, less a swept price."""
    price = xr.DataArray(list(prices), coords={"price": list(prices)})
    gains = xr.DataArray(gains, coords={"shop": list("ab")}) if np.ndim(gains) else gains
    buys = xr.DataArray([0, 1], coords={"action": ["pass", "buy"]})
    return bd.decide(utility=buys * (gains + UNIFORM - price), sweep_dims="price", **options)
