"""Separable programming: tabulate what each item does alone, and pick the best entries by a mixed-integer program.

Where the score is a sum over items this finds the global optimum on the table. Elsewhere it only proposes plans,
which are judged by their own loss. It needs no slopes, so it also crosses jumps and plateaus.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayes_decisions.decision.planning.feasible_set import row_scale
from bayes_decisions.decision.planning.knapsack import Knapsack, dynamic_program
from bayes_decisions.decision.planning.plan_objective import Objective, Point, moved

#: What the largest entry of a table is scaled to, so that the solver's absolute tolerances cost few digits.
_LARGEST = 1e3


@dataclass(frozen=True)
class Table:
    """Changes from a plan when one item moves to each of its `levels` (item, level), which are sorted.

    `scores` is (model, item, level), and the greatest of the models' sums counts. `used` is (limit, item, level).
    """

    levels: np.ndarray
    scores: np.ndarray
    used: np.ndarray


@dataclass(frozen=True)
class Proposal:
    """A plan, what its table says it saves, and whether the table holds no better."""

    x: np.ndarray
    saving: float
    best: bool


def scan(objective: Objective, point: Point, settle: Callable[[Point], Point], rounds: int, reach: float = 1) -> Point:
    """Move to the best plan of a table around `point`, and again, until the table holds no better.

    The tables span `reach` of each item's range. `settle` takes a proposal that is far away to its local optimum.
    """
    width = objective.feasible.width
    for _ in range(rounds):
        if not np.isfinite(point.score + point.violation):
            break
        table = tabulate(objective, point, _levels(objective, point.x, reach))
        window, found = reach, None
        while found is None and (proposal := propose(objective, point, table, window, 0.02)) is not None:
            distance = (abs(proposal.x - point.x) / width).max()
            if not distance or (proposal.saving <= 1e-12 * abs(point.score) and not point.violation):
                break
            trial = objective.restore(objective.at(proposal.x))
            trial = settle(trial) if distance > 0.01 and window == 1 else trial
            found, window = trial if trial.beats(point) else None, min(distance, window) / 3
        if found is None:
            break
        point = found
        if not objective.feasible.integer:
            reach = min(reach, 256 * distance)
    return point


def _levels(objective: Objective, x: np.ndarray, reach: float) -> np.ndarray:
    """Levels that crowd towards `x`. At full reach they also cover the range evenly, and crowd towards its low end."""
    feasible, count = objective.feasible, 16 if objective.effort > 0.4 else 8 if objective.effort > 0.2 else 4
    ladder = np.geomspace(reach, reach * 4.0**-8, count // 2 + 2)[1 if reach == 1 else 0 :]
    steps = feasible.width[:, None] * ladder
    if feasible.integer:
        if (feasible.high - feasible.low).max() <= 4 * count:
            return all_levels(objective)
        steps = np.maximum(feasible.width[:, None] * reach, 1) ** np.linspace(0, 1, count // 2 + 2)
    levels = [x[:, None], x[:, None] + steps, x[:, None] - steps]
    if reach == 1:
        shares = np.r_[np.linspace(0, 1, count + 1), np.geomspace(0.1 / len(x), 0.7, count * 3 // 4)]
        levels.append(feasible.low[:, None] + feasible.width[:, None] * shares)
    return np.sort([feasible.clip(level) for level in np.hstack(levels).T], axis=0).T


def all_levels(objective: Objective) -> np.ndarray:
    """Every whole number within the bounds."""
    low, high = objective.feasible.low, objective.feasible.high
    return np.minimum(low[:, None] + np.arange((high - low).max() + 1), high[:, None])


def tabulate(objective: Objective, point: Point, levels: np.ndarray) -> Table:
    """Evaluate each item at each of its levels, with the others as in `point`."""
    scores, used = np.zeros(levels.shape), np.zeros((len(objective.floor), *levels.shape))
    repeated = np.diff(levels, prepend=np.nan) == 0
    for k, values in enumerate(np.where(repeated, point.x[:, None], levels).T):
        changes = objective.changes(point, values)
        if objective.tail or objective.aversion:
            scores[:, k] = objective.score(point.losses + changes) - point.score
        else:
            scores[:, k] = changes @ objective.share
        used[: len(objective.feasible.floor), :, k] = objective.limit_changes(point, values)
        if objective.chance:
            used[-1, :, k] = objective.quantile(point.losses + changes, objective.chance.level) - point.used[-1]
        if (undefined := ~(changes.min(axis=1) > -np.inf)).any():
            scores[undefined, k] = np.nan
    for item in np.flatnonzero(np.isnan(scores).any(axis=1))[:3]:
        for value in levels[item, np.isnan(scores[item])][[0, -1]]:
            _try_level(objective, point.x, item, value)
    return Table(levels, scores[None], used)


def _try_level(objective: Objective, x: np.ndarray, item: int, value: float) -> None:
    """Evaluate a feasible plan with the item at this value, if there is one, so that a NaN is reported."""
    feasible = objective.feasible
    fixed = replace(feasible, low=moved(feasible.low, item, value), high=moved(feasible.high, item, value))
    if (plan := fixed.nearest(x)) is not None:
        objective.at(plan)


def propose(objective: Objective, point: Point, table: Table, window: float = 1, gap: float = 1e-9) -> Proposal | None:
    """The best plan of the table, interpolated between levels, within `window` of each item's range from `point`."""
    feasible = objective.feasible
    keep = np.diff(table.levels, prepend=np.nan) != 0
    keep &= abs(table.levels - point.x[:, None]) <= window * feasible.width[:, None] * (1 + 1e-9)
    item, level = np.nonzero(keep)
    steps = table.levels[item, level] - point.x[item]
    rows, ends = _rows(objective, point, table.scores[:, item, level], table.used[:, item, level])
    usable = np.isfinite(rows).all(axis=0)
    if not usable.any() or not steps[usable].any():
        return None
    models = len(table.scores)
    scale = row_scale(rows[:, usable]) / _LARGEST
    # Huge losses at the far end of a range would leave no digits for the near ones.
    lowest = -np.minimum(rows[:models, usable], 0).min() or scale[0] * _LARGEST
    scale[:models] = min(scale[:models].max(), 10 * lowest) if not point.violation else scale[:models].max()
    rows, ends = rows / scale[:, None], ends / scale
    usable &= (rows[:models] < 1e9).all(axis=0)
    program = Knapsack(item, steps, np.where(usable, rows, 0), ends, models, elastic=point.violation > 0)

    relaxed = program.relax(usable)
    if relaxed is None:
        return None
    weights, bound, reduced = relaxed
    step = np.bincount(item, weights * steps, len(point.x))
    if not point.violation:
        if bound > -1e-7:
            return Proposal(point.x, 0, True)
        # A level whose reduced cost exceeds all that can be saved is in no better plan, nor is a segment between two.
        hopeful = usable & (reduced <= 1e-6 - bound)
        usable &= hopeful | np.r_[hopeful[1:], False] | np.r_[False, hopeful[:-1]]
    columns, run = program.convex_runs(usable)
    best = True
    if run[-1] >= len(point.x) or (feasible.integer and abs(step - np.round(step)).max() > 1e-7):
        if feasible.integer and objective.linear and models == 1 and len(point.used) == 1:
            entries = np.flatnonzero(usable)
            uses, ends = table.used[0, item, level][entries], np.r_[feasible.floor, feasible.ceiling] - point.used
            if (chosen := dynamic_program(item[entries], uses, rows[0, entries], *ends)) is not None:
                return Proposal(point.x + steps[entries[chosen]], -rows[0, entries[chosen]].sum() * scale[0], True)
        found = program.solve(columns, run, feasible.integer, gap)
        if found is None:
            return None
        weights, bound, best = found
        step = np.bincount(item[columns], weights * steps[columns], len(point.x))
    return Proposal(feasible.clip(point.x + step), -bound * scale[0], best)


def _rows(objective: Objective, point: Point, scores: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores, and each side of each limit, as rows (row, entry) with the most that each may sum to."""
    upper, lower = np.isfinite(objective.ceiling), np.isfinite(objective.floor)
    room = np.r_[(objective.ceiling - point.used)[upper], (point.used - objective.floor)[lower]]
    room = room if point.violation else np.maximum(room, 0)
    return np.vstack([scores, used[upper], -used[lower]]), np.r_[np.zeros(len(scores)), room]
