import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayes_decisions as bd
from tests.report.problems import UNIFORM, diagnose, priced
from tests.report.reading import band, keys, notes, rows, segments, series, strip


def switches(ax):
    return [line.get_xdata()[0] for line in ax.lines if line.get_gid() == "switch"]


def test_a_sweep_is_sorted_and_switches_between_its_values():
    ax = bd.plot_sweep(priced([2, 3.5]), case="b")
    assert_allclose(series(ax, "buy"), [[0, 3.5], [1.5, 2], [2.5, 1], [4, -0.5]])
    assert_allclose(band(ax, 1, 1.5), [2 - 0.89, 2 + 0.89])
    assert_allclose(switches(ax), [3.5])
    assert_allclose([strip(ax)[1], strip(ax)[0]], [[(0, 3.5)], [(3.5, 4)]])
    assert ax.get_ylabel() == "Expected utility"


def test_rejecting_is_one_more_line_of_a_sweep():
    ax = bd.plot_sweep(priced(reject=bd.Reject(cost=-0.25)))
    assert_allclose(series(ax, "Rejecting")[:, 1], 0.25)
    assert_allclose(strip(ax)[-1], [(1.75, 4)])


def test_many_cases_show_the_share_of_each_choice():
    ax = bd.plot_sweep(priced([2, 3.5]))
    assert_allclose(series(ax, "buy")[:, 1], [1, 1, 0.5, 0])
    assert not switches(ax)


def test_scenarios_with_names_keep_their_order():
    cost = xr.DataArray([3.0, 1.0], coords={"scenario": ["dear", "cheap"]})
    buys = xr.DataArray([0, 1], coords={"action": ["pass", "buy"]})
    ax = bd.plot_sweep(bd.decide(utility=buys * (2 + UNIFORM - cost), sweep_dims="scenario"))
    assert [label.get_text() for label in ax.get_xticklabels()] == ["dear", "cheap"]
    assert_allclose(series(ax, "buy"), [[0, -1], [1, 1]])


def test_acceptability_and_evpi_of_a_uniform_gain():
    # A gain uniform within 1 of m is positive with probability (1 + m) / 2, and its EVPI is (1 - |m|)² / 4.
    ax = bd.plot_acceptability(priced())
    assert_allclose(series(ax, "buy")[:, 1], [1, 0.75, 0.25, 0], atol=0.003)
    assert_allclose(series(ax, "Frontier: best on average")[:, 1], [1, 0.75, np.nan, 0.75, 1], atol=0.003)
    assert_allclose(series(bd.plot_evpi(priced()), "EVPI")[:, 1], [0, 1 / 16, 1 / 16, 0], atol=0.002)
    assert_allclose(series(bd.plot_evpi(priced([2, 9])), "EVPI")[:, 1], [0, 1 / 32, 1 / 32, 0], atol=0.001)


def test_the_frontier_follows_the_mean_not_the_vote():
    gain = xr.DataArray([[0, -1], [0, -1], [0, -1], [0, 9]], coords={"draw": range(4), "action": ["old", "new"]})
    decision = bd.decide(utility=gain * xr.DataArray([1, 2], coords={"scale": [1, 2]}), sweep_dims="scale")
    assert_allclose(series(bd.plot_acceptability(decision), "Frontier: best on average")[:, 1], 0.25)


def test_evppi_bars_are_ranked_and_cut():
    fields = {"value": (("group", "shop"), [[0, 1], [0, 3], [0, 0.1]]), "evpi": ("shop", [1, 4])}
    values = xr.Dataset(fields, {"group": list("abc"), "shop": ["x", "y"]})
    ax = bd.plot_evppi(values.assign(se=0.1 + 0 * values.value), case="y", most=2)
    assert rows(ax) == ["b", "a"]
    assert [bar.get_width() for bar in ax.patches] == [3, 1]
    assert_allclose(segments(ax)[:, :, 0], [[2.8, 3.2], [0.8, 1.2]])
    assert notes(ax) == ["75% of the EVPI", "25% of the EVPI"]
    assert ax.get_title("left") == "shop = y, the largest 2 of 3 groups"


def test_the_value_of_information_from_draws_to_pictures():
    params = pd.DataFrame({"gain": np.random.default_rng(3).normal(size=4000)})
    decision = bd.decide(utility=pd.DataFrame({"old": 0.0, "new": params.gain}))
    assert_allclose(bd.plot_evppi(bd.evppi(decision, params)).patches[0].get_width(), 1 / np.sqrt(2 * np.pi), rtol=0.1)
    study, sizes = bd.NormalStudy("gain", sd=5), np.array([2, 25, 900])
    ax = bd.plot_evsi(bd.evsi(decision, params, study, [900, 2, 25], cost=lambda n: n, population=1000, random_seed=1))
    exact = 1000 * np.sqrt(sizes / (sizes + 25) / 2 / np.pi)
    assert_allclose(series(ax, "Value of the study (EVSI)"), np.column_stack([sizes, exact]), atol=30)
    assert_allclose(series(ax, "Value less cost")[:, 1], exact - sizes, atol=30)
    assert_allclose(series(ax, "Best size: 25"), [[25, exact[1] - 25]], atol=30)


def test_the_plane_is_paired_and_relative_to_the_reference():
    costs = pd.DataFrame({"surgery": [250, 350], "none": [0, 0], "pill": [80, 120]})
    effects = pd.DataFrame({"surgery": [3, 5], "none": [1, 1], "pill": [1, 2]})
    result = bd.cost_effectiveness(costs, effects, [50, 150], reference="pill")
    ax = bd.plot_cost_effectiveness(result, price=70)
    assert_allclose(series(ax, "Frontier"), [[-0.5, -100], [2.5, 200]])
    assert_allclose(next(line for line in ax.lines if line.get_gid() == "draws").get_xydata(), [[2, 170], [3, 230]])
    assert keys(ax)[2] == "pill (reference, extendedly dominated)"
    assert ax.lines[-1].get_slope() == 70
    assert bd.plot_sweep(result).get_ylabel() == "Expected net benefit"


def test_the_plane_of_one_subgroup():
    scale = xr.DataArray([[1, 2, 3], [4, 5, 6]], coords={"sex": ["f", "m"], "age": [30, 50, 70]})
    new = xr.DataArray([0, 1], coords={"action": ["old", "new"]})
    result = bd.cost_effectiveness(new * scale * (10 + UNIFORM), (new * scale + 0 * UNIFORM).T, [1])
    assert_allclose(series(bd.plot_cost_effectiveness(result, case={"age": 30, "sex": "m"}), "new"), [[4, 40]])
    with pytest.raises(bd.InputError, match="varies along"):
        bd.plot_cost_effectiveness(result, case={"age": 30})


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: bd.plot_sweep(diagnose(0.1)), "Give decide sweep_dims"),
        (lambda: bd.plot_sweep(priced(), "prize"), "Did you mean 'price'"),
        (lambda: bd.plot_acceptability(priced(draws_of="loss")), "prob_best, which is NaN here: each draw is one"),
        (lambda: bd.plot_evpi(priced(criterion=bd.CVaR(0.5))), "leave out criterion"),
        (lambda: bd.plot_evppi(priced()), "what evppi returns; got Decision"),
        (lambda: bd.plot_evsi(xr.Dataset({"value": 1})), "what evsi returns, but it has no"),
        (lambda: bd.plot_cost_effectiveness(priced()), "what cost_effectiveness returns"),
    ],
)
def test_bad_input(draw, message):
    with pytest.raises(bd.InputError, match=message):
        draw()
