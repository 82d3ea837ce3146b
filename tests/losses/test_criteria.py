import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import bayes_decisions as bd
from tests.decision.examples import LOSS, TABLE, probabilities

CRASH = {"fine": {"go": 0, "insure": 2}, "crash": {"go": 20, "insure": 2}}
STATES = ["fine", "crash"]


def ready(**actions):
    return xr.DataArray(np.column_stack(list(actions.values())), dims=["draw", "action"], coords={"action": [*actions]})


def test_cvar_acts_on_the_loss_that_may_occur():
    p = xr.DataArray([0.04, 0.06], dims="draw")
    d = bd.decide(p, CRASH, states=STATES, criterion=bd.CVaR(0.9))
    np.testing.assert_allclose(d.score, [10, 2])
    np.testing.assert_allclose(d.risk, [1, 2])
    assert d.choice == "insure"
    assert d.margin == pytest.approx(8)
    assert d.mean_risk == pytest.approx(2)
    assert d.prob_best.isnull().all()
    assert d.evpi.isnull()


def test_the_normals_cvar_and_entropic_risk():
    z = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000))
    losses = ready(a=3 + 2 * z)
    cvar = 3 + 2 * stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05
    assert bd.decide(loss=losses, criterion=bd.CVaR(0.95)).score.item() == pytest.approx(cvar, rel=1e-4)
    for k in (0.5, -0.5, 1e-12, 0):
        assert bd.decide(loss=losses, criterion=bd.Entropic(k)).score.item() == pytest.approx(3 + 2 * k, rel=1e-3)
    assert bd.decide(loss=losses, criterion=bd.CVaR(0)).score.item() == pytest.approx(3)


@pytest.mark.parametrize("k", [0.3, 500, -500])
def test_entropic_risk_over_draws_and_states(k):
    p = probabilities()
    shares = p.mean(["chain", "draw"]).values
    expected = special.logsumexp(k * TABLE, b=shares[..., None], axis=1) / k
    np.testing.assert_allclose(bd.decide(p, LOSS, criterion=bd.Entropic(k)).score, expected, rtol=1e-12)


def test_a_state_that_cannot_occur_does_not_count():
    for criterion in (bd.Entropic(100), bd.CVaR(0.999)):
        assert bd.decide([[1.0, 0.0]], CRASH, states=STATES, criterion=criterion).score[0, 0] == 0


def test_weights_and_replicates_pool():
    outcome = xr.DataArray([[0.0, 10], [2, 4]], dims=["draw", "replicate"])
    data = xr.Dataset({"outcome": outcome, "weight": ("replicate", [0.75, 0.25])})
    d = bd.decide(data, lambda y, a: y, actions=["a"], criterion=bd.CVaR(0.8), log_weights=np.log([0.4, 0.6]))
    # The worst fifth: 10 with share 0.1, then 4 with 0.1 of its 0.15.
    assert d.score.item() == pytest.approx(7)


def test_uncertain_costs_pool():
    cost = xr.DataArray([10.0, 30], dims="draw")
    d = bd.decide([[0.9, 0.1]], {"fine": {"go": 0}, "crash": {"go": cost}}, states=STATES, criterion=bd.CVaR(0.925))
    assert d.score.item() == pytest.approx((0.05 * 30 + 0.025 * 10) / 0.075)


def test_the_cost_rule_uses_the_score():
    options = {"states": STATES, "actions": ["go"], "reject": bd.Reject(cost=5)}
    assert not bd.decide([[0.95, 0.05]], CRASH, **options).rejected
    assert bd.decide([[0.95, 0.05]], CRASH, criterion=bd.CVaR(0.9), **options).rejected


@pytest.mark.parametrize("criterion", [bd.CVaR(0.8), bd.Entropic(0.5)])
def test_the_margins_error_is_the_spread_over_reruns(criterion):
    values = np.random.default_rng(1).normal(size=(2000, 300, 2)) * [1, 0.2] + [3, 0]
    d = bd.decide(loss=xr.DataArray(values, dims=["draw", "run", "action"]), criterion=criterion)
    assert d.margin_mcse.mean() / d.margin.std() == pytest.approx(1, abs=0.15)


def test_chance_constraint():
    p = [[0.995, 0.005], [0.99, 0.01], [0.95, 0.05]]
    d = bd.decide(p, CRASH, states=STATES, criterion=bd.ChanceConstraint(limit=10, level=0.01))
    assert d.choice.values.tolist() == ["go", "go", "insure"]
    np.testing.assert_allclose(d.prob_exceed, [[0.005, 0], [0.01, 0], [0.05, 0]])
    assert d.score[2, 0] == np.inf


def test_no_feasible_action_is_rejected_whatever_the_capacity():
    with pytest.warns(bd.DecisionWarning, match="No action meets the chance constraint in 1 of 2"):
        d = bd.decide(
            [[1, 0], [0.8, 0.2]],
            CRASH,
            states=STATES,
            state_dim="state",
            criterion=bd.ChanceConstraint(limit=1, level=0.1),
            reject=bd.Reject(cost=50, max_count=0),
        )
    assert d.choice.values.tolist() == ["go", "reject"]
    assert d.reject_reason.values.tolist() == ["", "infeasible"]
    assert d.best[1] == "go"


@pytest.mark.parametrize(
    "build",
    [
        lambda: bd.CVaR(1),
        lambda: bd.CVaR(90),
        lambda: bd.Entropic(np.nan),
        lambda: bd.ChanceConstraint(1, 5),
        lambda: bd.decide(probabilities(), LOSS, criterion="cvar"),
        lambda: bd.decide(probabilities(), LOSS, criterion=bd.CVaR(0.9), reject=bd.Reject(min_prob_best=0.5)),
    ],
)
def test_bad_criteria(build):
    with pytest.raises(bd.InputError):
        build()
