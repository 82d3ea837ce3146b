"""A case gets the same action and the same Monte Carlo error whatever other cases are solved with it."""

import itertools

import numpy as np
import pytest
import xarray as xr

import bayes_decisions as bd
from tests.decision.outcomes import bid_profit, continuous_nodes

pytestmark = pytest.mark.filterwarnings("ignore::bayes_decisions.DecisionWarning")
CASES = 12


def kink(y, a):
    return 3 * np.maximum(y - a, 0) + np.maximum(a - y, 0) ** 2


def waves(y, a):
    return np.cos(3 * (y - a)) + (y - a) ** 2 / 50


def by_case(*values):
    return xr.DataArray(np.resize(values, CASES), {"obs": np.arange(CASES)})


def outcomes(kind):
    rng, scale = np.random.default_rng(0), by_case(0.3, 1, 2.5, 7, 40)
    if kind == "nodes":
        nodes = continuous_nodes(lambda z: np.exp(rng.normal(1.5, 0.1, (6, 1)) + 0.3 * z), 6, 32)
        return nodes.assign(outcome=nodes.outcome * scale * by_case(*rng.uniform(1, 2, CASES)))
    draws = scale * xr.DataArray(rng.lognormal(1.5, 0.4, (300, CASES)), dims=["draw", "obs"])
    return (3 * draws).astype(int) if kind == "counts" else draws


def assert_same(whole, parts):
    for name in ("best", "choice_mcse"):
        found = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_allclose(found, getattr(whole, name), rtol=1e-12 if name == "best" else 1e-6, atol=1e-12)


HIGH = by_case(9, 30, 0, 150, 2600)
PROBLEMS = {
    "powers": lambda at: {"loss": bd.Minkowski(by_case(0, 0.4, 1, 1.2, 1.5, 2, 3, 6)[at])},
    "powers, whole": lambda at: {"loss": bd.Minkowski(by_case(0, 0.4, 1.5)[at]), "integer": True, "grid": 21},
    "powers, CVaR": lambda at: {"loss": bd.Minkowski(by_case(0.5, 2)[at]), "criterion": bd.CVaR(0.8), "grid": 11},
    "pinball": lambda at: {"loss": bd.Pinball(under=by_case(1, 9)[at], over=2), "bounds": (0, HIGH[at])},
    "entropic": lambda at: {"loss": bd.Minkowski(2), "criterion": bd.Entropic(1e-4), "grid": 11},
    "kink": lambda at: {"loss": kink, "bounds": (0, HIGH[at])},
    "jump": lambda at: {"utility": bid_profit, "bounds": (0, HIGH[at]), "grid": 41},
    "jump, whole": lambda at: {"utility": bid_profit, "bounds": (0, HIGH[at]), "integer": True},
    "near hit": lambda at: {"loss": lambda y, a: abs(y - a) > 1.5, "bounds": (0, HIGH[at]), "grid": 41},
    "waves": lambda at: {"loss": waves, "bounds": (0, HIGH[at]), "grid": 41},
    "chance": lambda at: {"loss": kink, "bounds": (0, HIGH[at]), "criterion": bd.ChanceConstraint(9, 0.3), "grid": 11},
}


@pytest.mark.parametrize(
    ("problem", "kind"),
    [
        *itertools.product(PROBLEMS, ["draws", "counts"]),
        *itertools.product(["powers", "powers, whole", "pinball", "entropic", "jump"], ["nodes"]),
    ],
)
def test_other_cases_change_nothing(problem, kind):
    draws, options = outcomes(kind), PROBLEMS[problem]
    whole, *parts = (
        bd.optimize(draws.isel(obs=at), **options(at)) for at in (slice(None), slice(1), slice(1, 4), slice(4, None))
    )
    assert_same(whole, parts)


@pytest.mark.parametrize(
    "options",
    [{"loss": bd.Minkowski(1.5)}, {"utility": bid_profit, "bounds": (0, 20), "grid": 21}],
    ids=["power", "jump"],
)
def test_a_large_batch_gives_what_small_ones_do(options):
    draws = xr.DataArray(np.random.default_rng(1).lognormal(2, 0.3, (2000, 300)), dims=["draw", "obs"])
    parts = [bd.optimize(draws[:, start : start + 30], **options) for start in range(0, 300, 30)]
    assert_same(bd.optimize(draws, **options), parts)
