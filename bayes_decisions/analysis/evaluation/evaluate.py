"""Checking policies against what turned out true."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.class_priors.shift_prior import read_count
from bayes_decisions.analysis.evaluation.policies import (
    Trial,
    on_every_case,
    read_trial,
    used_actions,
    with_classes_named,
)
from bayes_decisions.analysis.evaluation.policy_losses import Scoring, expected, realised
from bayes_decisions.decision.reading import Options, one_of, read_matrix
from bayes_decisions.decision.result import Decision, Result
from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inputs.checks import check_finite, check_numeric, first_bad, read_rng
from bayes_decisions.inputs.classes import state_positions
from bayes_decisions.inputs.labels import label_array, read_labels
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import ACTION, REJECT, STATE
from bayes_decisions.inputs.truth import as_cases, state_codes
from bayes_decisions.losses.matrix import LossMatrix
from bayes_decisions.stats.bootstrap import bootstrap_means
from bayes_decisions.stats.intervals import Interval

#: Relative difference within which two policies' mean losses are tied.
_TIE = 1e-12


def evaluate(
    policies: Mapping[Any, Any] | pd.DataFrame,
    truth: Any,
    loss: Any = None,
    *,
    utility: Any = None,
    reject_cost: Any = None,
    baseline: Any = None,
    states: Any = None,
    actions: Any = None,
    loss_args: Mapping[str, Any] | None = None,
    sweep_dims: str | Sequence[Hashable] = (),
    outcome_dims: str | Sequence[Hashable] = (),
    ci_prob: float = 0.89,
    ci_kind: Literal["eti", "hdi"] = "eti",
    n_draws: int = 4000,
    random_seed: Any = None,
) -> pd.DataFrame:
    """Compare policies by the loss that they really brought, beside the loss that their models expected.

    The interval is a Bayesian bootstrap: each draw weights the cases by a flat Dirichlet, the same for every
    policy, and takes one draw of an uncertain loss. It covers a policy's mean loss on further cases like these.
    It knows only the losses that occurred, so it is too narrow where a rare, costly error has not.

    Parameters
    ----------
    policies : mapping or DataFrame
        From a name to a `Decision`, an `Optimum`, plain actions by case, or one action for all cases. The plain
        action ``"reject"`` passes a case to a human, unless the loss has an action of that name.
    truth : array, Series, DataArray or Dataset
        Each case's state or outcome. Cases are matched by label where both sides have labels.
    loss, utility
        Exactly one: a matrix or a function, as in `decide` and `optimize`. The table is in losses either way.
    reject_cost : float or array over cases, optional
        The loss of a rejected case; needed if any policy rejects.
    baseline : optional
        A policy's name. Adds ``difference``, ``difference_lower`` and ``difference_upper``: the paired loss beyond it.
    states : list or mapping, optional
        What the codes 0, 1, ... in `truth` mean, and the rows of a matrix without labels. Where the states are also
        the matrix's actions, a classifier's codes are read likewise.
    actions : list, optional
        The columns of a matrix without labels, or the actions of a function if one is called ``"reject"``.
    loss_args, sweep_dims, outcome_dims, ci_prob, ci_kind : optional
        As in `decide`. The policies' own sweep dims need not be named.
    n_draws : int
        The bootstrap's draws, rounded up to a multiple of an uncertain loss's.
    random_seed : int or Generator, optional

    Returns
    -------
    DataFrame
        A row for each policy (and value of the sweep dims). ``loss`` is the mean over cases, with its ``lower`` and
        ``upper`` bounds. ``prob_best`` is the share of draws in which the policy loses least; ties are split.
        ``coverage`` is the share of cases not rejected. ``expected`` is the mean of this loss and reject cost
        under the policy's own draws, and NaN for plain actions. A policy made from a function of parameters or from
        ready losses, to which this loss cannot be applied, shows its own risk.

    Examples
    --------
    >>> loss = {"well": {"wait": 0, "treat": 1}, "ill": {"wait": 20, "treat": 0}}
    >>> policies = {"doctor": ["wait", "treat", "treat", "reject"], "treat all": "treat"}
    >>> evaluate(policies, ["well", "well", "ill", "well"], loss, reject_cost=0.4)[["loss", "coverage"]]
               loss  coverage
    policy
    doctor     0.35      0.75
    treat all  0.75      1.00
    """
    if isinstance(policies, pd.DataFrame):
        policies = {key: policies[key] for key in read_labels(policies.columns, "policies")}
    if not isinstance(policies, Mapping) or not policies:
        raise InputError("policies must map names to policies, as in {'model': decision, 'today': actions}.")
    if baseline is not None and (not isinstance(baseline, Hashable) or baseline not in policies):
        raise InputError(
            f"baseline is {baseline!r}, but the policies are {listing(policies)}.{suggestion(baseline, policies)}"
        )
    interval, n_draws = Interval(ci_prob, ci_kind), read_count(n_draws)
    options = Options(
        states=states, actions=actions, loss_args=loss_args, sweep_dims=sweep_dims, outcome_dims=outcome_dims
    )
    given, name = one_of(loss, utility)
    given = given if callable(given) else read_matrix(given, options)
    known = (
        given.actions if isinstance(given, LossMatrix) else () if actions is None else read_labels(actions, "actions")
    )
    named = {f"policies[{key!r}]": policy for key, policy in policies.items()}
    trial = read_trial(named, truth, known, options.sweep_dims, options.outcome_dims)
    if isinstance(given, LossMatrix):
        trial = with_classes_named(trial, states, known)
    scoring = Scoring(given, name, loss_args, options.outcome_dims, states)

    layout, cost = trial.layout, _read_reject_cost(reject_cost, trial)
    losses = [realised(policy, trial, scoring) for policy in trial.policies]
    layout.check_sweeps()
    rejected = np.stack([_flat(policy.rejected, layout)[..., 0] for policy in trial.policies])
    charges = rejected * _flat(cost, layout)[..., 0]
    spent = np.stack(np.broadcast_arrays(*(_flat(values, layout) for values in losses))) + charges[..., None]
    hoped = np.stack([_flat(expected(policy, trial, scoring), layout)[..., 0] for policy in trial.policies]) + charges
    draws = bootstrap_means(spent, n_draws, read_rng(random_seed))

    means, bounds = spent.mean(axis=(2, 3)), interval.of(draws)
    wins = draws <= draws.min(axis=0) + _TIE * abs(spent).mean(axis=(2, 3)).min(axis=0)[:, None]
    columns = {
        "loss": means,
        "lower": bounds[..., 0],
        "upper": bounds[..., 1],
        "prob_best": (wins / wins.sum(axis=0)).mean(axis=-1),
        "coverage": (~rejected).mean(axis=-1),
        "expected": hoped.mean(axis=-1),
    }
    if baseline is not None:
        base = list(policies).index(baseline)
        gaps = interval.of(draws - draws[base])
        columns |= {
            "difference": means - means[base],
            "difference_lower": gaps[..., 0],
            "difference_upper": gaps[..., 1],
        }
    table = pd.DataFrame({key: values.ravel() for key, values in columns.items()}, index=_rows(list(policies), layout))
    covers = "each policy's mean loss on further cases like these (Bayesian bootstrap)"
    table.attrs = interval.attrs | {"covers": covers, "given_as": name, "n_cases": spent.shape[2]}
    return table


def confusion(policy: Any, truth: Any, *, states: Any = None, actions: Any = None) -> pd.DataFrame:
    """Count a policy's cases by true state and by action.

    Parameters
    ----------
    policy : Decision or plain actions
    truth : array, Series or DataArray
        Each case's state. Cases are matched by label where both sides have labels.
    states : list or mapping, optional
        What the codes 0, 1, ... in `truth` mean. Where the policy has no matrix, also the rows' order.
    actions : list, optional
        The columns and their order: by default the decision's actions, or else those taken, sorted.

    Returns
    -------
    DataFrame
        Laid out like a loss matrix, with a row for each state and a column for each action, and a last column
        ``"reject"`` where the policy can reject.

    Examples
    --------
    >>> confusion(["wait", "treat", "treat"], [0, 0, 1], states=["well", "ill"])
    action  treat  wait
    state
    well        1     1
    ill         1     0
    """
    columns = None if actions is None else read_labels(actions, "actions")
    if isinstance(truth, xr.Dataset | xr.DataTree):
        truth = as_cases(truth, "truth")
    trial = with_classes_named(read_trial({"policy": policy}, truth, columns or ()), states, columns or ())
    layout, (found,), result = trial.layout, trial.policies, trial.policies[0].result
    if layout.kept_dims:
        raise InputError(
            f"policy varies along {listing(layout.kept_dims)}. Pass one value's, as policy.choice.sel(...)."
        )
    if isinstance(trial.truth, xr.Dataset) or ACTION in trial.truth.dims:
        raise InputError("truth must hold one state for each case, as an array, a Series or a DataArray.")
    rows = _states(result, trial.truth, states)
    columns = columns or (result.actions if isinstance(result, Decision) else _sorted(used_actions(found)))
    taken, rejected = on_every_case(found.action, layout), on_every_case(found.rejected, layout).to_numpy()
    positions = state_positions(taken.to_numpy(), {action: i for i, action in enumerate(columns)})
    if (bad := (positions < 0) & ~rejected).any():
        action, place = first_bad(taken, bad)
        raise InputError(f"policy takes the action {action!r}{place}, which is not in actions={listing(columns)}.")
    positions = np.where(rejected, len(columns), positions)
    if rejected.any() or (result is not None and result.reject is not None):
        columns = [*columns, REJECT]
    counts = np.zeros((len(rows), len(columns)), int)
    np.add.at(counts, (on_every_case(state_codes(trial.truth, rows, states), layout).to_numpy(), positions), 1)
    return pd.DataFrame(counts, pd.Index(label_array(rows), name=STATE), pd.Index(label_array(columns), name=ACTION))


def _states(result: Result | None, truth: xr.DataArray, states: Any) -> list[Any]:
    if result is not None and isinstance(result._problem.given, LossMatrix):
        return result._problem.given.states
    if states is not None:
        return read_labels(dict.fromkeys(states.values()) if isinstance(states, Mapping) else states, "states")
    return _sorted(pd.unique(truth.to_numpy().ravel()).tolist())


def _sorted(labels: list[Any]) -> list[Any]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def _read_reject_cost(reject_cost: Any, trial: Trial) -> xr.DataArray:
    if reject_cost is None:
        for policy in trial.policies:
            if policy.rejected.any():
                raise InputError(
                    f"{policy.name} rejects cases, so give reject_cost=, the loss of passing one to a human. Leaving "
                    "them out would flatter it."
                )
        return xr.DataArray(0.0)
    layout = trial.layout
    cost = layout.label(layout.align(reject_cost, "reject_cost")).compute()
    check_numeric(cost, "reject_cost")
    check_finite(cost, "reject_cost")
    return cost


def _flat(values: xr.DataArray, layout: Layout) -> np.ndarray:
    """Values in the layout's order as (sweep, case, draw)."""
    ordered = on_every_case(values, layout).transpose(*layout.kept_dims, *layout.total_dims, ...).to_numpy()
    return ordered.reshape(math.prod(layout.shape(layout.kept_dims)), math.prod(layout.shape(layout.total_dims)), -1)


def _rows(names: list[Any], layout: Layout) -> pd.Index:
    index = pd.Index(label_array(names), name="policy", tupleize_cols=False)
    sweeps = [
        layout.coords[dim].to_index() if dim in layout.coords else pd.RangeIndex(layout.sizes[dim], name=dim)
        for dim in layout.kept_dims
    ]
    return pd.MultiIndex.from_product([index, *sweeps]) if sweeps else index
