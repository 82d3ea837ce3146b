import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decisions as bd
from tests.decision.examples import probabilities, trace


def test_each_draw_is_used_equally_often_and_shuffled():
    like = probabilities().assign_coords(chain=[3, 4])
    matched = bd.match_draws(xr.DataArray(np.arange(50), coords={"draw": np.arange(50)}), like, random_seed=0)
    assert matched.sizes == {"chain": 2, "draw": 100}
    assert matched.chain.values.tolist() == [3, 4]
    np.testing.assert_array_equal(np.bincount(matched.values.ravel()), 4)
    assert abs(np.corrcoef(matched.values.ravel(), np.arange(200) % 50)[0, 1]) < 0.3


def test_columns_stay_paired_and_the_seed_repeats():
    table = pd.DataFrame({"a": np.arange(1000), "b": -np.arange(1000)})
    like = trace(posterior={"p": probabilities()})
    matched = bd.match_draws(table, like, random_seed=1)
    assert (matched.a == -matched.b).all()
    assert len(np.unique(matched.a)) == 200
    xr.testing.assert_identical(matched, bd.match_draws(table, like, random_seed=1))


def test_other_dims_are_kept():
    costs = xr.DataArray(np.arange(6).reshape(3, 2), dims=["sample", "ward"], coords={"ward": ["x", "y"]})
    matched = bd.match_draws(costs, probabilities())
    assert (matched.sel(ward="y") - matched.sel(ward="x") == 1).all()


@pytest.mark.parametrize(("draws", "like"), [([], probabilities()), ([[1]], probabilities()), ([1], [1])])
def test_bad_input(draws, like):
    with pytest.raises(bd.InputError):
        bd.match_draws(draws, like)
