"""The report of an Optimum."""

import re

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayes_decisions as bd
from tests.report.problems import UNIFORM
from tests.report.reading import number

DEMAND = xr.DataArray(np.random.default_rng(0).permutation(np.linspace(0, 100, 2001)), dims="draw")


def chosen(page):
    return number(re.search(r"Choose (\S+)\. ", page.text("recommendation"))[1])


def test_the_newsvendor(report):
    page = report(bd.optimize(DEMAND, bd.Pinball(under=3, over=1)))
    assert chosen(page) == 75
    assert page.tables("loss")[0][1:] == [["Cost of each unit too few", "3"], ["Cost of each unit too many", "1"]]
    amounts, costs = page.tables("changes")
    # On a uniform demand the risk exceeds its least by (under + over) / 200 * (order - 75)².
    others = np.array([[number(cell) for cell in row] for row in amounts[1:] if "best" not in row[0]])
    assert len(others) == 6
    assert_allclose(others[:, 1], (others[:, 0] - 75) ** 2 / 50, atol=0.6)
    # The order is the quantile at under / (under + over): 1.5 / 2.5, 6 / 7, 3 / 3.5 and 3 / 5.
    assert [row[1:] for row in costs[1:]] == [["60", "86"], ["86", "60"]]


def test_rounding_never_crosses_a_jump_in_the_loss(report):
    optimum = bd.optimize(UNIFORM + 5, utility=lambda y, bid: y * bid * (bid < 99.996), bounds=(0, 150))
    assert 99.9 <= chosen(report(optimum)) < 99.996


def test_rounding_never_leaves_the_bounds(report):
    with pytest.warns(bd.DecisionWarning, match="sits on a bound"):
        optimum = bd.optimize(DEMAND, bd.Minkowski(2), bounds=(0, 12.345678))
    page = report(optimum)
    assert 12.3 < chosen(page) <= 12.345678
    assert "at least 0 and at most 12.345678" in page.text("loss")
    assert "Wider limits could change it" in page.text("changes")
    assert "sits on a bound" in page.text("warnings")


def test_many_cases_with_whole_numbers_and_referrals(report):
    scale = xr.DataArray([1.0, 2, 3, 4, 10], coords={"shop": list("abcde")})
    page = report(bd.optimize(10 * scale + scale * UNIFORM, bd.Minkowski(2), integer=True, reject=bd.Reject(cost=9)))
    assert page.tables("recommendation")[0][:3] == [["shop", "Amount"], ["a", "10"], ["b", "20"]]
    assert [row[1] for row in page.tables("cases")[0][1:]] == [
        "10",
        "20",
        "30",
        "40",
        "Refer to a person|otherwise: 100",
    ]
    assert all(number(row[0].split()[0]).is_integer() for row in page.tables("changes")[0][1:])
    assert "a whole number" in page.text("loss")
    assert "square of the miss" in page.text("loss")


def test_the_examples_of_a_function_can_be_checked_by_hand(report):
    demand = (DEMAND + 0.123).astype("float32")
    page = report(bd.optimize(demand, utility=lambda y, a: 4 * np.minimum(y, a) - a, bounds=(0, 100)))
    head, row = page.tables("loss")[0]
    assert head[1:] == ["Outcome 10.1", "Outcome 50.1", "Outcome 90.1"]
    assert row == ["75", "−34.6", "125.4", "225"]  # 4 * 10.1 - 75, 4 * 50.1 - 75 and 4 * 75 - 75
