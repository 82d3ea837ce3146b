"""A result as the report tells it: which cases it names, and their figures in words."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from bayes_decisions.decision.optimum import Optimum
from bayes_decisions.decision.result import Decision, Result, problem_of
from bayes_decisions.decision.tables import case_index
from bayes_decisions.losses.criteria import ChanceConstraint
from bayes_decisions.plots.case_selection import Picked, spaced
from bayes_decisions.plots.other_amounts import safe_roundings
from bayes_decisions.plots.wording import as_typed, chance, label_text, rounded
from bayes_decisions.report.markup import Html, join, name, tag
from bayes_decisions.report.precision import Errors, case_errors, overall_errors

REFER = "Refer to a person"
#: Up to this many cases are each told in full.
_FEW = 3


class Facts:
    """A computed result whose cases, at every point of its sweeps, are rows in flat order."""

    def __init__(self, result: Result, max_rows: int) -> None:
        self.result, self.max_rows = result, max_rows
        self.every = every = Picked(result, {})
        self.record, self.problem = every.record, problem_of(result, "write_report")
        self.finite = isinstance(result, Decision)
        self.size = every.like.size
        self.n_cases = math.prod(every.like.sizes[dim] for dim in result.case_dims)
        self.swept = self.size > self.n_cases
        self.few = self.size <= _FEW and not self.swept
        self.actions = every.actions
        self.best = every.flat("position") if self.finite else np.zeros(self.size, int)
        self.rejected, self.reasons = every.flat("rejected"), every.flat("reject_reason")
        self.risk, self.bounds = every.by_action("risk"), every.by_action("interval")
        self.cost = every.reject_risk()
        self.word = every.word
        self.better = "lower" if self.word == "loss" else "higher"
        adjusted = result.criterion is not None and not isinstance(result.criterion, ChanceConstraint)
        #: What the actions are compared by.
        self.measure = f"{'risk-adjusted' if adjusted else 'expected'} {self.word}"
        self.noun = "combination" if self.swept else "case"
        self.level = f"{100 * result.ci_prob:.6g}%"
        self.votes = self.finite and not self.record.why_no_votes
        self._errors: dict[int, Errors] = {}
        self._amounts: dict[int, float] = {}

    def errors(self, row: int) -> Errors:
        """The Monte Carlo errors in one row."""
        self.load([row])
        return self._errors[int(row)]

    def load(self, rows: Iterable[int]) -> None:
        """Read the draws of several rows at once."""
        if missing := [int(row) for row in rows if int(row) not in self._errors]:
            self._errors |= case_errors(self.result, missing, self.best)
            if isinstance(self.result, Optimum):
                self._amounts |= safe_roundings(self.result, missing)

    def value(self, field: str, row: int) -> Any:
        """A field in one row."""
        like = self.every.like
        at = dict(zip(like.dims, np.unravel_index(row, like.shape), strict=True))
        return self.record.fields[field].variable.isel(at, missing_dims="ignore").to_numpy()[()]

    @property
    def case_head(self) -> Html:
        """The heading of a column of cases."""
        return name(self.every.like.dims) if self.every.like.ndim else join("Case")

    def case(self, row: int) -> Html:
        """A row's label."""
        return name(case_index(self.every.like, np.array([row]))[0]) if self.every.like.ndim else join("This case")

    def place(self, row: int, without: Hashable = None) -> Html:
        """``"patient Ann"``, along the dims that have several labels."""
        like = self.every.like
        at = dict(zip(like.dims, np.unravel_index(row, like.shape), strict=True))
        dims = [dim for dim in like.dims if dim != without and like.sizes[dim] > 1]
        return name(", ".join(f"{dim} {label_text(like.get_index(dim)[at[dim]])}" for dim in dims))

    def best_action(self, row: int) -> Html:
        """The action of least risk. A number is rounded to its own Monte Carlo error."""
        if self.finite:
            return name(self.actions[self.best[row]])
        return join(self.amount(row))

    def amount(self, row: int) -> str:
        """An Optimum's best action."""
        return as_typed(self.rounded_best(row))

    def rounded_best(self, row: int) -> float:
        """The same as a number."""
        self.load([row])
        return self._amounts[int(row)]

    def choice(self, row: int) -> Html:
        """What to do."""
        return join(REFER) if self.rejected[row] else self.best_action(row)

    def estimate(self, row: int, action: int | None = None) -> tuple[str, str]:
        """An action's mean and its interval, which is empty for point values. By default the best action's."""
        action = self.best[row] if action is None else action
        errors = self.errors(row)
        gaps, widths = abs(self.risk[row] - self.risk[row, self.best[row]]), np.ptp(self.bounds[row], axis=-1)
        # Close rivals get the digits that tell them apart, as far as their errors allow.
        spread = min(10 * gaps[gaps > 0].min(initial=np.inf), widths[widths > 0].max(initial=0) or np.inf)
        mean, bounds = self.risk[row, action], self.bounds[row, action]
        return self._figures(mean, bounds, errors.risk[action], errors.bounds[action], spread)

    def overall(self, point: Picked) -> tuple[str, str]:
        """The mean over the cases and its interval, at one point of the sweeps."""
        mean, bounds = (
            field.isel(point.at, missing_dims="ignore").to_numpy()
            for field in (self.result.mean_risk, self.result.overall_interval)
        )
        error, bound = overall_errors(self.result, point)
        if not self.record.description.joint:
            # Errors of cases may all point one way, so that of their mean is at most their mean error.
            rows = point.rows[spaced(len(point.rows), 5)]
            self.load(rows)
            error = float(np.mean([self.errors(row).risk[self.best[row]] for row in rows]))
        return self._figures(float(mean), bounds, error, bound, np.ptp(bounds))

    def _figures(
        self, mean: float, bounds: np.ndarray, error: float, bound: np.ndarray, spread: float
    ) -> tuple[str, str]:
        """A mean and its bounds in the terms given, with digits enough to show differences of `spread`."""
        spread = spread if spread < abs(mean) else 0.0
        text = rounded(self.record.as_given(mean), error, spread=spread)
        if np.isnan(bounds).any():
            return text, ""
        # Both ends go by the larger error, unless that would round the smaller end away.
        bound = np.maximum(bound, np.minimum(bound.max(), abs(bounds) / 10))
        pairs = zip(self.record.bounds_as_given(bounds), abs(self.record.bounds_as_given(bound)), strict=True)
        ends = [rounded(end, own, spread=spread or np.ptp(bounds)) for end, own in pairs]
        return text, f"{ends[0]} to {ends[1]}"

    def cell(self, figures: tuple[str, str]) -> Html:
        """A mean with its interval under it."""
        return join(figures[0], tag("small", figures[1]) if figures[1] else "")

    @property
    def risk_head(self) -> Html:
        """The heading of a column of such cells."""
        return join(f"Expected {self.word}", tag("small", f"{self.level} range") if self.result.sample_dims else "")

    def sureness(self, row: int) -> str:
        """The best action's ``prob_best``."""
        return chance(self.value("prob_best", row)[self.best[row]], self.errors(row).prob_best)

    def points(self, most: int) -> list[Picked]:
        """At most `most` points of the sweeps, evenly spaced. Numbers come in rising order."""
        dims = self.result.sweep_dims
        indexes = [self.every.like.get_index(dim) for dim in dims]
        orders = [index.argsort() if index.dtype.kind in "iuf" else np.arange(len(index)) for index in indexes]
        shape = [len(order) for order in orders]
        ranks = [np.unravel_index(i, shape) for i in spaced(math.prod(shape), most)]
        return [Picked(self.result, {d: int(o[i]) for d, o, i in zip(dims, orders, at, strict=True)}) for at in ranks]
