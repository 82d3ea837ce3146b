"""Fewer calls of the user's function on long pools of outcomes, for the same optimum.

Most of a grid is plainly worse than its best point, and within a narrow dip most outcomes' losses are smooth in the
action. A grid point is passed over only if a lower bound on its risk proves it worse, and an action from a dip is
taken only if its risk over all outcomes is as low.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayes_decisions.decision.losses import ROUNDING
from bayes_decisions.decision.search.objective import HUGE, Objective
from bayes_decisions.decision.search.sample import Pool, first_reaching
from bayes_decisions.decision.search.scanning import Effort, Found, Range, Score, minimise

#: The shortest pool on which the shortcuts pay, and the number of strata that bound its risk.
LONG, _STRATA = 1024, 48
_POINTS = np.linspace(0, 1, 5)
_QUARTIC = np.linalg.inv(np.vander(_POINTS, increasing=True))


@dataclass(frozen=True)
class Shortcuts:
    """`on_pool` gives the risk of trial actions over any pool, and `score` is that over `pool`.

    `between` gives bounds on the loss for outcomes between two arrays (case, stratum).
    """

    pool: Pool
    score: Objective
    on_pool: Callable[[Pool], Objective]
    between: Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

    def scan(self, points: np.ndarray) -> np.ndarray:
        """The risk of the `points` that could be the best, and an estimate for the others."""
        least, most = self._bounds(points)
        bounded = np.isfinite(least) & np.isfinite(most)
        if not bounded.any():
            return self.score(points)
        least, most = np.where(bounded, least, -HUGE), np.where(bounded, most, HUGE)
        rows, scores = np.arange(len(points))[:, None], np.where(bounded, least / 2 + most / 2, HUGE)
        first = scores.argmin(axis=-1, keepdims=True)
        known = np.arange(points.shape[1]) == first
        scores[rows, first] = self.score(points[rows, first])
        self._fill(scores, points, wanted := (least <= scores[rows, first]) & ~known)
        misled = ((scores < least) | (scores > most)).any(axis=-1, keepdims=True)
        self._fill(scores, points, misled & ~wanted & ~known)
        return scores

    def finish(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best action of a narrow dip, and its risk; NaN where the dip is too wide or too rough for this.

        The losses that are smooth across the dip add up to one quartic, and only the others are computed anew.
        """
        span, width = Range(low, high), (high - low)[:, None]
        points = span.nearest(low[:, None] + width * _POINTS)
        losses = [self.score.loss(points[:, [i]])[:, 0, :, 0] for i in range(len(_POINTS))]
        change = np.vecdot(abs(losses[-1] - losses[0]), self.pool.shares)[:, None]
        bend = abs(losses[0] + losses[4] - 4 * (losses[1] + losses[3]) + 6 * losses[2])
        rough = bend > 1e-4 * change
        # A kink leaves no fourth difference at a few places in the dip, but its neighbour's does.
        rough[:, 1:-1] |= rough[:, :-2] | rough[:, 2:]
        usable = (rough.sum(axis=-1) <= rough.shape[-1] // 8) & (width[:, 0] > 0)
        if not usable.any():
            return low, np.full(len(low), np.nan)
        rough &= usable[:, None]
        few, at = self._subset(rough)
        rest = np.where(rough, 0, self.pool.shares)
        sums = np.stack([np.vecdot(loss, rest) for loss in losses], axis=-1)
        terms = np.vecdot((sums - sums[:, :1])[:, None], _QUARTIC).T[..., None]
        exact = self.on_pool(few)

        def risk(actions: np.ndarray) -> np.ndarray:
            t = (actions - low[:, None]) / np.where(width > 0, width, 1)
            return sums[:, :1] + np.polynomial.polynomial.polyval(t, terms, tensor=False) + exact(actions)

        jumps = (few.shares > 0) & (bend.max(axis=-1, keepdims=True) > 2 * change)
        hints = _before_jumps(few.values, np.stack([loss[at] for loss in losses]), jumps, span)
        best = minimise(risk, span, Effort(9, 1, (6,)), hints).best[:, None]
        true = self.score(best)
        close = abs(true - risk(best)) <= 1e-5 * change + ROUNDING * abs(true)
        return best[:, 0], np.where(usable & close[:, 0], true[:, 0], np.nan)

    def _bounds(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the risk is at least and at most, from strata of outcomes that are finest in the tails; else NaN."""
        values, size = self.pool.values, self.pool.values.shape[-1]
        edges = np.unique(np.rint((1 - np.cos(np.linspace(0, np.pi, _STRATA + 1))) / 2 * size).astype(int))
        shares = np.add.reduceat(self.pool.shares, edges[:-1], axis=-1)[:, None]
        low, high = values[:, edges[:-1]], values[:, edges[1:] - 1]
        least, most = np.empty((2, *points.shape))
        step = max(1, self.score.room // 4 // low.size)
        for some in (slice(start, start + step) for start in range(0, points.shape[1], step)):
            with np.errstate(all="ignore"):
                least[:, some], most[:, some] = (np.vecdot(e, shares) for e in self.between(low, high, points[:, some]))
                slack = 1e-12 * (abs(least[:, some]) + abs(most[:, some]))
                least[:, some] -= slack
                most[:, some] += slack
        return least, most

    def _fill(self, scores: np.ndarray, points: np.ndarray, wanted: np.ndarray) -> None:
        if count := wanted.sum(axis=-1).max():
            at = np.arange(len(points))[:, None], np.argsort(~wanted, kind="stable")[:, :count]
            scores[at] = np.where(wanted[at], self.score(points[at]), scores[at])

    def _subset(self, chosen: np.ndarray) -> tuple[Pool, tuple[np.ndarray, np.ndarray]]:
        """The chosen outcomes, filled up with others of no weight as in `Sample.merged`, and their positions."""
        count = max(1, -(-int(chosen.sum(axis=-1).max()) // 64)) * 64
        at = np.arange(len(chosen))[:, None], np.argsort(~chosen, kind="stable")[:, :count]
        return Pool(self.pool.values[at], np.broadcast_to(self.pool.shares, chosen.shape)[at] * chosen[at]), at


def beside_outcomes(score: Score, pool: Pool, found: Found, span: Range) -> Found:
    """The optimum, or a better action just beside one of the nearest outcomes, which is where a bid's risk jumps."""
    rows, best = np.arange(len(found.best))[:, None], found.best[:, None]
    near = (first_reaching(pool.values, best) + np.arange(-48, 48)).clip(0, pool.values.shape[-1] - 1)
    trials = span.nearest(np.concatenate([best, _either_side(pool.values[rows, near])], axis=-1))
    scores = score(trials)
    scores[:, 0] -= ROUNDING * abs(scores[:, 0])
    return replace(found, best=trials[rows[:, 0], scores.argmin(axis=-1)])


def _before_jumps(outcomes: np.ndarray, losses: np.ndarray, jumps: np.ndarray, span: Range) -> np.ndarray:
    """Actions in the range on the cheap side of `outcomes`, at which their `losses` (point, ...) may jump."""
    steps = np.diff(losses, axis=0)
    upward = 2 * (steps.max(axis=0) + steps.min(axis=0)) > steps.sum(axis=0)
    hints = np.where(upward, *np.split(_either_side(outcomes), 2, axis=-1))
    hints = np.sort(np.where(jumps & (hints > span.low[:, None]) & (hints < span.high[:, None]), hints, np.inf))
    return hints[:, : np.isfinite(hints).sum(axis=-1).max()]


def _either_side(outcomes: np.ndarray) -> np.ndarray:
    # Some way beyond the next float, so that the side survives the loss's own rounding.
    gap = 1e-12 * abs(outcomes) + 1e-300
    return np.concatenate([outcomes - gap, outcomes + gap], axis=-1)
