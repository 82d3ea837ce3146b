"""Reasons to doubt a result, in the words of its warnings."""

from collections.abc import Mapping

import numpy as np
import scipy.special
import xarray as xr

from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.reject import REASONS
from bayes_decisions.inputs.checks import SUM_TOLERANCE, first_bad
from bayes_decisions.inputs.names import ACTION, MODEL, STACKED, STATE, TEST
from bayes_decisions.inputs.states import may_count_from_one
from bayes_decisions.losses.matrix import MatrixLosses

#: How often sound chains may raise a false alarm in one call, over all of its cases.
_FALSE_ALARMS = 1e-4
#: Fewer effective draws than this leave an 89% interval's ends to a handful of them.
FEW_DRAWS = 100

Fields = Mapping[str, xr.DataArray]


def trace_doubts(divergences: int) -> list[str]:
    """What is known before any draw is read."""
    if not divergences:
        return []
    return [
        f"The trace has {divergences:,} divergent transitions, so its draws may miss part of the "
        "posterior. Remove the divergences (a higher target_accept, or another parametrisation) before acting."
    ]


def field_doubts(problem: Problem, fields: Fields) -> list[str]:
    """What shows in the computed fields."""
    checks = (
        _chains_disagree,
        _same_shares,
        _codes_from_one,
        _hidden_states,
        _few_draws,
        _infeasible,
        _idle_cost,
        _on_a_bound,
        _models_as_cases,
        _rough_tests,
    )
    return [message for check in checks if (message := check(problem, fields))]


def count_cases(where: xr.DataArray) -> str:
    """``"3 of 20 cases (first at obs='a')"``."""
    found = int(where.sum())
    place = first_bad(where, where.to_numpy())[1]
    return f"{found:,} of {where.size:,} cases (first{place})" if where.size > 1 else "this case"


