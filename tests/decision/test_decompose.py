import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayes_decisions as bd
from tests.decision.outcomes import by_case, continuous_nodes, even_sample, poisson_nodes, rows, skewed


def regression_means(n, draws):
    """Draws of the mean at x = 2 under a flat prior with unit noise, and their exact variance."""
    x = np.column_stack([np.ones(n), np.linspace(-1, 1, n)])
    variance = np.array([1, 2]) @ np.linalg.inv(x.T @ x) @ [1, 2]
    return even_sample(stats.norm(7, np.sqrt(variance)), draws).values[:, None], variance


def test_total_is_the_expected_squared_error():
    draws, prediction = skewed(), by_case(1, 2, 3)
    parts = bd.decompose(draws, prediction[::-1])
    np.testing.assert_allclose(parts.total, ((rows(draws) - [[1], [2], [3]]) ** 2).mean(axis=1))
    np.testing.assert_allclose(parts.variance, rows(draws).var(axis=1))
    assert set(parts) == {"total", "deviation", "variance", "mean"}
    assert (bd.decompose(draws).deviation == 0).all()
    median = bd.optimize(draws, bd.Minkowski(1))
    np.testing.assert_allclose(bd.decompose(draws, median).total, bd.decompose(draws, median.choice).total)


@pytest.mark.parametrize("n", [20, 2000])
def test_conjugate_regression_on_nodes(n):
    means, variance = regression_means(n, 1000)
    parts = bd.decompose(continuous_nodes(lambda z: 1e6 + means + z, 1000), 1e6 + 10)
    np.testing.assert_allclose([parts.deviation, parts.noise, parts.parameter], [9, 1, variance], rtol=0.002)


@pytest.mark.parametrize("n", [200, 2000])
def test_random_replicates_are_unbiased(n):
    means, variance = regression_means(n, 1000)
    values = means + np.random.default_rng(0).normal(size=(200, 1000, 4))
    parts = bd.decompose(xr.DataArray(values, dims=["run", "draw", "replicate"]))
    # Without the correction, parameter would be 0.25 too high. Its standard error here is 0.001.
    assert parts.parameter.mean() == pytest.approx(variance, abs=0.003)
    assert parts.noise.mean() == pytest.approx(1, abs=0.006)
    np.testing.assert_allclose(parts.noise + parts.parameter, parts.variance)


def test_weighted_draws_of_a_count():
    parts = bd.decompose(poisson_nodes([4, 8]), log_weights=np.log([3, 1]))
    np.testing.assert_allclose([parts["mean"], parts.noise, parts.parameter], [5, 5, 0.75 * 0.25 * 4**2])


def test_actions_sweeps_and_chunks():
    draws = skewed().rename(obs="action")
    rivals = xr.DataArray([0.0, 4.0], dims="forecast")
    parts = bd.decompose(draws.chunk(draw=30), rivals, sweep_dims="forecast")
    assert parts.total.chunks is not None
    xr.testing.assert_allclose(parts.total, ((draws - rivals) ** 2).mean(["chain", "draw"]))


def test_bad_input():
    with pytest.raises(bd.InputError, match="prediction is NaN at obs='b'"):
        bd.decompose(skewed(), by_case(1, np.nan, 3))
    with pytest.raises(bd.InputError, match="draws is NaN"):
        bd.decompose(skewed() * np.nan)


def test_random_replicates_of_unequal_weight_are_unbiased():
    rng = np.random.default_rng(0)
    outcome = rng.normal(rng.normal(0, 0.5, (40_000, 1)), 1, (40_000, 4))
    variables = {"outcome": (("draw", "replicate"), outcome), "weight": ("replicate", [0.6, 0.3, 0.1, 0])}
    parts = bd.decompose(xr.Dataset(variables, attrs={"nodes": "random"}))
    np.testing.assert_allclose([parts.noise, parts.parameter], [1, 0.25], atol=0.02)


def test_a_prediction_whose_square_overflows_is_refused():
    with pytest.raises(bd.InputError, match="overflows"):
        bd.decompose(xr.DataArray([1.0, 2.0], dims="draw"), 1e200)
