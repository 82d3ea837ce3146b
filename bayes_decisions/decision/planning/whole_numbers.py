"""Plans of whole numbers. The loss is never evaluated between them."""

import itertools
from dataclasses import replace

import numpy as np

from bayes_decisions.decision.planning.feasible_set import FeasibleSet
from bayes_decisions.decision.planning.plan_objective import Objective, Point
from bayes_decisions.decision.planning.separable_program import all_levels, propose, scan, tabulate

#: The most entries of a table that holds every level of every item.
_ENTRIES = 200_000


def list_plans(feasible: FeasibleSet, most: int) -> np.ndarray | None:
    """All plans (plan, item) that meet the linear limits, or None where they may be more than `most`."""
    count = len(feasible.matrix)
    ends = np.stack([feasible.matrix * feasible.low, feasible.matrix * feasible.high])
    slack = 1e-9 * abs(ends).max(axis=0).sum(axis=1)
    plans = np.zeros((1, 0))
    for item, (low, high) in enumerate(zip(feasible.low, feasible.high, strict=True)):
        if len(plans) * (high - low + 1) > 100 * most:
            return None
        levels = np.arange(low, high + 1)
        plans = np.column_stack([np.repeat(plans, len(levels), axis=0), np.tile(levels, len(plans))])
        used, rest = plans @ feasible.matrix[:, : item + 1].T, ends[..., item + 1 :]
        fits = used + rest.min(axis=0).sum(axis=1) <= feasible.ceiling[:count] + slack
        fits &= used + rest.max(axis=0).sum(axis=1) >= feasible.floor[:count] - slack
        plans = plans[fits.all(axis=1)]
        if len(plans) > most:
            return None
    return plans


def prove(objective: Objective, point: Point) -> tuple[Point, bool]:
    """Search a table of every level, and say whether that shows the result to be the best plan.

    It does where the loss is separable and the limits are linear. A CVaR or an averse entropic risk is the greatest
    of weighted means, each of them separable, so those at the plans tried bound it from below: outer approximation.
    """
    feasible = objective.feasible
    levels = (feasible.high - feasible.low).max() + 1
    entries = levels * len(point.x)
    if entries > (_ENTRIES if objective.loss.separable and feasible.functions is None else 5000 * objective.effort):
        return point, False
    if not np.isfinite(point.score + point.violation):
        return point, False
    origin, table = point, tabulate(objective, point, all_levels(objective))
    if objective.additive or not objective.loss.separable or objective.aversion < 0:
        proposal = propose(objective, point, table)
        if proposal is None:
            return point, False
        trial = objective.at(proposal.x)
        sure = objective.exact_tables and proposal.best and not trial.violation
        return trial if trial.beats(point) else point, sure

    table, trial = replace(table, scores=table.scores[:0]), point
    for _ in range(int(np.clip(20_000 / entries, 2, 60))):
        tilt = objective.tilt(trial.losses)
        plane = np.column_stack([objective.changes(origin, values) @ tilt for values in table.levels.T])
        plane += (trial.score + (origin.losses - trial.losses) @ tilt - origin.score) / len(plane)
        table = replace(table, scores=np.concatenate([table.scores, plane[None]]))
        if (proposal := propose(objective, origin, table)) is None:
            break
        trial = objective.at(proposal.x)
        point = trial if trial.beats(point) else point
        if origin.score - proposal.saving >= point.score - 1e-9 * np.ptp(point.losses):
            return point, objective.linear and proposal.best and not point.violation
        if not np.isfinite(trial.score):
            break
    return point, False


def improve(objective: Objective, point: Point, rounds: int) -> Point:
    """Alternate tables and exchanges until neither finds a better plan."""
    for _ in range(rounds):
        start = scan(objective, point, lambda found: found, rounds)
        point = start if objective.exact_tables else exchange(objective, start)
        if point is start:
            break
    return point


def exchange(objective: Objective, point: Point) -> Point:
    """Move one or two items by one unit, and further while it pays, until no such move does."""
    feasible, size = objective.feasible, len(point.x)
    count = len(feasible.matrix)
    first, second = np.array([*itertools.combinations(range(2 * size + 1), 2)]).T
    units = np.vstack([np.eye(size), -np.eye(size), np.zeros(size)])
    for _ in range(round(100 * objective.effort)):
        if not np.isfinite(point.score):
            break
        ends = [feasible.clip(point.x + step) for step in (1, -1)]
        alone = np.r_[*(objective.score(point.losses + objective.changes(point, end)) for end in ends), point.score]
        possible = np.r_[*(end != point.x for end in ends), True]
        effect = units @ feasible.matrix.T
        used, slack = point.used[:count] + effect[first] + effect[second], 1e-9 * objective.size_of_limits(point.x)
        fits = (feasible.floor[:count] - slack[:count] <= used) & (used <= feasible.ceiling[:count] + slack[:count])
        moves = np.flatnonzero(fits.all(axis=1) & possible[first] & possible[second] & (second - first != size))
        moves = moves[np.argsort((alone[first] + alone[second])[moves], kind="stable")]
        start = point
        for move in moves[: round(400 * objective.effort)]:
            step = units[first[move]] + units[second[move]]
            while (trial := objective.at(point.x + step)).beats(point):
                point, step = trial, 2 * step
        if point is start:
            break
    return point
