"""Risk against coverage: what passing the hardest cases to a human buys."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.evaluation.policy_losses import Scoring, realised
from bayes_decisions.analysis.evaluation.trial import read_trial
from bayes_decisions.analysis.given_result import given_result
from bayes_decisions.compute.memory import check_fits
from bayes_decisions.compute.progress import in_memory
from bayes_decisions.compute.runner import Output
from bayes_decisions.decision.problem import LossDraws, Problem
from bayes_decisions.decision.record import Record
from bayes_decisions.decision.reject import Reject
from bayes_decisions.decision.result import Result, problem_of, record_of
from bayes_decisions.errors import InputError, about, listing
from bayes_decisions.inputs.checks import check_number
from bayes_decisions.inputs.names import CI_BOUND
from bayes_decisions.losses.matrix import MatrixLosses
from bayes_decisions.stats.averages import ROUNDING, average
from bayes_decisions.stats.intervals import BOUNDS

#: For each way to rank the cases: the rule of `Reject` that applies it, and the sign that puts easy cases first.
_RULES = {"risk": ("max_risk", 1), "probability": ("threshold", -1), "prob_best": ("min_prob_best", -1)}
_COVERAGE = "coverage"


@dataclass(frozen=True, repr=False, eq=False)
class RejectCurve:
    """The risk of the cases kept, as more and more are kept. See `reject_curve`.

    Its fields run along ``coverage``, the share of cases kept, with a point for each distinct cutoff.
    """

    _data: xr.Dataset
    #: The mean loss of the cases kept (point, draw), and the draws' weights. There may be no draws.
    _draws: np.ndarray
    _weights: np.ndarray | None

    @property
    def coverage(self) -> xr.DataArray:
        """The share of cases kept."""
        return self._data[_COVERAGE]

    @property
    def risk(self) -> xr.DataArray:
        """The posterior mean loss of the cases kept, for each of them."""
        return self._data["risk"]

    @property
    def interval(self) -> xr.DataArray:
        """The band of `risk`; NaN for point values, and under weights that vary by case."""
        return self._data["interval"].assign_attrs(self._data.attrs)

    @property
    def cutoff(self) -> xr.DataArray:
        """The rule's value: halfway between the last case kept and the first rejected."""
        return self._data["cutoff"]

    @property
    def realised(self) -> xr.DataArray:
        """The mean loss that the cases kept really brought."""
        if "realised" not in self._data:
            raise AttributeError("This curve has no realised: that comes with truth=.")
        return self._data["realised"]

    def point(self, target: float, prob: float | None = 0.95) -> xr.Dataset:
        """The point of most coverage at which the risk is at most `target`, with posterior probability `prob`.

        It gains ``prob_under``, that probability. With ``prob=None`` only the posterior mean must be at most
        `target`, which is a loss, also beside ``utility=``.
        """
        limit = check_number(target, "target")
        limit += 1e-12 * abs(limit)
        sampled = bool(self._draws.shape[-1])
        under = average((self._draws <= limit), self._weights) if sampled else np.full(self.risk.size, np.nan)
        if prob is None:
            holds = self.risk.to_numpy() <= limit
        elif not 0 < check_number(prob, "prob") <= 1:
            raise InputError(f"prob must be above 0 and at most 1, such as 0.95; got {prob!r}.")
        elif sampled:
            holds = under >= prob * (1 - 1e-12)
        else:
            raise InputError(
                "prob needs draws that all cases share, which point values and weights that vary by case do not give. "
                "Pass prob=None to hold the mean risk under the target."
            )
        if not holds.any():
            reach = (
                "" if prob is None else f" with probability {prob:g}; the most that any reaches is {under.max():.3g}"
            )
            raise InputError(
                f"No rule that keeps a case holds the risk under target={target:g}{reach}. The least mean risk is "
                f"{float(self.risk.min()):.3g}."
            )
        return self._data.assign(prob_under=(_COVERAGE, under)).isel({_COVERAGE: np.flatnonzero(holds)[-1]})

    def rule(self, target: float, prob: float | None = 0.95) -> Reject:
        """The `Reject` that rejects least while the risk of the cases kept is at most `target`; see `point`.

        Deciding the same cases with it gives that point's coverage and risk. It is a cutoff, so it serves for new
        cases too.
        """
        rule: dict[str, Any] = {_RULES[self._data.attrs["by"]][0]: float(self.point(target, prob)["cutoff"])}
        return Reject(**rule)

    def to_dataset(self) -> xr.Dataset:
        """The fields as a Dataset that netCDF and Zarr accept."""
        return self._data.copy(deep=True)

    def summary(self) -> pd.DataFrame:
        """A table with a row for each point."""
        bounds = self._data["interval"].to_numpy()
        table = self._data.drop_dims(CI_BOUND).to_dataframe()
        table.insert(1, "lower", bounds[:, 0])
        table.insert(2, "upper", bounds[:, 1])
        table.attrs = dict(self._data.attrs)
        return table

    def __repr__(self) -> str:
        attrs, table = self._data.attrs, self.summary()
        rows = np.unique(np.searchsorted(table.index, np.linspace(0.1, 1, 10) - 1e-12).clip(max=len(table) - 1))
        level = f"The {100 * attrs['ci_prob']:.6g}% interval ({attrs['ci_kind'].upper()}) covers {attrs['covers']}."
        return "\n".join(
            [
                f"RejectCurve: {attrs['n_cases']:,} cases ranked by {attrs['by']}, {len(table):,} points",
                table.iloc[rows].reset_index().to_string(index=False, float_format="{:.3g}".format),
                level if self._draws.size else "There is no interval, since the cases share no draws.",
            ]
        )


