"""A global search in one dimension, for all cases at once: a grid search, then interval halving at its best dips.

A dip is a local minimum, held in a bracket of three points. The search compares scores and nothing else, so
jumps, kinks and flat stretches do not mislead it. What one case finds does not depend on the others.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayes_decisions.stats.averages import ROUNDING

#: From actions (case, trial) to their scores.
Score = Callable[[np.ndarray], np.ndarray]

#: A dip is closed once it is this narrow beside its action, or this shallow beside the scores around it.
_NARROW, _SHALLOW = 1e-10, 1e-13
#: Each round halves a dip. All dips get the first rounds, those that may still win get more, and the best the most.
_FIRST_ROUNDS, _MORE_ROUNDS, _MOST_ROUNDS = 2, 24, 120
#: A second scan cuts the grid's steps beside this many dips into this many parts.
_FINE_DIPS, _FINE_PARTS = 5, 24


@dataclass(frozen=True)
class Range:
    """The actions open to each case. For `integer` ones the ends are whole numbers."""

    low: np.ndarray
    high: np.ndarray
    integer: bool = False

    def rows(self, rows: np.ndarray) -> "Range":
        return Range(self.low[rows], self.high[rows], self.integer)

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        """The open actions nearest to `actions` (case, ...)."""
        low, high = (np.expand_dims(end, tuple(range(1, actions.ndim))) for end in (self.low, self.high))
        return (np.rint(actions) if self.integer else actions).clip(low, high) + 0.0

    def around(self, least: np.ndarray, largest: np.ndarray) -> "Range":
        """The part that covers outcomes from `least` to `largest`, beyond which a built-in loss only grows."""
        if self.integer:
            least, largest = np.floor(least), np.ceil(largest)
        return Range(self.nearest(least), self.nearest(largest), self.integer)


@dataclass(frozen=True)
class Found:
    """The best action of each case, and that of another dip, which is the same where there is none."""

    best: np.ndarray
    rival: np.ndarray


def minimise(
    score: Score,
    span: Range,
    grid: int,
    hints: np.ndarray | None = None,
    dips: int = 3,
    propose: Callable[[np.ndarray], np.ndarray] | None = None,
    rescan: bool = False,
) -> Found:
    """The action of least score in each case; the lowest of those that tie.

    `grid` even points and the `hints` (case, point) are scanned, and the best `dips` are narrowed. `propose` takes
    the best actions so far to exact local minima, or NaN. One that scores better ends its case's search.
    With `rescan`, a case whose score proves rough, and that got no proposal, is scanned again more finely.
    """
    points = _grid(span, grid, hints)
    scores = score(points)
    found, rough = _refine(score, span, points, scores, dips, propose)
    if span.integer:
        rough &= span.high - span.low >= grid
    if not rescan or not rough.any():
        return found
    x = _brackets(points[:, None], scores[:, None], _dips(points, scores, _FINE_DIPS)[0])[0]
    finer = x[..., :2, None] + np.diff(x)[..., None] * np.arange(1, _FINE_PARTS) / _FINE_PARTS
    finer = span.nearest(np.column_stack([found.best, finer.reshape(len(x), -1)]))
    points, scores = np.hstack([points, finer]), np.hstack([scores, score(finer)])
    order = np.arange(len(x))[:, None], np.argsort(points)
    again = _refine(score, span, points[order], scores[order], _FINE_DIPS)[0]
    # The rival stays that of the coarse grid, unless it has won: a dip close by is no other peak of the risk.
    swapped = abs(again.best - found.rival) < abs(again.best - found.best)
    return Found(np.where(rough, again.best, found.best), np.where(rough & swapped, found.best, found.rival))


def _refine(
    score: Score,
    span: Range,
    points: np.ndarray,
    scores: np.ndarray,
    dips: int,
    propose: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[Found, np.ndarray]:
    """The best of the `dips` among scanned points; and the cases with as many dips, or whose best lies at a jump."""
    places, alive = _dips(points, scores, dips)
    x, f = _brackets(points[:, None], scores[:, None], places)
    rows, rounds = np.arange(len(x)), np.full((len(x), 1), _MORE_ROUNDS)
    for done in range(_MOST_ROUNDS):
        lead = _lead(x, f, alive)
        if done == _FIRST_ROUNDS and propose is not None:
            proposed = propose(x[rows, lead, 1])
            _adopt(score, proposed, x, f, lead)
            # Where local minima lie close together, the other dips always seem hopeful.
            rounds[~np.isnan(proposed)] = 2 * _FIRST_ROUNDS
        # A dip may still win if it can fall by as much again as its sides stand above it.
        hopeful = (2 * f[..., 1] - f.max(axis=-1) <= f[rows, lead, 1:2]) | (done < _FIRST_ROUNDS)
        leading = np.arange(x.shape[1]) == lead[:, None]
        working = (leading | (alive & hopeful & (done < rounds))) & ~_closed(x, f, span.integer, done)
        if working.any():
            _halve(score, span, x, f, working)
        elif done >= _FIRST_ROUNDS:
            break
    lead = _lead(x, f, alive)
    others = np.where(alive & (np.arange(x.shape[1]) != lead[:, None]), f[..., 1], np.inf)
    rival = np.where(np.isfinite(others.min(axis=-1)), others.argmin(axis=-1), lead)
    least = f[rows, lead, 1]
    at_jump = (f[rows, lead].max(axis=-1) - least > 1e-9 * abs(least)) & (least != 0) & (not span.integer)
    rough = (at_jump | (alive.sum(axis=-1) == dips)) & (rounds[:, 0] == _MORE_ROUNDS)
    return Found(_rounded(score, span, x[rows, lead], least), x[rows, rival, 1]), rough


def first_least(scores: np.ndarray) -> np.ndarray:
    """The first position along the last axis whose score is the least, but for rounding."""
    least = scores.min(axis=-1, keepdims=True)
    return np.argmax(scores <= least + ROUNDING * abs(least), axis=-1)


def _grid(span: Range, count: int, hints: np.ndarray | None) -> np.ndarray:
    """An even grid (case, point) over the range, in ascending order with any `hints` among it."""
    low, width = span.low[:, None], (span.high - span.low)[:, None]
    points = np.column_stack([low + width / (count - 1) * np.arange(count - 1), span.high])
    if span.integer:
        points = np.where(width < count, low + np.arange(count), points)
        if (width < count).all():
            return span.nearest(points[:, : int(width.max()) + 1])
    points = np.sort(span.nearest(points if hints is None else np.concatenate([points, hints], axis=-1)))
    # Repeats go to the end, where those that all cases have are cut off.
    points = np.sort(np.where(np.diff(points, prepend=-np.inf) > 0, points, span.high[:, None]))
    return points[:, : (points < span.high[:, None]).sum(axis=-1).max() + 1]


def _lead(x: np.ndarray, f: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """The best of the brackets `x` (case, dip, 3), whose scores are `f`."""
    least = f[..., 1].min(axis=-1, keepdims=True)
    return np.where(alive & (f[..., 1] <= least + ROUNDING * abs(least)), x[..., 1], np.inf).argmin(axis=-1)


def _dips(points: np.ndarray, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions (case, dip) of the lowest local minima, and which of them exist."""
    padded = np.pad(scores, [(0, 0), (1, 1)], constant_values=np.inf)
    after = np.take_along_axis(padded[:, 1:], _next_distinct(points), axis=-1)
    depth = np.where((scores < padded[:, :-2]) & (scores <= after), scores, np.inf)
    rows, best = np.arange(len(scores)), first_least(scores)
    depth[rows, best] = -np.inf
    places = np.argsort(depth, axis=-1, kind="stable")[:, :count]
    alive = np.take_along_axis(depth, places, axis=-1) < np.inf
    kept = int(alive.sum(axis=-1).max())
    return np.where(alive, places, best[:, None])[:, :kept], alive[:, :kept]


