"""The built-in losses against closed forms and brute force."""

import numpy as np
import pytest
import xarray as xr
from scipy import optimize, special, stats

import bayes_decisions as bd
from tests.decision.outcomes import by_case, even_sample, labelled, poisson_nodes, risks, rows, skewed

LOSSES = [*map(bd.Minkowski, (0.3, 1, 1.5, 2, 4)), bd.Pinball(under=3, over=1), bd.Linex(0.4)]
ON_BOUND = pytest.mark.filterwarnings("ignore:The optimum sits on a bound")


def best(draws, loss, **options):
    return bd.optimize(draws, loss, **options).choice.to_numpy()


def test_lognormal_mean_median_and_mode():
    draws = even_sample(stats.lognorm(0.5, scale=np.e), 20_000)
    assert best(draws, bd.Minkowski(2)) == pytest.approx(np.exp(1 + 0.5**2 / 2), rel=1e-4)
    assert best(draws, bd.Minkowski(1)) == pytest.approx(np.e, rel=1e-4)
    assert best(draws, bd.Minkowski(0)) == pytest.approx(np.exp(1 - 0.5**2), rel=0.015)


def test_normal_newsvendor():
    found, z = bd.optimize(even_sample(stats.norm(100, 20)), bd.Pinball(under=4, over=1)), stats.norm.ppf(0.8)
    assert found.choice == pytest.approx(100 + 20 * z, abs=0.02)
    assert found.risk == pytest.approx(5 * 20 * stats.norm.pdf(z), rel=1e-3)


@pytest.mark.parametrize("integer", [False, True])
def test_poisson_newsvendor(integer):
    found = bd.optimize(poisson_nodes([9.3] * 4), bd.Pinball(under=7, over=1), integer=integer)
    order = stats.poisson.ppf(7 / 8, 9.3)
    assert found.choice == order
    assert found.risk == pytest.approx(stats.poisson(9.3).expect(lambda y: np.maximum(7 * (y - order), order - y)))


@pytest.mark.parametrize("a", [-0.3, 1e-12, 0.3])
@pytest.mark.parametrize("mean", [0, 1e6])
def test_linex_on_a_normal(a, mean):
    found = bd.optimize(even_sample(stats.norm(mean, 2)), bd.Linex(a))
    assert found.choice == pytest.approx(mean - a * 4 / 2, abs=2e-3)
    assert found.risk == pytest.approx(a**2 * 4 / 2, rel=5e-3, abs=0)


def test_linex_does_not_overflow():
    draws = skewed() * 1000
    expected = -(special.logsumexp(-5 * rows(draws), axis=1) - np.log(200)) / 5
    np.testing.assert_allclose(best(draws, bd.Linex(5)), expected)


@pytest.mark.parametrize("q", [1.001, 1.2, 1.5, 3, 40])
@pytest.mark.parametrize("size", [6, 44_000])
def test_powers_above_one(q, size):
    draws = skewed(size)
    roots = [optimize.brentq(lambda a, y=y: np.sign(a - y) @ abs(a - y) ** (q - 1), 0, 99) for y in rows(draws)]
    np.testing.assert_allclose(best(draws, bd.Minkowski(q)), roots, rtol=1e-7 if size == 6 else 1e-5)


@pytest.mark.parametrize("q", [0.02, 0.5, 0.95])
@pytest.mark.parametrize("size", [2, 4, 602])
def test_powers_below_one_find_the_global_minimum(q, size):
    rng = np.random.default_rng(1)
    draws = labelled(np.where(rng.random((size, 4)) < 0.4, rng.normal(0, 0.1, (size, 4)), rng.normal(5, 1, (size, 4))))
    least = [risks(lambda y, a: abs(y - a) ** q, y, y).min() for y in rows(draws)]
    np.testing.assert_allclose(bd.optimize(draws, bd.Minkowski(q)).risk, least, rtol=1e-12)


@pytest.mark.parametrize("dtype", [int, float])
def test_mode_of_whole_numbers_is_the_commonest_and_lowest(dtype):
    draws = labelled(np.array([[0, 5, 6, 7, 8, 0], [10**9, 3, 3, 10**9, 4, 5]], dtype).T)
    found = bd.optimize(draws, bd.Minkowski(0))
    assert found.choice.values.tolist() == [0, 3]
    np.testing.assert_allclose(found.risk, 4 / 6)
    assert best(poisson_nodes([6.4, 6.6]), bd.Minkowski(0)) == 6


@pytest.mark.parametrize(("share", "sd", "apart"), [(0.3, 0.2, 5), (0.08, 0.02, 100), (0.55, 0.9, 6)])
def test_mode_is_the_higher_peak_not_the_heavier(share, sd, apart):
    count = int(4000 * share)
    draws = xr.concat([even_sample(stats.norm(apart, sd), count), even_sample(stats.norm(), 4000 - count)], "draw")
    assert best(draws, bd.Minkowski(0)) == pytest.approx(apart, abs=sd / 20)


def test_mode_of_an_inflated_outcome_is_its_atom():
    assert best(np.maximum(even_sample(stats.norm(2.5)), 1.5), bd.Minkowski(0)) == 1.5


def test_mode_within_bounds_is_the_best_peak_there():
    draws = xr.concat([even_sample(stats.norm(0, 1), 3000), even_sample(stats.norm(8, 1), 1000)], "draw")
    assert best(draws, bd.Minkowski(0), bounds=(3, 20)) == pytest.approx(8, abs=0.05)


