"""Shared budgets: the best action for every case, when the cases compete for something."""

import functools
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from bayes_decisions.analysis.results import as_dataset, check_free_names, in_memory, own_layout, read_decision
from bayes_decisions.analysis.sensitivity.integer_program import Program
from bayes_decisions.decision.assessing import _total, _totals, with_choice
from bayes_decisions.decision.blocks import Output
from bayes_decisions.decision.result import Decision
from bayes_decisions.errors import InputError, listing, plain, suggestion, warn
from bayes_decisions.inputs.checks import check_finite, check_number, check_numeric, first_bad
from bayes_decisions.inputs.labels import object_array
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import ACTION, REJECT
from bayes_decisions.losses.criteria import ChanceConstraint

LIMIT = "limit"
_NAMES = (LIMIT, "choice", "changed", "risk", "used", "bound")
_MOST_NAMED = 8


@dataclass(frozen=True)
class _Limit:
    """What each case's options `use`, and the `bound` on the total: a ceiling, or a floor if `sign` is -1."""

    name: str
    use: xr.Variable
    bound: xr.Variable
    sign: int = 1


def allocate(
    decision: Decision,
    *,
    max_count: Mapping[Any, Any] | None = None,
    min_count: Mapping[Any, Any] | None = None,
    spending: Any = None,
    budget: Any = None,
    time_limit: float = 60,
) -> xr.Dataset:
    """Choose an action for every case, with the least total risk that shared limits allow.

    The integer program is solved exactly, by SciPy's HiGHS, anew at each point of a sweep. A case keeps the decision's
    choice unless a limit needs it to move; which of several equally good plans is returned is not specified.

    Forbidden actions, and those that fail a chance constraint, stay closed. With a reject cost, ``"reject"`` is one
    more action, within the decision's capacity. A case rejected by another rule stays rejected.

    Parameters
    ----------
    decision : Decision
    max_count, min_count : mapping, optional
        ``{action: count}``: in how many cases it may, or must, be chosen. A tuple of actions shares one count.
    spending : mapping, DataFrame or DataArray, optional
        What each action takes from the budget: ``{action: amount}``, where an amount may vary by case and an action
        left out takes nothing; or an array of cases by actions. It is no part of the loss.
    budget : float or mapping, optional
        The most that may be spent. For several resources, ``{name: budget}`` beside ``spending={name: ...}``.
        Counts and budgets may be DataArrays along the decision's sweep dims.
    time_limit : float
        Seconds of search at each point of a sweep. After that, the best plan so far comes with a warning of how far
        off it may be, and having none is an error.

    Returns
    -------
    Dataset
        For each case the ``choice``, whether it ``changed`` from the decision's, and its ``risk``. ``mean_risk``,
        ``overall_interval`` and ``overall_risk`` as in `Decision`; their sums over the cases, ``total_risk`` and
        ``total_interval``; and ``extra_risk``, what the limits add to that total. What is ``used`` of each ``limit``,
        and its ``bound``. Risks are losses, also for a utility.

    Raises
    ------
    InputError
        If no plan meets the limits. It names those that conflict.

    Examples
    --------
    >>> import bayes_decisions as bd
    >>> p_ill = xr.DataArray([[0.3, 0.5, 0.3], [0.3, 0.7, 0.5]], dims=["draw", "patient"])
    >>> loss = {"well": {"wait": 0, "treat": 1}, "ill": {"wait": 20, "treat": 0}}
    >>> d = bd.decide(p_ill, loss, states=["well", "ill"])
    >>> allocate(d, max_count={"treat": 1}).choice.values.tolist()
    ['wait', 'treat', 'wait']
    >>> allocate(d, spending={"treat": [40, 90, 60]}, budget=100).choice.values.tolist()
    ['treat', 'wait', 'treat']
    """
    decision = read_decision(decision, "allocate")
    layout = own_layout(decision._problem)
    check_free_names(layout, _NAMES, "allocate")
    if not isinstance(decision.criterion, ChanceConstraint | None):
        raise InputError(
            f"allocate adds up the cases' risks, but scores by {decision.criterion!r} do not add up to the total's. "
            "Decide without criterion=, and see the plan's tail with simulate_loss."
        )
    options = decision.actions + [REJECT] * (REJECT not in decision.actions)
    limits = [
        *_counts(max_count, "max_count", 1, options, layout),
        *_counts(min_count, "min_count", -1, options, layout),
    ]
    limits += _budgets(spending, budget, options, layout)
    if not limits:
        raise InputError("allocate has no limit. Give max_count=, min_count=, or spending= with budget=.")
    limits += _capacity(decision, options, layout)

    loss, start = _losses(decision, len(options))
    plan, used = _solve(loss, start, limits, layout, check_number(time_limit, "time_limit", 0))
    fields = _assess(decision, plan, loss, start)
    fields["choice"] = layout.label(object_array(options)[plan.to_numpy().ravel()].reshape(plan.shape), plan.dims)
    bounds = [_spread(limit.bound, layout, layout.kept_dims) for limit in limits]
    dims = (LIMIT, *layout.kept_dims)
    fields |= {"used": layout.label(used, dims), "bound": layout.label(np.array(bounds, dtype=float), dims)}
    attrs = {**decision._rules.interval.attrs, "draws_of": decision.draws_of}
    answer = as_dataset({"choice": fields["choice"]} | fields, attrs)
    return answer.assign_coords({LIMIT: object_array([limit.name for limit in limits])})


