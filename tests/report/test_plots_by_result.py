"""Plots of many actions, of differences, of tests and plans, and of saved results."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayes_decisions as bd
from tests.report.problems import UNIFORM, UTILITY, crops, diagnose, misses, priced, saved, scanned, sites
from tests.report.reading import band, keys, rows, segments, series, steps, strip

#: The variance of 100 × UNIFORM.
VARIANCE = 1e4 * float(UNIFORM.var())


def test_many_numeric_actions_are_a_curve_with_a_band():
    decision = misses(np.random.default_rng(0).permutation(500).tolist())
    for plot, label in ((bd.plot_risk, "Expected loss"), (bd.plot_loss, "Mean")):
        ax = plot(decision)
        x, y = series(ax, label).T
        assert (np.diff(x) > 0).all()
        assert_allclose(y, (x - 200) ** 2 + VARIANCE)
        assert_allclose(band(ax, 0, 0), [111**2, 289**2], rtol=1e-3)
        assert_allclose(series(ax, "Best action: 200"), [[200, VARIANCE]])
        assert ax.figure.get_figheight() < 6


@pytest.mark.parametrize("plot", [bd.plot_risk, bd.plot_loss])
def test_of_many_named_actions_the_best_few_are_drawn(plot):
    ax = plot(sites())
    assert rows(ax) == [f"site {i}" for i in range(499, 491, -1)]
    assert ax.get_title("left") == "the best 8 of 500 actions"
    assert rows(plot(sites(criterion=bd.CVaR(0.9))))[:2] == ["site 479", "site 478"]


def test_a_chosen_number_is_a_curve_along_a_sweep_or_a_feature():
    centre = xr.DataArray([300.0, 100, 150], {"level": [3, 1, 2]})
    expected = [[1, 100], [2, 150], [3, 300]]
    assert_allclose(series(bd.plot_sweep(misses(centre=centre, sweep_dims="level")), "Choice"), expected)
    assert_allclose(series(bd.plot_regions(misses(centre=centre), "level"), "Choice"), expected)


@pytest.mark.parametrize(("form", "name"), [({}, "Expected loss saved"), ({"utility": UTILITY}, "Gain in expected")])
def test_the_difference_between_two_actions(form, name):
    decision = diagnose(0.38, **form)
    ax = bd.plot_difference(decision)
    # Testing gains 2 - 5 p over treating, which is positive below p = 0.4.
    assert_allclose(segments(ax)[-1, :, 0], 0.1 + 0.25 * np.array([-0.89, 0.89]))
    assert ax.get_title("left").startswith("test is better in 70% of the draws")
    assert ax.get_xlabel().startswith(name)
    assert keys(bd.plot_difference(decision, "wait", "test"))[0] == "Mean: −2.04"  # 1 - 8 p


def test_the_difference_over_many_cases_is_their_total():
    decision = diagnose([0.06, 0.3, 0.8, 0.9])
    assert_allclose(segments(bd.plot_difference(decision, baseline="wait"))[-1, :, 0], [17.5 - 1.513, 17.5 + 1.513])
    plan = bd.allocate(decision, max_count={"treat": 1})
    assert keys(bd.plot_difference(decision, plan, decision))[0] == "Mean: −2.00"
    assert keys(bd.plot_difference(decision, "test", "wait", case="p1"))[0] == "Mean: 1.40"


def test_the_difference_follows_weights():
    decision = diagnose(0.38, log_weights=xr.where(UNIFORM >= 0, 0.0, -np.inf))
    assert_allclose(bd.plot_difference(decision, "test", "treat").lines[0].get_xdata(), 2 - 5 * 0.405)


def test_the_difference_of_amounts():
    assert_allclose(segments(bd.plot_difference(crops()))[-1, :, 0], [6 - 2.67, 6 + 2.67], rtol=1e-5)
    optimum = bd.optimize(UNIFORM, bd.Minkowski(2))
    assert_allclose(bd.plot_difference(optimum, baseline=2).lines[0].get_xdata(), 4)
    with pytest.raises(bd.InputError, match="Give baseline="):
        bd.plot_difference(optimum)


def test_a_case_without_room_is_not_unsure_for_that():
    p = np.array([0.06, 0.2, 0.25, 0.3, 0.4, 0.9])

    def unsure(**reject):
        ax = bd.plot_regions(diagnose(p, reject=bd.Reject(cost=1.4, **reject)), np.arange(6))
        bars = [area for area in ax.collections if area.get_label().startswith("Unsure")]
        spans = [path.vertices[:, 0] for area in bars for path in area.get_paths()]
        return [x for x in range(6) if any(span.min() <= x <= span.max() for span in spans)]

    # Testing costs 1 + 2 p, so against a referral it is in doubt at p = 0.2, and against treating at p = 0.4.
    assert unsure() == [1]
    assert unsure(max_count=1) == []
    assert unsure(max_count=0) == [4]


def test_the_plan_of_allocate():
    plan = bd.allocate(diagnose([0.06, 0.3, 0.8, 0.9], utility=UTILITY), max_count={"treat": 1})
    ax = bd.plot_risk(plan)
    assert ax.get_xlabel() == "Expected utility"
    assert_allclose(series(ax, "test")[:, 0], [np.nan, -1.6, -2.6, np.nan])
    assert strip(bd.plot_regions(plan, np.arange(4))) == {0: [(0, 0.5)], 1: [(0.5, 2.5)], 2: [(2.5, 3)]}
    # Each action keeps its place, and so its colour, whichever case comes first.
    assert strip(bd.plot_regions(plan.isel(patient=[3, 0, 1, 2]), np.arange(4)))[2] == [(0, 0.5)]
    ax = bd.plot_loss(plan)
    assert rows(ax) == ["The plan"]
    assert_allclose(ax.lines[0].get_xdata(), -5.1 / 4)


@pytest.mark.parametrize("plot", [bd.plot_risk, bd.plot_loss])
def test_one_case_shows_the_rules_of_its_tests(plot):
    ax = plot(scanned([0.06, 0.3]), case="p1")
    assert rows(ax) == ["wait", "treat", "scan; wait if clear, treat if shadow"]


def test_where_a_test_is_taken():
    p = np.arange(0.055, 0.95, 0.01)
    # At a cost of 1 it beats waiting from p = 0.1, and treating up to p = 2/3.
    assert_allclose(strip(bd.plot_regions(scanned(p, cost=1), p))[2], [(0.1, 0.67)])


def test_a_plan_against_today():
    ax = bd.plot_plan(crops())
    assert rows(ax) == ["wheat", "corn"]
    assert_allclose([bar.get_width() for bar in ax.patches], [5, 5, 8, 2], rtol=1e-6)
    assert "Gain in expected utility: 6.00" in ax.get_title("left")


def test_the_value_of_each_budget():
    ax = bd.plot_plan(crops(total=xr.DataArray([12, 4], {"land": [12, 4]}), sweep_dims="land", scale=1e5))
    assert_allclose(series(ax, "Best plan"), [[4, 12e5], [12, 28e5]], rtol=1e-6)
    assert_allclose(series(ax, "Today"), [[10, 20e5]])
    assert ax.yaxis.get_major_formatter()(2e6) == "2,000,000"


@pytest.mark.parametrize(
    ("plot", "make"),
    [
        (bd.plot_risk, lambda: diagnose([0.06, 0.3], reject=bd.Reject(cost=1.5))),
        (bd.plot_risk, misses),
        (bd.plot_risk, lambda: scanned(0.3)),
        (lambda result: bd.plot_regions(result, [0, 1]), lambda: diagnose([0.06, 0.4])),
        (bd.plot_sweep, priced),
        (bd.plot_acceptability, priced),
        (bd.plot_evpi, priced),
        (bd.plot_plan, crops),
    ],
)
def test_a_saved_result_gives_the_same_picture(plot, make):
    result = make()
    figures = [plot(one).figure for one in (result, saved(result))]
    for figure in figures:
        figure.canvas.draw()
    np.testing.assert_array_equal(*(figure.canvas.buffer_rgba() for figure in figures))


def test_what_needs_the_draws_is_left_out_or_refused():
    decision = saved(diagnose([0.06, 0.3]))
    ax = bd.plot_loss(decision)
    assert (rows(ax), len(steps(ax))) == (["The decision"], 1)
    assert "no curve" in bd.plot_optimum(saved(bd.optimize(UNIFORM, bd.Minkowski(2)))).get_title("left")
    for plot in (bd.plot_difference, lambda result: bd.plot_loss(result, case="p0")):
        with pytest.raises(bd.InputError, match="needs the draws"):
            plot(decision)


def test_a_study_for_one_case_is_not_said_to_be_for_a_population():
    params = pd.DataFrame({"gain": np.random.default_rng(3).normal(size=500)})
    decision = bd.decide(utility=pd.DataFrame({"old": 0.0, "new": params.gain}))
    ax = bd.plot_evsi(bd.evsi(decision, params, bd.NormalStudy("gain", sd=5), [25, 90], cost=9, random_seed=1))
    assert (ax.get_ylabel(), ax.get_title("left")) == ("Value for one case", "no study pays for one case")
