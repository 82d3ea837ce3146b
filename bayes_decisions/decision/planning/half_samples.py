"""How far a plan rests on the draws at hand, from choosing it again on random halves of them.

The plan of a half differs from that of the whole as much as the whole's would from the plan of endless draws. The
other half shows what it is really worth.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import hadamard

from bayes_decisions.decision.planning.cutting_planes import cut
from bayes_decisions.decision.planning.multistart import Solution
from bayes_decisions.decision.planning.plan_objective import Objective, Point
from bayes_decisions.decision.planning.separable_program import scan
from bayes_decisions.decision.planning.slsqp import Units, run_slsqp
from bayes_decisions.decision.planning.whole_numbers import exchange

#: Runs of consecutive draws, which keep the sampler's autocorrelation.
_BATCHES = 16
#: Fewer draws than this are taken as a list of scenarios.
FEWEST_DRAWS = 4


@dataclass(frozen=True)
class Stability:
    """The Monte Carlo error of a plan, and by how much its score and its chance of exceeding flatter it."""

    mcse: np.ndarray
    optimism: float = np.nan
    excess_chance: float = np.nan
    overfitted: bool = False


def stability(solution: Solution, order: np.ndarray, advance: Callable[[], None] = lambda: None) -> Stability:
    """Choose the plan again on balanced halves of the draws, which were sampled in `order`.

    This is balanced repeated replication.
    """
    objective, best, draws = solution.objective, solution.best, len(order)
    share = objective.share.reshape(-1, draws)
    counted = order[share.sum(axis=0)[order] > 0]
    if len(counted) < FEWEST_DRAWS:
        return Stability(np.full(len(best.x), np.nan))
    batches = min(_BATCHES if objective.effort > 0.2 else _BATCHES // 2, 2 ** int(np.log2(len(counted))))
    batch = np.zeros(draws, dtype=int)
    batch[counted] = np.arange(len(counted)) * batches // len(counted)
    known = [best, *(objective.at(x) for x in solution.rivals[: round(50 * objective.effort)])]
    known[1:] = [replace(point, terms=point.losses[None]) for point in known[1:]]
    units = None if objective.feasible.integer else Units(objective, best, objective.slopes(best))
    moves, optimism, chances = [], [], []
    for k, signs in enumerate(hadamard(batches)[1:]):
        inside = signs[batch] == (-1) ** k
        own, other = (
            replace(objective, share=(share * half / (share * half).sum()).ravel()) for half in (inside, ~inside)
        )
        start = min((own.judge(point.x, point.terms) for point in known), key=lambda p: (p.violation, p.score))
        point = _choose_again(solution, own, own.at(start.x), units)
        moves.append(point.x - best.x)
        # The whole's plan is judged on both halves too, which takes out the luck of the split.
        optimism.append(np.diff([half.score(point.losses) - half.score(best.losses) for half in (own, other)])[0])
        if objective.chance:
            over = (point.losses > objective.chance.limit) * 1.0 - (best.losses > objective.chance.limit)
            chances.append(over @ (other.share - own.share))
        advance()
    # Half as many draws flatter a plan twice as much.
    flattery, excess = float(np.mean(optimism)) / 2, float(np.mean(chances)) / 2 if chances else np.nan
    spread = np.sqrt((best.losses - best.losses @ objective.share) ** 2 @ objective.share)
    overfitted = flattery > 0.15 * min(spread, solution.stake or spread) + 1e-9 * abs(best.score)
    overfitted |= objective.chance is not None and excess > max(objective.chance.level / 4, 0.005)
    return Stability(np.sqrt(np.mean(np.square(moves), axis=0)), flattery, excess, bool(overfitted))


def _choose_again(solution: Solution, objective: Objective, start: Point, units: Units | None) -> Point:
    if units is None:
        return scan(objective, start, lambda far: far, 2) if objective.exact_tables else exchange(objective, start)
    iterations = round(50 * objective.effort**2) + 2
    point, _ = run_slsqp(objective, start, objective.slopes(start), units, 1e-9, iterations)
    point = objective.restore(point)
    if solution.smooth and len(objective.share) > 200:
        return point
    if objective.additive and not objective.chance:
        return scan(objective, point, lambda far: far, 2)
    return cut(objective, point, round(6 * objective.effort**2), 0.1)[0]
