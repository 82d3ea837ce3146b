import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decisions as bd
from tests.decision.outcomes import by_case, rows, skewed


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (bd.Minkowski(0), [1, 0, 1]),
        (bd.Minkowski(0.5), [2, 0, 3]),
        (bd.Minkowski(1), [4, 0, 9]),
        (bd.Minkowski(1.5), [8, 0, 27]),
        (bd.Minkowski(3), [64, 0, 729]),
        (bd.Pinball(under=5, over=2), [20, 0, 18]),
        (bd.Linex(0.5), [np.exp(-2) + 2 - 1, 0, np.exp(4.5) - 4.5 - 1]),
    ],
)
def test_values_short_of_at_and_beyond_the_outcome(loss, expected):
    np.testing.assert_allclose(loss(np.uint8(10), np.array([6, 10, 19], np.uint8)), expected)


def test_linex_keeps_its_digits_for_small_errors():
    assert bd.Linex(1e-9)(0, 2) == pytest.approx(2e-18, rel=1e-8, abs=0)


@pytest.mark.parametrize(
    "under", [by_case(1, 2, 9)[::-1], pd.Series({"c": 9, "a": 1, "b": 2}), np.array([1, 2, 9]), [1, 2, 9]]
)
def test_parameters_by_case_in_a_call_and_in_decide(under):
    draws, loss = skewed(), bd.Pinball(under=under, over=1)
    short = rows(draws) - 4
    expected = np.maximum(np.array([[1], [2], [9]]) * short, -short)
    np.testing.assert_allclose(rows(loss(draws, 4)), expected)
    np.testing.assert_allclose(bd.decide(draws, loss, actions=[4, 6]).risk.sel(action=4), expected.mean(axis=1))


def test_a_call_drops_no_label():
    with pytest.raises(bd.InputError, match="'c'"):
        bd.Minkowski(by_case(1, 2))(skewed(), 4)


def test_a_parameter_is_copied():
    q = np.array([1.0, 2.0])
    loss = bd.Minkowski(q)
    q[:] = 5
    assert loss(0, np.array([3, 3])).tolist() == [3, 9]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bd.Minkowski(-1), "q must be at least 0; got -1"),
        (lambda: bd.Minkowski(by_case(1, -2)), "got -2 at obs='b'"),
        (lambda: bd.Minkowski(np.inf), "finite"),
        (lambda: bd.Minkowski("2"), "one finite number"),
        (lambda: bd.Linex(0), "a must not be 0"),
        (lambda: bd.Linex(by_case(1, np.nan)), "NaN at obs='b'"),
        (lambda: bd.Pinball(under=1, over=-1), "over must be at least 0"),
        (lambda: bd.Pinball(under=0, over=0), "above 0"),
        (lambda: bd.Linex(1)(xr.DataArray([1.0]), "treat"), "actions that are numbers"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(bd.InputError, match=message):
        build()
