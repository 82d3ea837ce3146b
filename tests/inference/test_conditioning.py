"""predict_outcomes where known variables depend on the target."""

import pickle

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayes_decisions as bd
from tests.inference.replicated import around, assert_close, expect, predict, variance

Y = np.random.default_rng(0).normal(10, 3, 30)
READINGS = xr.DataArray([21.0, 35.0, 400.0], dims="obs")
IDATA = around(m=10, t=3, a=1, b=2, s=0.5)


def calibration(link="variable"):
    with pm.Model() as model:
        y_data = pm.Data("y_data", Y)
        y = pm.Normal("y", pm.Normal("m"), pm.HalfNormal("t"), observed=y_data)
        source = {"variable": y, "data": y_data, "array": Y, "log array": np.log(Y)}.get(link)
        source = pm.Data("copy", Y) if source is None else source
        pm.Normal("x", pm.Normal("a") + pm.Normal("b") * source, pm.HalfNormal("s"), observed=2 * Y)
    return model


def exact_calibration(p):
    precision = 1 / p.t**2 + p.b**2 / p.s**2
    return (p.m / p.t**2 + p.b * (READINGS - p.a) / p.s**2) / precision, 1 / precision


@pytest.mark.parametrize("link", ["variable", "data"])
def test_calibration_has_its_closed_form(link):
    pred = predict(calibration(link), IDATA, "y", {"x": READINGS.values})
    mean, spread = exact_calibration(IDATA)
    assert (pred.attrs["nodes"], pred.attrs["given"]) == ("continuous", "x")
    assert_close(expect(pred), mean, rtol=1e-9)
    assert_close(variance(pred), spread, rtol=1e-8)


def test_random_replicates_are_conditioned_too():
    pred = predict(calibration(), IDATA, "y", {"x": READINGS.values}, method="random", replicates=200)
    mean, spread = exact_calibration(IDATA)
    assert stats.kstest(((pred.outcome - mean) / np.sqrt(spread)).values.ravel(), "norm").pvalue > 0.01


def test_training_rows_are_conditioned_on_their_own_readings():
    pred = predict(calibration(), {"m": 10, "t": 3, "a": 0, "b": 2, "s": 0.01}, "y", replicates=32)
    np.testing.assert_allclose(expect(pred), Y, atol=1e-3)


def test_a_missing_reading_gives_the_marginal_and_an_omitted_one_is_refused():
    pred = predict(calibration(), IDATA, "y", {"x": [np.nan, 21.0]})
    assert_close(expect(pred).isel(obs=0), IDATA.m, rtol=1e-9)
    with pytest.raises(bd.InputError, match=r"lacks \['x'\]"):
        predict(calibration(), IDATA, "y", {})


@pytest.mark.parametrize("link", ["array", "log array", "copy"])
@pytest.mark.parametrize("data", [None, {"x": 2 * Y}])
def test_a_hidden_link_is_refused_rather_than_ignored(link, data):
    with pytest.raises(bd.ModelError, match="observed variable"):
        predict(calibration(link), IDATA, "y", data)


def test_a_positive_target_with_a_covariate_and_count_readings():
    with pm.Model() as model:
        y = pm.Gamma("y", pm.HalfNormal("shape"), 2, observed=np.abs(Y))
        pm.Poisson("x", y * pm.Data("time", np.ones(30)), observed=np.arange(30))
    counts, time = np.array([0, 3, 5000]), np.array([1, 0.5, 2])
    pred = predict(model, {"shape": 0.3}, "y", {"x": counts, "time": time}, replicates=64)
    assert (pred.outcome > 0).all()
    np.testing.assert_allclose(expect(pred), (0.3 + counts) / (2 + time), rtol=1e-5)
    np.testing.assert_allclose(variance(pred), (0.3 + counts) / (2 + time) ** 2, rtol=1e-4)


