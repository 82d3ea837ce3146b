"""Referring loans to an expert for a fee. A loan of size s earns 0.1 s if it is repaid, and loses 0.5 s if not."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decisions as bd

STATES = ["repaid", "default"]
SIZE = pd.Series([100.0, 1000, 5000, 2000], list("abcd"))
PROFIT = {"repaid": {"lend": 0.1 * SIZE, "decline": 0}, "default": {"lend": -0.5 * SIZE, "decline": 0}}
P = np.array([[0.1, 0.05, 0.3, 0.1], [0.3, 0.15, 0.5, 0.2]])
DRAWS = xr.DataArray(P, {"loan": SIZE.index}, ("draw", "loan"))
TRUTH = pd.Series(["repaid", "default", "repaid", "default"], SIZE.index)
FEE = 20
# Each draw's profit. Lending has the means -2, 40, -700 and 20; the expert 8, 90, 300 and 170, before the fee.
LEND, EXPERT = SIZE.to_numpy() * (0.1 - 0.6 * P), SIZE.to_numpy() * 0.1 * (1 - P) - FEE
ALONE = LEND * [0, 1, 0, 1]


def decide(draws=DRAWS, fee=FEE, allowed=None, **capacity):
    reject = None if fee is None else bd.Reject(fee=fee, **capacity)
    return bd.decide(draws, utility=PROFIT, states=STATES, reject=reject, allowed=allowed)


def evaluate(policies, **options):
    return bd.evaluate(policies, TRUTH.iloc[::-1], **{"utility": PROFIT, "n_draws": 10} | options)


def profit(state, action, size):
    return size * xr.where(state == "default", -0.5, 0.1) * (action == "lend")


@pytest.mark.parametrize("draws", [DRAWS, DRAWS.chunk(loan=3)])
@pytest.mark.parametrize(("places", "referred"), [(None, [0, 1, 1, 1]), (2, [0, 0, 1, 1]), (1, [0, 0, 1, 0])])
def test_the_gain_is_what_knowing_the_state_saves_less_the_fee(draws, places, referred):
    decision, gain = decide(draws, max_count=places), (EXPERT - ALONE) * referred
    for found in (
        bd.compare(decision, baseline=decision.best),
        bd.compare(decide(fee=None), decision, baseline=decision.best),
    ):
        np.testing.assert_allclose(found["gain"], gain.mean(axis=0))
        np.testing.assert_allclose(found["total_draws"], gain.sum(axis=1))


def test_each_side_pays_its_own_fee_and_a_plain_referral_the_decisions():
    np.testing.assert_allclose(bd.compare(decide(), baseline=decide(fee=35))["gain"], [0, 15, 15, 15])
    np.testing.assert_allclose(bd.compare(decide(), "reject", baseline="decline")["gain"], EXPERT.mean(axis=0))
    at_cost = bd.compare(decide(), baseline="reject", reject_cost=7)["gain"]
    np.testing.assert_allclose(at_cost, EXPERT.mean(axis=0) * [0, 1, 1, 1] + 7)
    with pytest.raises(bd.InputError, match="would apply to no case"):
        bd.compare(decide(), baseline="lend", reject_cost=7)


@pytest.mark.parametrize("loss", [{}, {"utility": profit, "loss_args": {"size": SIZE}}], ids=["matrix", "function"])
def test_a_referred_case_realises_the_fee_and_the_best_action_for_its_truth(loss):
    plan = bd.allocate(decide(), max_count={"reject": 1})
    table = evaluate({"all": decide(), "two": decide(max_count=2), "none": decide(fee=None), "plan": plan}, **loss)
    realised = [500 - 3 * FEE, -500 + 500 - 2 * FEE, -500 - 1000, -500 + 500 - 1000 - FEE]
    np.testing.assert_allclose(table["utility"] * 4, realised)
    np.testing.assert_allclose(table["expected_utility"] * 4, [560 - 3 * FEE, 510 - 2 * FEE, 60, np.nan])


def test_plain_referrals_take_a_fee_or_a_cost_beside_a_policy_with_its_own():
    policies = {"today": pd.Series(["reject", "lend", "decline", "reject"], SIZE.index), "model": decide()}
    np.testing.assert_allclose(evaluate(policies, reject_fee=5)["utility"] * 4, [10 - 500 - 10, 440])
    np.testing.assert_allclose(evaluate(policies, reject_cost=5)["utility"] * 4, [-500 - 10, 440])
    by_function = {"utility": profit, "loss_args": {"size": SIZE}, "reject_fee": 5}
    assert evaluate({"m": "reject"}, actions=["lend", "decline"], **by_function)["utility"].item() == (510 - 20) / 4
    for options, message in [
        ({}, "reject_fee="),
        ({"reject_fee": 1, "reject_cost": 1}, "not both"),
        (by_function, "actions="),
    ]:
        with pytest.raises(bd.InputError, match=message):
            evaluate({"today": policies["today"]}, **options)


def test_the_expert_takes_no_forbidden_action_and_the_fee_may_vary():
    allowed = pd.DataFrame({"lend": [True, True, False, True], "decline": True}, SIZE.index)
    reject = bd.Reject(fee=(SIZE / 100).iloc[::-1], flagged=[False, False, True, False])
    decision = bd.decide(DRAWS, utility=PROFIT, states=STATES, reject=reject, allowed=allowed)
    assert decision.rejected.all()
    table = evaluate({"model": decision, "plan": bd.allocate(decision, max_count={"lend": 4})})
    np.testing.assert_allclose(table["utility"] * 4, 10 - 81)


@pytest.mark.parametrize("policy", [None, "plan"])
def test_the_expert_meets_the_simulated_state(policy):
    decision = decide(max_count=1)
    policy = policy and bd.allocate(decide(), max_count={"reject": 1})
    total = bd.simulate_loss(decision, policy, n=20_000, random_seed=0).total_utility
    rest = bd.simulate_loss(decision, decision.best, n=20_000, random_seed=0).total_utility
    extra = (total - rest).to_numpy()
    assert set(extra) == {500 - FEE, -FEE}
    assert (extra > 0).mean() == pytest.approx(0.6, abs=4 * np.sqrt(0.24 / 20_000))


def test_the_expert_meets_the_scenario_that_all_cases_share():
    outcome = xr.DataArray([0, 1], dims="replicate").expand_dims(draw=50, loan=SIZE.index)
    scenarios = xr.Dataset({"outcome": outcome}, attrs={"nodes": "random"})
    decision = bd.decide(scenarios, utility=PROFIT, states=STATES, reject=bd.Reject(fee=1))
    assert set(bd.simulate_loss(decision, random_seed=0).total_utility.values) == {810 - 4, -4}


@pytest.mark.parametrize(("budget", "places"), [(2000, None), (3100, 1), (6000, 2), (0, 2)])
def test_allocate_finds_the_best_of_all_plans(budget, places):
    values = np.stack([LEND.mean(axis=0), np.zeros(4), EXPERT.mean(axis=0)], axis=-1)
    plans = np.array(list(itertools.product(range(3), repeat=4)))
    fits = ((plans != 1) @ SIZE.to_numpy() <= budget) & ((plans == 2).sum(axis=1) <= (places or 4))
    best = values[np.arange(4), plans[fits]].sum(axis=1).max()
    decision = decide(max_count=places)
    plan = bd.allocate(decision, spending={"lend": SIZE, "reject": SIZE}, budget=budget)
    assert plan["total_utility"] == pytest.approx(best)
    assert -4 * plan["overall_risk"].mean() == pytest.approx(best)
    assert bd.compare(decision, plan, baseline="decline")["total_gain"] == pytest.approx(best)


def test_the_curve_counts_every_case_and_its_rule_is_a_capacity():
    curve = bd.reject_curve(decide(), by="saving")
    table, gains = curve.summary(), (EXPERT - ALONE)[:, [2, 3, 1]].cumsum(axis=1)[:, ::-1] / 4
    np.testing.assert_allclose(table["gain"], [*gains.mean(axis=0), 0])
    np.testing.assert_allclose(table[["gain_lower", "gain_upper"]][:3].T, np.quantile(gains, [0.055, 0.945], axis=0))
    np.testing.assert_allclose(table["mean_utility"], table["gain"] + 60 / 4)
    again = bd.decide(DRAWS, utility=PROFIT, states=STATES, reject=curve.rule(-19, prob=None))
    assert again.rejected.values.tolist() == [False, False, True, False]
    assert -again.mean_risk == pytest.approx(table["mean_utility"][0.75])
    assert "by='saving' refers first" in repr(bd.reject_curve(decide()))


def test_the_curve_refuses_what_a_fee_cannot_do():
    with pytest.raises(bd.InputError, match=r"Reject\(fee="):
        bd.reject_curve(decide(fee=None), by="saving")
    with pytest.raises(bd.InputError, match="costs more than it saves"):
        bd.reject_curve(decide(fee=1000), by="saving").rule(-19, prob=None)


def test_a_printout_says_how_its_overall_figure_compares():
    assert "would be 15 with none rejected" in decide().describe()
    free = bd.decide(DRAWS, utility=PROFIT, states=STATES, reject=bd.Reject(threshold=0.7))
    assert "not comparable" in free.describe()
    assert "not comparable" in bd.describe(bd.allocate(free, max_count={"lend": 1}))


def test_a_fee_with_the_sign_of_a_profit_is_refused():
    for attempt in (
        lambda: decide(fee=-20),
        lambda: decide(fee=-0.01 * SIZE),
        lambda: evaluate({"all": "reject"}, reject_fee=-20),
    ):
        with pytest.raises(bd.InputError, match="positive amount"):
            attempt()


def test_a_referral_must_meet_the_chance_constraint_too():
    loss = {"fine": {"go": 0, "insure": 9}, "crash": {"go": 100, "insure": 9}}
    rules = {"reject": bd.Reject(fee=2), "criterion": bd.ChanceConstraint(limit=10, level=0.2)}
    d = bd.decide([0.1, 0.3], loss, states=["fine", "crash"], **rules)
    # The expert's mean loss is 2 + 9 p, but in a crash it is 11, which is over the limit.
    assert d.choice.values.tolist() == ["reject", "insure"]
    with pytest.raises(bd.InputError, match="infeasible"):
        bd.allocate(d, min_count={"reject": 2})
