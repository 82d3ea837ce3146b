"""The integer program behind `allocate`: one option for each case, under linear limits. It knows no labels."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize
import scipy.sparse

from bayes_decisions.errors import InputError

#: The share of a limit by which a sum may pass it: 0.1 + 0.2 is within 0.3.
_ROUNDING = 1e-12
#: HiGHS has absolute tolerances, so typical regrets and uses are scaled to this.
_TYPICAL = 1e3
#: The options, beside each case's cheapest, that the first and smallest program has.
_CORE = 100
_MOST_PLANES = 200
_OPTIMAL, _OUT_OF_TIME, _INFEASIBLE = range(3)


@dataclass(frozen=True)
class Program:
    """Minimise the total `loss` (case, option), infinite for a closed option, with each total `use` within its `limit`.

    `use` is (limit, case, option). `start` is the plan to keep if it meets the limits.
    """

    loss: np.ndarray
    use: np.ndarray
    limit: np.ndarray
    start: np.ndarray
    time_limit: float

    def used(self, plan: np.ndarray) -> np.ndarray:
        """What a plan uses of each limit."""
        return np.array([math.fsum(use) for use in self.use[:, np.arange(len(plan)), plan]])

    def excess(self, plan: np.ndarray) -> np.ndarray:
        """By how much a plan passes each limit, beyond rounding."""
        over = self.used(plan) - self.limit
        return np.where(over > _ROUNDING * abs(self.use[:, np.arange(len(plan)), plan]).sum(axis=-1), over, 0)

    def least_use(self) -> np.ndarray:
        """The least that any plan uses of each limit."""
        return np.where(np.isfinite(self.loss), self.use, np.inf).min(axis=-1).sum(axis=-1)

    def solve(self) -> tuple[np.ndarray | None, float]:
        """The best plan, or None if there is none; and how much better another may be, if time ran out."""
        if not self.excess(self.start).any():
            return self.start, 0.0
        if (self.least_use() - self.limit > _ROUNDING * abs(self.use).sum(axis=(1, 2))).any():
            return None, 0.0
        margin = np.zeros(len(self.limit))
        while True:
            plan, gap = self._solve(self.limit - margin)
            if plan is None or not (excess := self.excess(plan)).any():
                return (None if plan is None else self._without_idle_moves(plan)), gap
            # The solver's tolerance let this plan through.
            margin = np.where(excess > 0, 4 * margin + excess, margin)

    def conflict(self) -> list[int]:
        """Limits that no plan meets together, none of which can be left out."""
        kept = list(range(len(self.limit)))
        free = np.where(np.isfinite(self.loss), 0, np.inf)
        for index in reversed(range(len(self.limit))):
            rest = [other for other in kept if other != index]
            if rest and replace(self, loss=free, use=self.use[rest], limit=self.limit[rest]).solve()[0] is None:
                kept = rest
        return kept

    def _solve(self, limit: np.ndarray) -> tuple[np.ndarray | None, float]:
        """Solve among the options that can be in the best plan, which in a large problem leaves few cases open.

        At any prices for the limits, a plan's loss is at least a bound plus the premiums of its options. So an option
        whose premium is more than a known plan's lead over the bound is in no better plan.
        """
        rows, deadline = np.arange(len(self.start)), time.monotonic() + self.time_limit
        regret = self.loss - self.loss[rows, self.start, None]
        premium, bound = _premiums(regret, self.use, limit)
        ranked = np.sort(premium[np.isfinite(premium)])[len(rows) :]
        size, best, least = _CORE, None, np.inf
        while True:
            cut = min(ranked[size] if size < len(ranked) else np.inf, max(least - bound, 0) * (1 + 1e-9))
            seconds = max(deadline - time.monotonic(), self.time_limit / 10)
            plan, gap = _by_highs(np.where(premium <= cut, regret, np.inf), self.use, limit, seconds)
            if (
                plan is None
                and best is None
                and bound > regret.max(axis=-1, where=np.isfinite(regret), initial=0).sum()
            ):
                return None, 0.0
            if plan is not None and regret[rows, plan].sum() < least:
                best, least = plan, regret[rows, plan].sum()
            unseen = 0.0 if size >= len(ranked) else least - bound - cut
            if unseen <= 0 or gap > 0:
                return best, max(gap, unseen, 0.0)
            size *= 4

    def _without_idle_moves(self, plan: np.ndarray) -> np.ndarray:
        """Put back the cases that moved at no loss and for no need."""
        rows, room = np.arange(len(plan)), self.limit - self.used(plan)
        tied = np.isclose(self.loss[rows, plan], self.loss[rows, self.start], rtol=1e-14, atol=0)
        for case in np.flatnonzero((plan != self.start) & tied):
            extra = self.use[:, case, self.start[case]] - self.use[:, case, plan[case]]
            if (extra <= room).all():
                plan[case], room = self.start[case], room - extra
        return plan


def _premiums(regret: np.ndarray, use: np.ndarray, limit: np.ndarray) -> tuple[np.ndarray, float]:
    """What each option costs beyond its case's cheapest, and the bound, at the prices that make that bound highest.

    The prices come from cutting planes. Poor ones would cost time, never exactness.
    """
    rows, unit = np.arange(len(regret)), _unit(regret[np.isfinite(regret)])
    units = np.array([_unit(amounts) for amounts in use])
    prices, planes, heights, bound = np.zeros(len(limit)), [], [], -np.inf
    for _ in range(_MOST_PLANES if np.isfinite(regret).sum() - len(rows) > _CORE else 1):
        priced = regret + np.tensordot(prices, use, 1)
        plan = priced.argmin(axis=-1)
        over, total = use[:, rows, plan].sum(axis=-1) - limit, regret[rows, plan].sum()
        if total + prices @ over > bound:
            premium, bound = priced - priced[rows, plan, None], total + prices @ over
        planes.append([1, *(-over / units)])
        heights.append(total / unit)
        top = scipy.optimize.linprog(
            [-1, *np.zeros(len(limit))], planes, heights, bounds=[(None, None), *[(0, 1e6)] * len(limit)]
        )
        if not top.success or -top.fun * unit - bound <= 1e-3 * unit:
            break
        prices = top.x[1:] * unit / units
    return premium, bound - _ROUNDING * abs(bound)


def _by_highs(loss: np.ndarray, use: np.ndarray, limit: np.ndarray, seconds: float) -> tuple[np.ndarray | None, float]:
    """The best plan and its gap. The unknowns are the moves from each case's best option that save some of a limit."""
    rows, plan = np.arange(len(loss)), loss.argmin(axis=-1)
    change, room = use - use[:, rows, plan, None], limit - [math.fsum(amounts) for amounts in use[:, rows, plan]]
    room += _ROUNDING / 2 * abs(limit)
    case, option = np.nonzero(np.isfinite(loss) & (change < 0).any(axis=0))
    if not case.size:
        return (plan if (room >= 0).all() else None), 0.0
    regret, change = loss[case, option] - loss[case, plan[case]], change[:, case, option]
    unit, units = _unit(regret), np.array([_unit(amounts) for amounts in change])
    limits = [scipy.optimize.LinearConstraint(change / units[:, None], ub=room / units)]
    if (shared := np.bincount(case)[case] > 1).any():
        places = np.unique(case[shared], return_inverse=True)[1], np.flatnonzero(shared)
        one_each = scipy.sparse.csr_array((np.ones(shared.sum()), places), (places[0].max() + 1, len(case)))
        limits.append(scipy.optimize.LinearConstraint(one_each, ub=1))
    options = {"mip_rel_gap": 0, "time_limit": seconds, "presolve": False}
    found = scipy.optimize.milp(regret / unit, integrality=1, bounds=(0, 1), constraints=limits, options=options)
    if found.status == _INFEASIBLE:
        return None, 0.0
    if found.x is None or found.status not in (_OPTIMAL, _OUT_OF_TIME):
        fix = "Raise time_limit=." if found.status == _OUT_OF_TIME else "Are some losses or amounts vastly too large?"
        raise InputError(f"allocate found no plan within the limits. {fix} HiGHS says: {found.message}")
    moved = found.x > 0.5
    plan[case[moved]] = option[moved]
    return plan, 0.0 if found.status == _OPTIMAL else (found.fun - max(found.mip_dual_bound, 0)) * unit


def _unit(values: np.ndarray) -> float:
    """A power of two, so that dividing by it is exact."""
    sizes = abs(values[values != 0])
    return 2.0 ** round(math.log2(max(np.median(sizes) / _TYPICAL, sizes.max() * 1e-12))) if sizes.size else 1.0
