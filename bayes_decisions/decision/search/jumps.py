"""The best action where the loss jumps as the action passes the outcome, as the profit of a bid does.

Over draws such a risk is a sawtooth with a tooth at each outcome. A grid cannot tell which tooth is lowest, so the
actions just beside the nearest outcomes are tried one by one.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import polynomial

from bayes_decisions.decision.search.grid_search import Range
from bayes_decisions.decision.search.objective import Objective
from bayes_decisions.decision.search.predictive import Pool, Sample, first_reaching

#: How many outcomes are tried: where the score is a mean, which makes them cheap, and otherwise.
_MANY, _FEW = 512, 96
#: The most outcomes whose losses are computed for one another's actions.
_RUN = 64
#: An action just below an outcome, at it and just above it. The gap survives the loss's own rounding.
_SIDES = np.array([0, -1e-12, 1e-12])
_POINTS = np.linspace(0, 1, 4)
_CUBIC = np.linalg.inv(np.vander(_POINTS, increasing=True))


def beside_outcomes(
    objective: Objective, pool: Pool, span: Range, on_pool: Callable[[Pool], Objective] | None, best: np.ndarray
) -> np.ndarray:
    """The best action beside one of the outcomes near `best`; NaN where the loss does not jump at the nearest.

    `on_pool` gives the objective over any other outcomes, if the loss can be had for those.
    """
    rows = np.arange(len(best))[:, None]
    nearest = pool.values[rows, first_reaching(pool.values, best[:, None])]
    probe = objective if on_pool is None else on_pool(Pool(nearest, np.ones((1, 1))))
    jumps, side = _cheap_side(probe, nearest, span, np.ptp(pool.values, axis=-1))
    if not jumps.any():
        return np.full(len(best), np.nan)
    if (pool.values[:, 1:] == pool.values[:, :-1]).any() or not pool.shares.all():
        pool = Sample(pool.values[..., None], pool.weighting).merged()
    if on_pool is None or objective.criterion is not None:
        trials = span.nearest(_beside(_around(pool, best, _FEW).values, side))
    else:
        near = _around(pool, best, _MANY)
        trials = span.nearest(_beside(near.values, side))
        promising = np.argsort(_risks(objective, on_pool, near, trials), kind="stable")[:, :2]
        trials = span.nearest(np.column_stack([trials[rows, promising], _beside(_around(pool, best, 2).values, side)]))
    return np.where(jumps, trials[rows[:, 0], objective(trials).argmin(axis=-1)], np.nan)


def _around(pool: Pool, best: np.ndarray, count: int) -> Pool:
    """The `count` distinct outcomes around `best`. Where there are fewer, the last repeats with no weight."""
    shares = np.broadcast_to(pool.shares, pool.values.shape)
    size = np.count_nonzero(shares, axis=-1, keepdims=True)
    first = np.minimum(first_reaching(pool.values, best[:, None]) - count // 2, size - count).clip(min=0)
    places = first + np.arange(count)
    at = np.arange(len(best))[:, None], np.minimum(places, size - 1)
    return Pool(pool.values[at], shares[at] * (places < size))


def _beside(outcomes: np.ndarray, side: np.ndarray) -> np.ndarray:
    return outcomes + side * (abs(outcomes) + 1e-280)


def _cheap_side(probe: Objective, outcome: np.ndarray, span: Range, spread: np.ndarray) -> tuple[np.ndarray, ...]:
    """Whether the loss jumps at `outcome` (case, 1), and on which of `_SIDES` it is lowest."""
    # A slope changes the loss over the wider step a thousand times as much, and a jump about as much.
    step = 1e-9 * (abs(outcome) + spread[:, None]) * [-1, 1]
    actions = span.nearest(np.concatenate([_beside(outcome, _SIDES), outcome + step], axis=-1))
    losses = np.concatenate([probe.loss(part) for part in probe.batches(actions)], axis=1).reshape(*actions.shape, -1)
    change = np.ptp(losses[:, :3], axis=1)
    own = losses[np.arange(len(losses)), :, change.argmax(axis=-1)]
    jump = change.max(axis=-1)
    jumps = jump > np.ptp(own, axis=-1) / 2 + 1e-13 * abs(own[:, 0])
    cheap = own[:, :3] <= (own[:, :3].min(axis=-1) + jump / 1000)[:, None]
    return jumps, _SIDES[cheap.argmax(axis=-1), None]


def _risks(whole: Objective, on_pool: Callable[[Pool], Objective], near: Pool, trials: np.ndarray) -> np.ndarray:
    """Estimates of the risk of `trials`, one beside each of the `near` outcomes, for a few evaluations of `whole`.

    The risk due to all other outcomes has no jump among these trials, and is interpolated by a cubic. That due to the
    near ones is computed, or for many, is estimated in the same way run by run.
    """
    own, low, width = on_pool(near), trials[:, :1], trials[:, -1:] - trials[:, :1]
    if trials.shape[-1] <= _RUN:
        risks = own(trials)
    else:
        runs = (np.s_[:, start : start + _RUN] for start in range(0, trials.shape[-1], _RUN))
        risks = np.hstack([_risks(own, on_pool, Pool(near.values[at], near.shares[at]), trials[at]) for at in runs])
    points = np.column_stack([low + width * _POINTS[:-1], trials[:, -1]])
    terms = np.vecdot((whole(points) - own(points))[:, None], _CUBIC).T[..., None]
    return risks + polynomial.polyval((trials - low) / np.where(width > 0, width, 1), terms, tensor=False)
