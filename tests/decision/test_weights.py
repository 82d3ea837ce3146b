import numpy as np
import pytest
import xarray as xr

import bayes_decisions as bd
from tests.decision.examples import LOSS, SAMPLE, per_draw, probabilities

P = probabilities(draws=300)


def test_importance_weights_update_a_beta():
    p = xr.DataArray(np.random.default_rng(0).beta(2, 2, 40_000), dims="draw")
    d = bd.decide(p, {0: {"a": 0}, 1: {"a": 1}}, states=[0, 1], log_weights=3 * np.log(p))
    assert d.risk.item() == pytest.approx(5 / 7, abs=0.004)
    for draws in (d.overall_risk, d.loss_draws(), d.chosen_draws()):
        assert draws.sizes["draw"] == 40_000
        assert draws.mean() == pytest.approx(5 / 7, abs=0.004)
        assert draws.var() == pytest.approx(10 / (49 * 8), rel=0.04)
    np.testing.assert_array_equal(d.overall_risk, d.chosen_draws())
    np.testing.assert_array_equal(d.overall_interval, d.interval[0])


def test_weights_by_case_give_no_joint_posterior():
    log_weights = np.log(P.sel(state="mid", drop=True) + 1)
    d = bd.decide(P, LOSS, log_weights=log_weights.isel(obs=slice(None, None, -1)))
    weights = np.exp(log_weights.values).reshape(600, 7)
    risk = np.einsum("so,soa->oa", weights / weights.sum(0), per_draw(P))
    np.testing.assert_allclose(d.risk, risk)
    np.testing.assert_allclose(d.effective_draws, weights.sum(0) ** 2 / (weights**2).sum(0))
    assert d.mean_risk == pytest.approx(risk.min(-1).mean())
    assert d.overall_risk.isnull().all()
    assert d.overall_interval.isnull().all()
    assert "no joint posterior" in repr(d)


def test_few_effective_draws_warn():
    with pytest.warns(bd.DecisionWarning, match=r"as few as 5\.0 of 600"):
        bd.decide(P, LOSS, log_weights=np.where(np.arange(600) < 5, 0, -np.inf))


@pytest.mark.parametrize(
    ("log_weights", "message"),
    [
        (np.zeros(599), "shape"),
        (np.full(600, -np.inf), "every draw"),
        (np.r_[0, np.nan, np.zeros(598)], "NaN at chain=0, draw=1"),
        (np.r_[0, np.inf, np.zeros(598)], "infinite"),
        (xr.DataArray(np.zeros((2, 299)), dims=SAMPLE), "pair one to one"),
        (xr.DataArray(np.zeros(7), dims="obs"), "must have the dims"),
    ],
)
def test_bad_weights(log_weights, message):
    with pytest.raises(bd.InputError, match=message):
        bd.decide(P, LOSS, log_weights=log_weights)