def reject_curve(
    decision: Result,
    truth: Any = None,
    *,
    by: Literal["risk", "probability", "prob_best"] = "risk",
    states: Any = None,
) -> RejectCurve:
    """The risk of the cases kept against the share kept, when the hardest are passed to a human.

    Cases are ranked once, by their posterior summary, so every draw keeps the same cases. Each takes its ``best``
    action; the decision's own reject rules play no part. Cases that tie are kept or rejected together, and those
    that fail a chance constraint are never kept. The band has the decision's level and kind.

    Parameters
    ----------
    decision : Decision or Optimum
    truth : array, Series or DataArray, optional
        Adds ``realised``, the mean loss that the cases kept really brought.
    by : {"risk", "probability", "prob_best"}
        Reject first the cases of largest risk, which is best for any loss; of least top class probability, as
        ``Reject(threshold=)`` does; or of least ``prob_best``.
    states : list or mapping, optional
        What the codes 0, 1, ... in `truth` mean.

    Returns
    -------
    RejectCurve
        With ``risk``, ``interval`` and ``cutoff`` along ``coverage``, and ``rule(target, prob)``.

    Examples
    --------
    >>> import bayes_decisions as bd
    >>> p = xr.DataArray([[0.01, 0.1, 0.4], [0.03, 0.2, 0.5]], dims=["draw", "case"])
    >>> curve = reject_curve(bd.decide(p, bd.LossMatrix.zero_one([0, 1]), states=[0, 1]))
    >>> curve.risk.values.round(3).tolist()
    [0.02, 0.085, 0.207]
    >>> curve.rule(0.15, prob=0.9)
    Reject(max_risk=0.3)
    """
    decision = given_result(decision, "reject_curve")
    record, problem = record_of(decision), problem_of(decision, "reject_curve")
    _check_ranking(by, record, problem)
    layout, n_cases = problem.layout, record.n_cases
    check_fits(16 * n_cases * layout.n_draws, "The cases' losses", "Draw the curve for a random sample of the cases.")
    outputs = {"loss": Output(layout.sample_dims)} | ({"top": Output()} if by == "probability" else {})
    kernel = functools.partial(_best_losses, by == "probability")
    found = in_memory(problem.run(kernel, outputs, {"position": record.fields["position"].variable}))
    risks, losses = record.of_best("risk").to_numpy().ravel(), found["loss"].to_numpy().reshape(n_cases, -1)

    values = (found["top"] if by == "probability" else record.of_best(by)).to_numpy().ravel()
    feasible = np.flatnonzero(decision.reject_reason.to_numpy().ravel() != "infeasible")
    if not feasible.size:
        raise InputError("No case of decision meets its chance constraint, so none can be kept.")
    order = feasible[np.argsort(_RULES[by][1] * values[feasible], kind="stable")]
    rounding = 4 * (ROUNDING + problem.losses.precision)
    kept, cutoffs = _cutoffs(values[order], rounding)
    joint = problem.joint and bool(layout.sample_dims)
    draws = _running_means(losses, order, kept) if joint else np.empty((len(kept), 0))
    shared = problem.weights() if joint else None
    weights = None if shared is None else shared.transpose(*layout.sample_dims, ...).to_numpy().ravel()
    bounds = record.rules.interval.of(draws, weights) if joint else np.full((len(kept), 2), np.nan)

    fields = {
        "risk": (_COVERAGE, _running_means(risks, order, kept)),
        "interval": ((_COVERAGE, CI_BOUND), bounds),
        "cutoff": (_COVERAGE, cutoffs),
    }
    if truth is not None:
        fields["realised"] = (_COVERAGE, _running_means(_realised(decision, problem, truth, states), order, kept))
    covers = (
        "the expected loss of the cases kept"
        if decision.draws_of == "risk"
        else "the mean loss that may occur in the cases kept"
    )
    attrs = {key: decision.attrs[key] for key in ("ci_prob", "ci_kind", "draws_of", "given_as")}
    attrs |= {"covers": covers, "by": by, "n_cases": n_cases}
    return RejectCurve(xr.Dataset(fields, {_COVERAGE: kept / n_cases, CI_BOUND: BOUNDS}, attrs), draws, weights)


