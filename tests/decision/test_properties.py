import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayes_decisions as bd
from tests.decision.examples import ACTIONS, LOSS, STATES, TABLE, assert_same, over_cases, probabilities

seeds = st.integers(0, 1000)


@given(seeds, st.permutations(range(3)), st.permutations(range(3)), st.permutations(range(4)))
def test_label_order_changes_nothing(seed, in_draws, in_rows, in_columns):
    p = probabilities(seed=seed)
    shuffled = LOSS.values.isel(state=in_rows, action=in_columns)
    found = bd.decide(p.isel(state=in_draws), shuffled).to_dataset().sel(action=ACTIONS)
    xr.testing.assert_allclose(found, bd.decide(p, LOSS).to_dataset())


@given(seeds, st.permutations(["chain", "draw", "obs", "state"]))
def test_dim_order_changes_nothing(seed, dims):
    p = probabilities(seed=seed, draws=300)
    moved = p.transpose(*dims)
    assert_same(bd.decide(moved.copy(data=moved.values.copy()), LOSS), bd.decide(p, LOSS))


@given(seeds, st.floats(-9, 9), st.floats(-1000, 1000))
def test_an_affine_loss_changes_no_choice(seed, power, offset):
    p, scale = probabilities(seed=seed), 10**power
    shift = offset * scale
    base = bd.decide(p, LOSS, reject=bd.Reject(cost=2.5))
    moved = bd.decide(p, LOSS.values * scale + shift, reject=bd.Reject(cost=2.5 * scale + shift))
    np.testing.assert_array_equal(moved.choice, base.choice)
    np.testing.assert_array_equal(moved.prob_best, base.prob_best)
    np.testing.assert_allclose((moved.interval - shift) / scale, base.interval, atol=1e-9)
    for name in ("evpi", "margin", "margin_mcse"):
        np.testing.assert_allclose(getattr(moved, name) / scale, getattr(base, name), atol=1e-9)


@pytest.mark.filterwarnings("ignore:log_weights leaves few")
@given(seeds, st.lists(st.integers(0, 4), min_size=20, max_size=20).filter(any), st.floats(-800, 800))
def test_weights_equal_repeated_draws(seed, counts, offset):
    p = probabilities(seed=seed, draws=20).isel(chain=0, drop=True)
    repeated = p.isel(draw=np.repeat(np.arange(20), counts))
    log_weights = [np.log(count) + offset if count else -np.inf for count in counts]
    weighted, plain = bd.decide(p, LOSS, log_weights=log_weights), bd.decide(repeated, LOSS)
    np.testing.assert_array_equal(weighted.choice, plain.choice)
    for name in ("risk", "prob_best", "evpi", "margin", "mean_risk"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(plain, name), atol=1e-10)
    bounds = np.quantile(repeated.values @ TABLE, [0.055, 0.945], axis=0, method="inverted_cdf")
    np.testing.assert_allclose(weighted.interval, np.moveaxis(bounds, 0, -1))
    assert weighted.effective_draws == pytest.approx(sum(counts) ** 2 / np.sum(np.square(counts)))


@given(seeds, st.floats(0.01, 0.7))
def test_a_reject_cost_is_a_threshold_under_zero_one_loss(seed, cost):
    p, loss = probabilities(seed=seed), bd.LossMatrix.zero_one(STATES)
    by_cost = bd.decide(p, loss, reject=bd.Reject(cost=cost))
    np.testing.assert_array_equal(by_cost.choice, bd.decide(p, loss, reject=bd.Reject(threshold=1 - cost)).choice)
    np.testing.assert_array_equal(by_cost.rejected, p.mean(["chain", "draw"]).max("state") < 1 - cost)


@given(seeds, st.permutations(range(7)))
def test_case_order_changes_nothing(seed, order):
    p = probabilities(seed=seed)
    reject = bd.Reject(cost=over_cases(np.linspace(1, 3, 7), p), max_count=2)
    found = bd.decide(p.isel(obs=order), LOSS, reject=reject).to_dataset().sel(obs=p.obs)
    xr.testing.assert_allclose(found, bd.decide(p, LOSS, reject=reject).to_dataset())
