"""What `optimize_plan` takes, refuses and gives back."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decisions as bd
from bayes_decisions.compute import progress
from bayes_decisions.decision.result import problem_of, record_of

CHANNELS = ["tv", "radio", "web"]
TOP = xr.DataArray([[2.0, 1.0, 3.0], [4.0, 1.0, 1.0]], {"channel": CHANNELS}, ["draw", "channel"], name="top")
#: The most of the sum of a log(x), for a given total, shares it out in proportion to a.
SHARES = np.array([3, 1, 2]) / 6
REVERSED = pd.Series([1, 2, 3], CHANNELS[::-1])


def returns(top, spend):
    return top * np.log(spend)


def by_position(top, spend):
    return top.copy(data=np.asarray(returns(top, spend).transpose(*top.dims)))


def plan_for(draws=TOP, **options):
    usual = {"utility": returns, "over": "channel", "bounds": (0.1, 20), "total": 12, "starts": 2, "random_seed": 0}
    return bd.optimize_plan(draws, **usual | options)


def test_the_gain_is_draw_by_draw():
    plan = plan_for(baseline={"web": 1, "tv": 9, "radio": 2}, ci_prob=0.5)
    gains = TOP.values @ np.log(12 * SHARES / [9, 2, 1])
    np.testing.assert_allclose(plan.choice, 12 * SHARES, rtol=1e-5)
    assert plan.gain == pytest.approx(gains.mean())
    np.testing.assert_allclose(plan.gain_interval, np.quantile(gains, [0.25, 0.75]), rtol=1e-4)
    assert plan.prob_better == 0.5
    np.testing.assert_allclose(plan.loss_draws(), -TOP.values @ np.log(12 * SHARES), rtol=1e-5)
    np.testing.assert_allclose(plan.summary().loc["web"][["baseline", "choice", "change"]], [1, 4, 3], rtol=1e-5)


def test_a_plan_prints_in_the_terms_given_and_without_its_draws():
    plan = plan_for(baseline=[9, 2, 1], criterion=bd.CVaR(0.5), limits={"<b>": bd.Limit([1, 0, 0], high=7)})
    text = " ".join(repr(plan).split())
    assert "today proposed change" in text
    assert f"Expected utility: {plan.expected_utility.item():.2f}" in text
    assert "Today's plan is outside the bounds or limits" in text
    assert "loss" not in text
    assert "&lt;b&gt;" in plan._repr_html_()
    assert repr(bd.Plan(record_of(plan))) == repr(plan)


def test_the_dataset_is_stored(tmp_path):
    plan = plan_for(baseline=4)
    plan.to_dataset().to_netcdf(tmp_path / "plan.nc", engine="h5netcdf")
    stored = xr.load_dataset(tmp_path / "plan.nc")
    assert stored.used.sel(limit="total") == pytest.approx(12)
    assert stored.gain == plan.gain
    with pytest.raises(AttributeError, match="comes with baseline="):
        _ = plan_for().gain


@pytest.mark.parametrize("utility", [returns, by_position, lambda top, x: returns(top, x) - 0 * x.sum()])
def test_a_sweep_gives_the_value_of_each_budget(utility):
    budgets = xr.DataArray([6.0, 12.0], coords={"budget": [6, 12]})
    plan = plan_for(utility=utility, total=budgets, sweep_dims="budget", baseline=2)
    np.testing.assert_allclose(plan.choice, np.outer([6, 12], SHARES), rtol=1e-4)
    np.testing.assert_allclose(plan.shadow_price.sel(limit="total"), [6 / 6, 6 / 12], rtol=1e-3)
    assert "2 values of budget" in repr(plan)


@pytest.mark.parametrize(("utility", "lazy"), [(returns, False), (returns, True), (by_position, False)])
def test_each_case_has_its_own_plan(utility, lazy):
    draws = xr.concat([TOP, TOP.copy(data=TOP.values[:, ::-1])], pd.Index(["north", "south"], name="region"))
    totals = pd.Series({"south": 6, "north": 12})
    plan = plan_for(draws.chunk(region=1) if lazy else draws, utility=utility, total=totals)
    np.testing.assert_allclose(plan.choice, [12 * SHARES, 6 * SHARES[::-1]], rtol=1e-4)
    np.testing.assert_allclose(plan.expected_utility, [6 * SHARES @ np.log(t * SHARES) for t in (12, 6)])
    with pytest.raises(bd.InputError, match=r"plans of other cases.*action.sum\('channel'\)"):
        plan_for(draws, utility=lambda top, x: returns(top, x) - x.sum())


@pytest.mark.parametrize(
    "cap",
    [
        lambda caps: bd.Limit(1, high=caps),
        lambda caps: bd.Limit(lambda x: x.sum("channel"), high=caps),
        lambda caps: bd.Limit(lambda x: x.copy(data=x.values).sum("channel"), high=caps.to_series()),
    ],
)
def test_channel_by_region_with_a_limit_for_each_region(cap):
    draws = TOP * xr.DataArray([1, 2], coords={"region": ["north", "south"]})
    caps = xr.DataArray([6, 99], coords={"region": ["south", "north"]})
    today = pd.DataFrame({"south": [1, 2, 3], "north": [4, 5, 6]}, CHANNELS)
    plan = plan_for(draws, over=["channel", "region"], total=18, limits={"cap": cap(caps)}, baseline=today)
    np.testing.assert_allclose(plan.choice, np.outer(SHARES, [12, 6]), rtol=1e-4)
    assert plan.baseline.sel(channel="radio", region="north") == 5
    # A unit is worth 6 / 12 in the north, and 12 / 6 in the south.
    prices = plan.shadow_price.sel(limit=["total", "cap[north]", "cap[south]"])
    np.testing.assert_allclose(prices, [0.5, 0, 1.5], atol=1e-3)


def test_a_dim_that_the_draws_lack():
    demand = xr.DataArray([4.0, 8.0, 10.0], dims="draw")

    def cost(demand, order, price):
        return (price * order).sum("supplier") + 4 * np.maximum(demand - order.sum("supplier"), 0)

    prices = pd.Series({"far": 2, "near": 1})
    plan = bd.optimize_plan(
        demand, cost, over={"supplier": ["near", "far"]}, bounds=(0, 5), loss_args={"price": prices}
    )
    # A unit is worth 4 × 2/3 up to 8, and 4 × 1/3 beyond.
    assert plan.choice.to_series().to_dict() == pytest.approx({"near": 5, "far": 3}, abs=1e-5)


def test_weights_count_as_repeated_draws_or_replicates():
    repeated = plan_for(TOP.isel(draw=[0, 1, 1]), criterion=bd.Entropic(0.5), baseline=4)
    weighted = plan_for(log_weights=np.log([1, 2]), criterion=bd.Entropic(0.5), baseline=4)
    outcomes = xr.Dataset({"outcome": TOP.rename(draw="replicate"), "weight": ("replicate", [1, 2])})
    replicated = plan_for(outcomes, sample_dims=(), criterion=bd.Entropic(0.5), baseline=4)
    for plan in (weighted, replicated):
        np.testing.assert_allclose(plan.choice, repeated.choice, rtol=1e-4)
        np.testing.assert_allclose([plan.score, plan.gain], [repeated.score, repeated.gain], rtol=1e-4)


GRID = xr.DataArray(np.arange(1.0, 13).reshape(2, 3, 2), dims=["draw", "a", "b"])


@pytest.mark.parametrize(
    ("loss", "separable"),
    [
        (lambda y, x: (y - x) ** 2, True),
        (lambda y, x: ((y - x) ** 2).sum("b").sum("a") / 3 + y.max(["a", "b"]), True),
        (lambda y, x: ((y - x) ** 2).mean("a") * y.sum("a") - 7, True),
        (lambda y, x: ((y.mean("a") - x) ** 2).sum(["a", "b"]) - xr.dot(y, x, dim=["a", "b"]), True),
        (lambda y, x: ((y - x) ** 2).where(y > 1).sum("a"), True),
        (lambda y, x: (y - x) ** 2 + x.sum("a"), False),
        (lambda y, x: (y - x).sum("a") ** 2, False),
        (lambda y, x: (y - x.cumsum("a")) ** 2, False),
        (lambda y, x: (y - x) ** 2 + x.isel(a=0), False),
        (lambda y, x: (y - x).sum("a") * x.sum("a"), False),
    ],
)
def test_terms_add_up_to_the_function_and_read_one_item_each(loss, separable):
    plan = bd.optimize_plan(GRID, loss, over=["a", "b"], bounds=(2, 2))
    draws, x = problem_of(plan, "this test").load(), np.random.default_rng(0).random(6)
    terms = draws.problem.losses.terms(draws.block)
    direct = loss(GRID, xr.DataArray(x.reshape(3, 2), dims=["a", "b"]))
    np.testing.assert_allclose(terms(x[None]).sum(axis=1).ravel(), direct.sum([d for d in direct.dims if d != "draw"]))
    assert draws.problem.losses.separable == separable
    for item, step in enumerate(np.eye(6) if separable else ()):
        assert np.flatnonzero((terms(x[None] + step) != terms(x[None])).any(axis=(0, 2, 3))).tolist() == [item]


@pytest.mark.parametrize(
    ("loss", "quick"),
    [
        (lambda y, x: np.log((y * np.sqrt(x)).sum(["a", "b"])), True),
        (lambda y, x: (y - x).sum("b").mean("a") ** 2 / x.sum() + (x**2).sum(), True),
        (lambda y, x: np.exp((x * xr.DataArray([1, 2], dims="week") / y).sum(["a", "b"])).max("week"), True),
        (lambda y, x: y * x.sum() ** 2, True),
        (lambda y, x: (y - x).sum("a") ** 2, False),
        (lambda y, x: y * x / x.sum(), False),
    ],
)
def test_a_function_of_sums_moves_every_item_in_one_pass(loss, quick):
    plan = bd.optimize_plan(GRID, loss, over=["a", "b"], bounds=(2, 2))
    draws, (old, new) = problem_of(plan, "this test").load(), np.random.default_rng(0).random((2, 6))
    moves = draws.problem.losses.moves(draws.block)
    assert (moves is not None) == quick
    if quick:
        plans = xr.DataArray(np.where(np.eye(6), new, old).reshape(6, 3, 2), dims=["moved", "a", "b"])
        direct = [loss(GRID, x).transpose("draw", ...).values.reshape(2, -1).sum(axis=1) for x in plans]
        np.testing.assert_allclose(moves(np.stack([old, new]))[0, :, 0], direct)


def nodes():
    """Demands of 0, 1 or 2, with each shop's own chances."""
    chances = xr.DataArray([[[0.1, 0.2, 0.7], [0.2, 0.6, 0.2]]], dims=["draw", "shop", "replicate"])
    found = xr.Dataset({"outcome": chances.copy(data=np.broadcast_to([0.0, 1, 2], chances.shape)), "weight": chances})
    return found.assign_coords(replicate=("replicate", [0, 1, 2], {"nodes": "discrete"}))


