"""Random replicates of compound distributions against SciPy."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayes_decisions as bd
from tests.inference.replicated import predict


def truncated(base, lower=-np.inf, upper=np.inf):
    return lambda y: (base.cdf(y) - base.cdf(lower)) / (base.cdf(upper) - base.cdf(lower))


# The variable for a parameter m, and its CDF at m = 2.
CASES = {
    "censored below": (lambda m, **o: pm.Censored("y", pm.Normal.dist(m), 1.5, None, **o), stats.norm(2).cdf),
    "hurdle": (
        lambda m, **o: pm.HurdlePoisson("y", 0.7, m, **o),
        lambda y: 0.3 + 0.7 * truncated(stats.poisson(2), 0)(y),
    ),
    "truncated counts": (
        lambda m, **o: pm.Truncated("y", pm.NegativeBinomial.dist(m, 2), 2, 6, **o),
        truncated(stats.nbinom(2, 0.5), 1, 6),
    ),
    "truncated by rejection": (
        lambda m, **o: pm.Truncated("y", pm.Wald.dist(m, 4), 2, 6, **o),
        truncated(stats.invgauss(2 / 4, scale=4), 2, 6),
    ),
    "truncated lognormal": (
        lambda m, **o: pm.Truncated("y", pm.LogNormal.dist(m), upper=10, **o),
        truncated(stats.lognorm(1, scale=np.exp(2)), upper=10),
    ),
    "mixture": (
        lambda m, **o: pm.Mixture("y", [0.3, 0.7], [pm.Normal.dist(m), pm.Gamma.dist(m, 1)], **o),
        lambda y: 0.3 * stats.norm.cdf(y, 2) + 0.7 * stats.gamma.cdf(y, 2),
    ),
}


def sample(likelihood, observed=3, **options):
    with pm.Model() as model:
        likelihood(pm.Data("x", [1.5, 2.0, 2.5]), observed=np.array([observed] * 3))
    return predict(model, {}, "y", method="random", **options).outcome.values


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("options", [{"data": {"x": 2}}, {"data": {}, "actions": {"x": [2, 2.001]}}])
def test_samples_follow_the_distribution(name, options):
    likelihood, cdf = CASES[name]
    drawn = sample(likelihood, **options).ravel()
    cuts = np.quantile(drawn, [0, 0.3, 0.6, 0.9], method="lower")
    np.testing.assert_allclose((drawn[:, None] <= cuts).mean(0), cdf(cuts), atol=0.015)
    assert name != "censored below" or drawn.min() == 1.5


def test_shares_stay_in_step_across_actions():
    def shares(m, **options):
        return pm.Dirichlet("y", m[:, None] * np.array([1, 3]), **options)

    drawn = sample(shares, [0.5, 0.5], data={}, actions={"x": [2, 2.01]}, replicates=2000)[:, 0, 0]
    assert stats.kstest(drawn[:, 0], stats.beta(2, 6).cdf).pvalue > 0.01
    assert np.abs(np.diff(drawn)).max() < 0.01


def test_a_truncation_that_leaves_nothing_is_refused():
    with pytest.raises(bd.ModelError, match="almost none"):
        sample(CASES["truncated counts"][0], data={"x": 1e-12})
