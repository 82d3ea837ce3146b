import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decisions as bd

pl = pytest.importorskip("polars")

STATES = ["well", "ill"]
LOSS = {"well": {"wait": 0, "treat": 1}, "ill": {"wait": 20, "treat": 0}}
# Labels that are a shuffled count: a table without an index must not be read as having the labels 0, 1, 2.
P = xr.DataArray([[0.0, 0.2, 0.5], [0.02, 0.4, 0.7]], {"patient": [2, 0, 1]}, ("draw", "patient"))
RISK = [[0.2, 0.99], [6, 0.7], [12, 0.4]]


def test_probabilities_and_a_matrix_are_read_by_their_columns():
    p = pl.DataFrame({"ill": [0.01, 0.3, 0.6], "well": [0.99, 0.7, 0.4]})
    for name in ("state", "diagnosis"):
        loss = pl.DataFrame({"wait": [0, 20], name: STATES, "treat": [1, 0]})
        np.testing.assert_allclose(bd.decide(p, loss).risk, RISK)
    np.testing.assert_allclose(bd.decide(p["ill"], LOSS, states=STATES).risk, RISK)
    with pytest.raises(bd.InputError, match="needs a column 'state'"):
        bd.decide(p, loss.drop(name))


def test_values_by_case_are_matched_by_position():
    harm = pl.Series([10.0, 20, 30])
    by_matrix = bd.decide(P, LOSS | {"ill": {"wait": harm, "treat": 0}}, states=STATES)
    by_function = bd.decide(P, lambda p, action, harm: p * harm, actions=["wait"], loss_args={"harm": harm})
    built_in = bd.decide(P, bd.Pinball(under=harm, over=1), actions=[0])
    for decision in (by_matrix, by_function, built_in):
        np.testing.assert_allclose(decision.risk[:, 0], [0.1, 6, 18])
    allowed = pl.DataFrame({"treat": [True, False, True], "wait": [True] * 3})
    assert bd.decide(P, LOSS, states=STATES, allowed=allowed).choice.values.tolist() == ["wait", "wait", "treat"]
    rejected = bd.decide(P, LOSS, states=STATES, reject=bd.Reject(cost=pl.Series([0.1, 0.8, 0.8]))).rejected
    assert rejected.values.tolist() == [True, False, False]


def test_policies_truth_and_spending():
    decision = bd.decide(P, LOSS, states=STATES)
    table = pl.DataFrame({"today": ["treat", "wait", "treat"], "truth": ["well", "ill", "ill"]})
    for today in (table["today"], table.select("today"), table["today"].cast(pl.Categorical)):
        np.testing.assert_allclose(bd.compare(decision, baseline=today)["gain"], [0.79, 5.3, 0])
    for truth in (table["truth"], table.select("truth")):
        assert bd.evaluate({"model": decision}, truth, LOSS, n_draws=10)["loss"].item() == 0
    truth = pd.Series(["well", "ill", "ill"], [2, 0, 1])
    assert bd.evaluate(table.select("today"), truth, LOSS, n_draws=10)["loss"].item() == 21 / 3
    plan = bd.allocate(decision, spending=pl.DataFrame({"treat": [1, 1, 9]}), budget=5)
    assert plan["choice"].values.tolist() == ["wait", "treat", "wait"]


def test_tables_of_draws():
    gain = np.random.default_rng(0).normal(size=4000)
    table = pl.DataFrame({"old": np.zeros(4000), "new": gain})
    decision = bd.decide(utility=table)
    np.testing.assert_allclose(decision.expected_utility, [0, gain.mean()])
    assert bd.evppi(decision, pl.DataFrame({"gain": gain}))["value"].item() == pytest.approx(0.399, abs=0.03)
    np.testing.assert_array_equal(bd.stack_actions(table).sel(action="new"), gain)
    assert set(bd.match_draws(table, P, random_seed=0)) == {"old", "new"}
    result = bd.cost_effectiveness(table, table.select("new", "old") * 2, [3])
    np.testing.assert_allclose(result.decision.expected_utility.values.ravel(), [0, 5 * gain.mean()])


def test_what_cannot_be_read_is_told_how_to_convert():
    with pytest.raises(bd.InputError, match=r"\.collect\(\)"):
        bd.decide(utility=pl.DataFrame({"a": [1.0, 2]}).lazy())
    with pytest.raises(bd.InputError, match=r"\.to_pandas\(\)"):
        bd.decide(P, LOSS, states=STATES, log_weights=pl.DataFrame({"w": [0.0, 1]}))