def test_nodes_serve_for_the_mean_of_a_sum_over_their_rows():
    options = {"over": "shop", "bounds": (0, 3), "total": 3, "integer": True}
    plan = bd.optimize_plan(nodes(), utility=np.minimum, **options)
    assert plan.choice.values.tolist() == [2, 1]
    assert plan.expected_utility == pytest.approx(0.9 + 0.7 + 0.8)
    even = bd.optimize_plan(nodes(), utility=lambda y, x: np.minimum(y, x).sum("shop") - x.max("shop"), **options)
    assert even.expected_utility == pytest.approx(0.9 + 0.7 + 0.8 - 2)
    for joint in (
        lambda: bd.optimize_plan(nodes(), utility=np.minimum, criterion=bd.CVaR(0.5), **options),
        lambda: bd.optimize_plan(nodes(), utility=lambda y, x: np.minimum(y.sum("shop"), x), **options),
        lambda: bd.optimize_plan(nodes(), utility=lambda y, x: x * y.sum("shop") ** 2, **options),
        lambda: bd.optimize_plan(nodes(), utility=lambda y, x: y.copy(data=y.values) * x, **options),
        lambda: bd.simulate_loss(plan),
    ):
        with pytest.raises(bd.InputError, match=r"joint samples.*method='random'"):
            joint()


