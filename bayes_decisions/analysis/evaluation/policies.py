"""Policies from any tool, matched to one set of cases and to the truth."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.decision.result import Decision, Result
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.classes import state_positions
from bayes_decisions.inputs.labels import object_array, read_labels
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import ACTION, REJECT, SAMPLE_DIMS
from bayes_decisions.inputs.truth import as_cases, check_every_case, match_cases, renamed, renaming


@dataclass(frozen=True)
class Policy:
    """What one policy does. `action` means nothing where a case is `rejected`."""

    name: str
    action: xr.DataArray
    rejected: xr.DataArray
    result: Result | None = None


@dataclass(frozen=True)
class Trial:
    """Policies and the truth, all in the order of `layout`."""

    layout: Layout
    truth: xr.DataArray | xr.Dataset
    policies: list[Policy]


def read_trial(
    policies: Mapping[str, Any],
    truth: Any,
    actions: Sequence[Any] = (),
    sweep_dims: tuple[Hashable, ...] = (),
    outcome_dims: tuple[Hashable, ...] = (),
) -> Trial:
    """Match everything by label. The keys name the policies in messages; a plain "reject" may be among `actions`."""
    given = {name: policy.compute() if isinstance(policy, Result) else policy for name, policy in policies.items()}
    results = {name: policy for name, policy in given.items() if isinstance(policy, Result)}
    sweeps = tuple(dict.fromkeys([*sweep_dims, *(dim for result in results.values() for dim in result.sweep_dims)]))
    own = (*outcome_dims, ACTION)
    truth = truth.to_dataset() if isinstance(truth, xr.DataTree) else truth
    if isinstance(truth, xr.Dataset) and not truth:
        raise InputError("truth has no variables. From a trace, pass one, as in idata.observed_data['y'].")
    truths = dict(truth.items()) if isinstance(truth, xr.Dataset) else {None: truth}
    like: xr.DataArray | xr.Dataset
    if results:
        name, like = next((name, result.best) for name, result in results.items())
    else:
        name, like = "truth", truth if isinstance(truth, xr.Dataset) else as_cases(truth, "truth", own=outcome_dims)
    if draws := [dim for dim in like.dims if dim in SAMPLE_DIMS and not results]:
        raise InputError(f"truth varies along {draws[0]!r}, which runs over draws. Give one truth for each case.")
    layout = Layout(like, (), own, sweeps, name)

    truths = {key: as_cases(value, "truth", layout, outcome_dims) for key, value in truths.items()}
    chosen = {name: results[name].best if name in results else as_cases(given[name], name, layout) for name in given}
    _check_one_order({"truth": next(iter(truths.values()))} | chosen, layout, own)
    truths = {key: match_cases(value, "truth", layout, own) for key, value in truths.items()}
    matched: Any = xr.Dataset(truths) if isinstance(truth, xr.Dataset) else truths[None]
    check_every_case(matched, layout)

    found = []
    for name, action in chosen.items():
        action = match_cases(action, name, layout)
        if name in results:
            rejected = match_cases(results[name].rejected, name, layout)
        else:
            refers = pd.Series(action.to_numpy().ravel()).isin([] if REJECT in actions else [REJECT])
            rejected = action.copy(data=refers.to_numpy().reshape(action.shape))
        found.append(Policy(name, action, rejected, results.get(name)))
    return Trial(layout, matched, found)


def with_classes_named(trial: Trial, states: Any, actions: Sequence[Any]) -> Trial:
    """Read a classifier's codes by `states`, as the truth's are, where each state is also the name of an action."""
    if states is None or not all(isinstance(action, str) for action in actions):
        return trial
    meanings = dict(states) if isinstance(states, Mapping) else dict(enumerate(read_labels(states, "states")))
    if not all(state in actions for state in meanings.values()) or any(code in actions for code in meanings):
        return trial
    names, codes = object_array(list(meanings.values())), {code: i for i, code in enumerate(meanings)}

    def named(policy: Policy) -> Policy:
        positions = state_positions(policy.action.to_numpy(), codes)
        labels = np.where(positions < 0, policy.action.to_numpy().astype(object), names[positions])
        return replace(policy, action=policy.action.copy(data=labels))

    return replace(trial, policies=[named(policy) if policy.result is None else policy for policy in trial.policies])


def on_every_case(array: Any, layout: Layout) -> Any:
    """An xarray object repeated along the case and sweep dims that it lacks, with the layout's labels."""
    array = array.expand_dims({dim: layout.sizes[dim] for dim in layout.case_dims if dim not in array.dims})
    return _with_labels(array, layout).transpose(*layout.case_dims, ...)


def own_array(result: Result, name: str, layout: Layout) -> xr.DataArray | None:
    """One of the arrays behind a result, in its own order, under the trial's names for the cases."""
    cases = result._problem.cases
    if name not in cases.arrays:
        return None
    return _with_labels(renamed(cases.layout.label(cases.arrays[name]), renaming(result.case_dims, layout)), layout)


def used_actions(policy: Policy) -> list[Any]:
    """The distinct actions that a policy takes, in the order of its decision if it is one."""
    used = pd.unique(policy.action.to_numpy()[~policy.rejected.to_numpy()]).tolist()
    return (
        [action for action in policy.result.actions if action in used] if isinstance(policy.result, Decision) else used
    )


def _with_labels(array: Any, layout: Layout) -> Any:
    for dim in layout.case_dims:
        if dim in array.dims and dim not in array.indexes and dim in layout.coords.indexes:
            array = array.assign_coords(layout.coords[dim].reset_coords(drop=True).coords)
    return array


def _check_one_order(arrays: Mapping[str, xr.DataArray], layout: Layout, own: tuple[Hashable, ...]) -> None:
    """Refuse to match by position where the inputs with labels come in different orders."""
    arrays = {name: renamed(array, renaming(array.dims, layout, own)) for name, array in arrays.items()}
    for dim in layout.total_dims:
        indexes = {name: array.indexes[dim] for name, array in arrays.items() if dim in array.indexes}
        bare = [name for name, array in arrays.items() if dim in array.dims and name not in indexes]
        for name, index in indexes.items() if bare else ():
            first = next(iter(indexes))
            if (
                not index.equals(indexes[first])
                and np.all(index.isin(indexes[first]))
                and len(index) == len(indexes[first])
            ):
                raise InputError(
                    f"{bare[0]} has no labels along {dim!r}, and could follow the order of {first} or that of {name}, "
                    "which differ. Give it labels, as a Series or a DataArray."
                )
