"""Reading a result, for the analyses that build on one."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.decision.blocks import Cases, Job, Kernel, Output
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.result import Decision, Result
from bayes_decisions.decision.running import compute, run
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.layout import Layout


def read_result(result: Any, function: str) -> Result:
    """A `Decision` or an `Optimum`, in memory."""
    if not isinstance(result, Result):
        raise InputError(f"{function} needs the result of decide or optimize; got {type(result).__name__}.")
    return result.compute()


def read_decision(decision: Any, function: str) -> Decision:
    """A `Decision`, in memory."""
    if isinstance(decision, Decision):
        return decision.compute()
    if isinstance(decision, Result):
        raise InputError(
            f"{function} needs a finite list of actions, and an Optimum has none. Call decide with the same loss "
            "and a grid of values as actions=."
        )
    raise InputError(f"{function} needs the result of decide; got {type(decision).__name__}.")


def check_free_names(layout: Layout, names: tuple[str, ...], function: str) -> None:
    """Refuse a case dim that has the name of something in the answer."""
    for dim in layout.case_dims:
        if dim in names:
            raise InputError(f"The decision has a dim {dim!r}, a name that the result of {function} needs. Rename it.")


def own_layout(problem: Problem) -> Layout:
    """A copy of the layout, which may learn dims and labels without changing the result that it came from."""
    layout = copy.copy(problem.cases.layout)
    layout.sizes = dict(layout.sizes)
    return layout


def with_dim(problem: Problem, dim: Hashable, size: int) -> Problem:
    """The problem with one more dim, for a kernel's outputs."""
    layout = own_layout(problem)
    layout.sizes[dim] = size
    return replace(problem, cases=replace(problem.cases, layout=layout))


def in_memory(fields: Mapping[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """A kernel's outputs, for which lazy draws are read once."""
    lazy = any(field.chunks is not None for field in fields.values())
    return compute(fields, progressbar=True) if lazy else dict(fields)


def run_on_totals(
    problem: Problem, kernel: Kernel, outputs: Mapping[str, Output], total: xr.DataArray
) -> dict[str, xr.DataArray]:
    """Run a kernel on each draw's total over the cases, which it finds in the array ``"total"``.

    Weights that vary by case give no joint posterior, and then the total is NaN.
    """
    layout, arrays = own_layout(problem), problem.cases.arrays
    first = dict.fromkeys(layout.total_dims, 0)
    layout.case_dims = layout.kept_dims
    parts = {"total": total.variable * (1 if problem.joint else np.nan)}
    if problem.joint and "log_weights" in arrays:
        parts["log_weights"] = arrays["log_weights"].isel(first, missing_dims="ignore")
    return in_memory(run(Job(kernel, outputs, layout.n_draws), Cases(layout, parts)))


def as_dataset(fields: Mapping[str, xr.DataArray], attrs: Mapping[str, Any]) -> xr.Dataset:
    """Fields as one Dataset. A spare coordinate of the draws gives way to a field of its name."""
    kept = {name: field.drop_vars(list(fields), errors="ignore") for name, field in fields.items()}
    return xr.Dataset(kept, attrs=dict(attrs))
