"""The integer program behind `allocate`: one option for each case, under linear limits. It knows no labels."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize
import scipy.sparse

from bayes_decisions.errors import InputError

#: The share of a limit by which a sum may pass it: 0.1 + 0.2 is within 0.3.
_ROUNDING = 1e-12
#: HiGHS has absolute tolerances, so typical regrets and uses are scaled to this.
_TYPICAL = 1e3
_OPTIMAL, _OUT_OF_TIME, _INFEASIBLE = range(3)


@dataclass(frozen=True)
class Program:
    """Minimise the total `loss` (case, option), infinite for a closed option, with each total `use` within its `limit`.

    `use` is (limit, case, option). `start` is each case's option where there are no limits.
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
        """The unknowns are the moves away from `start` that save some of a limit."""
        rows = np.arange(len(self.start))
        change = self.use - self.use[:, rows, self.start, None]
        case, option = np.nonzero(np.isfinite(self.loss) & (change < 0).any(axis=0))
        if not case.size:
            return None, 0.0
        regret, change = (self.loss[case, option] - self.loss[case, self.start[case]]), change[:, case, option]
        unit, units = _unit(regret), np.array([_unit(row) for row in change])
        limits = [scipy.optimize.LinearConstraint(change / units[:, None], ub=(limit - self.used(self.start)) / units)]
        if (shared := np.bincount(case)[case] > 1).any():
            places = np.unique(case[shared], return_inverse=True)[1], np.flatnonzero(shared)
            one_each = scipy.sparse.csr_array((np.ones(shared.sum()), places), (places[0].max() + 1, len(case)))
            limits.append(scipy.optimize.LinearConstraint(one_each, ub=1))
        options = {"mip_rel_gap": 0, "time_limit": self.time_limit, "presolve": False}
        found = scipy.optimize.milp(regret / unit, integrality=1, bounds=(0, 1), constraints=limits, options=options)
        if found.status == _INFEASIBLE:
            return None, 0.0
        if found.x is None or found.status not in (_OPTIMAL, _OUT_OF_TIME):
            fix = (
                "Raise time_limit=." if found.status == _OUT_OF_TIME else "Are some losses or amounts vastly too large?"
            )
            raise InputError(f"allocate found no plan within the limits. {fix} HiGHS says: {found.message}")
        plan, moved = self.start.copy(), found.x > 0.5
        plan[case[moved]] = option[moved]
        return plan, 0.0 if found.status == _OPTIMAL else (found.fun - max(found.mip_dual_bound, 0)) * unit

    def _without_idle_moves(self, plan: np.ndarray) -> np.ndarray:
        """Put back the cases that moved at no loss and for no need."""
        rows, room = np.arange(len(plan)), self.limit - self.used(plan)
        for case in np.flatnonzero((plan != self.start) & (self.loss[rows, plan] <= self.loss[rows, self.start])):
            extra = self.use[:, case, self.start[case]] - self.use[:, case, plan[case]]
            if (extra <= room).all():
                plan[case], room = self.start[case], room - extra
        return plan


def _unit(values: np.ndarray) -> float:
    """A power of two, so that dividing by it is exact."""
    sizes = abs(values[values != 0])
    return 2.0 ** round(math.log2(max(np.median(sizes) / _TYPICAL, sizes.max() * 1e-12))) if sizes.size else 1.0
