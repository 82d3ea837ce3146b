import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bayes_decisions import InputError, stack_actions

TABLE = pd.DataFrame({"c_SoC": [1, 2, 3], "c_Novel": [4.5, 5, 6], "e_Novel": [7, 8, 9], "e_SoC": [0, 0, 1]})
COSTS = [[1, 4.5], [2, 5], [3, 6]]


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        (TABLE, "c_"),
        (TABLE.assign(cure=1), "c"),
        (TABLE, {"SoC": "c_SoC", "Novel": "c_Novel"}),
        (TABLE.set_axis(["SoC_c", "Novel_c", "x", "y"], axis=1), "{}_c"),
        (TABLE.set_axis(["SoC", "Novel", "x", "y"], axis=1), ["SoC", "Novel"]),
        (TABLE.iloc[:, :2].set_axis(["SoC", "Novel"], axis=1), None),
    ],
)
def test_every_way_to_name_the_columns(table, columns):
    stacked = stack_actions(table, columns)
    assert stacked.dims == ("draw", "action")
    assert stacked["action"].values.tolist() == ["SoC", "Novel"]
    assert stacked.values.tolist() == COSTS


def test_families_in_another_order_meet_by_label():
    net = 10 * stack_actions(TABLE, "e_") - stack_actions(TABLE, "c_")
    assert net.sel(action="Novel").values.tolist() == [70 - 4.5, 80 - 5, 90 - 6]


def test_a_column_that_only_starts_alike_is_no_action():
    table = TABLE.assign(c_hospital=99)
    with pytest.raises(InputError, match=r"\['c_hospital'\].*actions=\['SoC', 'Novel'\]"):
        stack_actions(table, "c_")
    assert stack_actions(table, "c_", actions=["Novel", "SoC"]).values[:, ::-1].tolist() == COSTS


def test_a_trace_keeps_its_dims_and_divergences():
    a = xr.DataArray(np.arange(12).reshape(2, 3, 2), {"ward": ["x", "y"]}, ("chain", "draw", "ward"))
    trace = xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset({"cost1": a, "cost2": -a.T}),
            "sample_stats": xr.Dataset({"diverging": a.sel(ward="x", drop=True) > 6}),
        }
    )
    stacked = stack_actions(trace, "cost", action_dim="option")
    assert (stacked.name, stacked.attrs) == ("cost", {"divergences": 2})
    xr.testing.assert_equal(stacked.sel(option=2, drop=True), -a)


def test_a_frames_chains_stay_chains():
    table = pd.DataFrame({"chain": [1, 0, 1, 0], "draw": [0, 0, 1, 1], "a": [3, 1, 4, 2], "b": 0})
    assert stack_actions(table).sel(action="a").values.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(InputError, match="each draw of each chain once"):
        stack_actions(table[:3])


@pytest.mark.parametrize(
    ("draws", "options", "message"),
    [
        (TABLE, {"columns": "q_"}, "No column of draws fits 'q_'"),
        (TABLE, {"columns": "c_", "actions": ["soc"]}, "Did you mean 'c_SoC'"),
        (TABLE, {"columns": "c_", "actions": ["SoC", "SoC"]}, "duplicate"),
        (TABLE, {"columns": ["c_SoC"], "actions": ["a"]}, "goes with a prefix"),
        (TABLE.assign(c_SoC="x"), {"columns": "c_"}, "does not hold numbers"),
        (xr.Dataset({"a": ("draw", [1]), "b": ("obs", [1])}), {}, "same dims"),
        (xr.DataTree.from_dict({"prior": xr.Dataset({"a": 1})}), {}, "no group 'posterior'"),
        (np.ones((2, 2)), {}, "is a ndarray"),
    ],
)
def test_faults_are_named(draws, options, message):
    with pytest.raises(InputError, match=message):
        stack_actions(draws, **options)
