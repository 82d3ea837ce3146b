import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayes_decisions as bd
from bayes_decisions.compute import runner
from tests.decision.examples import SAMPLE, assert_matches, over_cases

RNG = np.random.default_rng(0)
Y = xr.DataArray(RNG.gamma(np.arange(2, 8), size=(2, 100, 6)), dims=[*SAMPLE, "obs"], coords={"obs": list("abcdef")})
PRICE = over_cases(np.arange(1.0, 7), Y)
ACTIONS = [2, 4.5, 7]
SQUARED = (Y.values.reshape(200, 6, 1) - ACTIONS) ** 2


@pytest.fixture(autouse=True, params=["one block", "many blocks"])
def _block_size(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(runner, "BLOCK_VALUES", 500)


def squared(outcome, action, price=1):
    return price * (outcome - action) ** 2


def nodes(outcome, weight, kind):
    return xr.Dataset({"outcome": outcome, "weight": weight}, attrs={"nodes": kind})


def test_a_function_of_the_outcome():
    d = bd.decide(Y, squared, actions=ACTIONS)
    assert d.draws_of == "loss"
    assert_matches(d, SQUARED, ACTIONS)
    assert_matches(
        bd.decide(Y, utility=lambda y, a: -squared(y, a), actions=ACTIONS, draws_of="risk"), SQUARED, ACTIONS
    )


@pytest.mark.parametrize(
    ("loss", "arguments"),
    [
        (squared, {"price": PRICE[::-1]}),
        (squared, {"price": PRICE.to_series().rename_axis(None)[::-1]}),
        (squared, {"price": PRICE.values}),
        (lambda y, a: squared(y, a, PRICE), None),
        (lambda y, a: squared(y, a, PRICE.values), None),
        (lambda y, a: squared(y.values, a, PRICE.values), None),
        (lambda y, a: squared(y, a, PRICE.sel(obs=y.obs)), None),
        (lambda y, a: squared(y, a, 1 + np.arange(y.sizes["obs"])), None),
    ],
)
def test_values_by_case(loss, arguments):
    assert_matches(bd.decide(Y, loss, actions=ACTIONS, loss_args=arguments), SQUARED * PRICE.values[:, None], ACTIONS)


def test_costs_by_draw_and_by_action():
    cost, fee = Y.isel(obs=0, drop=True), pd.Series([3.0, 2.0, 1.0], index=ACTIONS[::-1])
    expected = SQUARED * cost.values.reshape(200, 1, 1) + [1, 2, 3]
    d = bd.decide(Y, lambda y, a, fee: squared(y, a, cost) + fee, actions=ACTIONS, loss_args={"fee": fee})
    assert_matches(d, expected, ACTIONS)


@pytest.mark.parametrize("closed_over", [False, True])
def test_a_sweep(closed_over):
    price = xr.DataArray([1.0, 3.0], coords={"price": [1, 3]})
    loss, arguments = ((lambda y, a: squared(y, a, price)), None) if closed_over else (squared, {"price": price})
    d = bd.decide(Y, loss, actions=ACTIONS, loss_args=arguments, sweep_dims="price")
    np.testing.assert_allclose(d.risk.sel(price=3), 3 * SQUARED.mean(0))
    np.testing.assert_allclose(d.mean_risk, price * SQUARED.mean(0).min(-1).mean())
    with pytest.raises(bd.InputError, match="sweep_dims="):
        bd.decide(Y, loss, actions=ACTIONS, loss_args=arguments)


def test_several_variables_and_an_action_dim():
    fee = xr.DataArray([[1.0, 2, 3]] * 100, dims=["draw", "action"], coords={"action": ACTIONS})
    data = xr.Dataset({"y": Y, "fee": fee.expand_dims(chain=2)})
    d = bd.decide(data, lambda d, a: squared(d.y, a) + d.fee, var_name=["y", "fee"], actions=ACTIONS[::-1])
    assert_matches(d, (SQUARED + np.arange(1, 4))[..., ::-1], ACTIONS[::-1])


def test_a_constant_loss_and_a_plain_array():
    d = bd.decide(Y, lambda y, a: 2 if a == "insure" else np.where(y > 5, 10, 0), actions=["insure", "risk"])
    np.testing.assert_allclose(d.risk, np.column_stack([[2] * 6, 10 * (Y > 5).mean(SAMPLE)]))


def test_outcome_dims():
    days = Y.rename(obs="day")
    d = bd.decide(days, lambda y, a: squared(y.sum("day"), a), actions=[20, 30], outcome_dims="day")
    np.testing.assert_allclose(d.risk, ((Y.values.sum(-1)[..., None] - [20, 30]) ** 2).mean((0, 1)))
    with pytest.raises(bd.InputError, match="must reduce"):
        bd.decide(days, squared, actions=[1], outcome_dims="day")
    with pytest.raises(bd.InputError, match=r"outcome_dims=\['day'\]"):
        bd.decide(days, lambda y, a: squared(y.sum("day"), a), actions=[1])


def test_a_function_that_reads_other_cases_sees_them_all():
    d = bd.decide(Y, lambda y, a: a * y * (y.sum("obs") > 27), actions=[1])
    np.testing.assert_allclose(d.risk[:, 0], (Y * (Y.sum("obs") > 27)).mean(SAMPLE))


def test_the_function_can_neither_change_nor_wrap_the_draws():
    def in_place(y, action):
        y -= action
        return abs(y)

    counts = xr.DataArray(np.array([1, 3], "uint8"), dims="draw")
    np.testing.assert_array_equal(bd.decide(counts, in_place, actions=[2, 5]).risk, [1, 3])
    values = counts.astype(float)
    np.testing.assert_array_equal(bd.decide(values, in_place, actions=[2, 5]).risk, [1, 3])
    np.testing.assert_array_equal(values, [1, 3])


def test_a_forbidden_action_may_have_no_loss():
    allowed = xr.DataArray([[True, False]] * 3 + [[True, True]] * 3, dims=["obs", "action"])
    d = bd.decide(Y, lambda y, a, p: y.where(p > a), actions=[0, 3], loss_args={"p": PRICE}, allowed=allowed)
    np.testing.assert_array_equal(d.risk.isnull(), ~allowed)


def test_replicates_are_averaged_within_each_draw():
    weight = xr.DataArray([1.0, 3.0], dims="replicate")
    outcome = Y + xr.DataArray([-3.0, 1.0], dims="replicate")
    d = bd.decide(xr.Dataset({"outcome": outcome, "weight": weight}), squared, actions=ACTIONS)
    assert d.draws_of == "risk"
    assert_matches(d, SQUARED + 3, ACTIONS)


def test_replicate_noise_is_measured_and_reported():
    def noise(spread):
        values = spread * RNG.normal(size=(4000, 1)) + RNG.normal(size=(4000, 25))
        return bd.decide(xr.DataArray(values, dims=["draw", "replicate"]), lambda y, a: y, actions=["a"])

    noisy, quiet = noise(0.2), noise(2)
    assert noisy.replicate_noise.item() == pytest.approx(0.5, abs=0.04)
    assert "Replicate noise is a material part" in noisy.describe()
    assert "Replicate noise" not in quiet.describe()


def test_the_noise_of_nodes_at_a_jump():
    z = xr.DataArray(np.linspace(-6, 6, 64) + RNG.uniform(-6, 6, (2000, 1)) / 63, dims=["draw", "replicate"])
    weight = z.copy(data=stats.norm.pdf(z))
    pred = nodes(
        z + xr.DataArray(0.05 * RNG.normal(size=2000), dims="draw"), weight / weight.sum("replicate"), "continuous"
    )
    assert bd.decide(pred, squared, actions=[1]).replicate_noise < 1e-6
    jump = bd.decide(pred, lambda y, a: y > a, actions=[0])
    true_variance = (0.05 * stats.norm.pdf(0)) ** 2
    assert jump.replicate_noise.item() == pytest.approx(1 - true_variance / jump.loss_draws().var().item(), abs=0.06)


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (lambda y, a: y.sum("obs"), {"outcome_dims": "obs"}, "method='random'"),
        (lambda y, a: y * (y.sum("obs") > 9), {}, "method='random'"),
        (lambda y, a: y.mean("replicate"), {}, "reads across 'replicate'"),
    ],
)
def test_nodes_are_no_joint_samples(loss, options, message):
    outcome = xr.DataArray([1.0, 2.0], dims="replicate") + xr.zeros_like(Y)
    with pytest.raises(bd.InputError, match=message):
        bd.decide(nodes(outcome, ("replicate", [0.9, 0.1]), "discrete"), loss, actions=[1], **options)


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (squared, {"actions": None}, "actions="),
        (squared, {"actions": [1, 1]}, "duplicate"),
        (squared, {"states": ["a"]}, "does not apply"),
        (lambda y, a: y.where((y.obs != "e") | (a < 4)), {}, r"action 4\.5 is NaN at .*obs='e'"),
        (lambda y, a: y * PRICE[1:], {}, "labels that differ"),
        (lambda y, a: xr.dot(y, PRICE[1:]), {}, "labels that differ"),
        (lambda y, a: y.isel(obs=slice(1, None)), {}, "no label 'a'"),
        (lambda y, a: np.zeros(5), {}, r"shape \(5,\)"),
        (lambda y, a: None, {}, "must return numbers"),
        (lambda y, a: squared(y.mean(), a), {}, "reads across"),
        (lambda y, a: y - y.mean(SAMPLE), {}, "reads across 'chain'"),
        (lambda y, a: y * RNG.random(), {}, "each time"),
        (squared, {"loss_args": {"price": PRICE.where(PRICE != 4)}}, r"loss_args\['price'\] is NaN at obs='d'"),
        (squared, {"loss_args": {"price": PRICE[1:]}}, "no label 'a'"),
        (squared, {"loss_args": {"price": np.ones(100)}}, "shape"),
        (squared, {"outcome_dims": "day"}, "outcome_dims"),
    ],
)
def test_bad_functions(loss, options, message):
    with pytest.raises(bd.InputError, match=message):
        bd.decide(Y, loss, **{"actions": ACTIONS} | options)
    assert xr.get_options()["arithmetic_join"] == "inner"


