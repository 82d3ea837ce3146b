"""From a `Problem` to the labelled fields of a result: the kernel's pass, the capacity, and the totals."""

import copy
import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.decision.blocks import Block, Cases, Job, Output
from bayes_decisions.decision.kernel import Assessment, chosen_losses
from bayes_decisions.decision.losses import Losses, draw_weights
from bayes_decisions.decision.matrix_losses import MatrixLosses
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.reject import REASONS, Reject, fill_capacity
from bayes_decisions.decision.running import after, run
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.labels import object_array
from bayes_decisions.inputs.names import ACTION, CI_BOUND, REJECT
from bayes_decisions.inputs.weights import resample
from bayes_decisions.losses.criteria import ChanceConstraint, Criterion
from bayes_decisions.stats.intervals import BOUNDS, Interval

Fields = dict[str, xr.DataArray]


@dataclass(frozen=True)
class Rules:
    """How to choose, and how to report."""

    interval: Interval
    reject: Reject | None = None
    criterion: Criterion | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.criterion, Criterion | None):
            raise InputError(
                f"criterion must be CVaR(level), Entropic(k) or ChanceConstraint(limit, level); got {self.criterion!r}."
            )

    def why_no_votes(self, problem: Problem) -> str:
        """Why ``prob_best`` and ``evpi`` are NaN, and how to get them; empty where they are not."""
        if not problem.cases.layout.sample_dims:
            return "there are no draws"
        if self.criterion is not None:
            return "they are about the mean loss; leave out criterion= to get them"
        if problem.draws_of == "loss":
            return (
                "each draw is one outcome; to get them, decide on the result of predict_proba or "
                "predict_outcomes, or pass draws_of='risk' if these are draws of parameters"
            )
        return ""


def assess(problem: Problem, rules: Rules) -> Fields:
    """Every field of a decision, with the kernel's working fields. They are lazy if the problem is."""
    _check_rules(problem, rules)
    layout, reject = problem.cases.layout, rules.reject
    layout.set_labels(CI_BOUND, BOUNDS)
    kernel = Assessment(
        losses=problem.losses,
        interval=rules.interval,
        criterion=rules.criterion,
        threshold=reject.threshold if reject else None,
        min_prob_best=reject.min_prob_best if reject else None,
        max_risk=reject.max_risk if reject else None,
        votes=not rules.why_no_votes(problem),
    )
    fields = problem.run(kernel, kernel.outputs(problem.cases))
    total, priority, slack = (fields.pop(name) for name in ("total", "priority", "slack"))
    fields["rejected"] = fields["reason"] > 0
    places = reject._capacity(math.prod(layout.shape(layout.total_dims))) if reject else None
    if places is not None:
        fields["rejected"] = _within_capacity(fields["reason"], priority, slack, places, problem)
        again = replace(problem, cases=after(problem.cases, fields["rejected"]))
        outputs = {"total": Output(layout.sample_dims, total=True)}
        total = with_choice(again, fields).run(functools.partial(_total, problem.losses), outputs)["total"]

    fields["best"] = _labels(fields["position"], problem.actions)
    choice = fields["position"].where(~fields["rejected"], -1)
    fields["choice"] = _labels(choice, [*problem.actions, REJECT])
    fields["reject_reason"] = _labels(fields.pop("reason"), list(REASONS))
    fields["too_close"] = fields["margin"] < 2 * fields["margin_mcse"]
    if "effective_draws" in fields:
        same = [dim for dim in layout.case_dims if dim not in problem.cases.arrays["log_weights"].dims]
        fields["effective_draws"] = fields["effective_draws"].isel(dict.fromkeys(same, 0), drop=True)
    fields |= _totals(problem, rules.interval, fields, total)
    return {name: field.rename(name) for name, field in fields.items()}


def with_choice(problem: Problem, fields: Fields) -> Problem:
    """The problem with the arrays that `chosen_losses` reads."""
    return problem.adding(position=fields["position"].variable, rejected=fields["rejected"].variable)


