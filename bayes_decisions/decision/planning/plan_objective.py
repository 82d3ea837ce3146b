"""What the solvers minimise: a plan's score, with the limits' values and the slopes of both."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_decisions.decision.planning.feasible_set import LINEAR_TOLERANCE, TOLERANCE, FeasibleSet, row_scale
from bayes_decisions.losses.criteria import ChanceConstraint, Criterion, CVaR, Entropic

#: What a call through xarray costs, as a number of losses computed.
_CALL = 300_000


class UndefinedLossError(Exception):
    """The loss is NaN or -inf at `plan`, which meets the limits."""

    def __init__(self, plan: np.ndarray) -> None:
        self.plan = plan


@dataclass(frozen=True)
class PlanLoss:
    """The loss of a plan in each outcome. Outcomes are the replicates of all draws, with the draws varying fastest.

    `terms` maps a plan (item) to an array (term, outcome), whose sum over terms is the loss. `separable` says that
    there is a term for each item, which reads that item's action alone. It must be known, never guessed from values.
    """

    terms: Callable[[np.ndarray], np.ndarray]
    separable: bool = False
    #: How many values are averaged for each entry of `terms`.
    nodes: int = 1
    #: From two plans to the losses (item, outcome) when each item alone takes the second's value, if that is quick.
    moves: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Point:
    """A plan and what it brings. `violation` is 0 where it meets every limit."""

    x: np.ndarray
    terms: np.ndarray
    losses: np.ndarray
    score: float
    used: np.ndarray
    violation: float

    def beats(self, other: "Point", margin: float = 0) -> bool:
        """Whether it is nearer to meeting the limits, or as near and better by more than `margin`."""
        return (self.violation, self.score + margin) < (other.violation, other.score)


@dataclass(frozen=True)
class Slopes:
    """The derivatives, by item, of the score, the limits (limit, item) and the losses (item, outcome)."""

    score: np.ndarray
    used: np.ndarray
    losses: np.ndarray


@dataclass(frozen=True)
class Objective:
    """A loss, the outcomes' shares, a criterion and the feasible set.

    A chance constraint is one more limit, the last: the loss's quantile is at most the constraint's limit.
    """

    loss: PlanLoss
    share: np.ndarray
    criterion: Criterion | None
    feasible: FeasibleSet
    #: The size of each limit's values, against which a violation is measured.
    sizes: np.ndarray | float = 0.0
    #: The step of a finite difference, relative to `scale`.
    step: float = 1e-8

    @cached_property
    def chance(self) -> ChanceConstraint | None:
        return self.criterion if isinstance(self.criterion, ChanceConstraint) and self.criterion.level < 1 else None

    @cached_property
    def tail(self) -> float | None:
        """The share of the outcomes that a CVaR averages."""
        return 1 - self.criterion.level if isinstance(self.criterion, CVaR) and self.criterion.level else None

    @cached_property
    def aversion(self) -> float:
        return self.criterion.k if isinstance(self.criterion, Entropic) else 0

    @cached_property
    def additive(self) -> bool:
        """Whether the score itself is a sum over the items."""
        return self.loss.separable and not self.tail and not self.aversion

    @cached_property
    def linear(self) -> bool:
        """Whether every limit is a row of the matrix."""
        return len(self.feasible.matrix) == len(self.floor)

    @cached_property
    def exact_tables(self) -> bool:
        """Whether the score and the limits are all sums over the items."""
        return self.additive and self.linear

    @cached_property
    def floor(self) -> np.ndarray:
        return np.r_[self.feasible.floor, [-np.inf] if self.chance else []]

    @cached_property
    def ceiling(self) -> np.ndarray:
        """A chance constraint is aimed at from inside, since a loss just over its limit counts in full."""
        inside = [self.chance.limit - 2 * TOLERANCE * np.ravel(self.sizes)[-1]] if self.chance else []
        return np.r_[self.feasible.ceiling, inside]

    @cached_property
    def tolerance(self) -> np.ndarray:
        """How far each limit may be passed, relative to its size."""
        return np.where(np.arange(len(self.floor)) < len(self.feasible.matrix), LINEAR_TOLERANCE, TOLERANCE)

    @cached_property
    def effort(self) -> float:
        """From 0.2 to 1: how much of the full search is made, given the work in one gradient."""
        size = len(self.feasible.low)
        work = size * len(self.share) * self.loss.nodes
        if not self.loss.separable and not self.loss.moves:
            work = size * (work + _CALL)
        elif self.feasible.integer and not self.exact_tables:
            work *= 50
        elif self.loss.moves or self.chance:
            work *= 25
        return float(np.clip(4e6 / (work + (self.feasible.functions is not None) * size * _CALL / 4), 0.2, 1))

    def at(self, x: np.ndarray) -> Point:
        """Evaluate a plan. One with an undefined loss is as bad as can be, unless it meets the limits."""
        x = self.feasible.clip(x)
        terms = self.loss.terms(x)
        return self.judge(x, terms)

    def judge(self, x: np.ndarray, terms: np.ndarray) -> Point:
        """`at`, for a plan whose terms are at hand."""
        losses = terms.sum(axis=0)
        used = self.feasible.used(x)
        if not losses.min() > -np.inf:
            if not self.excess(x, used).any():
                raise UndefinedLossError(x)
            return Point(x, terms, losses, np.inf, np.r_[used, [np.inf] if self.chance else []], np.inf)
        used = np.r_[used, self.quantile(losses, self.chance.level)] if self.chance else used
        score = float(self.score(losses)) if losses.max() < np.inf else np.inf
        return Point(x, terms, losses, score, used, float(self.excess(x, used).sum()))

    def excess(self, x: np.ndarray, used: np.ndarray) -> np.ndarray:
        """By how much of its size each of the first limits is passed; 0 within the tolerance."""
        count, size = len(used), self.size_of_limits(x)[: len(used)]
        excess = np.maximum(self.floor[:count] - used, used - self.ceiling[:count]) / size
        if self.chance and count == len(self.floor):
            limit = self.chance.limit
            excess[-1] *= used[-1] > limit + 4 * np.finfo(float).eps * abs(limit)
        return np.where(excess <= self.tolerance[:count], 0, np.where(excess < np.inf, excess, np.inf))

    def size_of_limits(self, x: np.ndarray) -> np.ndarray:
        """`sizes`, where that of a linear limit is the sum of its terms' magnitudes at `x`."""
        sizes = np.zeros(len(self.floor)) + self.sizes
        sizes[: len(self.feasible.matrix)] = abs(self.feasible.matrix) @ (abs(x) + 1e-6 * self.feasible.width)
        return np.maximum(sizes, 1e-300)

    def score(self, losses: np.ndarray) -> np.ndarray:
        """The criterion of `losses` (..., outcome)."""
        if self.tail:
            quantile = self.quantile(losses, self.tail)
            return quantile + np.maximum(losses - quantile[..., None], 0) @ self.share / self.tail
        if not self.aversion:
            return losses @ self.share
        scaled = np.where(self.share > 0, self.aversion * losses, -np.inf)
        top = scaled.max(axis=-1, keepdims=True)
        # expm1 keeps the digits when the aversion is tiny; exp keeps them when the worst loss is rare.
        near_one = np.expm1(scaled - top) @ self.share
        log_mean = np.log1p(near_one) if near_one.min() > -0.5 else np.log(np.exp(scaled - top) @ self.share)
        return (top[..., 0] + log_mean) / self.aversion

    @cached_property
    def _equal(self) -> np.ndarray | None:
        """The outcomes that count, if they all have the same share."""
        counted = self.share > 0
        return counted if np.ptp(self.share[counted]) == 0 else None

    def quantile(self, losses: np.ndarray, tail: float) -> np.ndarray:
        """The least loss that at most `tail` of the outcomes exceed."""
        if self._equal is not None:
            losses = losses if self._equal.all() else losses[..., self._equal]
            rank = max(losses.shape[-1] - 1 - math.floor(tail * losses.shape[-1] + 1e-9), 0)
            return np.partition(losses, rank, axis=-1)[..., rank]
        order = np.argsort(-losses, axis=-1)
        reached = np.cumsum(self.share[order], axis=-1)
        rank = np.argmax(reached > min(tail + 1e-12, 1 - 1e-12), axis=-1, keepdims=True)
        return np.take_along_axis(losses, np.take_along_axis(order, rank, axis=-1), axis=-1)[..., 0]

    def tilt(self, losses: np.ndarray) -> np.ndarray:
        """The score's derivative by each outcome's loss."""
        if self.tail:
            quantile = self.quantile(losses, self.tail)
            above, tied = self.share * (losses > quantile), self.share * (losses == quantile)
            return (above + tied * (self.tail - above.sum()) / tied.sum()) / self.tail
        if self.aversion:
            return self.share * np.exp(np.minimum(self.aversion * (losses - self.score(losses)), 700))
        return self.share

    def scale(self, x: np.ndarray) -> np.ndarray:
        """A length for each item that suits the plan `x`, however loose the bounds are."""
        width = self.feasible.width
        reach = (abs(x) / width).max()
        return np.minimum(width, np.maximum(abs(x), 0.1 * width * (max(reach, 1e-6) if reach else 1)))

    def changes(self, point: Point, values: np.ndarray) -> np.ndarray:
        """The change in the losses (item, outcome) when one item at a time moves to its entry of `values`."""
        if self.loss.separable:
            return self.loss.terms(values) - point.terms
        # An infinite term leaves a NaN where it is taken out of its sum.
        if self.loss.moves and not np.isnan(losses := self.loss.moves(np.stack([point.x, values]))).any():
            return np.where((values == point.x)[:, None], 0, losses - point.losses)
        changes = np.zeros((len(values), len(self.share)))
        for item in np.flatnonzero(values != point.x).tolist():
            changes[item] = self.loss.terms(moved(point.x, item, values[item])).sum(axis=0) - point.losses
        return changes

    def limit_changes(self, point: Point, values: np.ndarray) -> np.ndarray:
        """The same for the limits of the feasible set: (limit, item)."""
        matrix, functions = self.feasible.matrix, self.feasible.functions
        changes = np.zeros((len(self.feasible.floor), len(values)))
        changes[: len(matrix)] = matrix * (values - point.x)
        if functions is not None:
            now = point.used[len(matrix) : len(changes)]
            for item in np.flatnonzero(values != point.x).tolist():
                changes[len(matrix) :, item] = functions(moved(point.x, item, values[item])) - now
        return changes

    def slopes(self, point: Point) -> Slopes:
        """One-sided differences that stay inside the bounds."""
        feasible, x = self.feasible, point.x
        step = np.maximum(self.step * self.scale(x), 4 * np.spacing(abs(x)))
        values = np.clip(np.where(x + step > feasible.high, x - step, x + step), feasible.low, feasible.high)
        step = np.where(values == x, 1, values - x)
        losses = self.changes(point, values)
        losses /= step[:, None]
        used = self.limit_changes(point, values) / step
        used[: len(feasible.matrix)] = feasible.matrix
        if self.chance:
            used = np.vstack([used, losses[:, self._near_quantile(point)].mean(axis=1)])
        return Slopes(finite(losses @ self.tilt(point.losses)), finite(used), losses)

    def _near_quantile(self, point: Point) -> np.ndarray:
        """The outcomes whose slopes are averaged for that of the quantile, which alone would be noise."""
        distance = np.where(self.share > 0, abs(point.losses - point.used[-1]), np.inf)
        beyond = int(np.count_nonzero(self.share[point.losses > point.used[-1]]))
        count = max(1, min(beyond // 2, math.isqrt(len(distance))))
        return np.argpartition(distance, count - 1)[:count]

    def restore(self, point: Point, slopes: np.ndarray | None = None) -> Point:
        """Bring a plan that just misses the limits inside them, by Newton steps of least length."""
        if not 0 < point.violation < np.inf or self.feasible.integer:
            return point
        feasible, best = self.feasible, point
        if slopes is None:
            slopes = feasible.matrix if self.linear else self.slopes(point).used
        scale, held = self.scale(point.x), self.floor == self.ceiling
        free = (feasible.low < point.x) & (point.x < feasible.high)
        for _ in range(12):
            missing = np.clip(point.used, self.floor, self.ceiling) - point.used
            held = held | (missing != 0)
            rows = slopes[held] * scale * (free if free.sum() >= held.sum() else 1)
            size = row_scale(rows)
            x = point.x + scale * np.linalg.lstsq(rows / size[:, None], missing[held] / size)[0]
            free &= (feasible.low < x) & (x < feasible.high)
            point = self.at(x)
            best = point if point.beats(best) else best
            if not 0 < point.violation < np.inf:
                break
        return best


def moved(x: np.ndarray, item: int, value: float) -> np.ndarray:
    """`x` with one item changed."""
    x = x.copy()
    x[item] = value
    return x


def finite(values: np.ndarray) -> np.ndarray:
    """`values` with 0 for those that are NaN or infinite."""
    return np.where(np.isfinite(values), values, 0)
