"""Choosing a number: an estimate, an order, a price or a bid."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from bayes_decisions.decision.action_losses import VALUE, ActionLosses, FormulaLosses
from bayes_decisions.decision.assessing import assess
from bayes_decisions.decision.function_losses import FunctionLosses
from bayes_decisions.decision.optimum import Optimum, without_action
from bayes_decisions.decision.probing import fit_blocks
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.reading import Options, add_case_arrays, function_problem, one_of
from bayes_decisions.decision.reject import Reject
from bayes_decisions.decision.search.best_actions import EXAMPLES, HIGH, LOW, SearchRules, open_range, search
from bayes_decisions.decision.search.predictive import FEWEST_NODES
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_number, check_numeric
from bayes_decisions.inputs.draws import Source, read_source
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import ACTION, REPLICATE
from bayes_decisions.losses.criteria import Criterion
from bayes_decisions.losses.functions import Linex, LossFunction, Minkowski, Pinball
from bayes_decisions.stats.intervals import Interval


def optimize(
    draws: Any,
    loss: Any = None,
    *,
    utility: Any = None,
    bounds: Any = None,
    integer: bool = False,
    grid: int = 201,
    reject: Reject | None = None,
    criterion: Criterion | None = None,
    loss_args: Mapping[str, Any] | None = None,
    sweep_dims: str | Sequence[Hashable] = (),
    outcome_dims: str | Sequence[Hashable] = (),
    ci_prob: float = 0.89,
    ci_kind: Literal["eti", "hdi"] = "eti",
    var_name: str | Sequence[str] | None = None,
    group: str | None = None,
    sample_dims: str | Sequence[Hashable] | None = None,
    draws_of: Literal["risk", "loss"] | None = None,
    log_weights: Any = None,
) -> Optimum:
    """Choose, in each case, the number of least posterior expected loss.

    The choice is the action a that minimises the mean of ``L(outcome, a)`` over draws and replicates. Of actions
    that tie, it is the lowest. Every dim of the draws that has no other role is a case dim, and is kept.

    Parameters
    ----------
    draws : DataArray, Dataset, DataTree or InferenceData
        Outcomes or parameters, such as the result of `predict_outcomes`. Dask-backed draws give a lazy result.
    loss, utility
        Exactly one: `Minkowski`, `Pinball` or `Linex` (as `loss`), or a function ``f(outcome, action,
        **loss_args)``. It gets two DataArrays (a Dataset of outcomes where `var_name` is a list), and returns
        the loss of each outcome. `action` runs over the cases. To save calls, both may also have a dim
        ``action`` of trial values, and the outcomes may come pooled, or as plain arrays; a function that
        cannot take that is called without.
    bounds : (low, high), optional
        Numbers or arrays over cases; both ends are open to choice. A function needs finite ones. For a
        built-in loss either may be None.
    integer : bool
        Choose the best whole number.
    grid : int
        The number of even points between the bounds that are scanned before the best few are refined. A dip
        that is narrower than their spacing may be missed.
    reject : Reject, optional
        With ``cost`` or ``flagged``, and any capacity. A rejected case's choice is NaN.
    criterion, loss_args, sweep_dims, outcome_dims, ci_prob, ci_kind
        As in `decide`.
    var_name, group, sample_dims, draws_of, log_weights
        As in `decide`.

    Returns
    -------
    Optimum

    Warns
    -----
    DecisionWarning
        If an optimum sits on a bound, the trace has divergences, weights leave few effective draws, or no
        action meets a chance constraint.

    Examples
    --------
    A unit short costs 3 and a unit over costs 1, so the best order is the upper quartile of demand:

    >>> demand = xr.DataArray([[3, 5, 6, 8, 12], [20, 22, 25, 31, 40]], dims=["product", "draw"])
    >>> optimize(demand, Pinball(under=3, over=1)).choice.values.tolist()
    [8.0, 31.0]

    The same as a profit of one's own:

    >>> def profit(demand, order):
    ...     return 4 * np.minimum(demand, order) - order
    >>> best = optimize(demand, utility=profit, bounds=(0, 50), integer=True)
    >>> best.choice.values.tolist(), best.expected_utility.values.round(1).tolist()
    ([8.0, 31.0], [16.0, 72.2])
    """
    options = Options(
        actions=[0],
        reject=reject,
        loss_args=loss_args,
        sweep_dims=sweep_dims,
        outcome_dims=outcome_dims,
        var_name=var_name,
        group=group,
        sample_dims=sample_dims,
        draws_of=draws_of,
        log_weights=log_weights,
    )
    given, name = one_of(loss, utility)
    _check_options(given, name, integer, grid, reject)
    rules = SearchRules(Interval(ci_prob, ci_kind), reject, criterion, bool(integer), int(grid))
    source = read_source(draws, **options.where)
    if ACTION in source.values.dims:
        raise InputError(
            f"draws has a dim {ACTION!r}, so they hold for those actions only. Choose among them with decide, or "
            "pass the parameters' draws and compute the outcome of an action inside the loss."
        )
    if type(given) in (Minkowski, Pinball, Linex):
        problem = _built_in_problem(source, given, bounds, rules.integer, options)
    else:
        problem = _custom_problem(source, given, name, bounds, rules.integer, options)
    problem = add_case_arrays(problem, options)

    found = search(problem, rules)
    problem = problem.adding(**{VALUE: found["best"].variable})
    assessed = without_action(assess(problem, rules))
    layout = problem.cases.layout
    found["choice"] = found["best"].where(~assessed["rejected"].variable).rename("choice")
    found |= {key: layout.label(_over_cases(problem.cases.arrays[key], layout), name=key) for key in (LOW, HIGH)}
    return Optimum(problem, rules, assessed | found)


def _check_options(given: Any, name: str, integer: Any, grid: Any, reject: Reject | None) -> None:
    if not callable(given) or isinstance(given, type):
        raise InputError(
            f"{name} must be Minkowski(q), Pinball(under=, over=), Linex(a) or a function f(outcome, action); got "
            f"{given if isinstance(given, type | str) else type(given).__name__!r}. For a matrix, use decide."
        )
    if isinstance(given, LossFunction) and name == "utility":
        raise InputError(f"{given!r} is a loss, so as a utility it would seek the worst action. Pass it as loss=.")
    if not isinstance(integer, bool | np.bool_):
        raise InputError(f"integer must be True or False; got {integer!r}.")
    if not check_number(grid, "grid", 2).is_integer():
        raise InputError(f"grid must be a whole number of points; got {grid!r}.")
    for rule in ("threshold", "min_prob_best"):
        if getattr(reject, rule, None) is not None:
            raise InputError(f"Reject's {rule} is about finitely many choices. With optimize, use cost= or flagged=.")


def _built_in_problem(source: Source, loss: LossFunction, bounds: Any, integer: bool, options: Options) -> Problem:
    options.refuse(("loss_args", "outcome_dims"), f"{loss!r}, which scores one number; write the loss as a function")
    check_numeric(source.array, "draws")
    problem = function_problem(replace(source, values=source.array), loss, "loss", options)
    layout, names = problem.cases.layout, {key: loss._name_of(key) for key in loss._parameters}
    arrays = {name: layout.align(loss._parameters[key], name, sampled=True) for key, name in names.items()}
    problem = problem.adding(**arrays, **_read_bounds((None, None) if bounds is None else bounds, layout))
    _check_bounds(problem, integer, finite=False)
    fineness = 1 if _is_smooth(loss) else _fineness(problem)
    losses = FormulaLosses(name="loss", nodes=source.nodes, formula=type(loss), arrays=names, fineness=fineness)
    return replace(problem, losses=losses, given=loss)


def _custom_problem(source: Source, function: Any, name: str, bounds: Any, integer: bool, options: Options) -> Problem:
    if bounds is None:
        raise InputError(f"A {name} function needs bounds=(low, high), between which to search for the action.")
    problem = function_problem(source, function, name, options)
    layout, read = problem.cases.layout, problem.losses
    assert isinstance(read, FunctionLosses)
    ends = _read_bounds(bounds, layout)
    problem = problem.adding(**ends)
    _check_bounds(problem, integer, finite=True)
    example = ends[LOW] + (ends[HIGH] - ends[LOW]) * EXAMPLES[0]
    example = np.minimum(np.ceil(example), np.floor(ends[HIGH])) if integer else example
    parts = {part.name: getattr(read, part.name) for part in fields(read)}
    losses = ActionLosses(**parts)
    cases = fit_blocks(losses, problem.cases.adding(**{VALUE: _over_cases(example, layout)}))
    cases = cases.adding(**{VALUE: _over_cases(example, layout)})
    return replace(problem, cases=cases, losses=replace(losses, fineness=_fineness(problem)))


def _read_bounds(bounds: Any, layout: Layout) -> dict[str, xr.Variable]:
    if not (isinstance(bounds, tuple | list) or np.shape(bounds) == (2,)) or len(bounds) != 2:
        raise InputError(f"bounds must be a pair (low, high) of numbers or of arrays over cases; got {bounds!r}.")
    ends = {}
    for key, end, default in zip((LOW, HIGH), bounds, (-np.inf, np.inf), strict=True):
        name = f"The {key.replace('_', ' ')} in bounds"
        variable = layout.align(default if end is None else end, name)
        check_numeric(variable, name)
        ends[key] = variable.astype(float)
    return ends


def _check_bounds(problem: Problem, integer: bool, finite: bool) -> None:
    """Refuse bad bounds now if they are in memory. The kernel checks lazy ones."""
    layout, ends = problem.cases.layout, [problem.cases.arrays[key] for key in (LOW, HIGH)]
    if all(end.chunks is None for end in ends):
        low, high = (_over_cases(end, layout).to_numpy() for end in ends)
        open_range(low, high, integer, finite, layout)


def _over_cases(variable: xr.Variable, layout: Layout) -> xr.Variable:
    return variable.set_dims({dim: layout.sizes[dim] for dim in layout.case_dims})


def _is_smooth(loss: LossFunction) -> bool:
    return isinstance(loss, Linex) or (isinstance(loss, Minkowski) and bool(np.all(loss.q >= 2)))


def _fineness(problem: Problem) -> int:
    """Into how many parts to cut the gaps between continuous nodes, where few draws would leave a coarse risk."""
    layout = problem.cases.layout
    if problem.losses.nodes != "continuous" or layout.sizes[REPLICATE] < FEWEST_NODES:
        return 1
    if any(a.dtype.kind != "f" for a in problem.cases.arrays.values() if REPLICATE in a.dims):
        return 1
    return max(1, min(4096, 2**16 // layout.n_draws) // layout.sizes[REPLICATE])