def _check_rules(problem: Problem, rules: Rules) -> None:
    reject = rules.reject
    if (reject or isinstance(rules.criterion, ChanceConstraint)) and REJECT in problem.actions:
        raise InputError(
            f"An action is called {REJECT!r}, which is also the choice of a case passed to a human. Rename the "
            "action, for example to 'decline'."
        )
    if reject is None:
        return
    if reject.threshold is not None and (
        not isinstance(problem.losses, MatrixLosses)
        or any(ACTION in problem.cases.arrays[name].dims for name in {"draws", "weight"} & {*problem.cases.arrays})
    ):
        raise InputError(
            "Reject's threshold needs a loss matrix, and class probabilities that are the same under every "
            "action. Use cost= or min_prob_best=."
        )
    if reject.min_prob_best is not None and (why := rules.why_no_votes(problem)):
        raise InputError(f"Reject's min_prob_best needs prob_best, which is NaN here, as is evpi: {why}.")


def _within_capacity(
    reason: xr.DataArray, priority: xr.DataArray, slack: xr.DataArray, places: int, problem: Problem
) -> xr.DataArray:
    dims = list(problem.cases.layout.total_dims)
    whole = [
        field if field.chunks is None else field.chunk(dict.fromkeys(dims, -1)) for field in (reason, priority, slack)
    ]
    rejected = xr.apply_ufunc(
        functools.partial(_fill_each, places=places, ndim=len(dims)),
        *whole,
        input_core_dims=[dims] * 3,
        output_core_dims=[dims],
        dask="parallelized",
        output_dtypes=[bool],
    ).transpose(*reason.dims)
    return rejected if reason.chunks is None else rejected.chunk(reason.chunksizes)


def _fill_each(reason: np.ndarray, priority: np.ndarray, slack: np.ndarray, *, places: int, ndim: int) -> np.ndarray:
    """Fill the capacity anew at each point of the sweeps, which come first."""
    rejected = np.empty(reason.shape, bool)
    for sweep in np.ndindex(reason.shape[: reason.ndim - ndim]):
        at = (*sweep, ...)
        rejected[at] = fill_capacity(reason[at], priority[at], slack[at], places)
    return rejected


def _total(losses: Losses, block: Block) -> dict[str, np.ndarray]:
    return {"total": chosen_losses(losses, 0, block)}


def _labels(positions: xr.DataArray, labels: list[Any]) -> xr.DataArray:
    look_up = functools.partial(_look_up, object_array(labels))
    if positions.chunks is None:
        return positions.copy(data=look_up(positions.to_numpy()))
    meta = np.empty((0,) * positions.ndim, object)
    return positions.copy(data=positions.data.map_blocks(look_up, meta=meta))


def _look_up(labels: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return labels[np.ravel(positions)].reshape(np.shape(positions))


def _totals(problem: Problem, interval: Interval, fields: Fields, total: xr.DataArray) -> Fields:
    """The fields that run across the cases."""
    layout, arrays = problem.cases.layout, problem.cases.arrays
    dims, rejected = layout.total_dims, fields["rejected"].variable
    n_cases = math.prod(layout.shape(dims))
    acted = n_cases - rejected.sum(dims)
    count = xr.full_like(acted, n_cases) if "cost" in arrays else acted.where(acted > 0)
    charged = fields["least_risk"].variable.where(~rejected, arrays.get("cost", 0.0))

    overall = copy.copy(layout)
    overall.case_dims = layout.kept_dims
    parts = {"overall": total.variable / count * (1 if problem.joint else np.nan)}
    if problem.joint and "log_weights" in arrays:
        parts["log_weights"] = arrays["log_weights"].isel(dict.fromkeys(dims, 0), missing_dims="ignore")
    outputs = {"overall_risk": Output(layout.sample_dims), "overall_interval": Output((CI_BOUND,))}
    totals = run(Job(functools.partial(_overall, interval), outputs, layout.n_draws), Cases(overall, parts))
    return {
        "overall_risk": totals["overall_risk"].transpose(*layout.sample_dims, ...),
        "overall_interval": totals["overall_interval"],
        "mean_risk": layout.label(charged.sum(dims, skipna=False) / count),
        "coverage": layout.label(acted / n_cases),
    }


def _overall(interval: Interval, block: Block) -> dict[str, np.ndarray]:
    values, weights = block.take("overall"), draw_weights(block)
    known = ~np.isnan(values[:, :1]) & bool(block.cases.layout.sample_dims)
    bounds = interval.of(np.where(known, values, 0), weights)
    return {"overall_risk": resample(values, weights), "overall_interval": np.where(known, bounds, np.nan)}