def _check_ranking(by: str, record: Record, problem: Problem) -> None:
    if sweeps := record.description.sweep_dims:
        raise InputError(f"decision varies along {listing(sweeps)}. Decide at one value for a reject curve.")
    with about("by"):
        if not isinstance(by, str) or by not in _RULES:
            raise InputError(f"by must be one of {listing(_RULES)}; got {by!r}.")
        if by == "probability" and not (isinstance(problem.losses, MatrixLosses) and problem.losses.shares_outcomes):
            raise InputError(
                "by='probability' needs class probabilities that are the same under every action. Use by='risk'."
            )
        if by == "prob_best" and (why := record.why_no_votes if record.finite else "the actions are continuous"):
            raise InputError(f"by='prob_best' needs prob_best, which this decision lacks: {why}.")


def _best_losses(top: bool, draws: LossDraws, position: np.ndarray) -> dict[str, np.ndarray]:
    found = {"loss": draws.under(position)}
    if top:
        found["top"] = np.broadcast_to(draws.mean(draws.probabilities()[:, 0]).max(axis=-1).clip(max=1), draws.size)
    return found


def _cutoffs(ranked: np.ndarray, rounding: float) -> tuple[np.ndarray, np.ndarray]:
    """How many cases each point keeps, and a value that parts them from the rest by more than rounding."""
    size = np.maximum(abs(ranked[1:]), abs(ranked[:-1]))
    steps = np.flatnonzero(abs(np.diff(ranked)) > rounding * size + ROUNDING * abs(ranked).mean())
    return np.append(steps + 1, len(ranked)), np.append((ranked[steps] + ranked[steps + 1]) / 2, ranked[-1])


def _running_means(values: np.ndarray, order: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The means along the first axis of the first `kept` values in `order`."""
    totals = values[order]
    np.cumsum(totals, axis=0, out=totals)
    totals = totals if len(kept) == len(order) else totals[kept - 1]
    totals /= kept.reshape(-1, *(1,) * (values.ndim - 1))
    return totals


def _realised(decision: Result, problem: Problem, truth: Any, states: Any) -> np.ndarray:
    """Each case's loss under its best action and the truth."""
    scoring = Scoring.of(problem, states)
    if scoring.given is None:
        raise InputError("truth needs a loss matrix or function, but decision was made from ready draws of the loss.")
    trial = read_trial({"decision": decision}, truth, outcome_dims=scoring.outcome_dims)
    (policy,) = trial.policies
    (losses,) = realised(replace(trial, policies=[replace(policy, rejected=policy.rejected & False)]), scoring)
    return trial.on_every_case(losses).to_numpy().reshape(policy.action.size, -1).mean(axis=-1)
