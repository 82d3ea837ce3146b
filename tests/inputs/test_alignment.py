"""Matching by label, seen through decide."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decisions as bd
from tests.decision.examples import (
    ACTIONS,
    LOSS,
    SAMPLE,
    TABLE,
    assert_matches,
    autoregressive,
    per_draw,
    probabilities,
)

P = probabilities(draws=300).assign_coords(chain=range(2), draw=range(300))
Z = P.isel(obs=0, state=0, drop=True)


def product(outcome, action, other):
    return outcome * other


def test_the_levels_of_an_index_are_matched_by_name():
    index = pd.MultiIndex.from_product([[1, 2], [1, 2]], names=["store", "product"])
    cost = pd.Series([1.0, 100, 2, 3], index).swaplevel().sort_index()
    d = bd.decide(pd.DataFrame({"well": 0.9, "ill": 0.1}, index), {"well": {"wait": 0}, "ill": {"wait": cost}})
    np.testing.assert_allclose(d.risk[:, 0], [0.1, 10, 0.2, 0.3])


def test_stacked_draws_pair_by_their_labels():
    stacked = Z.stack(sample=SAMPLE)
    d = bd.decide(stacked, product, actions=[0], loss_args={"other": Z.stack(sample=SAMPLE[::-1])})
    assert d.risk.item() == pytest.approx((Z**2).mean())
    with pytest.raises(bd.InputError, match="no label"):
        bd.decide(stacked[:300], product, actions=[0], loss_args={"other": stacked[300:]})


@pytest.mark.parametrize("draws", [Z, Z.drop_vars(SAMPLE), Z.stack(sample=SAMPLE), Z[0].drop_vars(SAMPLE)])
def test_weights_as_a_series_pair_by_their_index(draws):
    weights = Z.T if draws.size == Z.size else Z[0]
    d = bd.decide(draws, lambda y, a: y, actions=[0], log_weights=(weights / 2).to_series().sort_values())
    assert d.risk.item() == pytest.approx(np.average(weights, weights=np.exp(weights / 2)))


def test_shuffled_stacked_draws_keep_their_chains():
    losses = xr.DataArray(
        autoregressive(0.9, (4, 500, 2)), coords={"chain": range(4), "draw": range(500), "action": ["a", "b"]}
    )
    order = np.random.default_rng(0).permutation(2000)
    shuffled = bd.decide(loss=losses.stack(sample=SAMPLE).isel(sample=order))
    assert shuffled.margin_mcse == pytest.approx(bd.decide(loss=losses).margin_mcse)
    losses[..., 0] += np.array([3, 3, 3, -3])[:, None]
    with pytest.warns(bd.DecisionWarning, match="chains disagree"):
        bd.decide(loss=losses.stack(sample=SAMPLE).isel(sample=order))


def test_a_long_table_of_ready_draws_keeps_its_cases():
    losses = xr.DataArray(P.values @ TABLE, dims=[*SAMPLE, "obs", "action"], coords={"action": ACTIONS})
    table = losses.to_series().unstack("action")[ACTIONS]
    assert_matches(bd.decide(loss=table), per_draw(P))
    with pytest.raises(bd.InputError, match="set_index"):
        bd.decide(loss=table.reset_index())


def test_allowed_may_cover_actions_that_were_left_out():
    allowed = pd.Series([False, True, True, True], ACTIONS)
    assert (bd.decide(P, LOSS, actions=["wait", "treat"], allowed=allowed).choice == "treat").all()


@pytest.mark.parametrize(
    ("draws", "options", "message"),
    [
        (P, {"allowed": [[True], [True, False]]}, "rectangular"),
        (pd.DataFrame({"low": [0.9], "mid": [0.1], "high": [0.0], "id": ["x"]}), {}, "'id'.*must hold numbers"),
        (xr.Dataset({"outcome": P, "weight": Z}), {}, "log_weights"),
    ],
)
def test_bad_input(draws, options, message):
    with pytest.raises(bd.InputError, match=message):
        bd.decide(draws, LOSS, **options)
