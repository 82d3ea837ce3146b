"""Format 0: a stored ``to_dataset()``, whose labels became text and whose rules are their printouts."""

import ast
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.evaluation.risk_coverage import COVERAGE, RejectCurve
from bayes_decisions.decision.record import NOT_RECORDED, Description, Record
from bayes_decisions.decision.reject import Reject
from bayes_decisions.decision.result import Result
from bayes_decisions.decision.rules import Rules, SearchRules
from bayes_decisions.errors import InputError
from bayes_decisions.files.stored_values import RESULTS
from bayes_decisions.files.traces import is_prediction
from bayes_decisions.inputs.labels import object_array
from bayes_decisions.inputs.names import ACTION, REJECT
from bayes_decisions.losses.criteria import ChanceConstraint, CVaR, Entropic
from bayes_decisions.stats.intervals import Interval

_RULES = {kind.__name__: kind for kind in (Reject, CVaR, Entropic, ChanceConstraint)}


def from_dataset(data: xr.Dataset, file: Path) -> Any:
    """The result whose ``to_dataset()`` this is. A prediction, or the answer of an analysis, is a Dataset already."""
    data = data.drop_encoding()
    texts = {name: values.astype(object) for name, values in data.items() if values.dtype.kind in "UT"}
    try:
        if {"choice", "overall_risk", "expected_utility"} <= data.keys() and "warnings" in data.attrs:
            return _result(_restacked(data.assign(texts)))
        if COVERAGE in data.dims and "by" in data.attrs:
            return RejectCurve(data, None, None)
    except (ValueError, TypeError, LookupError, SyntaxError, AttributeError) as error:
        raise InputError(f"{file} is damaged, or lacks a part of the result ({error}). Save it again.") from error
    if is_prediction(data) or "kind" in data.attrs:
        return data
    raise InputError(f"{file} is no saved result. If it holds draws, open it with read_draws.")


def _restacked(data: xr.Dataset) -> xr.Dataset:
    """A MultiIndex was stored as its levels, in no order, along a dim without labels."""
    for dim in set(data.dims) - set(data.indexes):
        levels: Any = sorted(str(name) for name, coord in data.coords.items() if coord.dims == (dim,))
        if len(levels) > 1 and (stacked := data.set_index({dim: levels})).indexes[dim].is_unique:
            data = stacked
    return data


def _result(data: xr.Dataset) -> Result:
    attrs = data.attrs
    fields = {str(name): field for name, field in data.drop_vars("expected_utility").items()}
    kind = "DecisionWithTests" if "test_rule" in data else "Decision" if "prob_best" in data else "Optimum"
    if "rejected" not in data:
        kind, none = "Plan", xr.zeros_like(data["risk"], bool)
        reason, coverage = xr.full_like(none, "", object), xr.ones_like(data["mean_risk"])
        fields |= {"best": fields["choice"], "rejected": none, "reject_reason": reason, "coverage": coverage}
    actions = data.indexes[ACTION].tolist() if ACTION in data["risk"].dims else [0]
    if ACTION in data["risk"].dims:
        position = fields["position"] = _positions(data)
        labels = object_array([*actions, REJECT])
        for name, at in (("best", position), ("choice", position.where(~data["rejected"], -1))):
            fields[name] = at.copy(data=labels[at.to_numpy().ravel()].reshape(at.shape)).rename(name)
    else:
        fields["position"] = xr.zeros_like(fields["rejected"], int)

    sweeps: tuple[Hashable, ...] = data["mean_risk"].dims
    sample_dims = tuple(dim for dim in data["overall_risk"].dims if dim not in sweeps)
    about = Description(
        given_as=attrs["given_as"],
        draws_of=attrs["draws_of"],
        actions=tuple(actions),
        loss=NOT_RECORDED,
        case_dims=tuple(dim for dim in fields["rejected"].dims if dim not in sweeps),
        sweep_dims=sweeps,
        sample_dims=sample_dims,
        n_draws=int(np.prod([data.sizes[dim] for dim in sample_dims])),
        joint=not (data["overall_risk"].isnull().all(sample_dims) & data["mean_risk"].notnull()).any(),
        origin={key: attrs[key] for key in ("var_name", "group") if key in attrs},
    )
    reject, criterion = (_rule(attrs.get(name), fields) for name in ("reject", "criterion"))
    rules = (Rules if kind.startswith("Decision") else SearchRules)(
        Interval(float(attrs["ci_prob"]), attrs["ci_kind"]), reject, criterion
    )
    record = Record(kind, fields, about, rules, tuple(attrs["warnings"].splitlines()))
    fields["least_risk"] = record.of_best("risk")
    if reject is not None and (charge := reject.cost if reject.fee is None else np.nan) is not None:
        fields["reject_risk"] = xr.zeros_like(fields["least_risk"]) + charge
    return RESULTS[kind](replace(record, fields=fields))


def _positions(data: xr.Dataset) -> xr.DataArray:
    """Where each best action is among the actions. Two that read the same, as 1 and "1" do, are told by their risk."""
    best, actions = data["best"], data[ACTION]
    if actions.dtype.kind in "iuf":
        named = best.astype(float) == actions
    else:
        texts = actions.copy(data=object_array([str(label) for label in pd.Index(actions.to_numpy())]))
        named = (best == texts) | ("'" + best + "'" == texts)
    if not named.any(ACTION).all():
        raise ValueError("a best action is not among the actions")
    score = data.get("score", data["risk"]).clip(max=np.finfo(float).max)
    ranked = score.where(named, np.inf).transpose(*best.dims, ACTION)
    return best.copy(data=ranked.to_numpy().argmin(axis=-1))


def _rule(text: str | None, fields: dict[str, xr.DataArray]) -> Any:
    """A `Reject` or a criterion, from its printout. A cost that varied by case was not stored, and is NaN."""
    if text is None:
        return None
    call = ast.parse(text.replace("<by case>", "None"), mode="eval").body
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise ValueError(f"{text} is no rule")
    given = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    unknown = xr.full_like(fields["rejected"], np.nan, float)
    for name in [name for name, value in given.items() if value is None or name == "flagged"]:
        given[name] = fields["reject_reason"] == "flagged" if name == "flagged" else unknown
    if "max_count" in given:
        given["max_count"] = int(given["max_count"])
    return _RULES[call.func.id](**given)
