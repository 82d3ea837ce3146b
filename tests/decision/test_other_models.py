import numpy as np
import pytest
import xarray as xr

import bayes_decisions as bd

STATES = ["well", "ill"]
LOSS = {"well": {"wait": 0, "treat": 1}, "ill": {"wait": 9, "treat": 0}}
P_ILL = xr.DataArray(
    [[0.05, 0.08, 0.3, 0.5], [0.2, 0.4, 0.3, 0.5], [0.06, 0.01, 0.2, 0.9]],
    {"model": ["base", "grim", "alike"]},
    ["model", "patient"],
).expand_dims(draw=2)


def by_model(loss=LOSS, sweep_dims="model", **options):
    return bd.decide(P_ILL, loss, states=STATES, sweep_dims=sweep_dims, **options)


@pytest.mark.parametrize("form", ["loss", "utility"])
def test_the_changes_and_what_keeping_the_base_loses(form):
    table = {state: {a: v * (1 if form == "loss" else -1) for a, v in row.items()} for state, row in LOSS.items()}
    d = bd.decide(P_ILL, **{form: table}, states=STATES, sweep_dims="model")
    # Waiting in place of treating loses 9 p - (1 - p): 1 at 0.2, and 3 at 0.4.
    lost = "2 of 4 choices change; keeping the choices of model 'base' would lose 4.00 in total, 1.00 a case."
    assert f"Under model 'grim', {lost}" in d.describe()
    assert "Under model 'alike', no choice changes." in d.describe()
    assert "Under model" in repr(d)
    assert "Under model" not in by_model(sweep_dims=()).describe()


def test_a_rejected_case_is_charged_or_left_aside():
    # At a cost of 0.71 the base waits, rejects, treats, treats; the grim model rejects, treats, treats, treats.
    lost = (9 * 0.2 - 0.71) + (0.71 - 0.6)
    assert f"would lose {lost:.2f} in total" in by_model(reject=bd.Reject(cost=0.71)).describe()
    assert (
        "would lose 4.00 in total, 1.00 a case, rejection aside"
        in by_model(reject=bd.Reject(threshold=0.55)).describe()
    )


def test_another_sweep_gives_ranges():
    harm = xr.DataArray([3, 9], {"harm": [3, 9]})
    d = by_model(LOSS | {"ill": {"wait": harm, "treat": 0}}, ["harm", "model"])
    assert "1 to 2 of 4 choices change; keeping the choices of model 'base' would lose 0.60 to 4.00 in" in d.describe()


def test_a_base_choice_that_breaks_a_constraint():
    text = by_model(criterion=bd.ChanceConstraint(5, 0.1)).describe()
    assert "2 of 4 choices change; the choice of model 'base' is not open in 2 of them." in text


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("loss", [bd.Minkowski(2), lambda y, a: (y - a) ** 2])
def test_an_optimum_knows_what_the_base_action_loses(loss, lazy):
    draws = xr.DataArray([[1.0, 5], [3, 5]], {"model": ["a", "b"]}, ["model", "shop"]) + xr.DataArray(
        [-1, 1], dims="draw"
    )
    best = bd.optimize(draws.chunk(model=1) if lazy else draws, loss, bounds=(0, 9), sweep_dims="model")
    assert (
        "1 of 2 choices changes, by up to 2.00; keeping the choices of model 'a' would lose 4.00 in total"
        in best.describe()
    )


def test_a_base_action_beyond_the_other_bounds_is_not_tried():
    draws = xr.DataArray([[1.0, 3], [1, 3]], {"model": ["a", "b"]}, ["draw", "model"])
    low = xr.DataArray([0, 2], {"model": ["a", "b"]})
    best = bd.optimize(draws, lambda y, a: (y - a) ** 2, bounds=(low, 9), sweep_dims="model")
    assert "the choice of model 'a' is not open." in best.describe()


def test_many_powers_get_the_worst_few():
    powers = np.arange(1, 21)
    gain = xr.DataArray(np.c_[0 * powers, 1.5 - powers], {"power": powers}, ["power", "action"])
    text = bd.decide(utility=gain.expand_dims(draw=2), sweep_dims="power").describe()
    assert text.count("Under power") == 8
    assert "Under power 20, the choice changes; keeping the choice of power 1 would lose 18.5." in text
    assert "Reweighting" not in text


def test_the_printed_evpi_says_what_it_values():
    assert "decide_with_tests" in repr(bd.decide(P_ILL[:, 0, 0].drop_vars("model"), LOSS, states=STATES))
