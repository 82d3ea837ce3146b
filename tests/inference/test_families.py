"""The quadrature rules against SciPy."""

import numpy as np
import pytest
from scipy import stats

from bayes_decisions.inference.quadrature.densities import offsets
from bayes_decisions.inference.quadrature.families import FAMILIES

DRAWS = 2000


def negative_binomial(alpha, mean):
    p = alpha / (alpha + mean)
    return "NegBinomialRV", (alpha, p), stats.nbinom(alpha, p)


CASES = [
    ("NormalRV", (1, 2), stats.norm(1, 2)),
    *[("StudentTRV", (nu, 1, 2), stats.t(nu, 1, 2)) for nu in (2.3, 3, 30, 1e9)],
    *[("LogNormalRV", (1, s), stats.lognorm(s, scale=np.e)) for s in (0.01, 1, 3)],
    *[("GammaRV", (a, 2), stats.gamma(a, scale=2)) for a in (0.01, 0.5, 5, 1e8)],
    *[("BetaRV", ab, stats.beta(*ab)) for ab in [(0.02, 0.02), (2, 5), (0.01, 50), (300, 0.3), (1e6, 1e7)]],
    ("ExponentialRV", (3,), stats.expon(scale=3)),
    *[("WeibullBetaRV", (k, 2), stats.weibull_min(k, scale=2)) for k in (0.3, 5)],
    ("HalfNormalRV", (0, 2), stats.halfnorm(0, 2)),
    ("LaplaceRV", (1, 2), stats.laplace(1, 2)),
    ("LogisticRV", (1, 2), stats.logistic(1, 2)),
    ("GumbelRV", (1, 2), stats.gumbel_r(1, 2)),
    ("UniformRV", (1, 4), stats.uniform(1, 3)),
    ("BernoulliRV", (0.005,), stats.bernoulli(0.005)),
    *[("PoissonRV", (rate,), stats.poisson(rate)) for rate in (1e-8, 0.005, 3, 30, 1000, 1e9)],
    *[("BinomialRV", np, stats.binom(*np)) for np in [(10, 0.3), (100, 0.5), (1000, 0.999), (10**6, 0.6)]],
    *[negative_binomial(*am) for am in [(0.01, 5), (0.5, 0.01), (1, 1e4), (3, 20), (40, 1e6), (1e9, 20)]],
]


def nodes(name, params, count=64):
    arrays = [np.full((DRAWS, 1), float(param)) for param in params]
    return np.broadcast_arrays(*FAMILIES[name].nodes(offsets(0, DRAWS), count, arrays))


@pytest.mark.parametrize(("name", "params", "exact"), CASES, ids=[f"{c[0]}{c[1]}" for c in CASES])
def test_moments_hold_in_every_draw_and_jumps_on_average(name, params, exact):
    values, weight = nodes(name, params)
    assert (np.diff(values) >= 0).all()
    assert (weight >= 0).all()
    np.testing.assert_allclose(weight.sum(-1), 1, atol=1e-12)
    standard = (values - exact.mean()) / exact.std()
    np.testing.assert_allclose((weight * standard).sum(-1), 0, atol=1e-4)
    np.testing.assert_allclose((weight * standard**2).sum(-1), 1, atol=2e-4)
    for cut in exact.ppf([0.3, 0.8, 0.99]):
        assert (weight * (values <= cut)).sum(-1).mean() == pytest.approx(exact.cdf(cut), abs=1e-3)
    if FAMILIES[name].discrete:
        assert (values == np.rint(values)).all()


def test_a_support_that_fits_is_listed_with_its_probabilities():
    values, weight = nodes("PoissonRV", (100,), count=200)
    assert (np.diff(values) == 1).all()
    np.testing.assert_allclose(weight, stats.poisson.pmf(values, 100), rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "params", "value"),
    [
        ("PoissonRV", (0,), 0),
        ("BinomialRV", (7, 1), 7),
        ("BinomialRV", (0, 0.3), 0),
        ("NegBinomialRV", (2, 1), 0),
    ],
)
def test_a_certain_count_has_all_the_weight(name, params, value):
    values, weight = nodes(name, params)
    np.testing.assert_allclose((weight * (values == value)).sum(-1), 1)


def test_thinned_draws_interleave_so_that_every_count_gets_its_due():
    rate = np.random.default_rng(0).normal(400, 1.5, (4000, 1))
    values, weight = FAMILIES["PoissonRV"].nodes(offsets(0, 4000), 64, [rate])
    assert np.diff(values).max() > 3
    pooled = np.bincount(values.astype(int).ravel(), weight.ravel()) / 4000
    middle = np.arange(360, 440)
    np.testing.assert_allclose(pooled[middle], stats.poisson.pmf(middle, rate).mean(0), rtol=0.02)
