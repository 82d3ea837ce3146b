import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose

import bayes_decisions as bd
from tests.report.problems import LOSS, STATES, UNIFORM, diagnose, points, priced
from tests.report.reading import band, keys, series, strip


def choices_at(ax, place):
    return [int(patch.get_gid().split()[1]) for patch in ax.patches if patch.get_path().contains_point(place)]


def test_one_feature_shows_the_thresholds_the_reject_region_and_the_doubt():
    p = np.random.default_rng(0).permutation(np.linspace(0.05, 0.95, 901))
    ax = bd.plot_regions(diagnose(p, reject=bd.Reject(cost=1.65)), p)
    # Testing costs over 1.65 from p = 0.325, and treating until p = 0.45.
    expected = {0: (0.05, 0.125), 1: (0.125, 0.325), -1: (0.325, 0.45), 2: (0.45, 0.95)}
    for position, spans in strip(ax).items():
        assert_allclose(spans, [expected.pop(position)], atol=1e-3)
    assert not expected
    (doubt,) = [area for area in ax.collections if area.get_label().startswith("Unsure")]
    spans = [(path.vertices[:, 0].min(), path.vertices[:, 0].max()) for path in doubt.get_paths()]
    assert_allclose(spans, np.array([[0.125], [0.325], [0.45]]) + 0.89 * 0.05 * np.array([-1, 1]), atol=1.5e-3)
    assert_allclose(band(ax, 0, 0.5), [4.555, 5.445])


def test_a_feature_is_matched_by_label():
    feature = pd.Series({"p1": 20.0, "p0": 10.0}, name="age")
    ax = bd.plot_regions(diagnose([0.1, 0.7]), feature)
    assert_allclose(series(ax, "wait"), [[10, 1], [20, 7]])
    assert ax.get_xlabel() == "age"


@pytest.mark.parametrize("flat", [False, True])
def test_a_grid_fills_its_cells(flat):
    a, b = np.linspace(0, 0.6, 31), np.linspace(0.3, 0.05, 11)
    p = xr.DataArray(a, coords={"a": a}) + xr.DataArray(b, coords={"b": b}) + 0.05 * UNIFORM
    p = p.stack(row=["b", "a"]).reset_index("row") if flat else p
    ax = bd.plot_regions(bd.decide(p, LOSS, states=STATES, reject=bd.Reject(cost=1.65)), "a", "b")
    places = [(0.01, 0.06), (0.03, 0.21), (0.29, 0.09), (0.51, 0.06), (0.31, 0.29)]
    assert [choices_at(ax, place) for place in places] == [[0], [1], [-1], [2], [2]]
    assert keys(ax) == ["wait", "test", "treat", "Rejected", "Unsure: best in under 94.5% of the draws (pale)"]
    (line,) = [found for found in ax.collections if isinstance(found, ContourSet) and not found.filled]
    distance = abs(line.get_paths()[0].vertices.sum(axis=1)[:, None] - [0.125, 0.325, 0.45]).min(axis=1)
    assert_allclose(distance, 0.89 * 0.05, atol=0.02)
    named = {text.get_text(): choices_at(ax, np.add(text.get_position(), 1e-5)) for text in ax.texts}
    assert named == {"wait": [0], "test": [1], "treat": [2]}
    assert max(artist.get_zorder() for artist in ax.patches) < line.get_zorder() < 1


def test_a_coarse_grid_is_smoothed_only_where_the_least_risk_chooses():
    p = xr.DataArray([0.0, 0.25, 1], coords={"p": [0, 0.25, 1]}) + xr.DataArray([0, 0], coords={"y": [0, 1]})
    places = [(0.12, 0.31), (0.13, 0.31), (0.39, 0.31), (0.41, 0.31), (0.63, 0.31)]
    ax = bd.plot_regions(bd.decide(p, LOSS, states=STATES, sample_dims=()), "p", "y")
    assert [choices_at(ax, place) for place in places] == [[0], [1], [1], [2], [2]]
    ax = bd.plot_regions(bd.decide(p, LOSS, states=STATES, sample_dims=(), reject=bd.Reject(threshold=0.8)), "p", "y")
    assert [choices_at(ax, place) for place in places] == [[0], [-1], [-1], [-1], [2]]


def test_scattered_cases_stay_points():
    ax = bd.plot_regions(diagnose([0.06, 0.39, 0.9, 0.3]), [1, 2, 3, 4], [5, 7, 6, 8])
    drawn = {
        (line.get_gid(), line.get_markerfacecolor() == "none"): line.get_xydata().tolist()
        for line in ax.lines
        if len(line.get_xdata())
    }
    sure = {("choice 0", False): [[1, 5]], ("choice 1", False): [[4, 8]], ("choice 2", False): [[3, 6]]}
    assert drawn == sure | {("choice 1", True): [[2, 7]]}
    assert not ax.patches


def test_point_values_claim_no_doubt():
    assert keys(bd.plot_regions(points([0.1, 0.4]), [0, 1])) == ["wait", "test", "treat"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: bd.plot_regions(points([0.1, 0.4]), [0, 1, 2]), "x has the shape"),
        (lambda: bd.plot_regions(points([0.1, 0.4]), [0, 1], [0, np.nan]), "y is NaN at obs=1"),
        (lambda: bd.plot_regions(diagnose([0.1, 0.4]), "patient"), "x must hold numbers"),
        (lambda: bd.plot_regions(priced(), "prize"), "Did you mean 'price'"),
        (lambda: bd.plot_regions(priced([2, 4]), "price"), "also varies along 'shop'"),
        (lambda: bd.plot_regions(bd.optimize(UNIFORM, bd.Minkowski(2)), 1), "use plot_optimum"),
    ],
)
def test_bad_input(draw, message):
    with pytest.raises(bd.InputError, match=message):
        draw()