def _counts(counts: Any, name: str, sign: int, options: list[Any], layout: Layout) -> list[_Limit]:
    if not isinstance(counts, Mapping | pd.Series | None):
        raise InputError(f"{name} must map actions to counts, such as {{{options[0]!r}: 50}}; got {counts!r}.")
    limits = []
    for key, count in () if counts is None else counts.items():
        use = np.zeros(len(options))
        use[
            [
                _position(action, options, name)
                for action in (key if isinstance(key, tuple) and key not in options else [key])
            ]
        ] = 1
        label = f"{name}[{plain(key)!r}]"
        bound = _read_bound(count, label, layout)
        if ((bound % 1 != 0) | (bound < 0)).any():
            raise InputError(f"{label} must be a whole number of cases, 0 or more; got {count!r}.")
        limits.append(_Limit(label, xr.Variable(ACTION, use), bound, sign))
    return limits


def _budgets(spending: Any, budget: Any, options: list[Any], layout: Layout) -> list[_Limit]:
    if (spending is None) != (budget is None):
        raise InputError("spending= and budget= go together: what each action takes, and the most that may be taken.")
    if budget is None:
        return []
    if not isinstance(budget, Mapping):
        return [
            _Limit(
                "budget", _read_spending(spending, "spending", options, layout), _read_bound(budget, "budget", layout)
            )
        ]
    if not isinstance(spending, Mapping) or set(spending) != set(budget):
        raise InputError(
            f"budget has the resources {listing(budget)}, so spending must map each of those to its amounts."
        )
    return [
        _Limit(
            f"budget[{key!r}]",
            _read_spending(spending[key], f"spending[{key!r}]", options, layout),
            _read_bound(budget[key], f"budget[{key!r}]", layout),
        )
        for key in budget
    ]


def _capacity(decision: Decision, options: list[Any], layout: Layout) -> list[_Limit]:
    """The experts' capacity, which cases that no action can serve do not count against."""
    places = decision.reject._capacity(math.prod(layout.shape(layout.total_dims))) if decision.reject else None
    if places is None:
        return []
    counted = decision.reject_reason.variable != "infeasible"
    use = counted * xr.Variable(ACTION, np.arange(len(options)) == len(options) - 1).astype(float)
    return [_Limit("Reject's capacity", use, xr.Variable((), places))]


def _position(action: Any, options: list[Any], name: str) -> int:
    if action not in options:
        raise InputError(
            f"{name} names {plain(action)!r}, which is not one of {listing(options)}.{suggestion(action, options)}"
        )
    return options.index(action)


