"""A `Plan` in `compare`, `simulate_loss` and `evaluate`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decisions as bd

SHOPS = ["a", "b", "c"]
DEMAND = xr.DataArray([[1.0, 4, 0], [2, 6, 1], [3, 5, 0]], {"shop": SHOPS}, ["draw", "shop"])
TODAY = pd.Series({"c": 3, "a": 2, "b": 1})


def profit(demand, stock, price=3):
    return price * np.minimum(demand, stock) - stock


def unrecorded(demand, stock):
    return profit(demand.copy(data=demand.values), stock)


def by_hand(demand, stock, price=3):
    return (np.array(stock) - price * np.minimum(np.asarray(demand), stock)).sum(axis=-1)


def plan_for(draws=DEMAND, utility=profit, **options):
    return bd.optimize_plan(draws, utility=utility, over="shop", bounds=(0, 6), integer=True, **{"total": 6} | options)


@pytest.mark.parametrize("utility", [profit, unrecorded])
def test_compare_and_simulate(utility):
    plan = plan_for(utility=utility, baseline=TODAY)
    best = plan.choice.values
    gains = by_hand(DEMAND, [2, 1, 3]) - by_hand(DEMAND, best)
    found = bd.compare(plan, baseline=TODAY)
    np.testing.assert_allclose(found.total_draws, gains)
    np.testing.assert_allclose(found.interval, plan.gain_interval)
    assert bd.compare(plan, 2, baseline=plan).gain == pytest.approx((by_hand(DEMAND, best) - by_hand(DEMAND, 2)).mean())
    np.testing.assert_allclose(bd.simulate_loss(plan), by_hand(DEMAND, best))
    np.testing.assert_allclose(bd.simulate_loss(plan, TODAY), by_hand(DEMAND, [2, 1, 3]))
    with pytest.raises(bd.InputError, match="baseline has no label 'c'"):
        bd.compare(plan, baseline=TODAY.drop("c"))


def test_a_replicate_is_one_scenario_for_all_items():
    plan = plan_for(DEMAND.rename(draw="replicate").expand_dims(draw=2))
    totals = bd.simulate_loss(plan, n=200, random_seed=0)
    assert set(totals.values) == set(by_hand(DEMAND, plan.choice.values))


WEEKS = pd.DataFrame({"b": [5, 2], "c": [2, 0], "a": [0, 3]})


@pytest.mark.parametrize("utility", [profit, unrecorded])
@pytest.mark.parametrize(
    "truth", [WEEKS, WEEKS[SHOPS].to_numpy(), xr.DataArray(WEEKS, dims=["week", "shop"]), WEEKS.iloc[0], [0, 5, 2]]
)
def test_evaluate_sums_over_items_and_averages_over_weeks(truth, utility):
    plan = plan_for(utility=utility)
    table = bd.evaluate({"plan": plan, "today": TODAY}, truth, utility=utility, baseline="today")
    weeks = WEEKS[SHOPS][: np.ndim(truth)]
    np.testing.assert_allclose(table["loss"], [by_hand(weeks, x).mean() for x in (plan.choice.values, [2, 1, 3])])
    np.testing.assert_allclose(table["expected"], [by_hand(DEMAND, plan.choice.values).mean(), np.nan])


def test_evaluate_along_a_sweep_at_another_price():
    plan = plan_for(total=xr.DataArray([4, 6], coords={"budget": [4, 6]}), sweep_dims="budget")
    table = bd.evaluate({"plan": plan, "today": TODAY}, WEEKS, utility=profit, loss_args={"price": 5})
    for column, demand in {"loss": WEEKS[SHOPS], "expected": DEMAND}.items():
        np.testing.assert_allclose(
            table.loc["plan", column], [by_hand(demand, x, 5).mean() for x in plan.choice.values]
        )
    assert bd.compare(plan, baseline=TODAY).gain.dims == ("budget",)
