"""Bounds by interval arithmetic hold for every value between the ends."""

import numpy as np
import pytest
import xarray as xr
from scipy import special

from bayes_decisions.decision.search.enclosures import Enclosure

FUNCTIONS = {
    "kink": lambda y, a: 3 * np.maximum(y - a, 0) - np.minimum(y - a, 0) ** 2 * -2,
    "jump": lambda y, a: (a < y) * (1 - a) + (y <= -a) * y - 1.0 * (y >= 2) + (y > a).astype(float),
    "logic": lambda y, a: xr.where(~((y > a) & (y < 1)) | (y < -2), -y, y * y),
    "powers": lambda y, a: (y - a) ** 3 + y**4 + abs(y) ** 0.3 + 2.0**y + abs(a) ** y,
    "poles": lambda y, a: a / y + (y - a) ** -1.0 + y**-2.0,
    "domains": lambda y, a: (np.sqrt(y) < 9) * 1.0 + (np.log(a - y) > -9) + (y**1.5 < 99),
    "curves": lambda y, a: np.exp(-np.square(y - a)) + special.expit(y * a) - np.hypot(y, a) + np.logaddexp(y, a),
    "steps": lambda y, a: np.ceil(y * a) - np.sign(y) + (y - a).clip(-1, 0.5) + y.where(y > a, a),
}


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_bounds_hold(kind):
    rng = np.random.default_rng(0)
    low, width, action = rng.normal(0, 2, 300), rng.exponential(0.3, 300), xr.DataArray(rng.normal(0, 2, 9), dims="a")
    inside = xr.DataArray(low + width * np.linspace(0, 1, 31)[:, None], dims=["place", "y"])
    with np.errstate(all="ignore"):
        bounds = FUNCTIONS[kind](xr.DataArray(Enclosure(low, low + width), dims="y"), action).transpose("y", "a").data
        values = FUNCTIONS[kind](inside, action).transpose("place", "y", "a").to_numpy()
    known = np.isfinite(bounds.low + bounds.high)
    assert known.mean() > 0.7
    assert ((values >= bounds.low) & (values <= bounds.high))[:, known].all()


@pytest.mark.parametrize("operation", [np.sin, np.sum, np.asarray, bool, lambda y: y % 2, lambda y: y == 1])
def test_an_operation_without_a_rule_gives_no_bounds(operation):
    with pytest.raises(TypeError):
        operation(Enclosure(np.zeros(1), np.ones(1)))
