"""Tests from the model, against direct integration with SciPy."""

import itertools
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import bayes_decisions as bd

STATES = ["well", "ill"]
TABLE = np.array([[0.0, 40, 100], [1000, 450, 100]])
LOSS = bd.LossMatrix(TABLE, states=STATES, actions=["wait", "watch", "treat"])
Y = np.array([0, 0, 1, 1, 0, 1, 0])
DRAWS = 20
RNG = np.random.default_rng(0)
RATE = RNG.normal(-2, 0.2, DRAWS)
AGES = np.array([-2.5, -1.0, 0.0, 1.0, 3.0])
PRIOR = special.expit(RATE[:, None] + AGES)


def posterior(**variables):
    named = {"rate": RATE, **variables}
    return xr.Dataset({k: (["draw", *(f"{k}_{i}" for i in range(v.ndim - 1))], v) for k, v in named.items()})


def label():
    age = pm.Data("age", np.linspace(-1, 1, len(Y)))
    return age, pm.Bernoulli("y", logit_p=pm.Normal("rate") + age, observed=Y)


def each_draw(prior, mass):
    """Each draw's loss after the test, and the best risk now, from P(ill) (draw) and masses (draw, state, point)."""
    joint = np.stack([1 - prior, prior], axis=1)[..., None] * mass
    losses = np.einsum("skx,ka->sax", joint, TABLE)
    rule = losses.sum(axis=0).argmin(axis=0)
    return losses[:, rule, np.arange(len(rule))].sum(axis=-1), losses.sum(axis=-1).mean(axis=0).min()


def value(prior, mass):
    after, now = each_draw(prior, mass)
    return now - after.mean()


def decided(model, draws, data, test, **options):
    pred = bd.predict_proba(model, draws, "y", data, states=STATES, tests={"t": test}, **options)
    return pred, bd.decide_with_tests(pred, LOSS, tests={"t": bd.DiagnosticTest(5)})


FAMILIES = {
    "normal": (lambda m, s: (pm.Normal, {"mu": m, "sigma": s}), lambda m, s: stats.norm(m, s)),
    "student": (lambda m, s: (pm.StudentT, {"nu": 3, "mu": m, "sigma": s}), lambda m, s: stats.t(3, m, s)),
    "cauchy": (lambda m, s: (pm.Cauchy, {"alpha": m, "beta": s / 4}), lambda m, s: stats.cauchy(m, s / 4)),
    "lognormal": (lambda m, s: (pm.LogNormal, {"mu": m, "sigma": s}), lambda m, s: stats.lognorm(s, scale=np.exp(m))),
    "gamma": (lambda m, s: (pm.Gamma, {"alpha": m, "beta": s}), lambda m, s: stats.gamma(m, scale=1 / s)),
    "beta": (lambda m, s: (pm.Beta, {"alpha": m, "beta": 3 * s}), lambda m, s: stats.beta(m, 3 * s)),
    "bernoulli": (lambda m, s: (pm.Bernoulli, {"p": m / 3}), lambda m, s: stats.bernoulli(m / 3)),
    "poisson": (lambda m, s: (pm.Poisson, {"mu": 3 * m}), lambda m, s: stats.poisson(3 * m)),
    "large count": (
        lambda m, s: (pm.NegativeBinomial, {"n": 4, "p": 0.01 / m}),
        lambda m, s: stats.nbinom(4, 0.01 / m),
    ),
}


def one_feature(family, scales=(1.0, 0.7)):
    rng = np.random.default_rng(1)
    m, s = rng.normal([0.7, 2.2], 0.1, (DRAWS, 2)), rng.lognormal(np.log(scales), 0.1, (DRAWS, 2))
    law = FAMILIES[family][1](m[..., None], s[..., None])
    with pm.Model() as model:
        _, y = label()
        kind, parameters = FAMILIES[family][0](pm.Normal("m", shape=2)[y], pm.HalfNormal("s", shape=2)[y])
        kind("x", **parameters, observed=law.rvs((DRAWS, 2, len(Y)), random_state=0)[0, Y, np.arange(len(Y))])
    if hasattr(law, "pmf"):
        return model, posterior(m=m, s=s), law.pmf(np.arange(12000 if family == "large count" else 60)), law
    edges = np.sort(law.ppf(special.ndtr(np.linspace(-6, 6, 1500)))[0].ravel())
    return model, posterior(m=m, s=s), np.diff(law.cdf(edges), prepend=0, append=1), law