@pytest.mark.parametrize("loss", [*LOSSES, bd.Minkowski(0)])
def test_outcomes_that_never_vary(loss):
    found = bd.optimize(labelled(np.full((20, 2), 2.5)), loss)
    np.testing.assert_allclose(found.choice, 2.5)
    np.testing.assert_allclose(found.choice_mcse, 0, atol=1e-9)


@ON_BOUND
@pytest.mark.parametrize("loss", LOSSES)
def test_whole_numbers_and_bounds(loss):
    draws, low, high = skewed() / 2, [-3, 3.2, 0], [9, 9, 2.7]
    bounds = by_case(*low), by_case(*high)
    whole, free = bd.optimize(draws, loss, bounds=bounds, integer=True), bd.optimize(draws, loss, bounds=bounds)
    for i, y in enumerate(rows(draws)):
        numbers = np.arange(np.ceil(low[i]), np.floor(high[i]) + 1)
        assert whole.choice[i] == numbers[risks(loss, y, numbers).argmin()]
        assert low[i] <= free.choice[i] <= high[i]
        assert free.risk[i] <= risks(loss, y, np.linspace(low[i], high[i], 999)).min() + 1e-12


def test_the_best_whole_number_is_not_the_rounded_optimum():
    draws = xr.DataArray([2.2, 2.3, 2.4], dims="draw")
    assert best(draws, bd.Pinball(under=9, over=1), integer=True) == 3


@pytest.mark.parametrize("scale", [1e-6, 1e9])
@pytest.mark.parametrize("q", [0, 0.5, 1.5, 12])
def test_any_scale(q, scale):
    draws = skewed()
    np.testing.assert_allclose(best(draws * scale, bd.Minkowski(q)), best(draws, bd.Minkowski(q)) * scale, rtol=1e-6)


def test_each_case_has_its_own_exponent():
    draws, q = skewed(cases=6), [0, 0.5, 1, 1.5, 2, 3]
    alone = [best(draws[..., i], bd.Minkowski(each)) for i, each in enumerate(q)]
    np.testing.assert_allclose(best(draws, bd.Minkowski(by_case(*q)[::-1])), alone, rtol=1e-7)


def test_costs_along_a_sweep_and_by_draw():
    draws, under = skewed(), xr.DataArray([1.0, 9.0], {"cost": [1, 9]})
    expected = np.quantile(rows(draws), [0.5, 0.9], axis=1, method="inverted_cdf").T
    np.testing.assert_allclose(best(draws, bd.Pinball(under=under, over=1), sweep_dims="cost"), expected)
    uncertain = bd.Pinball(under=draws, over=1)
    least = [risks(lambda y, a: np.maximum(y * (y - a), a - y), y, y).min() for y in rows(draws)]
    np.testing.assert_allclose(bd.optimize(draws, uncertain).risk, least, rtol=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_weights_equal_repeated_draws(loss):
    draws, counts = skewed(40).isel(chain=0), np.arange(20) % 4
    draws[0] = -1e9
    with np.errstate(divide="ignore"):
        weighted = bd.optimize(draws, loss, log_weights=np.log(counts))
    repeated = bd.optimize(draws.isel(draw=np.repeat(np.arange(20), counts)), loss)
    np.testing.assert_allclose(weighted.choice, repeated.choice, rtol=1e-8)
    np.testing.assert_allclose(weighted.risk, repeated.risk)


@pytest.mark.parametrize("side", [1, -1])
def test_the_mode_of_a_density_that_is_highest_at_its_edge(side):
    draws = xr.DataArray(side * np.random.default_rng(0).exponential(1, (4000, 10)), dims=["draw", "obs"])
    np.testing.assert_allclose(bd.optimize(draws, bd.Minkowski(0)).choice, 0, atol=0.01)


@pytest.mark.parametrize(("under", "over"), [(1e4, 1), (1, 1e4)])
def test_a_quantile_at_the_last_draw_is_not_called_certain(under, over):
    draws = xr.DataArray(np.random.default_rng(0).normal(0, 1, (1000, 200)), dims=["draw", "obs"])
    found = bd.optimize(draws, bd.Pinball(under=under, over=over))
    assert found.choice_mcse.mean() == pytest.approx(found.choice.std().item(), rel=0.5)


@pytest.mark.parametrize(("q", "scale"), [(1.05, 1), (1.5, 1), (1.5, 1e-60), (3, 1e30), (7, 1)])
def test_powers_of_many_draws_at_any_scale(q, scale):
    draws = skewed(4000)
    roots = [optimize.brentq(lambda a, y=y: np.sign(a - y) @ abs(a - y) ** (q - 1), 0, 99) for y in rows(draws)]
    np.testing.assert_allclose(best(draws * scale, bd.Minkowski(q)) / scale, roots, rtol=1e-5)


@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.parametrize(("sd", "unit"), [(5e7, 1), (5e4, 1), (1e3, 1), (1e3, 1000)])
def test_mode_of_whole_numbers_that_repeat_by_chance_or_never(sd, unit, dtype):
    draws = labelled((np.random.default_rng(0).normal(10 * sd, sd, (4000, 20)).round() * unit).astype(dtype))
    found = best(draws, bd.Minkowski(0))
    assert np.sqrt(np.mean((found / unit / sd - 10) ** 2)) < 0.15
    assert (rows(draws) == found[:, None]).any(axis=1).all()


@pytest.mark.parametrize(("sd", "zeros"), [(5e7, 4), (1e3, 20)])
def test_mode_of_large_whole_numbers_is_a_value_that_repeats_beyond_chance(sd, zeros):
    draws = even_sample(stats.norm(10 * sd, sd)).round()
    draws[:zeros] = 0
    assert best(draws, bd.Minkowski(0)) == 0
