"""bayes_risk against closed forms."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayes_decisions as bd
from tests.inference.by_hand import flat, posterior

LABELS = np.arange(12) % 2
X = np.random.default_rng(0).normal(size=(12, 3))
ZERO_ONE = bd.LossMatrix.zero_one([0, 1])
POINT = {"p": 0.5, "mu": [-1, 1]}


def two_normals(link="y"):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=pm.Data("y_data", LABELS))
        pm.Normal("x", pm.Normal("mu", shape=2)[LABELS if link == "array" else model[link]], observed=X[:, 0])
    return model


@pytest.mark.parametrize("link", ["y", "y_data"])
def test_two_unit_normals(link):
    risk = bd.bayes_risk(two_normals(link), POINT, "y", ZERO_ONE, random_seed=0)
    assert risk.attrs["mcse"] < 2e-4
    assert float(risk) == pytest.approx(stats.norm.cdf(-1), abs=4 * risk.attrs["mcse"])


def test_the_reported_error_is_the_spread_of_identical_draws():
    idata = posterior(p=np.full(600, 0.5), mu=np.tile([-1.0, 1], (600, 1)))
    risk = bd.bayes_risk(two_normals(), idata, "y", ZERO_ONE, n=200, random_seed=0)
    assert risk.dims == ("chain", "draw")
    assert float(risk.std()) == pytest.approx(risk.attrs["simulation_error"], rel=0.1)
    assert float(risk.mean()) == pytest.approx(stats.norm.cdf(-1), abs=4 * risk.attrs["mcse"])


def test_a_rare_class_and_costs_that_differ_by_draw():
    p, miss = np.array([0.001, 0.01, 0.3, 0.5]), np.array([2000.0, 50, 4, 1])
    idata = posterior(p=p, mu=np.tile([-1.0, 1], (4, 1)))
    cost = xr.DataArray(miss.reshape(2, 2), dims=("chain", "draw")).T
    loss = {"ill": {"wait": cost, "treat": 0, "silly": 9999}, "well": {"wait": 0, "treat": 1, "silly": 9999}}
    risk = bd.bayes_risk(two_normals(), idata, "y", loss, states=["well", "ill"], n=400_000, random_seed=0)
    cut = np.log((1 - p) / (p * miss)) / 2
    exact = p * miss * stats.norm.cdf(cut - 1) + (1 - p) * stats.norm.sf(cut + 1)
    np.testing.assert_allclose(flat(risk), exact, rtol=0.015)


def test_correlated_features_overlap_by_their_mahalanobis_distance():
    covariance, mu = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 4]]), np.array([[0, 0, 0], [1, 0, 1.0]])
    with pm.Model() as model:
        y = pm.Categorical("y", [0.5, 0.5], observed=LABELS)
        pm.MvNormal("x", pm.Normal("mu", shape=(2, 3))[y], covariance, observed=X)
    risk = bd.bayes_risk(model, {"mu": mu}, "y", ZERO_ONE, n=200_000, random_seed=0)
    distance = np.sqrt(mu[1] @ np.linalg.solve(covariance, mu[1]))
    assert float(risk) == pytest.approx(stats.norm.cdf(-distance / 2), abs=1.5e-3)


def test_a_feature_that_causes_the_label_and_one_that_follows_it():
    with pm.Model() as model:
        cause = pm.Bernoulli("cause", 0.3, observed=LABELS[::-1])
        y = pm.Bernoulli("y", 0.2 + 0.5 * cause, observed=LABELS)
        pm.Bernoulli("sign", 0.1 + pm.Uniform("gap") * y, observed=LABELS)
    cause, y, sign = np.ogrid[:2, :2, :2]
    pmf = stats.bernoulli.pmf
    joint = pmf(cause, 0.3) * pmf(y, 0.2 + 0.5 * cause) * pmf(sign, 0.1 + 0.6 * y)
    risk = bd.bayes_risk(model, {"gap": 0.6}, "y", ZERO_ONE, n=200_000, random_seed=0)
    assert float(risk) == pytest.approx(joint.min(axis=1).sum(), abs=1.5e-3)


@pytest.mark.parametrize("as_data", [True, False])
def test_features_without_a_density_are_refused(as_data):
    with pm.Model() as model:
        x = pm.Data("x", X[:, 0]) if as_data else X[:, 0]
        pm.Bernoulli("y", logit_p=pm.Normal("b") * x, observed=LABELS)
    with pytest.raises(bd.ModelError, match="no density"):
        bd.bayes_risk(model, {"b": 1}, "y", ZERO_ONE)


def test_a_hidden_link_is_refused():
    with pytest.raises(bd.ModelError, match=r"mu\[y\]"):
        bd.bayes_risk(two_normals("array"), POINT, "y", ZERO_ONE)


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (bd.LossMatrix.zero_one(["a", "b"]), {}, "states="),
        (bd.LossMatrix.zero_one(["well", "ill"]), {"states": ["well", "Ill"]}, "Did you mean 'ill'"),
        ({0: {"go": xr.DataArray([1, 2], dims="loan")}, 1: {"go": 0}}, {}, r"varies along \['loan'\]"),
        (lambda y, a: y - a, {}, "no loss function"),
        (ZERO_ONE, {"n": -1}, "n must be"),
    ],
)
def test_bad_arguments(loss, options, message):
    with pytest.raises(bd.InputError, match=message):
        bd.bayes_risk(two_normals(), POINT, "y", loss, **options)