@pytest.mark.parametrize("prior", [lambda **o: pm.Beta("y", 1, 1, **o), lambda **o: pm.Uniform("y", 0, 1, **o)])
def test_a_bounded_target(prior):
    with pm.Model() as model:
        pm.Binomial("x", 20, prior(observed=[0.2, 0.5, 0.9]), observed=[4, 11, 17])
    pred = predict(model, {}, "y", {"x": [0, 7, 20]})
    np.testing.assert_allclose(expect(pred), np.array([1, 8, 21]) / 22, rtol=1e-7)


def test_both_roots_of_a_square_keep_their_shares():
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("y", pm.Normal("m"), 1, observed=Y - 10) ** 2, 0.001, observed=Y)
    idata = around(m=0.3)
    pred = predict(model, idata, "y", {"x": [4.0]})
    assert_close(expect(pred, lambda y: y > 0), 1 / (1 + np.exp(-4 * idata.m)), rtol=1e-5)


def test_a_grid_that_fails_its_check_is_refused_and_more_nodes_mend_it():
    with pm.Model() as model:
        pm.Normal("x", pm.math.sin(3 * pm.Normal("y", pm.Normal("m"), 1, observed=Y - 10)), 0.05, observed=Y)
    idata = around(2048, m=0.2, spread=0).isel(draw=slice(2))
    with pytest.raises(bd.ModelError, match=r"row 0.*replicates=256"):
        predict(model, idata, "y", {"x": [0.5]}, replicates=64)
    y = np.linspace(-8, 8, 100_001)
    exact = np.average(y, weights=stats.norm.pdf(y, 0.2) * stats.norm.pdf(0.5, np.sin(3 * y), 0.05))
    np.testing.assert_allclose(expect(predict(model, idata, "y", {"x": [0.5]})), exact, atol=1e-4)


def test_an_impossible_reading_names_its_row():
    with pm.Model() as model:
        pm.Exponential("x", pm.HalfNormal("y", observed=np.abs(Y)), observed=np.abs(Y))
    with pytest.raises(bd.ModelError, match="row 1 was not found"):
        predict(model, {}, "y", {"x": [1.0, -1.0]})


@pytest.mark.parametrize("method", ["quadrature", "random"])
def test_a_label_agrees_with_bayes_theorem(method):
    with pm.Model() as model:
        y = pm.Bernoulli("y", 0.5, observed=[0, 1, 1])
        pm.Normal("x", pm.Normal("mu", shape=2)[y], observed=[-1, 1, 2])
    pred = predict(model, {"mu": [-1, 1]}, "y", {"x": [-1, 0.5]}, method=method)
    tolerance = 0.01 if method == "random" else 1e-12
    np.testing.assert_allclose(expect(pred), 1 / (1 + np.exp([2, -1])), atol=tolerance)


@pytest.mark.parametrize(("method", "tolerance"), [("quadrature", 1e-5), ("random", 0.04)])
@pytest.mark.parametrize("rate", [8, 1e6])
def test_a_count_given_those_that_were_seen(rate, method, tolerance):
    with pm.Model() as model:
        pm.Binomial("seen", pm.Poisson("y", pm.HalfNormal("rate"), observed=[5, 9]), 0.25, observed=[1, 3])
    seen = np.array([0, rate // 4])
    pred = predict(model, {"rate": rate}, "y", {"seen": seen}, method=method)
    assert pred.outcome.dtype == np.int64
    np.testing.assert_allclose(expect(pred), seen + 0.75 * rate, rtol=tolerance)
    np.testing.assert_allclose(variance(pred), 0.75 * rate, rtol=tolerance)


@pytest.mark.parametrize("lowest", [-1, 0])
def test_whole_numbers_that_are_negative_or_index_a_table(lowest):
    with pm.Model() as model:
        y = pm.DiscreteUniform("y", lowest, lowest + 2, observed=np.arange(3) + lowest)
        pm.Normal("x", pm.Normal("mu", shape=3)[y - lowest], observed=[0, 1, 2])
    pred = predict(model, {"mu": [0, 1, 3]}, "y", {"x": [0.7]})
    exact = np.average(np.arange(3) + lowest, weights=stats.norm.pdf(0.7, [0, 1, 3]))
    np.testing.assert_allclose(expect(pred), exact)


def test_targets_that_a_grid_cannot_hold_are_refused():
    with pm.Model() as censored:
        pm.Normal("x", pm.Censored("y", pm.Normal.dist(), 0, None, observed=[0, 1.5]), observed=[0, 1])
    with pytest.raises(bd.ModelError, match="censored"):
        predict(censored, {}, "y", {"x": [0.0]})
    with pm.Model() as wide:
        pm.Normal("x", pm.Normal("y", observed=np.ones((3, 2))).sum(-1), observed=[0, 1, 2])
    with pytest.raises(bd.ModelError, match="several values a row"):
        predict(wide, {}, "y", {"x": [0.0]})
    with pm.Model() as indirect:
        pm.Normal("x", pm.Normal("z", pm.Normal("y", observed=Y), shape=30), observed=Y)
    with pytest.raises(bd.ModelError, match="'z'"):
        predict(indirect, {"z": Y}, "y", {"x": [0.0]})


@pytest.mark.parametrize("method", ["quadrature", "random"])
def test_lazy_results_equal_those_in_memory(method):
    arguments = calibration(), IDATA, "y", {"x": [21.0, np.nan, 400.0]}
    whole = predict(*arguments, method=method, replicates=16)
    lazy = predict(*arguments, method=method, replicates=16, chunks=1)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(lazy)).compute(), whole)


