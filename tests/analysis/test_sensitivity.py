import itertools

import numpy as np
import pytest
import xarray as xr

import bayes_decisions as bd

STATES = ["well", "ill"]
P_ILL = xr.DataArray([[0.05, 0.4], [0.15, 0.6]], dims=["draw", "patient"], coords={"patient": ["a", "b"]})


def swept(values, name="harm"):
    return xr.DataArray(np.asarray(values, float), coords={name: values})


def by_harm(values, draws=P_ILL, harm=lambda h: h, **options):
    harms = harm(swept(values))
    loss = {"well": {"wait": 0, "test": 0.5, "treat": 2}, "ill": {"wait": harms, "test": harms / 2, "treat": 0}}
    return bd.decide(draws, loss, states=STATES, sweep_dims="harm", **options)


def rows(table, *columns):
    return [tuple(row) for row in table[list(columns)].to_numpy()]


@pytest.mark.parametrize("grid", [[0, 50, 100], [100, 0, 50], list(range(101)), [0, 9, 27, 30]])
def test_switches_are_exact_on_any_grid_and_find_an_action_between_grid_values(grid):
    # The risks are p h, (1 - p) / 2 + p h / 2 and 2 (1 - p): they cross at (1 - p) / p and three times that.
    table = bd.switch_points(by_harm(grid))
    assert rows(table, "patient", "before", "after") == [
        (patient, *pair) for patient in "ab" for pair in (("wait", "test"), ("test", "treat"))
    ]
    np.testing.assert_allclose(table["at"], [9, 27, 1, 3], rtol=1e-12)
    assert table["exact"].all()
    assert ((table["left"] <= table["at"]) & (table["at"] <= table["right"])).all()


def test_a_curved_loss_or_two_grid_values_are_not_called_exact():
    table = bd.switch_points(by_harm(np.linspace(0.05, 6, 60), harm=lambda h: h**2))
    np.testing.assert_allclose(table["at"], np.sqrt([9, 27, 1, 3]), atol=2e-3)
    assert not table["exact"].any()
    assert not bd.switch_points(by_harm([0, 100]))["exact"].any()


def test_no_switch_gives_an_empty_table_with_the_same_columns():
    table = bd.switch_points(by_harm([0, 0.1, 0.2]))
    assert table.empty
    assert list(table) == ["patient", "at", "before", "after", "exact", "left", "right"]


def test_three_lines_through_one_point_are_one_switch():
    x = swept([-1, 0, 1], "x")
    lines = xr.concat([0 * x, x, -x], "action").assign_coords(action=["flat", "up", "down"])
    table = bd.switch_points(bd.decide(loss=lines.expand_dims(draw=2), sweep_dims="x"))
    assert rows(table, "at", "before", "after") == [(0, "up", "down")]


def test_a_reject_cost_is_one_more_line():
    decision = by_harm([0, 50, 100], P_ILL.sel(patient="a"), reject=bd.Reject(cost=1.2))
    table = bd.switch_points(decision)
    assert rows(table, "before", "after") == [("wait", "test"), ("test", "reject")]
    np.testing.assert_allclose(table["at"], [9, (1.2 - 0.45) / 0.05])
    np.testing.assert_allclose(bd.switch_points(decision, of="best")["at"], [9, 27])


def test_a_switch_by_another_rule_is_only_bracketed():
    allowed = xr.concat([swept([0, 1, 2]) < 2, swept([0, 1, 2]) > -1, swept([0, 1, 2]) > -1], "action")
    decision = by_harm([0, 1, 2], P_ILL.sel(patient="a"), allowed=allowed)
    assert rows(bd.switch_points(decision), "at", "after", "exact", "left", "right") == [(1.5, "test", False, 1, 2)]
    unsure = by_harm([0, 2, 500], P_ILL.sel(patient="a"), reject=bd.Reject(min_prob_best=0.9))
    assert not bd.switch_points(unsure)["exact"].any()


def test_one_of_two_sweeps_of_a_lazy_utility():
    price, cost = swept([0, 5, 10], "price"), swept([2, 3], "cost")
    decision = bd.decide(
        xr.DataArray([0.25, 0.75], dims="draw").chunk(),
        utility=lambda sold, action, price, cost: action * (price * sold - cost),
        actions=[0, 1],
        loss_args={"price": price, "cost": cost},
        sweep_dims=["price", "cost"],
    )
    assert rows(bd.switch_points(decision, "price"), "cost", "at", "before", "after") == [(2, 4, 0, 1), (3, 6, 0, 1)]
    with pytest.raises(bd.InputError, match="dim="):
        bd.switch_points(decision)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"dim": "patient"}, "swept values"), ({"dim": "harms"}, "Did you mean 'harm'"), ({"of": "x"}, "of must be")],
)
def test_switch_points_refuses(arguments, message):
    with pytest.raises(bd.InputError, match=message):
        bd.switch_points(by_harm([0, 1]), **arguments)


