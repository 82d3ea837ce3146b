"""A pm.CustomDist with a log-density and no sampler, against SciPy."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import bayes_decisions as bd
from tests.inference.replicated import expect, predict, variance

A, X = np.array([0.9, 1.0, 1.2]), np.array([0.5, 2.0])
IDATA = xr.Dataset({"a": ("draw", A)})
POSITIVE = [0.5, 1.3, 2.2]

# The log-density for a positive m, some training values, and the same in SciPy.
CASES = {
    "normal": (lambda y, m: pm.logp(pm.Normal.dist(m), y), POSITIVE, stats.norm),
    "no constant": (lambda y, m: -0.5 * (y / m) ** 2 - pt.log(m), [-1, 0.5, 2], lambda m: stats.norm(0, m)),
    "no lower bound": (lambda y, m: pt.log(m) - m * y, POSITIVE, lambda m: stats.expon(scale=1 / m)),
    "half normal": (
        lambda y, m: pt.log(2 / np.pi / m**2) / 2 - (y / m) ** 2 / 2,
        POSITIVE,
        lambda m: stats.halfnorm(0, m),
    ),
    "bounded": (lambda y, m: pm.logp(pm.Gamma.dist(m, 1), y), POSITIVE, stats.gamma),
    "share": (lambda y, m: pt.log(m) + (m - 1) * pt.log(y), [0.2, 0.5, 0.9], lambda m: stats.beta(m, 1)),
    "whole days": (lambda y, m: pt.log(m) - m * y, [1, 2, 5], lambda m: stats.expon(scale=1 / m)),
    "counts": (lambda y, m: y * pt.log(m) - m - pt.gammaln(y + 1), [0, 1, 4], stats.poisson),
    "yes or no": (lambda y, m: y * pt.log(m) - pt.log1p(m), [0, 1, 1], lambda m: stats.bernoulli(m / (1 + m))),
}


def build(logp, observed):
    with pm.Model() as model:
        pm.CustomDist("y", pm.HalfNormal("a") * pm.Data("x", [1.0, 2, 3]), logp=logp, observed=np.array(observed))
    return model


@pytest.mark.parametrize("name", CASES)
def test_nodes_come_from_the_density(name):
    logp, observed, law = CASES[name]
    pred, exact = predict(build(logp, observed), IDATA, "y", {"x": X}), law(np.outer(A, X))
    assert pred.attrs["nodes"] == ("discrete" if hasattr(exact.dist, "pmf") else "continuous")
    np.testing.assert_allclose(expect(pred), exact.mean(), atol=1e-4)
    np.testing.assert_allclose(variance(pred), exact.var(), rtol=1e-4)
    if pred.attrs["nodes"] == "continuous":
        choice = bd.optimize(pred, bd.Pinball(under=4, over=1)).choice.values
        np.testing.assert_allclose(exact.cdf(choice).mean(0), 0.8, atol=1e-3)


def test_actions_and_random_replicates():
    model = build(*CASES["no lower bound"][:2])
    nodes = predict(model, IDATA, "y", {}, actions={"x": X}).squeeze("obs")
    np.testing.assert_allclose(expect(nodes), 1 / np.outer(A, X), rtol=1e-5)
    drawn = predict(model, IDATA, "y", {}, actions={"x": X}, method="random", replicates=4000).outcome.values[1, :, 0]
    assert stats.kstest(drawn[:, 0], stats.expon(scale=2).cdf).pvalue > 0.01
    np.testing.assert_allclose(drawn[:, 0], 4 * drawn[:, 1], rtol=0.01, atol=1e-3)


def test_a_censored_likelihood_predicts_uncensored_rows_only():
    def logp(time, scale, event):
        return event * pt.log(2 * time / scale**2) - (time / scale) ** 2

    with pm.Model() as model:
        scale = pm.HalfNormal("a") * pm.Data("x", [1.0, 2, 3])
        pm.CustomDist("y", scale, pm.Data("event", [1, 0, 1]), logp=logp, observed=np.array(POSITIVE))
    for idata, event in [(IDATA, [0, 0]), (IDATA, [1, 0]), ({"a": 1.0}, [0, 0])]:
        with pytest.raises(bd.ModelError, match="new rows are not censored"):
            predict(model, idata, "y", {"x": [2.0, 2.0], "event": event})
    pred = predict(model, IDATA, "y", {"x": X, "event": [1, 1]}, chunks=1)
    np.testing.assert_allclose(expect(pred), stats.weibull_min(2, scale=np.outer(A, X)).mean(), rtol=1e-5)


def test_a_support_that_the_density_leaves_open_is_refused():
    # Without its constant, this is a normal as well as a half-normal.
    with pytest.raises(bd.ModelError, match="-inf outside its support"):
        predict(build(CASES["no constant"][0], POSITIVE), IDATA, "y", {"x": X})
    closed = build(lambda y, m: pt.where(y < 0, -np.inf, CASES["no constant"][0](y, m)), POSITIVE)
    mean = expect(predict(closed, IDATA, "y", {"x": X}))
    np.testing.assert_allclose(mean, stats.halfnorm(0, np.outer(A, X)).mean(), rtol=1e-5)
