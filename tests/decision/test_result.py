import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decisions as bd
from tests.decision.examples import ACTIONS, LOSS, STATES, TABLE, assert_same, per_draw, probabilities

P = probabilities(cases=12)
LOSSES = per_draw(P)
BEST = LOSSES.mean(0).argmin(-1)
CHOSEN = LOSSES[:, np.arange(12), BEST]


def test_summary():
    table = bd.decide(P, LOSS, ci_prob=0.5).summary()
    assert table.index.tolist() == P.obs.values.tolist()
    assert table["choice"].tolist() == [ACTIONS[i] for i in BEST]
    np.testing.assert_allclose(table["risk"], CHOSEN.mean(0))
    np.testing.assert_allclose(table[["lower", "upper"]], np.quantile(CHOSEN, [0.25, 0.75], axis=0).T)
    np.testing.assert_allclose(table["risk[test]"], LOSSES[..., 1].mean(0))
    assert set(table["interval"]) == {"50% credible interval (ETI)"}


def test_printouts_speak_of_utility_where_that_was_given():
    d = bd.decide(P, utility=-LOSS.values)
    table = d.summary()
    np.testing.assert_allclose(table["expected_utility"], -CHOSEN.mean(0))
    np.testing.assert_allclose(table[["lower", "upper"]], np.quantile(-CHOSEN, [0.055, 0.945], axis=0).T)
    for text in (repr(d), d._repr_html_(), d.describe()):
        assert f"Overall expected utility: {-CHOSEN.mean():.2f}" in text
        assert "89% credible interval (ETI)" in text
        assert "risk" not in text


def test_summary_with_several_case_dims_or_none():
    scale = xr.DataArray([1.0, 2.0], coords={"scale": [1, 2]})
    d = bd.decide(P, LOSS.values * scale, sweep_dims="scale")
    assert d.summary().loc[("p3", 2), "risk"] == pytest.approx(2 * CHOSEN[:, 3].mean())
    assert "along scale" in repr(d)
    assert bd.decide(P.isel(obs=3), LOSS).summary()["risk"].tolist() == pytest.approx([CHOSEN[:, 3].mean()])


def test_the_jupyter_table_is_short_and_escaped():
    p = probabilities(cases=300).assign_coords(obs=[f"<i>{i}" for i in range(300)]).rename("<u>")
    page = bd.decide(p, TABLE, states=STATES, actions=[f"<script>{a}" for a in ACTIONS])._repr_html_()
    assert page.count("<tr") <= 10
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script>", "<i>", "<u>"))


def test_per_draw_outputs():
    d = bd.decide(P, LOSS)
    assert d.loss_draws().dims == ("chain", "draw", "obs", "action")
    np.testing.assert_allclose(d.loss_draws().values.reshape(LOSSES.shape), LOSSES)
    np.testing.assert_allclose(d.chosen_draws().values.reshape(CHOSEN.shape), CHOSEN)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    "index",
    [
        pd.MultiIndex.from_product([["x", "y"], range(6)], names=["shop", "day"]),
        pd.period_range("2020-01", periods=12, freq="M"),
        pd.date_range("2020-01-01", periods=12, tz="UTC"),
        pd.Index([*range(11), "last"]),
    ],
)
def test_netcdf_and_zarr_accept_the_dataset(index, tmp_path):
    table = P.mean(["chain", "draw"]).to_pandas().set_axis(index)
    cost = xr.DataArray([0.9, 1.1], dims="draw")
    matrix = bd.LossMatrix(TABLE, states=STATES, actions=[0, 1, "two", 3]).values * cost
    d = bd.decide(table, matrix, reject=bd.Reject(cost=2.5))
    data = d.to_dataset()
    assert data.choice.values.tolist() == [str(choice) for choice in d.summary()["choice"]]
    data.to_netcdf(tmp_path / "d.nc", engine="h5netcdf")
    data.to_zarr(tmp_path / "d.zarr")
    for stored in (xr.load_dataset(tmp_path / "d.nc"), xr.open_zarr(tmp_path / "d.zarr").load()):
        assert stored.choice.values.tolist() == data.choice.values.tolist()
        np.testing.assert_array_equal(stored.interval, d.interval)
        assert stored.attrs["draws_of"] == "risk"


def test_a_decision_pickles_and_is_read_only():
    d = bd.decide(P, LOSS, reject=bd.Reject(cost=2))
    assert_same(pickle.loads(pickle.dumps(d)), d)
    with pytest.raises(AttributeError, match="read-only"):
        d.risk = 0
    with pytest.raises(AttributeError, match="criterion="):
        _ = d.score


def test_one_case_prints_every_action_as_given():
    text = repr(bd.decide(loss=pd.DataFrame({1250000.0: [1.0, 2.0], 1250001.0: [-451.0, 450.4]})))
    assert all(part in text for part in ("1250000", "The best action is 1250001, with risk 0,"))


def test_no_printed_count_runs_across_a_sweep():
    scale = xr.DataArray([1.0, 2.0, 3.0], dims="scale")
    d = bd.decide(P, LOSS.values * scale, sweep_dims="scale", reject=bd.Reject(cost=0, max_count=1))
    assert "Rejected to a human: 1 of 12 cases along scale" in repr(d)
