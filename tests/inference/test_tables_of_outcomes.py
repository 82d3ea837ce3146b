"""A target with several values in a row has the nodes of each, whichever axes its parameters vary along."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from tests.inference.by_hand import flat
from tests.inference.replicated import around, expect, predict

# The likelihood for a probability p, and its mean.
FAMILIES = {
    "Bernoulli": (lambda p, **o: pm.Bernoulli("y", p, **o), lambda p: p),
    "Categorical": (lambda p, **o: pm.Categorical("y", pt.stack([1 - p, p / 2, p / 2], -1), **o), lambda p: 1.5 * p),
    "Binomial": (lambda p, **o: pm.Binomial("y", 5, p, **o), lambda p: 5 * p),
    "Poisson": (lambda p, **o: pm.Poisson("y", 300 * p, **o), lambda p: 300 * p),
    "Gamma": (lambda p, **o: pm.Gamma("y", 9 * p, 3, **o), lambda p: 3 * p),
    "Normal": (lambda p, **o: pm.Normal("y", p, **o), lambda p: p),
    "ZeroInflatedBinomial": (lambda p, **o: pm.ZeroInflatedBinomial("y", p, 4, 0.5, **o), lambda p: 2 * p),
    "Censored": (
        lambda p, **o: pm.Censored("y", pm.Normal.dist(p), 0, None, **o),
        lambda p: p * stats.norm.cdf(p) + stats.norm.pdf(p),
    ),
}


@pytest.mark.parametrize("along", ["rows", "items", "both"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_cell_has_its_own_mean(family, along):
    likelihood, mean = FAMILIES[family]
    idata, new = around(4, item=np.array([0.2, 0.5, 0.7])), np.array([0.4, 0.9])

    def chance(x, item):
        return {"rows": x[:, None] * item[..., :1], "items": item, "both": x[:, None] * item}[along]

    with pm.Model() as model:
        x = pm.Data("x", np.linspace(0.1, 1, 5))
        likelihood(chance(x, pm.Beta("item", 1, 1, shape=3)), observed=np.ones((5, 3), int))
    pred = predict(model, idata, "y", {} if along == "items" else {"x": new}, coords={"obs": ["p", "q"]})
    assert pred.attrs["nodes"] != "random"
    expected = np.broadcast_to(mean(chance(new, flat(idata["item"])[:, None])), (4, 2, 3))
    np.testing.assert_allclose(flat(expect(pred)), expected, rtol=1e-3)