def test_only_the_limits_in_conflict_are_named():
    limits = {
        "tv deal": bd.Limit([1, 0, 0], low=8),
        "harmless": bd.Limit([0, 1, 0], high=5),
        "web deal": bd.Limit(lambda x: x.sel(channel="web"), low=6),
    }
    with pytest.raises(
        bd.InputError, match=r"No plan meets 'total' .* 'tv deal' \(at least 8\) and 'web deal'"
    ) as error:
        plan_for(limits=limits)
    assert "harmless" not in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": ([0, 5, 0], 4)}, "no room at channel='radio': its low end is 5, and its high end 4"),
        ({"bounds": (1, [4, np.nan, 4])}, "upper bound is NaN at channel='radio'"),
        ({"bounds": (0.2, [4, 0.8, 9]), "integer": True}, "no whole number at channel='radio'"),
        ({"bounds": (1, None), "total": None}, "no range to search at channel='tv'"),
        ({"bounds": 5}, "must be a pair"),
        ({"draws": TOP[:, :2], "bounds": [(1, 5), (2, 9)]}, "a pair for each item, as in SciPy"),
        ({"utility": lambda t, x: returns(t, x) * REVERSED}, "Series has the labels of 'channel' in another order"),
        ({"utility": lambda t, x: t * np.minimum(x, REVERSED)}, "Series has the labels"),
        ({"utility": lambda t, x: np.where(t > 1, x, REVERSED)}, "Series has the labels"),
        ({"limits": {"a": bd.Limit(lambda x: (x * REVERSED).sum(), high=20)}}, "Series has the labels"),
        ({"total": 100}, r"'total' \(exactly 100\).*bounds allow it from 0.3 to 60"),
        ({"total": 7.5, "integer": True}, "No plan of whole numbers meets 'total'"),
        ({"total": [6, 9, 12]}, "sweep_dims='budget'"),
        ({"total": xr.DataArray([6, 9], dims="budget")}, "name it in sweep_dims="),
        ({"total": xr.DataArray([6, 99], coords={"b": [1, 2]}), "sweep_dims": "b"}, "No plan meets.* at b=2"),
        ({"baseline": {"TV": 1, "radio": 1, "web": 1}}, "baseline has no label 'tv'.*Did you mean 'TV'"),
        ({"baseline": [4, 0, 8]}, "utility of the baseline is infinite at channel='radio'"),
        ({"over": "chanel"}, "Did you mean 'channel'"),
        ({"over": "draw"}, "another meaning"),
        ({"utility": lambda t, x: np.sqrt(x - [0, 1, 0])}, "is NaN at channel='radio'"),
        ({"utility": lambda t, x: np.sqrt(x - [0, 1, 0]).sum("channel")}, "is NaN at channel='radio'"),
        ({"utility": lambda t, x: np.sqrt(x - [0, 11, 0]) * x.sum()}, "is NaN at channel='radio'"),
        ({"utility": {"a": {"b": 1}}}, "must be a function"),
        ({"limits": {"total": bd.Limit(1, high=9)}}, "Two limits are called 'total'"),
        ({"limits": {"a": (1, 9)}}, "must be a Limit"),
        ({"limits": {"a": bd.Limit(1, low=9, high=3)}}, r"limits\['a'\] leaves no room"),
        ({"limits": {"a": bd.Limit(1, high=[3, 4, 5])}}, "plain array"),
        ({"limits": {"a": bd.Limit({"tv": 1}, high=3)}}, "no label 'radio'"),
        ({"limits": {"a": bd.Limit(lambda x: 2 * x, high=9)}}, r"returns values along \['channel'\]"),
        ({"limits": {"a": bd.Limit(lambda x: (x**2).sum(), high=9)}}, "No plan was found that meets 'total'.* and 'a'"),
        ({"criterion": bd.ChanceConstraint(-99, 0.1)}, "No plan was found that meets ChanceConstraint"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(bd.InputError, match=message):
        plan_for(**options)


def test_a_long_run_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    plan_for(progressbar=False)
    assert not capsys.readouterr().err
    plan_for()
    assert "Planning" in capsys.readouterr().err
