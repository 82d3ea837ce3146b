"""Along a sweep over priors or models: how many choices change, and what keeping the base choice would lose."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.decision.fields import Fields, assess
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.record import Record
from bayes_decisions.decision.rules import Rules
from bayes_decisions.inputs.names import ACTION, MODEL, POWER, UNRELIABLE


@dataclass(frozen=True)
class Alternatives:
    """A result's points along `dim` against the one at `base`. The arrays are (point, point of other sweeps).

    Attributes
    ----------
    changed : array
        The number of cases whose choice is not the base's.
    closed : array
        The number of cases in which the base's choice is not open.
    lost : array or None
        What keeping the base's choice would lose in the other cases, in total: in score, under a criterion.
    moved : array or None
        For a numeric action, the farthest that any case's best action moves.
    rejection_aside : bool
        Whether `lost` is that of the best actions, although some cases are rejected.
    unreliable : array of bool (point)
        Where Pareto k was too high.
    """

    dim: Hashable
    labels: list[Any]
    base: int
    changed: np.ndarray
    closed: np.ndarray
    lost: np.ndarray | None
    moved: np.ndarray | None
    rejection_aside: bool
    unreliable: np.ndarray


def alternatives(record: Record) -> list[Alternatives]:
    """The comparison along each of the sweep dims ``power`` and ``model`` that a computed result has."""
    bases = _bases(record.fields["rejected"], record.description.sweep_dims)
    return [_along(record, dim, base) for dim, base in bases.items()]


def keeping_base(problem: Problem, rules: Rules, fields: Fields) -> Fields:
    """For an `Optimum`, which has no risks of other actions: the score of the base's best action at every point."""
    found, best, unruled = {}, fields["best"], replace(rules, reject=None)
    low, high = fields["lower_bound"].variable, fields["upper_bound"].variable
    for dim, base in _bases(best, problem.layout.kept_dims).items():
        kept = problem.layout.over_cases(best.variable.isel({dim: base}))
        within = kept.where((kept >= low) & (kept <= high), best.variable)
        trial = assess(replace(problem.at(within), flagged=None, reject_cost=None), unruled)
        score = trial.get("score", trial["risk"]).squeeze(ACTION, drop=True)
        found[f"keeping_{dim}"] = score.where(within == kept, np.inf)
    return found


def _bases(like: xr.DataArray, sweep_dims: Sequence[Hashable]) -> dict[Hashable, int]:
    """The position of the base along each dim: the power 1, and the first model."""
    dims = [dim for dim in (POWER, MODEL) if dim in sweep_dims and like.sizes[dim] > 1 and dim in like.indexes]
    found = {dim: np.flatnonzero(like.indexes[dim] == 1) if dim == POWER else [0] for dim in dims}
    return {dim: int(places[0]) for dim, places in found.items() if len(places)}


def _along(record: Record, dim: Hashable, base: int) -> Alternatives:
    fields, cases, at_base = record.fields, record.description.case_dims, {dim: base}
    rejected, score = fields["rejected"].variable, fields.get("score", fields["risk"]).variable.fillna(np.inf)
    was_rejected = rejected.isel(at_base)

    def by_point(values: xr.Variable) -> np.ndarray:
        return values.transpose(dim, ...).to_numpy().reshape(values.sizes[dim], -1)

    kept: xr.Variable | None
    if record.finite:
        position, moved = fields["position"].variable, None
        differs = position != position.isel(at_base)
        own, kept = (score.isel({ACTION: at}) for at in (position, position.isel(at_base).set_dims(position.sizes)))
    else:
        best = fields["best"].variable
        step = abs(best - best.isel(at_base))
        differs, moved = step > 1e-6 * abs(best).max([dim]), by_point(step.max(cases))
        own, kept = score, fields[f"keeping_{dim}"].variable if f"keeping_{dim}" in fields else None
        if kept is not None and not np.allclose(kept.isel(at_base), own.isel(at_base), rtol=1e-6, atol=0):
            kept = None  # The base that it was computed for is no longer in the result.
    changed = (rejected != was_rejected) | (differs & ~rejected)

    charged = "reject_risk" in fields and record.rules.criterion is None
    closed, lost = xr.zeros_like(changed), None
    if kept is not None:
        if charged:
            charge = fields["reject_risk"].variable
            own, kept = own.where(~rejected, charge), kept.where(~was_rejected, charge)
        counted = (changed if charged else differs) & np.isfinite(own)
        closed = counted & np.isinf(kept)
        counted &= ~closed
        lost = by_point((kept.where(counted, 0) - own.where(counted, 0)).sum(cases))
    labels = fields["rejected"][dim]
    return Alternatives(
        dim=dim,
        labels=labels.to_numpy().tolist(),
        base=base,
        changed=by_point(changed.sum(cases)),
        closed=by_point(closed.sum(cases)),
        lost=lost,
        moved=moved,
        rejection_aside=bool(rejected.any()) and not charged,
        unreliable=np.isin(labels, labels.attrs.get(UNRELIABLE, [])),
    )
