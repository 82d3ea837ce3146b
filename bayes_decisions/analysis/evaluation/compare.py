"""What do we gain, and what may really happen? Both are asked before any truth is known."""

import functools
import math
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.analysis.evaluation.simulate_loss import Simulation
from bayes_decisions.analysis.plans import following, named, read_plan, with_reject_cost
from bayes_decisions.analysis.results import (
    as_dataset,
    check_free_names,
    in_memory,
    read_result,
    run_on_totals,
    with_dim,
)
from bayes_decisions.decision.blocks import Block, Output
from bayes_decisions.decision.kernel import chosen_losses
from bayes_decisions.decision.losses import ROUNDING, Losses, draw_weights
from bayes_decisions.decision.matrix_losses import MatrixLosses
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.result import Result
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_number, read_entropy
from bayes_decisions.inputs.names import CI_BOUND, REPLICATE
from bayes_decisions.inputs.weights import average, resample
from bayes_decisions.stats.intervals import Interval
from bayes_decisions.stats.monte_carlo import mean_error

_SUMMARIES = {name: Output() for name in ("gain", "prob_better", "prob_worse", "mcse")} | {
    "interval": Output((CI_BOUND,))
}
_SIMULATION = "the simulations"
#: Simulations where there are no draws to count them by.
_POINT_SIMULATIONS = 4000


def compare(decision: Result, policy: Any = None, *, baseline: Any, reject_cost: Any = None) -> xr.Dataset:
    """What a policy gains over a baseline, draw by draw: ``L(baseline) − L(policy)``.

    A positive gain favours the policy, for a loss and a utility alike. Since both meet the same draws, what they
    have in common cancels, and the interval is often far narrower than either risk's. Its level, its kind and what it
    covers are the decision's. The gain is in the mean loss, also under a criterion.

    Parameters
    ----------
    decision : Decision or Optimum
        Its draws and its loss judge both policies.
    policy : optional
        One action for all cases; an action for each, as an array, Series or DataArray; another result on the same
        cases; or a plan from `allocate`. By default the decision's own ``choice``.
    baseline
        Today's policy, in the same forms.
    reject_cost : float or array over cases, optional
        The loss of the choice ``"reject"``. By default the decision's. It is needed where only one side rejects.

    Returns
    -------
    Dataset
        For each case, the mean ``gain`` with its Monte Carlo error ``mcse``, its ``interval``, and the shares of draws
        ``prob_better`` and ``prob_worse``, which leave out ties. The same for the sum over cases, as ``total_gain``
        and so on, with its equally weighted ``total_draws``. Where weights vary by case there is no joint posterior,
        and of the totals only ``total_gain`` is a number.

    Examples
    --------
    >>> import bayes_decisions as bd
    >>> p_ill = xr.DataArray([[0.01, 0.10], [0.03, 0.30]], dims=["draw", "patient"])
    >>> loss = {"well": {"wait": 0, "treat": 1}, "ill": {"wait": 20, "treat": 0}}
    >>> d = bd.decide(p_ill, loss, states=["well", "ill"])
    >>> compare(d, "treat", baseline="wait").gain.values.round(2).tolist()
    [-0.58, 3.2]
    >>> round(compare(d, baseline="treat").total_gain.item(), 2)
    0.58
    """
    decision = read_result(decision, "compare")
    layout, interval = decision._problem.cases.layout, decision._rules.interval
    check_free_names(layout, tuple(_SUMMARIES), "compare")
    if baseline is None:
        raise InputError("baseline is None. Give the action or the policy to compare with, or the decision itself.")
    new, old = read_plan(decision, policy, "policy"), read_plan(decision, baseline, "baseline")
    problem = with_reject_cost(decision, reject_cost, new["rejected"] != old["rejected"], "One side")
    problem = problem.adding(**named(new, "policy"), **named(old, "baseline"))

    outputs = _SUMMARIES | {"total": Output(layout.sample_dims, total=True)}
    fields = in_memory(problem.run(functools.partial(_gains, problem.losses, interval), outputs))
    outputs = _SUMMARIES | {"draws": Output(layout.sample_dims)}
    totals = run_on_totals(problem, functools.partial(_total_gains, interval), outputs, fields.pop("total"))
    totals["gain"] = fields["gain"].sum(layout.total_dims, skipna=False)
    totals["draws"] = totals["draws"].transpose(*layout.sample_dims, ...)
    attrs = {**interval.attrs, "draws_of": decision.draws_of, "given_as": problem.losses.name}
    return as_dataset(fields | {f"total_{name}": field for name, field in totals.items()}, attrs)


