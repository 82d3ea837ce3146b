"""Inverse-CDF sampling against SciPy's quantiles."""

import numpy as np
import pytest
from scipy import stats

from bayes_decisions.inference.quadrature.lattices import listed_quantile
from bayes_decisions.inference.sampling.streams import stream

CASES = [
    *[("poisson", (rate,), stats.poisson(rate)) for rate in (0.005, 3, 1e7)],
    *[("binomial", np, stats.binom(*np)) for np in [(1, 0.2), (10, 0.3), (5, 1), (1000, 0.999), (10**6, 0.4)]],
    *[("negative_binomial", np, stats.nbinom(*np)) for np in [(3, 0.1), (0.01, 0.002), (0.5, 1e-5)]],
    ("geometric", (0.1,), stats.geom(0.1)),
    ("gamma", (0.5, 3), stats.gamma(0.5, scale=3)),
    ("standard_gamma", (4,), stats.gamma(4)),
    ("chisquare", (3,), stats.chi2(3)),
    ("beta", (0.5, 3), stats.beta(0.5, 3)),
    ("standard_t", (3,), stats.t(3)),
]


@pytest.mark.parametrize(("method", "params", "exact"), CASES, ids=[f"{c[0]}{c[1]}" for c in CASES])
def test_variates_are_the_quantiles_of_the_streams_uniforms(method, params, exact):
    drawn = getattr(stream(5, 1, coupled=True), method)(*params, size=(40, 25))
    np.testing.assert_allclose(drawn, exact.ppf(stream(5, 1).random((40, 25))), rtol=1e-9)


def test_multinomial_has_the_right_moments_and_stays_in_step():
    p = np.array([0.2, 0.5, 0.3])
    one = stream(1, coupled=True).multinomial(200, p, size=5000)
    other = stream(1, coupled=True).multinomial(200, [0.21, 0.49, 0.3], size=5000)
    np.testing.assert_allclose(one.mean(0), 200 * p, atol=0.4)
    np.testing.assert_allclose(np.cov(one.T), 200 * (np.diag(p) - np.outer(p, p)), rtol=0.15)
    assert (one - other).var(0).max() < 1


@pytest.mark.parametrize("rate", [-1.0, np.nan, np.inf])
def test_a_parameter_outside_its_domain_raises_as_in_numpy(rate):
    with pytest.raises(ValueError, match="domain"):
        stream(0, coupled=True).poisson(rate, size=3)


@pytest.mark.parametrize("count", [1, 2, 5, 8, 9])
def test_listed_quantile_is_a_search_in_each_cell(count):
    rng = np.random.default_rng(count)
    weight, u = rng.dirichlet(np.ones(count), 6), rng.random((6, 50))
    expected = [np.searchsorted(w.cumsum(), row, side="right") for w, row in zip(weight, u, strict=True)]
    np.testing.assert_array_equal(listed_quantile(u, weight), expected)
