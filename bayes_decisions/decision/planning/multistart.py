"""The search for the best plan from many starts, and for the limits in conflict where there is none."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayes_decisions.decision.planning.cutting_planes import cut
from bayes_decisions.decision.planning.feasible_set import FeasibleSet
from bayes_decisions.decision.planning.plan_objective import Objective, Point
from bayes_decisions.decision.planning.separable_program import scan
from bayes_decisions.decision.planning.slsqp import descend, project
from bayes_decisions.decision.planning.whole_numbers import improve, list_plans, prove

STARTS = 16


class ConflictError(Exception):
    """No plan was found that meets these `limits` together, though one was for any fewer of them.

    `certain` says that there is none. `nearest` is the plan that came nearest, where the loss was evaluated.
    """

    def __init__(self, limits: list[int], certain: bool, nearest: Point | None = None) -> None:
        self.limits, self.certain, self.nearest = limits, certain, nearest


@dataclass(frozen=True)
class Solution:
    """The best plan found, and how the search went."""

    objective: Objective
    #: The plans that were searched, before the limits tightened their bounds.
    searched: FeasibleSet
    best: Point
    #: Other plans that might win under other draws.
    rivals: list[np.ndarray]
    #: How much the choice of plan matters: the standard deviation, over outcomes, of a start's loss less the best's.
    stake: float
    starts: int
    #: How many starts ended at a worse local optimum.
    strayed: int = 0
    #: Whether it is shown that no plan is better.
    proven: bool = False
    #: Whether slopes alone show the plan to be a local optimum.
    smooth: bool = False
    #: Whether different plans were tried, and all had the same losses.
    flat: bool = False


def solve(
    objective: Objective,
    baseline: np.ndarray | None,
    rng: np.random.Generator,
    starts: int | None = None,
    advance: Callable[[], None] = lambda: None,
) -> Solution:
    """The best plan. The feasible set must be bounded once it is tightened. `advance` is called as work is done."""
    given = objective.feasible
    if not _linear_plan_exists(given):
        raise ConflictError(
            _irreducible(len(given.matrix), lambda lifted: _linear_plan_exists(given.without(lifted))), True
        )
    seed = int(rng.integers(2**63))
    found = _search(objective, baseline, np.random.default_rng(seed), starts, advance)
    if found.best.violation:

        def exists(lifted: list[int]) -> bool:
            criterion = None if len(given.floor) in lifted else objective.criterion
            eased = replace(objective, feasible=given.without(lifted), criterion=criterion)
            # A limit that bounds the set can't be lifted for a search, so it stays among those named.
            if not np.isfinite(eased.feasible.tightened().high - eased.feasible.tightened().low).all():
                return True
            return not _search(eased, baseline, np.random.default_rng(seed), 4, advance).best.violation

        raise ConflictError(_irreducible(len(objective.floor), exists), found.proven, found.best)
    return _zoomed(objective, found, lambda near, x: _search(near, x, np.random.default_rng(seed), starts, advance))


def _zoomed(objective: Objective, found: Solution, search: Callable[[Objective, np.ndarray], Solution]) -> Solution:
    """Search again in narrower bounds while these are far wider than the plan, as a stand-in for no bound is.

    Starts, tables and differences all take their scale from the bounds, and would pass over a small optimum.
    """
    given, whole = objective.feasible, found.objective.feasible
    reach, latest = whole.high - whole.low, found
    for _ in range(0 if found.proven else 6):
        x, searched = latest.best.x, latest.searched
        size = float(abs(x).max())
        fenced = ((x == searched.low) & (x > given.low)) | ((x == searched.high) & (x < given.high))
        loose = reach > 1e3 * max(size, whole.integer)
        if not (loose | fenced).any():
            break
        reach = np.where(loose | fenced, np.maximum(reach / 1e3, 30 * size), reach)
        latest = search(replace(objective, feasible=given.near(x, np.where(reach < whole.width, reach, np.inf))), x)
        if latest.best.x.any() and not latest.best.violation:
            found = replace(latest, proven=False, flat=found.flat and latest.flat)
    return found


def _linear_plan_exists(feasible: FeasibleSet) -> bool:
    tight = feasible.tightened()
    return tight.nearest(np.zeros(len(tight.low))) is not None


def _irreducible(count: int, exists: Callable[[list[int]], bool]) -> list[int]:
    """The deletion filter: lift each limit for good if the others still leave no plan."""
    lifted: list[int] = []
    for limit in range(count):
        if not exists([*lifted, limit]):
            lifted.append(limit)
    return [limit for limit in range(count) if limit not in lifted]


def _search(
    objective: Objective,
    baseline: np.ndarray | None,
    rng: np.random.Generator,
    starts: int | None,
    advance: Callable[[], None],
) -> Solution:
    given, feasible = objective.feasible, objective.feasible.tightened()
    objective = replace(objective, feasible=feasible)
    count = starts or max(4, round(STARTS * objective.effort))
    plans = _starting_plans(feasible, baseline, count, rng)
    objective, stakes = _calibrated(objective, plans)
    if feasible.integer:
        ends, proven = _whole_ends(objective, plans, advance)
        best, smooth = objective.at(ends[0].x), False
    else:
        ends, proven, runs = [], False, (8, 40, 100) if objective.effort == 1 else (8, 40)
        for x in plans:
            ends.append(_light(descend(objective, objective.at(x), 1e-6, runs, ends)))
            advance()
        ends.sort(key=_rank)
        best, smooth = _finish(objective, ends, advance)
    if baseline is not None and np.array_equal(np.clip(baseline, feasible.low, feasible.high), baseline):
        today = objective.at(baseline)
        best = best if best.beats(today) else today
    stake = np.median([_spread(losses - best.losses, objective.share) for losses in stakes] or [0])
    strayed = [] if proven or best.violation else [end for end in ends if _is_other_optimum(objective, end, best, ends)]
    rivals = [end.x for end in (ends[1:50] if feasible.integer else strayed) if not end.violation]
    flat = all(np.array_equal(losses, best.losses) for losses in stakes)
    flat &= bool(stakes) and bool((abs(np.array(plans[:6]) - best.x) > 1e-6 * feasible.width).any())
    return Solution(objective, given, best, rivals, float(stake), len(plans), len(strayed), proven, smooth, flat)


def _starting_plans(
    feasible: FeasibleSet, baseline: np.ndarray | None, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """The baseline, the even plan, and random ones from nearly even to concentrated, all under the linear limits."""
    low, span = feasible.low, feasible.high - feasible.low
    continuous = replace(feasible, integer=False)
    even = project(continuous, low + span / 2)
    targets = [even] if baseline is None else [baseline, even]
    for shape in np.resize([0, 1, 0.3, 3], max(count - len(targets), 0)):
        spread = rng.gamma(shape, 1 / shape, len(low)) * (even - low) if shape else rng.random(len(low)) * span
        targets.append(low + spread)
    plans = [project(continuous, target) for target in targets[:count]]
    if not feasible.integer:
        return plans
    return [plan for plan in map(feasible.nearest, plans) if plan is not None]


def _calibrated(objective: Objective, plans: list[np.ndarray]) -> tuple[Objective, list[np.ndarray]]:
    """The objective with the limits' sizes and the step of its differences set, and some starts' losses."""
    points = [_light(objective.at(x)) for x in plans[:6]]
    points = [point for point in points if np.isfinite(point.score)]
    ends = np.stack([objective.floor, objective.ceiling])
    sizes = np.where(np.isfinite(ends), abs(ends), 0).max(axis=0)
    if not points:
        return replace(objective, sizes=np.where(sizes > 0, sizes, 1)), []
    used = np.array([point.used for point in points])
    typical = np.where(np.isfinite(used), abs(used), 0).mean(axis=0)
    if objective.chance:
        sizes[-1] = max(sizes[-1], np.median([_spread(point.losses, objective.share) for point in points]))
    sizes = np.where(sizes > 0, sizes, np.where(typical > 0, typical, 1))
    # A loss that is mostly a constant has fewer digits for its differences, which then need a longer step.
    scores = np.array([point.score for point in points])
    offset = abs(scores).min() / np.ptp(scores) if np.ptp(scores) > 1e-13 * abs(scores).max() else 1
    step = 1e-8 * np.clip(offset, 1, 1e8) ** 0.5
    return replace(objective, sizes=sizes, step=step), [point.losses for point in points]


def _whole_ends(objective: Objective, plans: list[np.ndarray], advance: Callable[[], None]) -> tuple[list[Point], bool]:
    """Plans of whole numbers, best first, and whether the first is shown to be the best of all."""
    listed = (
        None
        if objective.exact_tables
        else list_plans(objective.feasible, round((20_000 if objective.loss.separable else 6000) * objective.effort))
    )
    ends: list[Point] = []
    if listed is not None:
        for k, x in enumerate(listed):
            ends.append(_light(objective.at(x)))
            if k % 200 == 0:
                ends = sorted(ends, key=_rank)[:50]
                advance()
        return sorted(ends, key=_rank), True
    for x in plans:
        point, proven = improve(objective, objective.at(x), round(30 * objective.effort)), False
        if all(point.beats(end) for end in ends):
            point, proven = prove(objective, point)
        if proven:
            return [point], True
        ends.append(_light(point))
        advance()
    return sorted(ends, key=_rank), False


def _finish(objective: Objective, ends: list[Point], advance: Callable[[], None]) -> tuple[Point, bool]:
    """Refine the best end, and others where a kink may have stopped them early. Then look over the whole range."""
    best, smooth = refine(objective, objective.at(ends[0].x))
    others = [] if smooth and not objective.chance else ends[1:]
    others = [
        end for end in others if end.violation or objective.chance or _is_other_optimum(objective, end, best, ends)
    ]
    for end in others[: round(4 * objective.effort**2)]:
        advance()
        point, _ = refine(objective, objective.at(end.x))
        best = point if point.beats(best) else best
    # A table of a quantile is too ragged to solve for many items.
    for _ in range(0 if objective.chance and len(best.x) > 10 else 3):
        advance()
        point = scan(objective, best, lambda far: descend(objective, far, 1e-9, (8, 40)), 1)
        if point is best:
            break
        far = (abs(point.x - best.x) / objective.feasible.width).max() > 1e-3
        best, smooth = refine(objective, point)
        if not far:
            break
    return best, smooth


def refine(objective: Objective, point: Point, reach: float = 1) -> tuple[Point, bool]:
    """The local optimum near `point` to full precision, and whether it is a smooth one."""
    size, effort = len(point.x), objective.effort
    point = descend(objective, point, 1e-13, (round(200 * effort),) * 2)
    point, tried = cut(objective, point, 1, reach / 100)
    if not tried and not point.violation:
        return point, True
    if not objective.tail and not objective.chance:
        point = scan(objective, point, lambda far: far, round(30 * effort**2), reach)
    steps = 10 if objective.exact_tables and size > 10 else min(50 + 20 * size, 400)
    return cut(objective, point, round(steps * effort**2), reach / 100)[0], False


def _is_other_optimum(objective: Objective, end: Point, best: Point, ends: list[Point]) -> bool:
    """Whether `end` is worse than `best`, with no steady descent between them. One that only stalled has such."""
    gap = end.score - best.score
    if end.violation or not gap > 1e-3 * _spread(best.losses, objective.share) + 1e-9 * abs(best.score):
        return False
    if (abs(end.x - best.x) / objective.scale(best.x)).max() < 0.01:
        return False
    for part in (0.5, 0.2, 0.05):
        between = objective.at(end.x + part * (best.x - end.x))
        if objective.feasible.integer or between.violation > 1e-6 or between.score > end.score - 0.1 * part * gap:
            return True
    return False


def _light(point: Point) -> Point:
    """`point` without its terms, which are too large to keep for every start."""
    return replace(point, terms=point.terms[:0].copy())


def _rank(point: Point) -> tuple[float, float]:
    return point.violation, point.score


def _spread(losses: np.ndarray, share: np.ndarray) -> float:
    return float(np.sqrt((losses - losses @ share) ** 2 @ share))