SPIKES = {
    "StudentT": (lambda y, **o: pm.StudentT("x", nu=3, mu=y, sigma=1e-3, **o), stats.t(3, scale=1e-3).pdf),
    "Cauchy": (lambda y, **o: pm.Cauchy("x", y, 1e-5, **o), stats.cauchy(scale=1e-5).pdf),
    "outliers": (
        lambda y, **o: pm.Mixture("x", [0.9, 0.1], [pm.Normal.dist(y, 1e-3), pm.Normal.dist(y, 50)], **o),
        lambda e: 0.9 * stats.norm.pdf(e, 0, 1e-3) + 0.1 * stats.norm.pdf(e, 0, 50),
    ),
    "outliers on an axis": (
        lambda y, **o: pm.NormalMixture("x", [0.9, 0.1], y[:, None], [1e-3, 50], **o),
        lambda e: 0.9 * stats.norm.pdf(e, 0, 1e-3) + 0.1 * stats.norm.pdf(e, 0, 50),
    ),
    "rounded": (lambda y, **o: pm.Uniform("x", y - 1e-4, y + 1e-4, **o), stats.uniform(-1e-4, 2e-4).pdf),
}


@pytest.mark.parametrize("name", SPIKES)
def test_a_spike_that_hardly_bends_the_density_around_it_is_found(name):
    likelihood, noise = SPIKES[name]
    with pm.Model() as model:
        likelihood(pm.Normal("y", pm.Normal("m"), 1, observed=Y - 10), observed=Y - 10)
    readings = np.array([0.37, 2.58, 3.69, 5.8, 7.4, 8.0])
    pred = predict(model, around(2, m=0.0), "y", {"x": readings})
    errors = 1e-5 * np.sinh(np.linspace(-15, 15, 20001))
    y = readings[:, None] + errors
    density = stats.norm.pdf(y) * noise(errors) * np.gradient(errors)
    exact = xr.DataArray((y * density).sum(axis=1) / density.sum(axis=1), dims="obs")
    assert_close(expect(pred), exact, atol=1e-4)


def test_one_hard_row_among_many_gets_the_nodes_that_it_needs():
    with pm.Model() as model:
        y = pm.Normal("y", pm.Normal("m"), 1, observed=Y - 10)
        pm.Normal("x", y**2, pm.Data("noise", np.ones(30)), observed=Y)
    noise = np.where(np.arange(200) == 3, 1e-6, 100)
    pred = predict(model, around(1024, m=0.0), "y", {"x": 4.0, "noise": noise}, chunks=1).isel(obs=3).compute()
    np.testing.assert_allclose(expect(pred), 0, atol=1e-5)