def test_nan_draws_are_refused_before_the_function_can_hide_them():
    with pytest.raises(bd.InputError, match=r"draws is NaN at .*obs='f'"):
        bd.decide(Y.where(Y.obs != "f"), lambda y, a: y > a, actions=[1])


def test_a_built_in_loss_with_parameters_by_case():
    error = np.array(ACTIONS) - Y.values.reshape(200, 6, 1)
    d = bd.decide(Y, bd.Pinball(under=PRICE.to_series()[::-1], over=2.3), actions=ACTIONS)
    assert_matches(d, np.maximum(-PRICE.values[:, None] * error, 2.3 * error), ACTIONS)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("scale", [lambda v: v / v.max(), lambda v: v / v.mean(), lambda v: 1.0 * (v > v.median())])
def test_a_function_that_reads_other_cases_arguments_sees_them_all(scale, lazy):
    size = over_cases([1.0, 1, 2, 5, 9, 4], Y)
    d = bd.decide(Y.chunk(obs=1) if lazy else Y, lambda y, a, v: y * scale(v), actions=[0], loss_args={"v": size})
    np.testing.assert_allclose(d.compute().risk[:, 0], (Y * scale(size)).mean(SAMPLE))


def test_a_numbered_series_that_fits_cases_and_actions_is_refused():
    with pytest.raises(bd.InputError, match=r"\['action', 'obs'\]"):
        bd.decide(Y[..., :3].drop_vars("obs"), squared, actions=range(3), loss_args={"price": pd.Series([1, 2, 3])})


def test_nan_in_a_nested_argument():
    with pytest.raises(bd.InputError, match=r"loss_args\['k'\]\['v'\] is NaN"):
        bd.decide(Y, lambda y, a, k: y * k[a], actions=["u", "v"], loss_args={"k": {"u": 1, "v": np.nan}})
