"""What a policy does in each case of a result, as arrays from which a kernel gets its loss in every draw."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.results import own_layout
from bayes_decisions.decision.action_losses import VALUE
from bayes_decisions.decision.blocks import Block
from bayes_decisions.decision.optimum import Optimum
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.result import Decision, Result
from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inputs.checks import check_finite, check_numeric, first_bad
from bayes_decisions.inputs.classes import state_positions
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import ACTION, REJECT
from bayes_decisions.inputs.truth import as_cases, match_cases

#: Arrays over all cases: the ``"position"`` of the action, and whether the case is ``"rejected"``.
#: For an `Optimum` also the action's value.
Plan = dict[str, xr.Variable]


def read_plan(result: Result, policy: Any, name: str) -> Plan:
    """A policy for the cases of a computed result: its own choice for None, else actions or another result."""
    fields, layout = result._fields, own_layout(result._problem)
    if policy is None:
        return {key: fields[key].variable for key in ("position", "rejected")}
    if isinstance(policy, xr.Dataset) and "choice" in policy:
        policy = policy["choice"]
    if isinstance(policy, Result):
        policy = policy.compute()
        action, rejected = _on_cases(policy.best, name, layout), _on_cases(policy.rejected, name, layout)
    else:
        action = _on_cases(policy, name, layout)
        refers = action.to_numpy().astype(object) == REJECT
        rejected = action.copy(data=np.asarray(refers & (REJECT not in result._problem.actions)))
    if isinstance(result, Optimum):
        return {**_numbers(result, action, rejected, name), "rejected": rejected.variable}
    assert isinstance(result, Decision)
    return {"position": _positions(result, action, rejected.to_numpy(), name), "rejected": rejected.variable}


def with_reject_cost(result: Result, reject_cost: Any, charged: xr.Variable, name: str) -> Problem:
    """The result's problem, with a cost for the cases in `charged`."""
    problem, layout = result._problem, own_layout(result._problem)
    if reject_cost is not None:
        cost = _on_cases(reject_cost, "reject_cost", layout)
        check_numeric(cost, "reject_cost")
        check_finite(cost, "reject_cost")
        return problem.adding(cost=cost.variable)
    if "cost" not in problem.cases.arrays and charged.any():
        place = first_bad(layout.label(charged), charged.to_numpy())[1]
        raise InputError(
            f"{name} rejects the case{place}, and rejecting has no cost here. Give reject_cost=, the loss of passing "
            "a case to a human."
        )
    return problem


def named(plan: Plan, prefix: str) -> Plan:
    """A plan's arrays under names of their own, so that a problem can hold several plans."""
    return {f"{prefix}: {key}": array for key, array in plan.items()}


def following(block: Block, prefix: str) -> Block:
    """A block in which the plan that was `named` so is in force."""
    start = f"{prefix}: "
    arrays = {key.removeprefix(start): array for key, array in block.cases.arrays.items() if key.startswith(start)}
    return replace(block, cases=block.cases.adding(**arrays))


def _on_cases(values: Any, name: str, layout: Layout) -> xr.DataArray:
    """Values matched by label, and repeated along the case and sweep dims that they lack."""
    values = pd.Series(values) if isinstance(values, dict) else values
    matched = match_cases(as_cases(values, name, layout), name, layout)
    return layout.label(matched.variable.set_dims({dim: layout.sizes[dim] for dim in layout.case_dims}))


def _numbers(optimum: Optimum, action: xr.DataArray, rejected: xr.DataArray, name: str) -> Plan:
    values = np.where(rejected, optimum.best, action.to_numpy().astype(object))
    numbers = action.copy(data=np.reshape(pd.to_numeric(values.ravel(), errors="coerce"), values.shape))
    if (bad := ~np.isfinite(numbers.to_numpy())).any():
        label, place = first_bad(action, bad)
        raise InputError(f"{name} takes the action {label!r}{place}, but an Optimum's actions are finite numbers.")
    return {VALUE: optimum._problem_at(numbers).cases.arrays[VALUE], "position": optimum._fields["position"].variable}


def _positions(decision: Decision, action: xr.DataArray, rejected: np.ndarray, name: str) -> xr.Variable:
    actions = decision.actions
    positions = state_positions(action.to_numpy(), {label: i for i, label in enumerate(actions)})
    if (bad := (positions < 0) & ~rejected).any():
        label, place = first_bad(action, bad)
        raise InputError(
            f"{name} takes the action {label!r}{place}, but the decision's actions are {listing(actions)}."
            f"{suggestion(label, actions)}"
        )
    variable = xr.Variable(action.dims, np.where(rejected, decision._fields["position"], positions))
    if (bad := decision.risk.variable.isel({ACTION: variable}).isnull().to_numpy()).any():
        label, place = first_bad(action, bad)
        raise InputError(
            f"{name} takes the action {label!r}{place}, which allowed= forbids, so its loss is not known. Allow it, "
            "or give another action there."
        )
    return variable