@pytest.mark.parametrize(("family", "scales"), [*((name, (1.0, 0.7)) for name in FAMILIES), ("normal", (3.0, 0.1))])
def test_one_feature(family, scales):
    model, draws, mass, _ = one_feature(family, scales)
    _, d = decided(model, draws, {"age": AGES}, "x")
    right = np.array([value(prior, mass) for prior in PRIOR.T])
    np.testing.assert_allclose(d.test_value[:, 0], right, rtol=0.01, atol=1e-3)
    assert (abs(d.test_value[:, 0] - right) <= 2 * d.test_value_error[:, 0] + 2e-3).all()
    after = 5 + each_draw(PRIOR[:, 2], mass)[0]
    np.testing.assert_allclose(d.loss_draws().sel(action="t")[:, 2], after, rtol=0.005 if scales[0] == 1 else 0.02)


def test_the_rule_in_words():
    with pm.Model() as model:
        y = pm.Bernoulli("y", 0.2, observed=Y)
        pm.Normal("scan", pm.Normal("m", shape=2)[y], 1, observed=2.0 * Y + np.linspace(-1, 1, 7))
    pred = bd.predict_proba(model, {"m": [0, 2]}, "y", {}, states=STATES, tests={"scan": "scan"})
    loss = {"well": {"wait": 0, "treat": 1}, "ill": {"wait": 2, "treat": 0}}
    d = bd.decide_with_tests(pred, loss, tests={"scan": bd.DiagnosticTest(0.01)})
    cut = 1 + np.log(2) / 2
    (said,) = re.findall("^scan; treat if above (.*), else wait$", d.test_rule.item())
    assert float(said) == pytest.approx(cut, abs=0.01)
    assert d.test_value.item() == pytest.approx(0.4 * stats.norm.sf(cut - 2) - 0.8 * stats.norm.sf(cut), rel=1e-4)


@pytest.mark.filterwarnings("ignore:log_weights leaves few")
@pytest.mark.parametrize(("family", "results"), [("normal", [0.3, -1.2, 2.0, 3.1, 1.0]), ("poisson", [0, 3, 9, 4, 2])])
def test_after_a_result(family, results):
    model, draws, _, law = one_feature(family)
    likelihood = (law.pmf if family == "poisson" else law.pdf)(results)
    joint = (np.stack([1 - PRIOR, PRIOR], axis=1) * likelihood).sum(axis=0)
    d, risk = decided(model, draws, {"age": AGES}, "x")[1], (joint / joint.sum(axis=0)).T @ TABLE
    np.testing.assert_allclose(d.after("t", results).risk, risk, rtol=1e-4)
    risk[0] = d.risk[0, :-1]
    np.testing.assert_allclose(d.after("t", [None, *results[1:]]).risk, risk, rtol=1e-4)


def test_a_row_that_has_the_value_cannot_take_the_test():
    model, draws, mass, _ = one_feature("normal")
    data = pd.DataFrame({"age": AGES[:2], "x": [1.0, np.nan]}, index=["ann", "bo"])
    pred, d = decided(model, draws, data, "x")
    assert np.isnan([d.risk.sel(obs="ann", action="t"), d.test_value[0, 0]]).all()
    assert d.test_value[1, 0] == pytest.approx(value(PRIOR[:, 1], mass), rel=0.01)
    xr.testing.assert_allclose(bd.decide(pred, LOSS).risk, d.risk[:, :3])
    lazy = decided(model, draws, data, "x", chunks=1)[1]
    xr.testing.assert_allclose(lazy.compute().risk, d.risk)


COLUMNS = ["crp", "wbc", "temp", "pulse"]
COVARIANCE = np.array([[1, 0.8, 0.5, 0.1], [0.8, 1, 0.3, 0.2], [0.5, 0.3, 1, -0.3], [0.1, 0.2, -0.3, 1]])
MEANS = np.array([[0.0, 0, 0, 0], [1.4, 0.4, 0.5, 0.8]])


