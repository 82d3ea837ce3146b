"""Checking policies against what turned out true."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.evaluation.plan_trial import plan_trial
from bayes_decisions.analysis.evaluation.policy_losses import Scoring, expected, realised
from bayes_decisions.analysis.evaluation.trial import Trial, read_trial, with_classes_named
from bayes_decisions.analysis.policy import read_charge, with_charges
from bayes_decisions.compute.layout import Layout
from bayes_decisions.decision.options import Options, one_of
from bayes_decisions.decision.plan import Plan
from bayes_decisions.decision.read_problem import read_matrix
from bayes_decisions.errors import InputError, about, listing, suggestion
from bayes_decisions.inputs.checks import read_count, read_interval, read_rng
from bayes_decisions.inputs.labels import label_array, read_labels
from bayes_decisions.inputs.polars_tables import from_polars
from bayes_decisions.losses.loss_matrix import LossMatrix
from bayes_decisions.stats.bootstrap import bootstrap_means

#: Relative difference within which two policies' mean losses are tied.
_TIE = 1e-12
#: The columns that ``utility=`` adds, and the column of losses of which each is the negative.
_AS_UTILITY = {
    "utility": "loss",
    "utility_lower": "upper",
    "utility_upper": "lower",
    "expected_utility": "expected",
    "gain": "difference",
    "gain_lower": "difference_upper",
    "gain_upper": "difference_lower",
}


def evaluate(
    policies: Mapping[Any, Any] | pd.DataFrame,
    truth: Any,
    loss: Any = None,
    *,
    utility: Any = None,
    reject_cost: Any = None,
    reject_fee: Any = None,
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
        From a name to a `Decision`, an `Optimum`, the result of `allocate`, plain actions by case, or one action for
        all cases. The plain action ``"reject"`` passes a case to a human, unless the loss has an action of that name.
        Beside a `Plan` every policy is a plan: its loss is summed over the items, and the truth's other dims are cases.
    truth : array, Series, DataArray or Dataset
        Each case's state or outcome. Cases are matched by label where both sides have labels.
    loss, utility
        Exactly one: a matrix or a function, as in `decide` and `optimize`.
    reject_cost, reject_fee : float or array over cases, optional
        The whole loss of a rejected case; or an expert's fee, paid on top of the best action's loss for the true
        state. One is needed if a policy rejects, unless it was made with ``Reject(fee=)`` and so has its own fee.
    baseline : optional
        A policy's name. Adds ``difference``, ``difference_lower`` and ``difference_upper``: the paired loss beyond it.
    states : list or mapping, optional
        What the codes 0, 1, ... in `truth` mean, and the rows of a matrix without labels. Where the states are also
        the matrix's actions, a classifier's codes are read likewise.
    actions : list, optional
        The columns of a matrix without labels, or the actions of a function: those of the expert under `reject_fee`,
        or all if one is a tuple or is called ``"reject"``.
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
        under the policy's own draws, and NaN where it has none. A policy made from a function of parameters or from
        ready losses, to which this loss cannot be applied, shows its own risk.

        Those columns are losses. ``utility=`` adds ``utility``, ``utility_lower``, ``utility_upper`` and
        ``expected_utility``, and over a baseline ``gain``, ``gain_lower`` and ``gain_upper``. `describe` shows the
        table in words.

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
    if isinstance(policies := from_polars(policies), pd.DataFrame):
        policies = {key: policies[key] for key in read_labels(policies.columns, "policies")}
    if not isinstance(policies, Mapping) or not policies:
        raise InputError("policies must map names to policies, as in {'model': decision, 'today': actions}.")
    if baseline is not None and (not isinstance(baseline, Hashable) or baseline not in policies):
        remedy = suggestion(baseline, policies) or " Add it to policies under a name, and give that name."
        raise InputError(f"baseline is {baseline!r}, but the policies are {listing(policies)}.{remedy}")
    interval, n_draws = read_interval(ci_prob, ci_kind), read_count(n_draws, "n_draws")
    options = Options(
        states=states, actions=actions, loss_args=loss_args, sweep_dims=sweep_dims, outcome_dims=outcome_dims
    )
    given, name = one_of(loss, utility)
    with about(name):
        given = given if callable(given) else read_matrix(given, options)
    named = {f"policies[{key!r}]": policy for key, policy in policies.items()}
    if any(isinstance(policy, Plan) for policy in policies.values()):
        if reject_cost is not None or reject_fee is not None:
            raise InputError("reject_cost= and reject_fee= do not apply to a Plan, which rejects nothing.")
        layout, spent, hoped = plan_trial(named, truth, given, name, options)
        rejected = np.zeros(hoped.shape, bool)
    else:
        layout, spent, hoped, rejected = _case_trial(named, truth, given, name, options, reject_cost, reject_fee)
    draws = bootstrap_means(spent, n_draws, read_rng(random_seed))

    means, bounds = spent.mean(axis=(2, 3)), interval.of(draws)
    wins = draws <= draws.min(axis=0) + _TIE * abs(spent).mean(axis=(2, 3)).min(axis=0)[:, None]
    columns = {
        "loss": means,
        "lower": bounds[..., 0],
        "upper": bounds[..., 1],
        "prob_best": (wins / wins.sum(axis=0)).mean(axis=-1),
        "coverage": (~rejected).mean(axis=(2, 3)),
        "expected": hoped.mean(axis=(2, 3)),
    }
    if baseline is not None:
        base = list(policies).index(baseline)
        gaps = interval.of(draws - draws[base])
        columns |= {
            "difference": means - means[base],
            "difference_lower": gaps[..., 0],
            "difference_upper": gaps[..., 1],
        }
    if name == "utility":
        columns |= {new: 0 - columns[old] for new, old in _AS_UTILITY.items() if old in columns}
    table = pd.DataFrame({key: values.ravel() for key, values in columns.items()}, index=_rows(list(policies), layout))
    covers = "each policy's mean loss on further cases like these (Bayesian bootstrap)"
    table.attrs = {"kind": "evaluate", **interval.attrs, "covers": covers, "given_as": name, "n_cases": spent.shape[2]}
    table.attrs |= {} if baseline is None else {"baseline": repr(baseline)}
    return table


def _case_trial(
    named: Mapping[str, Any], truth: Any, given: Any, name: str, options: Options, reject_cost: Any, reject_fee: Any
) -> tuple[Layout, np.ndarray, np.ndarray, np.ndarray]:
    """The cases, and each policy's real losses, expected ones and rejections (policy, sweep, case, draw)."""
    actions, states, loss_args = options.actions, options.states, options.loss_args
    by_matrix = isinstance(given, LossMatrix)
    known = given.actions if by_matrix else [] if actions is None else read_labels(actions, "actions")
    trial = read_trial(named, truth, known, options.sweep_dims, options.outcome_dims)
    trial = _priced(with_classes_named(trial, states, known) if by_matrix else trial, reject_cost, reject_fee)
    scoring = Scoring(given, name, loss_args, options.outcome_dims, states, tuple(known))

    losses = realised(trial, scoring)
    layout = trial.aligner.finish()
    rejected = _stacked([policy.rejected for policy in trial.policies], trial)
    amounts = [policy.charge.amount if policy.charge else xr.DataArray(0.0) for policy in trial.policies]
    charges = rejected * _stacked(amounts, trial)
    spent = _stacked(losses, trial) + charges
    hoped = _stacked([expected(policy, trial, scoring) for policy in trial.policies], trial) + charges
    return layout, spent, hoped, rejected


