"""Small decisions whose numbers can be worked by hand."""

import numpy as np
import xarray as xr

import bayes_decisions as bd
from bayes_decisions.decision.result import record_of

STATES = ["well", "ill"]
#: With p the chance of being ill, the risks are 10 p, 1 + 2 p and 3 - 3 p; they cross at p = 1/8 and p = 2/5.
LOSS = {"well": {"wait": 0, "test": 1, "treat": 3}, "ill": {"wait": 10, "test": 3, "treat": 0}}
UTILITY = {state: {action: -loss for action, loss in row.items()} for state, row in LOSS.items()}
#: Draws that are uniform on (-1, 1), in an order without autocorrelation. Their 89% interval is ±0.89.
UNIFORM = xr.DataArray(np.random.default_rng(0).permutation(np.linspace(-1, 1, 201)), dims="draw")


def risks(p):
    p = np.asarray(p)
    return np.stack([10 * p, 1 + 2 * p, 3 - 3 * p], axis=-1)


def chances(means, spread=0.05):
    """Draws of P(ill), uniform within `spread` of the means: one number, or a patient each."""
    if np.ndim(means):
        means = xr.DataArray(means, coords={"patient": [f"p{i}" for i in range(len(means))]})
    return means + spread * UNIFORM


def diagnose(means, spread=0.05, **options):
    form = {} if "utility" in options else {"loss": LOSS}
    return bd.decide(chances(means, spread), states=STATES, **(form | options))


def points(p, loss=LOSS, **options):
    return bd.decide(np.column_stack([1 - np.asarray(p), p]), loss, states=STATES, **options)


def priced(gains=2.0, prices=(4, 0, 1.5, 2.5), **options):
    """Buying gains a uniform amount within 1 of `gains`, less a swept price."""
    price = xr.DataArray(list(prices), coords={"price": list(prices)})
    gains = xr.DataArray(gains, coords={"shop": list("ab")}) if np.ndim(gains) else gains
    buys = xr.DataArray([0, 1], coords={"action": ["pass", "buy"]})
    return bd.decide(utility=buys * (gains + UNIFORM - price), sweep_dims="price", **options)


def saved(result):
    """A result without its draws, as one that is read back."""
    return type(result)(record_of(result))


def scanned(means, cost=0.1, **options):
    """A scan that is always right, so that its risk is its cost. Without it the risks are 10 p and 3 - 3 p."""
    scan = bd.DiagnosticTest(cost, {"well": {"clear": 1, "shadow": 0}, "ill": {"clear": 0, "shadow": 1}})
    actions = ["wait", "treat"]
    return bd.decide_with_tests(chances(means), LOSS, states=STATES, actions=actions, tests={"scan": scan}, **options)


def crops(**options):
    """A unit of wheat brings 3 ± 1, and one of corn 1. Each may have up to 8 of the 10 units."""
    margin = xr.concat([3 + UNIFORM, 1 + 0 * UNIFORM], xr.DataArray(["wheat", "corn"], dims="crop", name="crop"))
    margin = margin * options.pop("scale", 1)
    options = {"total": 10, "baseline": 5, "draws_of": "risk", "random_seed": 0} | options
    return bd.optimize_plan(margin, utility=np.multiply, over="crop", bounds=(0, 8), **options)


def misses(actions=range(500), centre=200, **options):
    """The loss is the squared miss of an outcome that is uniform within 100 of the `centre`."""
    return bd.decide(centre + 100 * UNIFORM, lambda y, a: (y - a) ** 2, actions=list(actions), **options)


def sites(**options):
    """500 named actions. Site i brings i, within 0.5; those from 480 on within 100, so they are risky."""
    mean = xr.DataArray(np.arange(500.0), {"action": [f"site {i}" for i in range(500)]})
    return bd.decide(utility=mean + xr.where(mean < 480, 0.5, 100) * UNIFORM, **options)