def _next_distinct(points: np.ndarray) -> np.ndarray:
    """For each of ascending points, the position of the next larger one, or their count."""
    size = points.shape[-1]
    steps = np.where(np.diff(points, append=np.inf) > 0, np.arange(1, size + 1), size)
    return np.minimum.accumulate(steps[..., ::-1], axis=-1)[..., ::-1]


def _brackets(points: np.ndarray, scores: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points at `places` (case, dip) between their distinct neighbours (case, dip, 3), and the scores."""
    centre = np.take_along_axis(points, places[..., None], axis=-1)
    left = np.maximum((points < centre).sum(axis=-1) - 1, 0)
    right = np.minimum((points <= centre).sum(axis=-1), points.shape[-1] - 1)
    three = np.stack([left, places, right], axis=-1)
    return np.take_along_axis(points, three, axis=-1), np.take_along_axis(scores, three, axis=-1)


def _closed(x: np.ndarray, f: np.ndarray, integer: bool, done: int) -> np.ndarray:
    if integer:
        return np.diff(x).max(axis=-1) <= np.maximum(1, np.spacing(abs(x[..., 1])))
    width, depth, size = x[..., 2] - x[..., 0], f.max(axis=-1) - f[..., 1], abs(f[..., 1])
    # Far from zero a narrow dip may still be steep, and then only the spacing of floats ends it.
    gentle = np.minimum(f[..., 0], f[..., 2]) - f[..., 1] <= 1e-12 * size
    narrow = width <= np.where(gentle, _NARROW, 2 * np.finfo(float).eps) * abs(x[..., 1])
    return narrow | ((depth <= _SHALLOW * size) & (done > 0))


def _adopt(score: Score, proposed: np.ndarray, x: np.ndarray, f: np.ndarray, lead: np.ndarray) -> None:
    """Close the leading brackets in place on the `proposed` actions, where those score better."""
    if (given := ~np.isnan(proposed)).any():
        rows = np.arange(len(x))
        scores = score(np.where(given, proposed, x[rows, lead, 1])[:, None])[:, 0]
        taken = given & (scores < f[rows, lead, 1] - ROUNDING * abs(scores))
        x[rows[taken], lead[taken]], f[rows[taken], lead[taken]] = proposed[taken, None], scores[taken, None]


def _halve(score: Score, span: Range, x: np.ndarray, f: np.ndarray, working: np.ndarray) -> None:
    """Narrow the `working` brackets in place, to the best of their centres and the midpoints on either side."""
    order = np.argsort(~working, axis=-1, kind="stable")[:, : working.sum(axis=-1).max()]
    at = np.arange(len(x))[:, None], order
    ends, known = x[at], f[at]
    trials = span.nearest(ends[..., :2] + np.diff(ends) / 2)
    found = score(trials.reshape(len(x), -1)).reshape(trials.shape)
    points, scores = (np.concatenate(both, axis=-1)[..., [0, 3, 1, 4, 2]] for both in ((ends, trials), (known, found)))
    new_x, new_f = _brackets(points, scores, 1 + first_least(scores[..., 1:-1]))
    keep = working[at][..., None]
    x[at], f[at] = np.where(keep, new_x, ends), np.where(keep, new_f, known)


def _rounded(score: Score, span: Range, x: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The centres of the brackets, or round numbers beside them that score as well: 12, not 11.9999999997."""
    if span.integer:
        return x[:, 1]
    width = np.maximum(x[:, 2] - x[:, 0], 1e-200)
    digits = -np.ceil(np.log10(width)) - 2
    scale = 10.0 ** abs(digits)
    rounded = span.nearest(np.where(digits > 0, np.rint(x[:, 1] * scale) / scale, np.rint(x[:, 1] / scale) * scale))
    near = abs(rounded - x[:, 1]) <= width
    rounded = np.where(near, rounded, x[:, 1])
    return np.where(score(rounded[:, None])[:, 0] <= least + ROUNDING * abs(least), rounded, x[:, 1])
