import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayes_decisions as bd
from tests.report.problems import LOSS, STATES, UNIFORM, UTILITY, chances, diagnose, points, priced, risks
from tests.report.reading import keys, notes, rows, segments, series, steps


def means(ax):
    """The means under plot_loss's rows."""
    return [line.get_xdata()[0] for line in ax.lines if len(line.get_xdata())]


def bars(ax):
    """The horizontal segments' ends."""
    found = segments(ax)
    return found[found[:, 0, 1] == found[:, 1, 1]][:, :, 0]


def test_one_case_shows_each_risk_with_its_interval():
    ax = bd.plot_risk(diagnose([0.7, 0.3]), case="p1")
    assert rows(ax) == ["wait", "test", "treat"]
    assert_allclose(series(ax, "Best action"), [[1.6, 1]])
    assert_allclose(series(ax, "Not the best action"), [[3, 0], [2.1, 2]])
    assert_allclose(bars(ax), np.sort(risks([0.3 - 0.89 * 0.05, 0.3 + 0.89 * 0.05]).T))
    assert "89% credible interval (ETI)" in keys(ax)
    assert notes(ax) == ["P(best) under 1%", "P(best) over 99%", "P(best) under 1%"]
    assert ax.get_title("left") == "patient = p1"


def test_utilities_are_drawn_as_given_with_the_cost_of_rejecting():
    ax = bd.plot_risk(diagnose(0.3, utility=UTILITY, reject=bd.Reject(cost=1.5), ci_prob=0.5))
    assert ax.get_xlabel() == "Expected utility"
    assert_allclose(series(ax, "Best action"), [[-1.6, 1]])
    assert_allclose(bars(ax)[0], [-3.25, -2.75])
    assert series(ax, "Rejecting")[0, 0] == -1.5
    assert ax.get_title("left") == "(rejected: cost)"
    assert "50% credible interval (ETI)" in keys(ax)


def test_point_values_claim_no_interval_and_a_forbidden_action_no_risk():
    ax = bd.plot_risk(points([0.3], allowed=np.array([[True, False, True]])))
    assert_allclose(series(ax, "Best action"), [[2.1, 2]])
    assert not len(segments(ax))
    assert not any("interval" in key for key in keys(ax))
    assert notes(ax) == ["", "not allowed", ""]


def test_a_criterion_shows_the_score_that_decides():
    # The worst half of the outcomes at p = 0.3: 0.3 of the ill loss and 0.2 of the well one, or only the well one.
    ax = bd.plot_risk(diagnose(0.3, criterion=bd.CVaR(0.5)))
    assert_allclose(series(ax, "CVaR(level=0.5), which decides")[:, 0], [6, 2.2, 3])


def test_a_few_cases_get_a_row_each():
    ax = bd.plot_risk(diagnose([0.05, 0.3, 0.9], reject=bd.Reject(cost=1.5)))
    assert rows(ax) == ["p0", "p1 (rejected)", "p2"]
    assert_allclose(series(ax, "treat")[:, 0], [2.85, 2.1, 0.3])
    filled = [line.get_xdata() for line in ax.lines if line.get_markersize() == 8 and len(line.get_xdata())]
    assert_allclose(np.concatenate(filled), [0.5, 1.6, 0.3])


def test_many_cases_are_thinned_but_keep_their_extremes():
    p = np.random.default_rng(1).permutation(np.linspace(0, 1, 10_000))
    ax = bd.plot_risk(points(p))
    best, rest = series(ax, "Best action"), series(ax, "Not the best action")
    drawn = np.concatenate([best, rest])
    assert len(drawn) == 3 * 200
    waiting = drawn[drawn[:, 1] < 0.5]
    assert_allclose(waiting[np.argsort(-waiting[:, 1]), 0], np.linspace(0, 10, 200), atol=1e-3)
    assert best[best[:, 1] < 0.5, 0].max() <= 1.25 <= rest[rest[:, 1] < 0.5, 0].min()
    assert notes(ax)[2] == "best in 60% of cases"


def test_the_distribution_of_one_case_is_that_of_its_draws():
    ax = bd.plot_loss(diagnose([0.7, 0.3]), case="p1")
    heights, edges, base = steps(ax)[0]
    assert_allclose(np.average((edges[1:] + edges[:-1]) / 2, weights=base - heights), 3, atol=0.02)
    assert_allclose(edges[[0, -1]], [2.5, 3.5], atol=0.05)
    assert_allclose(means(ax), risks(0.3))
    assert_allclose(bars(ax)[0], [2.555, 3.445])


