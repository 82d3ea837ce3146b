import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayes_decisions as bd
from tests.report.problems import UNIFORM, diagnose
from tests.report.reading import band, keys, rows, series, steps

VARIANCE = 1.01 / 3


def shops(means):
    return xr.DataArray(means, coords={"shop": [f"s{i}" for i in range(len(means))]})


def test_the_squared_loss_is_a_parabola_round_the_mean():
    ax = bd.plot_optimum(bd.optimize(shops([3, 10]) + UNIFORM, bd.Minkowski(2)), case="s1")
    x, y = series(ax, "Expected loss").T
    assert_allclose(y, (x - 10) ** 2 + VARIANCE)
    assert 8.5 < x[0] < 9
    assert 11 < x[-1] < 11.5
    assert_allclose(band(ax, 0, x[-1]), (x[-1] - 10 + np.array([-0.89, 0.89])) ** 2)
    assert_allclose(series(ax, "Optimum: 10"), [[10, VARIANCE]])
    assert "89% predictive interval (ETI)" in keys(ax)


def test_a_utility_over_whole_numbers_within_each_cases_bounds():
    def utility(y, a):
        return np.sqrt(a - y.min("draw").round() + 3) * 0 - (a - y) ** 2  # NaN below a case's own bound

    means = shops([3.2, 20.2])
    optimum = bd.optimize(means + UNIFORM * 0.1, utility=utility, bounds=(means - 3, means + 3), integer=True)
    x, y = series(bd.plot_optimum(optimum, case="s0"), "Expected utility").T
    assert x.tolist() == [1, 2, 3, 4, 5, 6]
    assert_allclose(y, -((x - 3.2) ** 2) - VARIANCE / 100)


def test_many_cases_show_five_from_the_least_optimum_to_the_largest():
    ax = bd.plot_optimum(bd.optimize(shops(np.arange(9.0)[::-1]) + UNIFORM, bd.Minkowski(2)), actions=[8, 0])
    assert keys(ax)[:5] == ["s0", "s2", "s4", "s6", "s8"]
    assert_allclose(series(ax, "s2"), [[0, 36 + VARIANCE], [8, 4 + VARIANCE]])
    assert_allclose(series(ax, "Optimum")[:, 0], [8, 6, 4, 2, 0], atol=1e-12)


def test_a_criterion_draws_its_score():
    optimum = bd.optimize(xr.DataArray([0.0, 0, 0, 4], dims="draw"), bd.Minkowski(1), criterion=bd.CVaR(0.75))
    ax = bd.plot_optimum(optimum, actions=[0, 1, 2, 3])
    assert_allclose(series(ax, "Score")[:, 1], [4, 3, 2, 3])
    assert_allclose(ax.lines[1].get_xydata(), [[2, 2]], atol=1e-5)


def test_the_parts_stack_to_the_total():
    parts = xr.Dataset({"noise": shops([4.0, 1]), "parameter": shops([1.0, 0.5]), "deviation": shops([0.0, 3.5])})
    parts = parts.assign(variance=parts.noise + parts.parameter, total=shops([5.0, 5]))
    ax = bd.plot_decomposition(parts)
    assert rows(ax) == ["s0", "s1"]
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches[1::2]] == [(0, 1), (1, 0.5), (1.5, 3.5)]
    assert [key[-5:] for key in keys(ax)] == ["(50%)", "(15%)", "(35%)"]
    assert len({bar.get_hatch() for bar in ax.patches}) == 3


def test_many_cases_are_ranked_and_keep_their_sum():
    means = np.random.default_rng(0).normal(size=250)
    variance, deviation = steps(bd.plot_decomposition(bd.decompose(shops(means) + UNIFORM, prediction=0)))
    assert_allclose(variance.values, VARIANCE)
    assert (np.diff(deviation.values) > 0).all()
    assert_allclose(np.diff(deviation.edges) @ deviation.values, 250 * VARIANCE + means @ means)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: bd.plot_optimum(diagnose(0.1)), "what optimize returns; got Decision"),
        (lambda: bd.plot_optimum(bd.optimize(UNIFORM, bd.Minkowski(2)), actions=3), "list of numbers"),
        (lambda: bd.plot_optimum(bd.optimize(UNIFORM, bd.Minkowski(2)), actions=[np.nan]), "actions is NaN"),
        (lambda: bd.plot_decomposition(UNIFORM), "what decompose returns; got DataArray"),
    ],
)
def test_bad_input(draw, message):
    with pytest.raises(bd.InputError, match=message):
        draw()
