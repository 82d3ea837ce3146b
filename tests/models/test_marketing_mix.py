"""The marketing-mix model, from draws that need no sampler."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from models import marketing_mix as mix


def test_the_likelihood_carries_spending_over_and_saturates():
    spend, sales = mix.simulate_weeks(weeks=10)
    past = np.vstack([np.tile(mix.TODAY, (5, 1)), spend])
    mean = 400
    for weeks, (top, half, carry) in zip(past.T, mix.TRUTH.to_numpy(), strict=True):
        stock = np.convolve(weeks, carry ** np.arange(6) * (1 - carry) / (1 - carry**6), "valid")
        mean += top / (1 + half / stock)
    true = {name: values.to_numpy(float) for name, values in mix.TRUTH.items()} | {"base": 400.0, "sigma": 15.0}
    model = pm.do(mix.build_model(spend, sales), true)
    assert model.logp().eval(mode="FAST_COMPILE") == pytest.approx(stats.norm.logpdf(sales, mean, 15).sum())


def test_the_plan_gives_equal_marginal_returns():
    plan = mix.report(xr.Dataset.from_dataframe(mix.TRUTH).expand_dims(chain=1, draw=2))
    # The slope top * half / (x + half)² is the same in the three channels that get money, and print's is lower.
    top, half, _ = mix.TRUTH.to_numpy()[:3].T
    level = (100 + half.sum()) / np.sqrt(top * half).sum()
    np.testing.assert_allclose(plan.choice, [*(level * np.sqrt(top * half) - half), 0], atol=1e-3)
    assert plan.shadow_price == pytest.approx(mix.MARGIN / level**2 - 1, abs=1e-4)
