"""From a model, through real sampling, to a decision whose answer is known."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayes_decisions as bd


def test_a_conjugate_posterior_through_real_sampling():
    with pm.Model() as model:
        rate = pm.Beta("rate", 2, 3)
        pm.Bernoulli("ill", rate, observed=np.arange(30) < 7)
        idata = pm.sample(1500, tune=500, chains=2, cores=1, target_accept=0.9, random_seed=0, progressbar=False)
    posterior = stats.beta(2 + 7, 3 + 23)
    loss = {"well": {"wait": 0, "treat": 3}, "ill": {"wait": 10, "treat": 1}}
    states = ["well", "ill"]

    d = bd.decide(idata, loss, var_name="rate", states=states)
    # Waiting risks 10p and treating 3 - 2p, which cross at p = 1/4.
    lead = d.risk.sel(action="wait") - d.risk.sel(action="treat")
    assert abs(lead - (12 * posterior.mean() - 3)) < 4 * d.margin_mcse < 0.15
    np.testing.assert_allclose(d.interval.sel(action="wait"), 10 * posterior.ppf([0.055, 0.945]), atol=0.2)
    assert d.prob_best.sel(action="wait") == pytest.approx(posterior.cdf(0.25), abs=0.06)
    assert d.evpi == pytest.approx(posterior.expect(lambda p: 3 - 12 * p, ub=0.25), abs=0.06)
    assert (d.group, d.draws_of) == ("posterior", "risk")

    pred = bd.predict_proba(model, idata, "ill", states=states)
    np.testing.assert_allclose(bd.decide(pred, loss).risk, np.tile(d.risk, (30, 1)))
