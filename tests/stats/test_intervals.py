import numpy as np
import pytest
from scipy import stats

from bayes_decisions.stats.intervals import Interval


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 101, 1000])
@pytest.mark.parametrize("prob", [0.01, 0.5, 0.89, 0.999])
def test_equal_tails_are_numpys_quantiles(size, prob):
    rng = np.random.default_rng(size)
    values, weights = rng.normal(size=(4, size)).round(2), rng.dirichlet(np.ones(size), 4)
    tails = [(1 - prob) / 2, (1 + prob) / 2]
    np.testing.assert_allclose(Interval(prob).of(values), np.quantile(values, tails, axis=-1).T, atol=1e-12)
    expected = np.quantile(values, tails, axis=-1, weights=weights, method="inverted_cdf").T
    np.testing.assert_array_equal(Interval(prob).of(values, weights), expected)


def test_equal_tails_of_draws_in_any_order():
    rising = np.arange(4000.0)
    values = np.stack([rising, rising[::-1], np.roll(rising, 3000), rising % 7, abs(rising - 3000), 0 * rising])
    np.testing.assert_allclose(Interval().of(values), np.quantile(values, [0.055, 0.945], axis=-1).T)


def test_the_highest_density_interval_of_an_exponential():
    values = stats.expon.ppf((np.arange(10_000) + 0.5) / 10_000)[::-1]
    np.testing.assert_allclose(Interval(0.9, "hdi").of(values), [0, np.log(10)], atol=2e-3)
    tilted = np.exp(-values) / np.exp(-values).sum()
    np.testing.assert_allclose(Interval(0.9, "hdi").of(values, tilted), [0, np.log(10) / 2], atol=2e-3)


def test_equal_weights_leave_the_highest_density_interval():
    values = np.random.default_rng(0).gamma(2, size=(5, 100))
    interval = Interval(0.89, "hdi")
    np.testing.assert_array_equal(interval.of(values, np.full(100, 0.01)), interval.of(values))