def _read_numbers(values: Any, name: str, layout: Layout) -> xr.Variable:
    variable = layout.align(pd.Series(values) if isinstance(values, dict) else values, name).compute()
    check_numeric(variable, name)
    check_finite(layout.label(variable), name)
    return variable.astype(float)


def _read_bound(bound: Any, name: str, layout: Layout) -> xr.Variable:
    if not isinstance(bound, xr.DataArray):
        return xr.Variable((), check_number(bound, name))
    if spare := [dim for dim in bound.dims if dim not in layout.kept_dims]:
        raise InputError(f"{name} varies along {listing(spare)}, but may vary only along the decision's sweep dims.")
    return _read_numbers(bound, name, layout)


def _read_spending(spending: Any, name: str, options: list[Any], layout: Layout) -> xr.Variable:
    """What each option takes, in each case where that varies."""
    if isinstance(spending, np.ndarray) and spending.ndim > 1:
        actions = options[: layout.sizes[ACTION]]
        if spending.shape != (shape := (*layout.shape(layout.total_dims), len(actions))):
            raise InputError(f"{name} has the shape {spending.shape}, but the cases by actions have {shape}.")
        spending = {action: spending[..., i] for i, action in enumerate(actions)}
    if isinstance(spending, xr.DataArray) and ACTION in spending.indexes:
        spending = {action: spending.isel({ACTION: i}, drop=True) for i, action in enumerate(spending.indexes[ACTION])}
    if not isinstance(spending, Mapping | pd.Series | pd.DataFrame):
        raise InputError(
            f"{name} must say which action takes what: a mapping such as {{{options[0]!r}: 200}}, a DataFrame with a "
            f"column an action, or a DataArray with labels along {ACTION!r}."
        )
    amounts = [xr.Variable((), 0.0)] * len(options)
    for action, amount in spending.items():
        amounts[_position(action, options, name)] = _read_numbers(amount, f"{name}[{plain(action)!r}]", layout)
    sizes = {dim: size for amount in amounts for dim, size in amount.sizes.items()}
    return xr.Variable.concat([amount.set_dims(sizes) for amount in amounts], ACTION)


def _losses(decision: Decision, count: int) -> tuple[xr.Variable, xr.Variable]:
    """Each option's risk, infinite where it is closed, and the decision's own option."""
    fields, cost = decision._fields, decision._problem.cases.arrays.get("cost")
    rejected, actions = fields["rejected"].to_numpy(), len(decision.actions)
    held = rejected & (fields["reject_reason"].to_numpy() != "cost")
    risk = fields["risk" if decision.criterion is None else "score"]
    loss = np.full((*rejected.shape, count), np.inf)
    loss[..., :actions] = np.where(held[..., None], np.inf, risk.fillna(np.inf))
    if cost is not None:
        loss[..., -1] = cost.set_dims(dict(fields["rejected"].sizes)).to_numpy()
    elif count > actions:
        loss[..., -1] = np.where(held, 0, np.inf)
    return xr.Variable(risk.dims, loss), fields["position"].variable.where(~fields["rejected"].variable, actions)


def _spread(variable: xr.Variable, layout: Layout, dims: tuple[Any, ...]) -> np.ndarray:
    """A read-only view along all of `dims`, and then along the options if it has them."""
    sizes = {dim: layout.sizes[dim] for dim in dims} | {
        dim: variable.sizes[dim] for dim in {ACTION} & set(variable.dims)
    }
    return variable.set_dims(sizes).to_numpy()