def test_weighted_draws_count_by_their_weight():
    # Weights of 1 + u on a uniform u move its mean to E u² = (1 + 1 / 100) / 3 on this grid.
    with np.errstate(divide="ignore"):
        decision = diagnose([0.3, 0.3], log_weights=np.log1p(UNIFORM))
    assert_allclose(means(bd.plot_loss(decision, case="p0")), risks(0.3 + 0.05 * 1.01 / 3))
    assert_allclose(means(bd.plot_loss(decision))[1:], risks(0.3 + 0.05 * 1.01 / 3), atol=0.02)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_loss_that_may_occur_is_spikes_at_the_entries(sign):
    ax = bd.plot_loss(diagnose(0.2, **({} if sign > 0 else {"utility": UTILITY})), draws_of="loss")
    spikes = segments(ax)[:2][::sign]
    assert_allclose(spikes[:, 0, 0], [0, 10 * sign])
    assert_allclose(np.ptp(spikes[1, :, 1]) / np.ptp(spikes[0, :, 1]), 0.2 / 0.8)
    assert "89% predictive interval (ETI)" in keys(ax)


def test_many_cases_show_the_mean_under_the_decision_and_under_each_action():
    p = [0.06, 0.3, 0.9]
    ax = bd.plot_loss(diagnose(p, reject=bd.Reject(cost=1.5)))
    assert rows(ax) == ["The decision", "Always wait", "Always test", "Always treat"]
    assert_allclose(means(ax), [(0.6 + 1.5 + 0.3) / 3, *risks(p).mean(axis=0)])


def test_many_point_values_show_the_loss_of_a_case_taken_at_random():
    ax = bd.plot_loss(points([0.06, 0.3, 0.9], reject=bd.Reject(threshold=0.8)))
    assert rows(ax)[0] == "The decision, without its rejected cases"
    assert_allclose(means(ax), [(0.6 + 0.3) / 2, *risks([0.06, 0.3, 0.9]).mean(axis=0)])


def test_pooled_replicates_keep_their_mean_when_quantiles_stand_for_them():
    outcome = xr.DataArray(np.random.default_rng(2).exponential(size=(100, 50, 3)), dims=["draw", "replicate", "day"])
    decision = bd.decide(outcome, lambda y, a: (y - a) ** 2, actions=[0, 1])
    expected = [float(((outcome - a) ** 2).mean()) for a in (1, 0, 1)]
    assert_allclose(means(bd.plot_loss(decision, draws_of="loss")), expected, rtol=0.01)


def test_a_loss_that_holds_an_array_of_all_cases_still_gives_one_case():
    size = xr.DataArray([1.0, 5.0], coords={"patient": ["p0", "p1"]})
    decision = bd.decide(chances([0.2, 0.4]), lambda p, a: a * p * size, actions=[1, 2], draws_of="risk")
    assert_allclose(means(bd.plot_loss(decision, case="p1")), [2, 4])


def test_lazy_draws_give_the_same_picture():
    decision = bd.decide(chances([0.06, 0.3]).chunk(patient=1), LOSS, states=STATES)
    assert_allclose(means(bd.plot_loss(decision, case="p1")), risks(0.3))
    assert_allclose(means(bd.plot_loss(decision))[1:], risks(0.18))


def test_a_sweep_is_fixed_by_its_label():
    assert_allclose(means(bd.plot_loss(priced([2, 4]), case={"price": 2.5})), [0.75, 0, 0.5], atol=1e-12)


def test_an_optimum_has_one_row():
    optimum = bd.optimize(10 + UNIFORM, bd.Minkowski(2))
    variance = 1.01 / 3
    assert rows(bd.plot_risk(optimum)) == ["Best action: 10"]
    assert_allclose(means(bd.plot_loss(optimum)), [variance])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: bd.plot_risk(LOSS), "must be what decide or optimize returns; got dict"),
        (lambda: bd.plot_risk(diagnose([0.1, 0.2]), case="P1"), "got 'P1'. Did you mean 'p1'"),
        (lambda: bd.plot_risk(diagnose([0.1, 0.2]), case=["p0"]), "one label of 'patient'"),
        (lambda: bd.plot_risk(diagnose([0.1, 0.2]), case={"patent": "p1"}), "Did you mean 'patient'"),
        (lambda: bd.plot_risk(diagnose(0.1), case=0), "only one case"),
        (lambda: bd.plot_risk(diagnose(0.1), ax=[None]), "one Matplotlib Axes"),
        (lambda: bd.plot_loss(priced()), "sweep dim 'price'"),
        (lambda: bd.plot_loss(points([0.1]), draws_of="risk"), "there are no draws"),
        (lambda: bd.plot_loss(diagnose(0.1), draws_of="mean"), "'risk' or 'loss'"),
        (lambda: bd.plot_loss(diagnose([0.1, 0.2], log_weights=chances([0, 1]))), "no joint posterior"),
    ],
)
def test_bad_input(draw, message):
    with pytest.raises(bd.InputError, match=message):
        draw()
