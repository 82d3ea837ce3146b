"""A result at one point of a sweep is the result of deciding at that point alone."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayes_decisions as bd

RNG = np.random.default_rng(0)
DEMAND = xr.DataArray(RNG.gamma(9, 2, (400, 3)), {"shop": list("abc")}, ["draw", "shop"])
PRICE = xr.DataArray([2.0, 3.0, 8.0], {"price": [2.0, 3.0, 8.0]})
ILL = xr.DataArray(RNG.beta(2, 8, (400, 3)), {"shop": list("abc")}, ["draw", "shop"])
CLASSES = xr.concat([1 - ILL, ILL], pd.Index(["well", "ill"], name="state"))
SCAN = {"well": {"+": 0.1, "-": 0.9}, "ill": {"+": 0.9, "-": 0.1}}


def profit(demand, stock, price):
    return price * np.minimum(demand, stock) - stock


def called(demand, stock, price):
    return profit(demand, stock, price) * xr.apply_ufunc(stats.norm.cdf, demand / 10)


def matrix(price):
    return {"well": {"wait": 0, "treat": 1}, "ill": {"wait": price, "treat": 0}}


def with_price(function, utility, **options):
    return lambda price, **sweep: function(DEMAND, utility=utility, loss_args={"price": price}, **options, **sweep)


MAKERS = {
    "recorded": with_price(bd.decide, profit, actions=[10, 18, 25]),
    "called": with_price(bd.decide, called, actions=[10, 18, 25]),
    "optimum": with_price(bd.optimize, profit, bounds=(0, 50)),
    "called optimum": with_price(bd.optimize, called, bounds=(0, 50)),
    "plan": with_price(bd.optimize_plan, profit, over="shop", bounds=(0, 50), total=50, integer=True),
    "built-in": lambda price, **sweep: bd.optimize(DEMAND, bd.Pinball(under=price, over=1), **sweep),
    "matrix": lambda price, **sweep: bd.decide(
        CLASSES, matrix(price), reject=bd.Reject(fee=(price / 10).sortby(-price) if sweep else price / 10), **sweep
    ),
    "tests": lambda price, **sweep: bd.decide_with_tests(
        CLASSES, matrix(price), tests={"scan": bd.DiagnosticTest(price / 50, SCAN)}, **sweep
    ),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_point_is_the_decision_at_that_value(kind):
    picked, alone = MAKERS[kind](PRICE, sweep_dims="price").sel(price=8), MAKERS[kind](8.0)
    assert (type(picked), picked.sweep_dims) == (type(alone), ())
    assert "at price = 8," in repr(picked)
    baseline = "wait" if kind in ("matrix", "tests") else 18
    answers = [
        lambda result: result.interval,
        lambda result: result.overall_interval,
        lambda result: result.loss_draws(),
        lambda result: bd.compare(result, baseline=baseline).total_gain,
    ]
    if kind == "tests":
        answers.append(lambda result: result.after("scan", "+").risk)
    for answer in answers:
        xr.testing.assert_allclose(answer(picked).drop_vars("price", errors="ignore"), answer(alone), rtol=1e-4)


def test_a_function_that_reads_the_whole_sweep_keeps_its_values():
    whole = with_price(bd.decide, lambda y, a, price: profit(y, a, price / price.max()), actions=[10, 18])
    picked = whole(PRICE, sweep_dims="price").sel(price=2)
    np.testing.assert_allclose(-picked.loss_draws().sel(action=10), profit(DEMAND, 10, 0.25))
    with pytest.raises(bd.InputError, match="cannot call its loss function again"):
        bd.reject_curve(picked, truth=[10, 20, 30])


def test_labels_that_are_not_there():
    prices = np.linspace(0.1, 0.5, 5)
    decision = MAKERS["matrix"](xr.DataArray(prices, {"price": prices}), sweep_dims="price")
    assert decision.sel(price=0.3).risk.price == prices[2]
    for labels, message in [
        ({"price": 0.35}, "not one of the values"),
        ({"price": [0.1]}, "one value"),
        ({"shop": "a"}, r"\.choice\.sel\(shop="),
        ({"prise": 0.1}, "Did you mean 'price'"),
    ]:
        with pytest.raises(bd.InputError, match=message):
            decision.sel(**labels)
