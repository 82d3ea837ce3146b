"""Local polynomial smoothing of a risk over continuous nodes.

A loss with a jump makes the risk over nodes a staircase: a smooth curve with a ripple on it. The lowest point of the
ripple is far less accurate than that of a curve fitted through it. The docs promise 1% of a predictive standard
deviation, which needs both steps here. These are the largest errors, in those percent, against exact optima for
normal, Student t and lognormal outcomes under 1 to 600 draws of 64 nodes (normal only, for a near hit):

    Loss                        Unsmoothed   Fitted   Averaged, then fitted
    A bid                       0.13         0.12     0.12
    A bid with a cost by draw   3.5          0.14     0.14
    A reward for a near hit     3.9          5.2      0.09
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_decisions.decision.search.grid_search import Found, Range, minimise
from bayes_decisions.decision.search.objective import Objective
from bayes_decisions.decision.search.predictive import Pool
from bayes_decisions.losses.criteria import Atoms, ChanceConstraint
from bayes_decisions.losses.protocol import replicate_noise
from bayes_decisions.stats.averages import ROUNDING

#: The fit spans the actions whose risk is within this many times the noise of the least; the widest that fits is used.
_RISES = (25, 100, 400)
#: Uneven steps, so that no ripple can pass for a slow wave.
_POINTS = (np.arange(48) + (np.arange(48) ** 2 * 0.618034) % 1) / 24 - 1
_BASIS = np.polynomial.legendre.legvander(_POINTS, 5)
_FIT = np.linalg.pinv(_BASIS)
_FINE = np.linspace(-1, 1, 2001)
#: Where the ripple is over this share of the risk's rise across the outcomes, the nodes take so many places each.
_ROUGH, _SHIFTS = 0.01, 32


def smoothed_pool(on_pool: Callable[[Pool], Objective], pool: Pool, found: Found, span: Range) -> Found:
    """As `smoothed`. Where the ripple is large, as under a reward for a near hit, it is averaged out first."""
    objective = on_pool(pool)
    fitted = smoothed(objective, found, span)
    if objective.criterion is not None or span.integer:
        return fitted
    best, spread = fitted.best[:, None], np.diff(pool.quantiles(np.array([[0.16, 0.84]]))) / 2
    rise = np.ptp(objective(span.nearest(best + spread * [-1, 0, 1])), axis=-1)
    if not (rough := _noise(objective, fitted.best) > _ROUGH * rise + ROUNDING * abs(objective(best)[:, 0])).any():
        return fitted
    padded = np.pad(pool.values, [(0, 0), (1, 1)], mode="edge")
    below, above = padded[:, :-2] - pool.values, padded[:, 2:] - pool.values

    def risks(actions: np.ndarray) -> np.ndarray:
        steps = (np.arange(_SHIFTS // 2) + 0.5) / _SHIFTS
        moved = (replace(pool, values=pool.values + step * side) for step in steps for side in (below, above))
        return np.mean([on_pool(each)(actions) for each in moved], axis=0)

    finer = replace(objective, quick=risks)
    near = minimise(finer, Range(*span.nearest(best + spread * [-0.5, 0.5]).T), 17, best, dips=1)
    return replace(found, best=np.where(rough, smoothed(finer, near, span, _SHIFTS).best, fitted.best))


def smoothed(objective: Objective, found: Found, span: Range, fineness: int = 1) -> Found:
    """The optimum of a polynomial through the risk nearby, where it fits as well as the nodes' noise allows.

    The objective's scores may stand for nodes that are `fineness` times as close as those of its losses.
    """
    if not objective.weighting.continuous or isinstance(objective.criterion, ChanceConstraint) or span.integer:
        return found
    best, least = found.best, objective(found.best[:, None])
    noise = _noise(objective, best)[:, None] / fineness
    # A smooth loss or a kink leaves a ripple too small to move the optimum.
    working = noise[:, 0] > 1e-9 * abs(least[:, 0])
    reach = np.repeat((span.high - span.low)[:, None] / 32, 2, axis=-1) * [-1, 1]
    allowed = 3 * noise[:, 0]
    for rise in _RISES:
        if not working.any():
            break
        for _ in range(7 if rise == _RISES[0] else 1):
            reach = span.nearest(found.best[:, None] + reach) - found.best[:, None]
            risen = objective(span.nearest(found.best[:, None] + reach)) - least
            reach *= np.sqrt(
                np.divide(rise * noise, risen, out=np.full(reach.shape, 4.0), where=risen > 0).clip(1e-4, 4)
            )
        ends = span.nearest(found.best[:, None] + reach)
        fitted, misfit = _fit(objective, ends, least, span)
        # A jump or a kink in the action itself is no noise: the curve misses it, or its optimum is plainly worse.
        working &= (misfit < allowed) & ((objective(fitted[:, None]) - least) < 6 * noise)[:, 0]
        best = np.where(working, fitted, best)
        # A wider curve that fits much worse than the last is biased.
        allowed = np.minimum(1.5 * noise[:, 0], 3 * misfit)
    return replace(found, best=best)


def _noise(objective: Objective, actions: np.ndarray) -> np.ndarray:
    """The error that the gaps between nodes leave in the score of `actions`."""
    weighting = objective.weighting
    loss = objective.loss(actions[:, None])[:, 0]
    if objective.criterion is not None:
        # A criterion weighs some losses more than the mean does, and their ripple with them.
        halves = [weighting.chance * (np.arange(loss.shape[1]) % 2 == parity)[:, None] for parity in (0, 1)]
        rules = [replace(weighting, chance=half / half.sum(axis=1, keepdims=True)) for half in halves]
        even, odd = (replace(objective, weighting=rule).terms(actions)[0] for rule in rules)
        variance = (even - odd) ** 2 / 12
    else:
        variance = replicate_noise(Atoms(loss, weighting.chance), weighting.within(loss), "continuous")
        variance = np.maximum(variance, _jump_noise(loss, weighting.chance))
    return np.sqrt((variance * (weighting.draws**-2.0 if weighting.weights is None else weighting.weights**2)).sum(-1))


def _jump_noise(loss: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The variance (case, draw) from each jump on its own, since two can cancel between the even and the odd nodes."""
    steps = abs(np.diff(loss, axis=1))
    jumps = steps[:, 1:-1] > 20 * np.maximum(steps[:, :-2], steps[:, 2:])
    return (np.where(jumps, steps[:, 1:-1] * chance[:, 1:-2], 0) ** 2).sum(axis=1) / 12


def _fit(objective: Objective, ends: np.ndarray, least: np.ndarray, span: Range) -> tuple[np.ndarray, np.ndarray]:
    """The lowest point of the polynomial between `ends` (case, 2), and how far the scores lie from it."""
    low, half = ends[:, :1], np.diff(ends) / 2
    scores = objective(span.nearest(low + half * (_POINTS + 1))) - least
    terms = np.vecdot(scores[:, None], _FIT)
    misfit = np.sqrt(np.mean((np.vecdot(terms[:, None], _BASIS) - scores) ** 2, axis=-1))
    lowest = _FINE[np.polynomial.legendre.legval(_FINE, terms.T).argmin(axis=-1)]
    return np.where(lowest == 1, ends[:, 1], span.nearest(low[:, 0] + half[:, 0] * (lowest + 1))), misfit
