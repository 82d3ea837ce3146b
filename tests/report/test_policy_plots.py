import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.calibration import calibration_curve

import bayes_decisions as bd
from tests.report.problems import LOSS, STATES, UTILITY, chances, diagnose
from tests.report.reading import band, keys, notes, rows, segments, series

P, TRUTH = [0.06, 0.3, 0.9, 0.8], ["ill", "well", "ill", "well"]


@pytest.mark.parametrize(("form", "sign"), [({"loss": LOSS}, 1), ({"utility": UTILITY}, -1)])
def test_policies_show_what_they_brought_beside_what_they_expected(form, sign):
    policies = {"model": diagnose(P, reject=bd.Reject(cost=1.5), **form), "treat all": ["treat"] * 4}
    table = bd.evaluate(policies, TRUTH, reject_cost=1.5, random_seed=0, **form)
    ax = bd.plot_policies(table)
    assert rows(ax) == ["model", "treat all"]
    assert_allclose(series(ax, "Realised")[:, 0], sign * np.array([10 + 1.5 + 0 + 3, 6]) / 4)
    assert_allclose(series(ax, "Expected by its model")[:, 0], [sign * (0.6 + 1.5 + 0.3 + 0.6) / 4, np.nan])
    # Two of four cases cost 3, so the bootstrap's mean is 3 times a Beta(2, 2).
    assert_allclose(
        sign * segments(ax)[1, :, 0],
        3 * scipy.stats.beta(2, 2).interval(0.89)[0] * np.array([1, -1]) + [0, 3],
        atol=0.08,
    )
    assert notes(ax)[0].endswith("rejects\xa025%")
    assert "89% Bayesian-bootstrap interval (ETI)" in keys(ax)


def test_policies_at_one_point_of_a_sweep():
    harm = xr.DataArray([10.0, 30.0], coords={"harm": [10, 30]})
    loss = {"well": LOSS["well"], "ill": LOSS["ill"] | {"wait": harm}}
    table = bd.evaluate({"wait": ["wait"] * 4}, TRUTH, loss, sweep_dims="harm")
    assert_allclose(series(bd.plot_policies(table, case={"harm": 30}), "Realised"), [[15, 0]])
    with pytest.raises(bd.InputError, match="varies along"):
        bd.plot_policies(table)


def test_calibration_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    p = rng.uniform(0.05, 0.95, 200)
    ill = rng.random(200) < p**2
    truth = pd.Series(np.where(ill, "ill", "well"), index=[f"p{i}" for i in range(200)])
    ax = bd.plot_calibration(chances(p), truth[::-1], states=STATES, bins=4)
    observed, predicted = calibration_curve(ill, p, n_bins=4, strategy="quantile")
    assert_allclose(series(ax, "ill"), np.column_stack([predicted, observed]))
    exact = scipy.stats.beta(50 * observed + 0.5, 50 * (1 - observed) + 0.5).interval(0.89)
    assert_allclose(segments(ax)[:, :, 1], np.transpose(exact))


def test_calibration_of_several_states_keeps_ties_together():
    probabilities = pd.DataFrame([[0.7, 0.2, 0.1]] * 90 + [[0.1, 0.3, 0.6]] * 10, columns=list("abc"))
    truth = ["a"] * 60 + ["b"] * 35 + ["c"] * 5
    ax = bd.plot_calibration(probabilities, truth)
    assert_allclose(series(ax, "a"), [[0.1, 0], [0.7, 60 / 90]])
    assert_allclose(series(ax, "c"), [[0.1, 0], [0.6, 0.5]])
    assert keys(bd.plot_calibration(probabilities, truth, event="b"))[:2] == ["b", "89% credible interval (ETI)"]


@pytest.mark.parametrize(("form", "sign"), [({}, 1), ({"utility": UTILITY}, -1)])
def test_risk_against_coverage(form, sign):
    ax = bd.plot_reject_curve(bd.reject_curve(diagnose([0.3, 0.9], **form), ["ill", "well"]), target=0.5)
    assert_allclose(series(ax, "Expected"), [[0.5, sign * 0.3], [1, sign * 0.95]])
    assert_allclose(series(ax, "Realised")[:, 1], [sign * 3, sign * 3])
    assert_allclose(band(ax, 0, 0.5), sign * 0.3 + 0.89 * 0.15 * np.array([-1, 1]))
    assert_allclose(series(ax, "The rule: keeps 50%"), [[0.5, sign * 0.3]])
    assert series(ax, "Target")[0, 1] == sign * 0.5


def test_a_decision_curve_is_cut_where_treating_all_dives():
    ax = bd.plot_decision_curve(bd.decision_curve([0.1, 0.3, 0.6, 0.97], [0, 1, 0, 1], thresholds=[0.95, 0.2]))
    assert_allclose(series(ax, "Treat by the model"), [[0.2, 2 / 4 - 1 / 4 * 0.25], [0.95, 1 / 4]])
    assert_allclose(series(ax, "Treat all")[:, 1], [0.5 - 0.5 * 0.25, 0.5 - 0.5 * 19])
    assert -0.2 < ax.get_ylim()[0] < 0
    assert ax.get_title("left") == "Event: 1, observed in 4 cases"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: bd.plot_policies(pd.DataFrame({"loss": [1]})), "what evaluate returns, but it has no"),
        (lambda: bd.plot_reject_curve(diagnose(P)), "what reject_curve returns; got Decision"),
        (lambda: bd.plot_decision_curve([0.1]), "what decision_curve returns; got list"),
        (lambda: bd.plot_calibration([0.1, 1.2], [0, 1]), "between 0 and 1"),
        (lambda: bd.plot_calibration([0.1, 0.2], [0, np.nan]), "truth is missing"),
        (lambda: bd.plot_calibration([0.1, 0.2], [0, 1], bins=2.5), "whole number"),
        (lambda: bd.plot_calibration(chances(P), TRUTH, states=STATES, event="Ill"), "Did you mean 'ill'"),
    ],
)
def test_bad_input(draw, message):
    with pytest.raises(bd.InputError, match=message):
        draw()


def test_calibration_of_a_lone_probability_named_by_its_event():
    truth = ["ill"] * 3 + ["well"] * 9 + ["ill"] * 8
    ax = bd.plot_calibration([0.2] * 10 + [0.9] * 10, truth, event="ill")
    assert_allclose(ax.lines[0].get_xydata(), [[0.2, 0.3], [0.9, 0.8]])
