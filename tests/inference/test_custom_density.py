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


def test_an_action_that_differs_by_row():
    model = build(*CASES["no lower bound"][:2])
    nodes = predict(model, IDATA, "y", {"x": X}, actions={"x": {"doubled": 2 * np.array(X)}}).squeeze("action")
    np.testing.assert_allclose(expect(nodes), 0.5 / np.outer(A, X), rtol=1e-5)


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


def hurdle(y, m):
    return pt.switch(pt.eq(y, 0), np.log(0.3), np.log(0.7) - pt.log(m) - y / m)


# The log-density, some training values, the probability of each value that has one, and the mean.
POINTS = {
    "hurdle": (hurdle, [0, 2.2, 3], lambda m: {0: 0.3}, lambda m: 0.7 * m),
    "hurdle without a zero": (hurdle, POSITIVE, lambda m: {0: 0.3}, lambda m: 0.7 * m),
    "inflated share": (
        lambda y, m: pt.switch(
            pt.eq(y, 0), np.log(0.2), pt.switch(pt.eq(y, 1), np.log(0.1), pt.log(0.7 * m * y**m / y))
        ),
        [0, 0.4, 1],
        lambda m: {0: 0.2, 1: 0.1},
        lambda m: 0.1 + 0.7 * m / (m + 1),
    ),
    "spike inside": (
        lambda y, m: np.log(0.5) + pt.switch(pt.eq(y, 0), 0, pm.logp(pm.Normal.dist(m), y)),
        [-0.5, 0, 2],
        lambda m: {0: 0.5},
        lambda m: m / 2,
    ),
    "tobit": (
        lambda y, m: pt.switch(y <= 0, pm.logcdf(pm.Normal.dist(m), 0), pm.logp(pm.Normal.dist(m), y)),
        [0, 2.2, 3],
        lambda m: {0: stats.norm.cdf(-m)},
        lambda m: m * stats.norm.cdf(m) + stats.norm.pdf(m),
    ),
    "end of the study": (
        lambda y, m: pt.switch(y >= 3, -3 / m, -pt.log(m) - y / m),
        [0.5, 2.2, 3],
        lambda m: {3: np.exp(-3 / m)},
        lambda m: m * (1 - np.exp(-3 / m)),
    ),
}


@pytest.mark.parametrize("name", POINTS)
def test_a_value_with_a_probability_of_its_own_keeps_it(name):
    logp, observed, shares, mean = POINTS[name]
    model, m = build(logp, observed), np.outer(A, X)
    for options, slack in [({}, 1e-4), ({"method": "random", "replicates": 10_000}, 0.02)]:
        pred = predict(model, IDATA, "y", {"x": X}, **options)
        np.testing.assert_allclose(expect(pred), mean(m), rtol=4 * slack)
        for value, share in shares(m).items():
            np.testing.assert_allclose(expect(pred, lambda y, value=value: y == value), share, atol=slack)


def test_a_hurdle_has_the_exact_quantiles():
    pred = predict(build(hurdle, [0, 2.2, 3]), {"a": 1.0}, "y", {"x": X})
    np.testing.assert_array_equal(bd.optimize(pred, bd.Pinball(under=1, over=3)).choice, 0)
    choice = bd.optimize(pred, bd.Pinball(under=4, over=1)).choice.values
    np.testing.assert_allclose(0.3 + 0.7 * stats.expon(scale=X).cdf(choice), 0.8, atol=1e-3)


def test_a_point_beside_a_density_without_its_constant_is_refused():
    with pytest.raises(bd.ModelError, match="whole log-density"):
        predict(build(lambda y, m: hurdle(y, m) + 1, [0, 2.2, 3]), IDATA, "y", {"x": X})


def test_a_logp_may_end_by_adding_up_its_rows():
    pred = predict(build(lambda y, m: (-pt.log(m) - y / m).sum(), POSITIVE), IDATA, "y", {"x": X})
    np.testing.assert_allclose(expect(pred), np.outer(A, X), rtol=1e-5)
    with pytest.raises(bd.ModelError, match="return each row's log-density"):
        predict(build(lambda y, m: -pt.log(m).sum() - (y / m).sum(), POSITIVE), IDATA, "y", {"x": X})