def simulate_loss(
    decision: Result,
    policy: Any = None,
    *,
    n: int | None = None,
    reject_cost: Any = None,
    joint: bool | None = None,
    random_seed: Any = None,
) -> xr.DataArray:
    """Draws of the total loss that may really occur, summed over all cases.

    Each simulation takes one draw of the parameters for all cases, and then draws every case's state or outcome. So
    the spread holds both the chance in each case and the uncertainty that they share. Given the parameters, cases are
    independent, except that random replicates are joint samples and stay together. Where each draw is one outcome
    already, the total is of those. With one seed, all policies and all points of a sweep meet the same outcomes.

    Parameters
    ----------
    decision : Decision or Optimum
    policy : optional
        As in `compare`. By default the decision's own ``choice``.
    n : int, optional
        The number of simulations. By default one for each draw, or 4,000 for point probabilities.
    reject_cost : float or array over cases, optional
        The loss of a rejected case. By default the decision's; 0 leaves such cases out.
    joint : bool, optional
        Whether a replicate is one scenario for all cases, or each case draws its own. It is needed only for replicates
        with weights of your own.
    random_seed : int or Generator, optional

    Returns
    -------
    DataArray
        Equally weighted totals along the sample dims (``draw``, if `n` is given) and the sweep dims. They are losses:
        for a utility, negate them.

    Examples
    --------
    Of 100 loans, each defaults with the probability 0.1, and then loses 50:

    >>> import bayes_decisions as bd
    >>> loss = {"repaid": {"lend": 0, "decline": 10}, "default": {"lend": 50, "decline": 0}}
    >>> d = bd.decide([[0.9, 0.1]] * 100, loss, states=["repaid", "default"])
    >>> simulate_loss(d, random_seed=1).quantile([0.07, 0.5, 0.95]).values
    array([300., 500., 750.])
    """
    decision = read_result(decision, "simulate_loss")
    _check_simulable(decision._problem)
    layout = decision._problem.cases.layout
    plan = read_plan(decision, policy, "policy")
    problem = with_reject_cost(decision, reject_cost, plan["rejected"], "The decision" if policy is None else "policy")
    if n is not None and not check_number(n, "n", 1).is_integer():
        raise InputError(f"n must be a whole number; got {n!r}.")
    count = int(n) if n is not None else layout.n_draws if layout.sample_dims else _POINT_SIMULATIONS

    shape = layout.shape(layout.total_dims)
    numbers = xr.Variable(layout.total_dims, np.arange(math.prod(shape)).reshape(shape))
    problem = with_dim(problem.adding(**plan, **{"case number": numbers}), _SIMULATION, count)
    kernel = Simulation(problem.losses, count, read_entropy(random_seed), _is_joint(problem, joint))
    outputs = {"loss": Output((_SIMULATION,), total=True)}
    total = in_memory(problem.run(kernel, outputs, depth=math.ceil(count / layout.n_draws)))["loss"]

    total = total.transpose(_SIMULATION, ...)
    if n is not None or not layout.sample_dims:
        return total.drop_vars("draw", errors="ignore").rename({_SIMULATION: "draw"}).rename("total_loss")
    dims = (*layout.sample_dims, *layout.kept_dims)
    return layout.label(total.to_numpy().reshape(layout.shape(dims)), dims, "total_loss")


def _gains(losses: Losses, interval: Interval, block: Block) -> dict[str, np.ndarray]:
    new = chosen_losses(losses, 0, following(block, "policy")).copy()
    old = chosen_losses(losses, 0, following(block, "baseline"))
    gain = old - new
    gain[abs(gain) <= ROUNDING * abs(old)] = 0
    return _summaries(gain, interval, block) | {"total": gain}


def _total_gains(interval: Interval, block: Block) -> dict[str, np.ndarray]:
    gain = block.take("total")
    if np.isnan(gain).any():
        return _blank(gain) | {"draws": gain}
    return _summaries(gain, interval, block) | {"draws": resample(gain, draw_weights(block))}


def _blank(gain: np.ndarray) -> dict[str, np.ndarray]:
    """Summaries that are not known."""
    return dict.fromkeys(_SUMMARIES, np.full(len(gain), np.nan)) | {"interval": np.full((len(gain), 2), np.nan)}


def _summaries(gain: np.ndarray, interval: Interval, block: Block) -> dict[str, np.ndarray]:
    """What is reported of gains (case, draw)."""
    weights, layout = draw_weights(block), block.cases.layout
    if not layout.sample_dims:
        return _blank(gain) | {"gain": gain[:, 0]}
    return {
        "gain": average(gain, weights),
        "interval": interval.of(gain, weights),
        "prob_better": average(gain > 0, weights).clip(max=1),
        "prob_worse": average(gain < 0, weights).clip(max=1),
        "mcse": mean_error(
            layout.by_chain(gain), None if weights is None else layout.by_chain(weights), layout.n_chains
        ),
    }


def _check_simulable(problem: Problem) -> None:
    if not problem.joint:
        raise InputError(
            "simulate_loss needs one posterior for all cases, but log_weights varies by case, so there is no joint "
            "total. Decide without those weights, and pass this decision as policy=."
        )
    if problem.draws_of == "risk" and not problem.losses.nodes and not isinstance(problem.losses, MatrixLosses):
        raise InputError(
            "simulate_loss needs the outcomes, but each of these draws is a risk, with the outcome averaged out. "
            "Decide on the result of predict_outcomes; or, if each draw is a loss that may occur, decide with "
            "draws_of='loss'."
        )


def _is_joint(problem: Problem, joint: bool | None) -> bool:
    """Whether all cases meet the same replicate."""
    layout, nodes = problem.cases.layout, problem.losses.nodes
    if joint not in (None, True, False):
        raise InputError(f"joint must be True or False; got {joint!r}.")
    if nodes is None or math.prod(layout.shape(layout.total_dims)) == 1:
        return False
    weight = problem.cases.arrays.get("weight")
    by_row = nodes in ("continuous", "discrete") or (weight is not None and set(weight.dims) & set(layout.total_dims))
    if joint and by_row:
        raise InputError("joint=True needs scenarios for all cases, but these replicates hold for one case at a time.")
    if joint is None and nodes == "weighted" and not by_row:
        raise InputError(
            f"The weighted {REPLICATE!r} dim has two readings. Pass joint=True if each replicate is one scenario "
            "for all cases, or joint=False if each case draws its own."
        )
    return nodes == "random" if joint is None else bool(joint)