@pytest.mark.parametrize("tested", [["crp"], ["wbc", "crp"], ["crp", "wbc", "pulse"]])
def test_columns_that_are_correlated_with_the_known_ones(tested):
    with pm.Model(coords={"marker": COLUMNS}) as model:
        _, y = label()
        model.add_coord("obs", range(len(Y)))
        seen = MEANS[Y] + np.random.default_rng(0).normal(size=(len(Y), 4))
        pm.MvNormal("x", pm.Data("mu", MEANS)[y], COVARIANCE, observed=seen, dims=("obs", "marker"))
    temp = np.array([2.0, -1, 0, 0.5, -1])
    frame = pd.DataFrame({"temp": temp} | {name: np.nan for name in COLUMNS if name not in (*tested, "temp")})
    _, d = decided(model, posterior(), {"age": AGES, "x": frame}, {"x": tested})

    # With one covariance the log likelihood ratio is normal, and its spread is a difference of Mahalanobis distances.
    at, shift = [COLUMNS.index(name) for name in (*tested, "temp")], MEANS[1]
    spread = np.sqrt(shift[at] @ np.linalg.solve(COVARIANCE[np.ix_(at, at)], shift[at]) - shift[2] ** 2)
    mass = np.diff(stats.norm.cdf(np.linspace(-8, 12, 4001) - np.array([[0], [spread]])))
    odds = PRIOR / (1 - PRIOR) * np.exp(shift[2] * (temp - shift[2] / 2))
    right = np.array([value(prior, mass) for prior in (odds / (1 + odds)).T])
    np.testing.assert_allclose(d.test_value[:, 0], right, rtol=0.02)
    assert (abs(d.test_value[:, 0] - right) <= 3 * d.test_value_error[:, 0] + 1e-3).all()


def test_panels_of_separate_features():
    chances = np.array([[0.1, 0.3], [0.7, 0.8]])
    with pm.Model() as model:
        _, y = label()
        pm.Bernoulli("signs", pm.Data("chances", chances)[y], observed=np.c_[Y, Y[::-1]])
        pm.Normal("scan", 1.5 * y, 1, observed=Y + np.linspace(-1, 1, 7))
    data = {"age": AGES, "signs": np.array([[np.nan, np.nan]] * 4 + [[0, np.nan]])}
    pred = bd.predict_proba(model, posterior(), "y", data, states=STATES, tests={"a": "signs", "b": ["signs", "scan"]})
    d = bd.decide_with_tests(pred, LOSS, tests={"a": bd.DiagnosticTest(1), "b": bd.DiagnosticTest(1)})
    signs = np.stack([stats.bernoulli.pmf(pair, chances).prod(-1) for pair in itertools.product([0, 1], repeat=2)], -1)
    scan = np.diff(stats.norm.cdf(np.linspace(-7, 9, 2001) - np.array([[0], [1.5]])))
    odds = PRIOR[:, 4] / (1 - PRIOR[:, 4]) * 0.3 / 0.9
    cases = [(prior, signs) for prior in PRIOR.T[:4]] + [(odds / (1 + odds), signs[:, :2] / [[0.9], [0.3]])]
    np.testing.assert_allclose(d.test_value[:, 0], [value(*case) for case in cases], rtol=1e-5, atol=1e-4)
    both = [value(prior, (mass[..., None] * scan[:, None]).reshape(2, -1)) for prior, mass in cases]
    np.testing.assert_allclose(d.test_value[:, 1], both, rtol=0.02)


def test_what_cannot_be_a_test():
    model, draws, *_ = one_feature("normal")
    with pytest.raises(bd.InputError, match=r"names 'X', but.*Did you mean 'x'"):
        decided(model, draws, {"age": AGES}, "X")
    with pytest.raises(bd.InputError, match="no columns to choose from"):
        decided(model, draws, {"age": AGES}, {"x": ["crp"]})
    with pm.Model() as model:
        x = pm.Normal("x", observed=np.linspace(-1, 1, 7))
        pm.Bernoulli("y", logit_p=pm.Normal("rate") + x, observed=Y)
    with pytest.raises(bd.ModelError, match="computes other variables from it"):
        decided(model, posterior(), {}, "x")


def test_results_that_do_not_fit_on_the_nodes_are_refused():
    with pm.Model() as model:
        _, y = label()
        pm.Uniform("x", 0, 1 + 4.0 * y, observed=np.linspace(0.1, 0.9, 7))
    with pytest.raises(bd.ModelError, match="test_nodes="):
        decided(model, posterior(), {"age": AGES}, "x", test_nodes=16)
    d = decided(model, posterior(), {"age": AGES}, "x", test_nodes=1024)[1]
    right = [value(prior, np.array([[1, 0], [0.2, 0.8]])) for prior in PRIOR.T]
    np.testing.assert_allclose(d.test_value[:, 0], right, rtol=0.02, atol=1e-9)