def _solve(
    loss: xr.Variable, start: xr.Variable, limits: list[_Limit], layout: Layout, time_limit: float
) -> tuple[xr.Variable, np.ndarray]:
    """Each case's option, and what is used (limit, sweep dims)."""
    dims, sweeps, count = (*layout.kept_dims, *layout.total_dims), layout.shape(layout.kept_dims), loss.sizes[ACTION]
    losses, starts = _spread(loss, layout, dims), _spread(start, layout, dims)
    signs = np.array([limit.sign for limit in limits])
    plan, used = np.empty(starts.shape, np.intp), np.empty((len(limits), *sweeps))
    for at in np.ndindex(sweeps):
        deadline = time.monotonic() + time_limit
        use = _sparse([_spread(limit.use, layout, dims)[at].reshape(-1, count) for limit in limits], limits)
        bound = signs * [_spread(limit.bound, layout, layout.kept_dims)[at] for limit in limits]
        program = Program(losses[at].reshape(-1, count), use, bound, np.ravel(starts[at]), deadline)
        found, gap = program.solve()
        if found is None:
            raise _infeasible(program, limits, _place(layout, at))
        if gap > 0:
            warn(
                f"allocate ran out of time{_place(layout, at)}. The plan meets the limits, but its total risk may be "
                f"up to {gap:.3g} above the least. Raise time_limit= to close that gap."
            )
        plan[at], used[:, *at] = found.reshape(plan[at].shape), signs * program.used(found) + 0.0
    return xr.Variable(dims, plan).transpose(*layout.case_dims), used


def _sparse(uses: list[np.ndarray], limits: list[_Limit]) -> scipy.sparse.csc_array:
    """The `uses` (case, option) as rows of ceilings. Only the options that a limit concerns are read."""
    cases, count = uses[0].shape
    amounts, columns = [], []
    for use, limit in zip(uses, limits, strict=True):
        options = np.flatnonzero(limit.use.any([dim for dim in limit.use.dims if dim != ACTION]))
        amounts.append(limit.sign * use[:, options].ravel())
        columns.append((count * np.arange(cases)[:, None] + options).ravel())
    starts = np.cumsum([0, *map(len, columns)])
    rows = scipy.sparse.csr_array(
        (np.concatenate(amounts), np.concatenate(columns), starts), (len(uses), cases * count)
    )
    return rows.tocsc()


def _place(layout: Layout, at: tuple[int, ...]) -> str:
    here = np.zeros(layout.shape(layout.kept_dims), bool)
    here[at] = True
    return first_bad(layout.label(here, layout.kept_dims), here)[1]


def _infeasible(program: Program, limits: list[_Limit], place: str) -> InputError:
    conflict = program.conflict()
    named = [f"{limits[i].name} = {limits[i].sign * program.limit[i] + 0:,.12g}" for i in conflict]
    if len(conflict) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"{len(conflict) - _MOST_NAMED:,} more"]
    if len(conflict) > 1:
        return InputError(
            f"The limits {' and '.join(named)} are infeasible together{place}: no plan meets them all. Relax one."
        )
    sign = limits[conflict[0]].sign
    return InputError(
        f"The limit {named[0]} is infeasible{place}: the {'least' if sign > 0 else 'most'} that any plan reaches "
        f"is {sign * program.least_use(conflict[0]) + 0:,.12g}. Relax it, or allow other actions."
    )


def _assess(decision: Decision, plan: xr.Variable, loss: xr.Variable, start: xr.Variable) -> dict[str, xr.DataArray]:
    """The plan's risks, from the draws."""
    problem, layout = decision._problem, decision._problem.cases.layout
    rejected, risk = plan == len(decision.actions), loss.isel({ACTION: plan})
    charged = ~rejected | ("cost" in problem.cases.arrays)
    parts = {
        "position": plan.where(~rejected, decision._fields["position"].variable),
        "rejected": rejected,
        "least_risk": risk,
    }
    fields = {name: layout.label(part) for name, part in parts.items()}
    outputs = {"total": Output(layout.sample_dims, total=True)}
    total = in_memory(with_choice(problem, fields).run(functools.partial(_total, problem.losses), outputs))["total"]
    overall = in_memory(_totals(problem, decision._rules.interval, fields, total))
    return {
        "changed": layout.label(plan != start),
        "risk": layout.label(risk.where(charged)),
        "total_risk": layout.label(risk.sum(layout.total_dims)),
        "total_interval": overall["overall_interval"] * layout.label(charged.sum(layout.total_dims)),
        "extra_risk": layout.label((risk - loss.isel({ACTION: start})).sum(layout.total_dims)),
        **overall,
    }
