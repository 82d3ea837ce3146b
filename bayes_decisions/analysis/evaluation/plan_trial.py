"""The losses of whole plans under what turned out true, for `evaluate`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.compute.layout import Layout
from bayes_decisions.decision.optimize_plan import plan_function, plan_reading
from bayes_decisions.decision.options import Options
from bayes_decisions.decision.plan import Plan, read_plans
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.result import has_draws, problem_of
from bayes_decisions.errors import InputError, about, warn
from bayes_decisions.inputs.alignment import Aligner, lay_out
from bayes_decisions.inputs.draws import Source
from bayes_decisions.inputs.items import read_by_item
from bayes_decisions.inputs.labels import as_array, from_pandas
from bayes_decisions.inputs.names import ACTION, OBS
from bayes_decisions.losses.function.choose_form import check_unchanged
from bayes_decisions.losses.function.plan_losses import plan_losses


def plan_trial(
    policies: Mapping[str, Any], truth: Any, given: Any, name: str, options: Options
) -> tuple[Layout, np.ndarray, np.ndarray]:
    """The cases, and each policy's real and expected losses (policy, sweep, case, draw). Some policy is a `Plan`.

    The truth's dims beside the items are the cases, such as the weeks in each of which the plan was followed.
    """
    options.refuse(("states", "actions"), "a Plan")
    plans = [policy for policy in policies.values() if isinstance(policy, Plan)]
    sweeps = dict.fromkeys([*options.sweep_dims, *(dim for plan in plans for dim in plan.sweep_dims)])
    options = replace(options, sweep_dims=tuple(sweeps))
    for own in (problem_of(plan, "evaluate") for plan in plans if has_draws(plan)):
        if own.given and own.given.function and own.given.loss is given:
            check_unchanged(own.given.function, own.losses, own.layout)  # type: ignore[arg-type]
    source = Source(_read_truth(truth, plans[0], options), "truth", ())
    problem = _problem(source, policies, plans[0], given, name, options)
    layout = problem.layout
    shape = (len(policies), layout.count(layout.kept_dims), layout.n_cases, -1)
    spent = problem.loss_draws().transpose(ACTION, *layout.kept_dims, *layout.total_dims, ...)
    aligner, order = Aligner(layout), {dim: layout.sizes[dim] for dim in (*layout.kept_dims, *layout.total_dims)}
    hoped = [aligner.align(_expected(key, policy, given, name, options), key) for key, policy in policies.items()]
    return layout, spent.to_numpy().reshape(shape), np.reshape([risk.set_dims(order).data for risk in hoped], shape)


@about("truth")
def _read_truth(truth: Any, plan: Plan, options: Options) -> xr.DataArray | xr.Dataset:
    """The truth in the plan's order. A table or a plain array may have a row for each case."""
    aligner, over = Aligner(lay_out(plan.choice, (), plan.over, options.sweep_dims, "the plan")), plan.over
    if isinstance(truth, xr.Dataset | xr.DataTree):
        return xr.Dataset({key: _read_truth(values, plan, options) for key, values in truth.data_vars.items()})
    if isinstance(truth, pd.DataFrame) and len(over) == 1:
        truth = from_pandas(truth, "truth", str(plan.case_dims[0]) if plan.case_dims else OBS, over[0])
    elif isinstance(truth, list | np.ndarray) and as_array(truth, "truth").ndim > len(plan.case_dims + over):
        truth = xr.DataArray(truth, dims=(OBS, *plan.case_dims, *over))
    if isinstance(truth, xr.DataArray):
        values = aligner.align(truth, "truth", own=None)
    else:
        values = read_by_item(truth, "truth", aligner, over)
    return aligner.layout.label(values)


def _problem(
    source: Source, policies: Mapping[str, Any], like: Plan, given: Any, name: str, options: Options
) -> Problem:
    """The problem whose actions are the policies, on the items of `like`."""
    over = {dim: None if dim in source.values.dims else like.choice.get_index(dim) for dim in like.over}
    reading, dims = plan_reading(source, over, options)
    plans = read_plans(policies, reading.aligner, dims)
    function = plan_function(reading, given, name, dims)
    losses = plan_losses(function, plans.isel({ACTION: [0, -1]}), reading.aligner, reading.replicates)
    return reading.problem(losses, given, function).at(plans)


def _expected(key: str, policy: Any, given: Any, name: str, options: Options) -> xr.DataArray:
    """The mean of this loss under a plan's own draws, or its own risk where those are draws of parameters."""
    if not isinstance(policy, Plan) or not has_draws(policy):
        return xr.DataArray(np.nan)
    own = problem_of(policy, "evaluate")
    assert own.given is not None
    if own.given.loss is not given and policy.sample_dims and own.draws_of == "risk" and not own.given.source.nodes:
        return policy.risk
    weights = own.log_weights and own.layout.label(own.log_weights.variable)
    try:
        options = replace(options, log_weights=weights, sweep_dims=policy.sweep_dims)
        problem = _problem(replace(own.given.source, name="its draws"), {key: policy}, policy, given, name, options)
        losses, shares = problem.loss_draws(resampled=False).squeeze(ACTION, drop=True), problem.weights()
    except InputError as error:
        warn(f"expected is NaN for {key}, since this {name} does not fit its draws: {error}")
        return xr.DataArray(np.nan)
    return (losses * (1 / problem.layout.n_draws if shares is None else shares)).sum(problem.layout.sample_dims)