def test_an_optimum_has_no_switches():
    with pytest.raises(bd.InputError, match="grid of values"):
        bd.switch_points(bd.optimize(P_ILL, bd.Minkowski(2)))


RNG = np.random.default_rng(0)
SHARES = xr.DataArray(RNG.dirichlet([1, 1, 1], (6, 4)), dims=["draw", "obs", "state"], coords={"state": list("xyz")})
MATRIX = xr.DataArray(RNG.uniform(0, 9, (3, 2)), coords={"state": list("zxy"), "action": ["go", "stay"]})
NOISE = xr.DataArray(RNG.normal(size=(6, 3, 2)), dims=["draw", "state", "action"])


@pytest.mark.parametrize(
    ("form", "matrix", "options"),
    [
        ("loss", MATRIX, {}),
        ("utility", MATRIX + NOISE, {"log_weights": RNG.normal(size=6) / 4}),
        ("loss", MATRIX, {"reject": bd.Reject(cost=2.2, flagged=[False, False, True, False])}),
        ("loss", MATRIX, {"reject": bd.Reject(max_risk=2.2)}),
        ("loss", MATRIX, {"criterion": bd.CVaR(0.6)}),
        ("utility", MATRIX + NOISE, {"criterion": bd.Entropic(0.3)}),
        ("loss", MATRIX, {"criterion": bd.ChanceConstraint(9.5, 0.1)}),
    ],
)
@pytest.mark.filterwarnings("ignore:No action meets")
def test_deciding_again_flips_just_beyond_each_end_and_not_within(form, matrix, options):
    decision = bd.decide(SHARES, **{form: matrix}, **options)
    ranges = bd.loss_ranges(decision)
    finite = np.isfinite(ranges["lower"]) | np.isfinite(ranges["upper"])
    assert finite.sum() >= 12
    # Every entry and end in turn, along one sweep: just inside the end, then just outside.
    trials, expected = [], []
    for state, action, (end, beyond, sign) in itertools.product(
        "xyz", ["go", "stay"], [("lower", "below", -1), ("upper", "above", 1)]
    ):
        entry = ranges.sel(state=state, action=action, drop=True)
        here = (matrix["state"] == state) & (matrix["action"] == action)
        move = (entry[end] - entry["value"]).where(np.isfinite(entry[end]), sign * 1e3)
        trials += [matrix + here * (move + sign * step) for step in (-1e-6, 1e-6)]
        expected += [entry["choice"], entry[beyond].where(entry[beyond] != "", entry["choice"])]
    again = bd.decide(SHARES, **{form: xr.concat(trials, "trial")}, sweep_dims="trial", **options)
    np.testing.assert_array_equal(again.choice.transpose("trial", "obs"), expected)
    np.testing.assert_array_equal(ranges["choice"], decision.choice)


def test_a_forbidden_action_has_no_range_and_an_impossible_state_no_end():
    loss = {"well": {"wait": 0, "test": 1, "treat": 3}, "ill": {"wait": 20, "test": 5, "treat": 0}}
    allowed = np.array([True, False, True])
    ranges = bd.loss_ranges(
        bd.decide(xr.DataArray([0.0, 0.0], dims="draw").chunk(), loss, states=STATES, allowed=allowed)
    )
    np.testing.assert_array_equal(ranges["upper"], [[3, np.nan, np.inf], [np.inf, np.nan, np.inf]])
    np.testing.assert_array_equal(ranges["lower"], [[-np.inf, np.nan, 0], [-np.inf, np.nan, -np.inf]])


def test_loss_ranges_refuses_what_has_no_range():
    with pytest.raises(bd.InputError, match="loss matrix"):
        bd.loss_ranges(bd.decide(P_ILL, lambda p, action: p * action, actions=[0, 1]))
    capped = bd.decide(SHARES, MATRIX, reject=bd.Reject(cost=0.1, max_count=1))
    with pytest.raises(bd.InputError, match="of='best'"):
        bd.loss_ranges(capped)
    xr.testing.assert_equal(bd.loss_ranges(capped, of="best"), bd.loss_ranges(bd.decide(SHARES, MATRIX)))


def test_a_fee_is_a_line_too_but_gives_no_ranges():
    # The expert's case loses only the fee, since some action is free in each state.
    decision = by_harm([0, 50, 100], P_ILL.sel(patient="a"), reject=bd.Reject(fee=1.2))
    np.testing.assert_allclose(bd.switch_points(decision)["at"], [9, (1.2 - 0.45) / 0.05])
    with pytest.raises(bd.InputError, match="of='best'"):
        bd.loss_ranges(decision)
