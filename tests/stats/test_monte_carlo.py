"""The sampler's error, and the warnings about the draws."""

import numpy as np
import pytest
import xarray as xr

import bayes_decisions as bd
from tests.decision.examples import LOSS, SAMPLE, STATES, autoregressive


def against_zero(values):
    """Ready draws in which one action loses `values` (chain, draw, run), and the other nothing."""
    return xr.DataArray(np.stack([np.zeros_like(values), values], -1), dims=[*SAMPLE, "run", "action"])


@pytest.mark.parametrize("shape", [(4, 1000), (1, 4000), (3, 1333)])
@pytest.mark.parametrize("rho", [-0.4, 0, 0.9, 0.98])
def test_the_margins_error_allows_for_autocorrelation(shape, rho):
    d = bd.decide(loss=against_zero(5 + autoregressive(rho, (*shape, 100))))
    ratio = d.margin_mcse / np.sqrt((1 + rho) / (1 - rho) / np.prod(shape))
    assert ratio.mean() == pytest.approx(1, abs=0.1)
    assert ratio.std() < 0.25


def test_the_error_under_weights_is_the_spread_over_reruns():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, 500, 600))
    d = bd.decide(loss=against_zero(5 + values), log_weights=xr.DataArray(0.5 * values, dims=[*SAMPLE, "run"]))
    assert d.margin_mcse.mean() / d.margin.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("rho", [0, 0.9])
def test_true_ties_are_too_close_and_raise_no_alarm(rho):
    d = bd.decide(loss=against_zero(autoregressive(rho, (4, 1000, 600))))
    assert d.too_close.mean() == pytest.approx(0.954, abs=0.03)
    assert d.warnings == ()


def test_chains_that_disagree_warn():
    values = autoregressive(0.5, (4, 500, 3)) + 2
    values[3, :, 1] -= 3
    with pytest.warns(bd.DecisionWarning, match=r"chains disagree.*1 of 3 cases \(first at run=1\)"):
        d = bd.decide(loss=against_zero(values))
    assert d.margin_mcse[1] > 0.5


def test_chains_that_disagree_on_rejecting_warn():
    losses = against_zero(autoregressive(0, (2, 500, 1)) + np.array([1, 3])[:, None, None]).isel(action=[1])
    assert bd.decide(loss=losses, reject=bd.Reject(cost=9)).warnings == ()
    with pytest.warns(bd.DecisionWarning, match="chains disagree"):
        bd.decide(loss=losses, reject=bd.Reject(cost=2.5))


def test_labels_drawn_from_the_prior_warn():
    rng = np.random.default_rng(0)
    shares = rng.dirichlet([30, 20, 10], (2, 500, 1)).cumsum(-1)
    codes = xr.DataArray((rng.random((2, 500, 40, 1)) > shares).sum(-1), dims=[*SAMPLE, "obs"])
    with pytest.warns(bd.DecisionWarning, match=r"p\(y\), not of p\(y \| x\).*predict_proba"):
        bd.decide(codes, LOSS, states=STATES)
    assert bd.decide(codes.isel(obs=0), LOSS, states=STATES).warnings == ()
    codes[:, :150, :20] = 2
    assert bd.decide(codes, LOSS, states=STATES).warnings == ()


def test_chains_that_disagree_on_a_threshold_warn():
    p = xr.DataArray(0.01 * autoregressive(0, (2, 200)) + np.array([[0.95], [0.7]]), dims=SAMPLE)
    with pytest.warns(bd.DecisionWarning, match="chains disagree"):
        bd.decide(p, bd.LossMatrix.zero_one([0, 1]), states=[0, 1], reject=bd.Reject(threshold=0.8))


@pytest.mark.parametrize("counts", [[160, 220], [4, 8, 16]])
def test_rare_labels_with_different_shares_do_not_warn(counts):
    codes = xr.DataArray(np.arange(4000)[:, None] < counts, dims=["draw", "obs"])
    assert bd.decide(codes, bd.LossMatrix.zero_one([0, 1])).warnings == ()