def _priced(trial: Trial, reject_cost: Any, reject_fee: Any) -> Trial:
    """The trial with a charge for every policy that rejects."""
    if reject_cost is not None and reject_fee is not None:
        raise InputError(
            "Give reject_cost=, the whole loss of a rejected case, or reject_fee=, which is paid on top of the best "
            "action's loss; not both."
        )
    cost = read_charge(reject_cost, "reject_cost", trial.aligner)
    policies = with_charges(trial.policies, cost or read_charge(reject_fee, "reject_fee", trial.aligner, is_fee=True))
    for policy in policies:
        if policy.charge is None and policy.rejected.any():
            raise InputError(
                f"{policy.name} rejects cases, so give reject_cost=, the loss of passing one to a human, or an "
                "expert's reject_fee=. Leaving them out would flatter it.",
                argument="reject_cost",
            )
    return replace(trial, policies=policies)


def _stacked(arrays: list[xr.DataArray], trial: Trial) -> np.ndarray:
    """An array for each policy, in the trial's order, as (policy, sweep, case, draw)."""
    layout = trial.layout
    ordered = (trial.on_every_case(array).transpose(*layout.kept_dims, *layout.total_dims, ...) for array in arrays)
    shape = (layout.count(layout.kept_dims), layout.n_cases, -1)
    return np.stack(np.broadcast_arrays(*(array.to_numpy().reshape(shape) for array in ordered)))


def _rows(names: list[Any], layout: Layout) -> pd.Index:
    index = pd.Index(label_array(names), name="policy", tupleize_cols=False)
    sweeps = [
        layout.coords[dim].to_index() if dim in layout.coords else pd.RangeIndex(layout.sizes[dim], name=dim)
        for dim in layout.kept_dims
    ]
    return pd.MultiIndex.from_product([index, *sweeps]) if sweeps else index
