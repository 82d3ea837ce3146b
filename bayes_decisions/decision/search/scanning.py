"""A global search in one dimension, for all cases at once: scan a grid, then close in on its best few dips.

It compares scores and nothing else, so jumps, kinks and flat stretches do not mislead it. What one case finds
does not depend on which others are beside it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayes_decisions.decision.losses import ROUNDING

#: From actions (case, trial) to their scores.
Score = Callable[[np.ndarray], np.ndarray]

#: A dip is closed once it is this narrow beside its action, or this shallow beside the scores around it.
_NARROW, _SHALLOW = 1e-10, 1e-13
_MOST_ROUNDS = 120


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
class Effort:
    """How hard to look.

    `grid` points are scanned. The best `dips` are each cut into ``2 * cuts[round]`` parts, round after round;
    once `cuts` runs out, its last entry goes on for the best dip alone.
    """

    grid: int
    dips: int
    cuts: tuple[int, ...]

    @classmethod
    def of(cls, grid: int, thorough: bool) -> "Effort":
        return cls(grid, 5, (16,) + (8,) * 9) if thorough else cls(grid, 3, (2, 2))


@dataclass(frozen=True)
class Found:
    """The best action of each case, and that of another dip, which is the same where there is none."""

    best: np.ndarray
    rival: np.ndarray


class Helper(Protocol):
    """Quicker ways through the two stages of a search."""

    def scan(self, points: np.ndarray) -> np.ndarray:
        """The scores of the grid: exact for its best point, and above that for the others."""

    def finish(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best action of one dip a case and its score, which is NaN where it was not found."""


def grid_points(span: Range, count: int, hints: np.ndarray | None = None) -> np.ndarray:
    """An even grid (case, point) over the range, in ascending order with any `hints` among it."""
    points = np.linspace(span.low, span.high, count, axis=-1)
    if span.integer:
        few = (span.high - span.low < count)[:, None]
        points = np.where(few, span.low[:, None] + np.arange(count), points)
        if few.all():
            return span.nearest(points[:, : int((span.high - span.low).max()) + 1])
    return np.sort(span.nearest(points if hints is None else np.concatenate([points, hints], axis=-1)))


def minimise(
    score: Score, span: Range, effort: Effort, hints: np.ndarray | None = None, helper: Helper | None = None
) -> Found:
    """The action of least score in each case; the lowest of those that tie."""
    points = grid_points(span, effort.grid, hints)
    scores = score(points) if helper is None else helper.scan(points)
    places, alive = _dips(points, scores, effort.dips)
    x, f = _brackets(points[:, None], scores[:, None], places)
    if helper is not None:
        f[..., 1] = score(x[..., 1])
    for done in range(_MOST_ROUNDS):
        lead = _lead(x[..., 1], f[..., 1])
        if helper is not None and not span.integer and done in (0, len(effort.cuts)):
            _finish(helper, x, f, lead)
        # A dip may still win if it can fall by as much again as its sides stand above it.
        hopeful = (2 * f[..., 1] - f.max(axis=-1) <= f[..., 1].min(axis=-1, keepdims=True)) | (done < 2)
        leading = np.arange(x.shape[1]) == lead[:, None]
        working = (leading | (alive & hopeful & (done < len(effort.cuts)))) & ~_closed(x, f, span.integer, done)
        if not working.any():
            break
        _close_in(score, span, x, f, working, effort.cuts[min(done, len(effort.cuts) - 1)])
    rows, lead = np.arange(len(x)), _lead(x[..., 1], f[..., 1])
    others = np.where(alive & (np.arange(x.shape[1]) != lead[:, None]), f[..., 1], np.inf)
    rival = np.where(np.isfinite(others.min(axis=-1)), others.argmin(axis=-1), lead)
    return Found(_tidied(score, span, x[rows, lead], f[rows, lead, 1]), x[rows, rival, 1])


def first_least(scores: np.ndarray) -> np.ndarray:
    """The first position along the last axis whose score is the least, but for rounding."""
    least = scores.min(axis=-1, keepdims=True)
    return np.argmax(scores <= least + ROUNDING * abs(least), axis=-1)


def _lead(actions: np.ndarray, scores: np.ndarray) -> np.ndarray:
    least = scores.min(axis=-1, keepdims=True)
    return np.where(scores <= least + ROUNDING * abs(least), actions, np.inf).argmin(axis=-1)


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


def _finish(helper: Helper, x: np.ndarray, f: np.ndarray, lead: np.ndarray) -> None:
    """Close the leading brackets in place, where the helper can."""
    rows = np.arange(len(x))
    if (x[rows, lead, 0] < x[rows, lead, 2]).any():
        best, least = helper.finish(x[rows, lead, 0], x[rows, lead, 2])
        done = least <= f[rows, lead, 1] + ROUNDING * abs(least)
        x[rows[done], lead[done]], f[rows[done], lead[done]] = best[done, None], least[done, None]


def _close_in(score: Score, span: Range, x: np.ndarray, f: np.ndarray, working: np.ndarray, cuts: int) -> None:
    """Narrow the `working` brackets in place, to the best of even points on both sides of their centres."""
    order = np.argsort(~working, axis=-1, kind="stable")[:, : working.sum(axis=-1).max()]
    at = np.arange(len(x))[:, None], order
    ends, known, steps = x[at], f[at], np.arange(1, cuts) / cuts
    trials = span.nearest(ends[..., :2, None] + np.diff(ends)[..., None] * steps)
    found = score(trials.reshape(len(x), -1)).reshape(trials.shape)

    def row(three: np.ndarray, inner: np.ndarray) -> np.ndarray:
        parts = three[..., :1], inner[..., 0, :], three[..., 1:2], inner[..., 1, :], three[..., 2:]
        return np.concatenate(parts, axis=-1)

    points, scores = row(ends, trials), row(known, found)
    # The ends only fence the dip in: their scores may be estimates, or those of another dip.
    new_x, new_f = _brackets(points, scores, 1 + first_least(scores[..., 1:-1]))
    keep = working[at][..., None]
    x[at], f[at] = np.where(keep, new_x, ends), np.where(keep, new_f, known)


def _tidied(score: Score, span: Range, x: np.ndarray, least: np.ndarray) -> np.ndarray:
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
