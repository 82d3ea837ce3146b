"""What one more unit of each limit would save."""

from dataclasses import replace

import numpy as np

from bayes_decisions.decision.planning.multistart import ConflictError, Solution, refine, solve
from bayes_decisions.decision.planning.plan_objective import Objective
from bayes_decisions.decision.planning.slsqp import descend


def shadow_prices(solution: Solution, seed: int) -> np.ndarray:
    """The fall in the score for a unit more room in each limit; NaN where no plan can use it.

    The problem is solved again with the limit eased. A solver's multipliers would not do: at a kink, or where limits
    repeat one another, they may be anything between the value of a unit more and that of a unit less.
    """
    given = solution.searched
    prices = np.zeros(len(given.floor))
    for limit, (floor, ceiling) in enumerate(zip(given.floor, given.ceiling, strict=True)):
        if floor == ceiling:
            sides = [(1, 1)]
        else:
            sides = [side for side, end in (((0, 1), ceiling), ((-1, 0), floor)) if np.isfinite(end)]
        price = _whole_price if given.integer else _price
        savings = [price(solution, limit, side, seed) for side in sides]
        prices[limit] = savings[0] if floor == ceiling else np.nanmax([0, *savings])
    return prices


def _eased(solution: Solution, limit: int, side: tuple[int, int], step: float) -> Objective:
    given = solution.searched
    shift = step * (np.arange(len(given.floor)) == limit)
    eased = replace(given, floor=given.floor + side[0] * shift, ceiling=given.ceiling + side[1] * shift)
    return replace(solution.objective, feasible=eased)


def _price(solution: Solution, limit: int, side: tuple[int, int], seed: int) -> float:
    """The one-sided derivative, by steps that shrink until two agree. A long one may pass a bend or a kink."""
    objective, best, given = solution.objective, solution.best, solution.searched
    size = objective.size_of_limits(best.x)[limit]
    if abs(best.used[limit] - (given.ceiling if side[1] else given.floor)[limit]) > 1e-6 * size:
        return 0.0
    if limit < len(given.matrix):
        size = abs(given.matrix[limit]) @ objective.scale(best.x)
    elif not objective.slopes(best).used[limit][best.x > given.low].any():
        # A limit that counts, such as the items in use, has no slope.
        return _whole_price(solution, limit, side, seed)
    smooth = solution.smooth and not objective.tail and not objective.chance
    step = 1e-2 if objective.chance else 1e3 * objective.step if smooth else 1e-3
    slopes: list[float] = []
    # A quantile of draws is ragged, so under a chance constraint a shorter step would only add noise.
    for part in step * 0.1 ** np.arange(1 if objective.chance else 4):
        eased = _eased(solution, limit, side, part * size)
        eased = replace(eased, feasible=eased.feasible.tightened())
        point = eased.restore(eased.at(best.x))
        if smooth:
            point = descend(eased, point, 1e-14, (30,))
        if not smooth or point.violation:
            point, _ = refine(eased, point, min(1, 100 * part))
        if not point.violation:
            slopes.append((best.score - point.score) / (part * size))
        if len(slopes) > 1 and abs(slopes[-1] - slopes[-2]) <= 3e-3 * abs(slopes[-1]):
            break
    if len(slopes) > 1:
        return slopes[np.argmin(abs(np.diff(slopes))) + 1]
    return slopes[0] if slopes else np.nan


def _whole_price(solution: Solution, limit: int, side: tuple[int, int], seed: int) -> float:
    """The saving from one whole unit, which even a limit with room left may bring."""
    try:
        found = solve(_eased(solution, limit, side, 1), solution.best.x, np.random.default_rng(seed), 1)
    except ConflictError:
        return np.nan
    return solution.best.score - found.best.score