def _chains_disagree(problem: Problem, fields: Fields) -> str:
    layout, gap = problem.layout, fields["chain_gap"]
    # The gap's standard error is itself estimated, hence Student's t.
    freedom = max(1, min(40, (layout.n_draws - layout.n_chains) // 2))
    limit = -scipy.special.stdtrit(freedom, _FALSE_ALARMS / (gap.size * layout.n_chains))
    if not (apart := gap > limit).any():
        return ""
    return (
        f"The chains disagree on the choice, beyond Monte Carlo error, in {count_cases(apart)}. They have not "
        "converged to one posterior: check R-hat, and sample again before acting."
    )


def _same_shares(problem: Problem, fields: Fields) -> str:
    """Pearson's test that the drawn labels have one distribution in all cases, where it has the power to tell."""
    layout, losses = problem.layout, problem.losses
    if _form(problem) != "labels" or losses.replicates.kind or problem.log_weights or layout.n_draws < 50:
        return ""
    if not losses.shares_outcomes:
        return ""
    shares = fields["shares"].isel(dict.fromkeys(layout.sweep_dims, 0)).to_numpy().reshape(-1, layout.sizes[STATE])
    shares = shares[:, shares.any(axis=0)]
    freedom = (shares.shape[0] - 1) * (shares.shape[1] - 1)
    pooled = shares.mean(axis=0)
    statistic = layout.n_draws * np.sum((shares - pooled) ** 2 / pooled)
    others = (1 - pooled.max()) * layout.n_draws * len(shares)
    if others < 100 or not freedom or statistic > max(scipy.special.chdtri(freedom, 0.005), 1.5 * freedom):
        return ""
    return (
        "The drawn labels have the same shares in every case, so they look like draws of p(y), not of p(y | x). "
        "sample_posterior_predictive gives that for a generative model. Use predict_proba, which conditions on x."
    )


def _codes_from_one(problem: Problem, fields: Fields) -> str:
    """Stan and R count classes from 1. Read from 0, their codes pass unless the last class is drawn."""
    if not (isinstance(problem.losses, MatrixLosses) and problem.losses.classes.from_zero):
        return ""
    if fields["shares"].isel({STATE: 0}).any():
        return ""
    return may_count_from_one(problem.layout.coords.indexes[STATE].tolist())


def _hidden_states(problem: Problem, fields: Fields) -> str:
    """Probabilities of one event that sum to 1 along a case dim are most likely those of more states."""
    layout = problem.layout
    if _form(problem) != "event" or not (layout.sample_dims or len(layout.total_dims) > 1):
        return ""
    event = fields["shares"].isel({STATE: 1})
    for dim in layout.total_dims:
        if layout.sizes[dim] > 2 and (abs(event.sum([dim]) - 1) <= SUM_TOLERANCE).all():
            return (
                f"The probabilities sum to 1 along {dim!r}, as those of {layout.sizes[dim]} states would, but were "
                "read as that many cases of one event, since states= has two. If they are states, list them all."
            )
    return ""


def _form(problem: Problem) -> str:
    return problem.losses.classes.form if isinstance(problem.losses, MatrixLosses) else ""


def _few_draws(problem: Problem, fields: Fields) -> str:
    if "effective_draws" not in fields:
        return ""
    effective, draws = fields["effective_draws"], problem.layout.n_draws
    if not (few := effective < min(FEW_DRAWS, draws / 2)).any():
        return ""
    where = f" in {count_cases(few)}" if effective.size > 1 else ""
    return (
        f"log_weights leaves few effective draws{where}: as few as {float(effective.min()):.1f} of {draws:,}. "
        "Risks and intervals there are unreliable; take more draws, or refit with those data."
    )


def _infeasible(problem: Problem, fields: Fields) -> str:
    if "prob_exceed" not in fields or not (none := fields["reject_reason"] == REASONS[1]).any():
        return ""
    return (
        f"No action meets the chance constraint in {count_cases(none)}. Such a case is rejected as "
        "'infeasible', and its best is the action that comes nearest."
    )


def _idle_cost(problem: Problem, fields: Fields) -> str:
    if "dominated" not in fields or not fields["dominated"].all():
        return ""
    return (
        "Reject's cost can never fire: some action's loss is no higher, whatever happens. cost= is the whole loss of a "
        "rejected case. For what an expert charges on top of acting best, as beside profits, use Reject(fee=...)."
    )


def _models_as_cases(problem: Problem, fields: Fields) -> str:
    layout = problem.layout
    if MODEL not in layout.total_dims or MODEL not in layout.coords or STACKED not in layout.coords[MODEL].attrs:
        return ""
    return (
        "The stacked models count as more cases, so totals and capacities run across them. Pass sweep_dims='model' "
        "to compare the models, or give stack_models weights to mix them."
    )


def _on_a_bound(problem: Problem, fields: Fields) -> str:
    if "at_bound" not in fields or not fields["at_bound"].any():
        return ""
    return (
        f"The optimum sits on a bound in {count_cases(fields['at_bound'])}, so a better action may lie beyond it. "
        "Widen bounds=, unless that bound is a real limit; at_bound marks the cases."
    )


def _rough_tests(problem: Problem, fields: Fields) -> str:
    """A test's value that is not known to 2%, where that could change the choice."""
    if "test_value" not in fields:
        return ""
    error, count = fields["test_value_error"], fields["test_value"].sizes[TEST]
    behind = fields["risk"].isel({ACTION: slice(-count, None)}).variable - fields["least_risk"].variable
    behind = xr.Variable([TEST if dim == ACTION else dim for dim in behind.dims], behind.data)
    rough = (error > 0.02 * fields["test_value"]) & (error > np.fmax(behind, fields["margin"].variable))
    if not rough.any():
        return ""
    return (
        f"A test's value is too rough to settle the choice in {count_cases(rough.any(TEST))}; see test_value_error. "
        "Predict again with more test_nodes=."
    )
