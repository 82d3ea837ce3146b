"""Picking cases out of a result, and reading their draws without building those of all the others."""

import copy
import functools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.decision.blocks import Block, Output
from bayes_decisions.decision.losses import Losses, allowed_actions, draw_weights, replicate_chances
from bayes_decisions.decision.result import Decision, Result
from bayes_decisions.decision.tables import case_index
from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inputs.names import ACTION, REPLICATE, STATE
from bayes_decisions.plots.wording import counted, label_text

_ATOM = "__atom__"
#: Its multiples fill the unit interval evenly.
_GOLDEN = (math.sqrt(5) - 1) / 2


def computed(result: Any, name: str = "result") -> Result:
    """A Decision or an Optimum, in memory."""
    if not isinstance(result, Result):
        raise InputError(f"{name} must be what decide or optimize returns; got {type(result).__name__}.")
    return result.compute()


def finite(decision: Any) -> Decision:
    """A Decision, in memory."""
    if not isinstance(decision, Decision):
        hint = " For an Optimum, use plot_optimum." if isinstance(decision, Result) else ""
        raise InputError(f"decision must be what decide returns; got {type(decision).__name__}.{hint}")
    return decision.compute()


@dataclass(frozen=True)
class Picked:
    """The cases of a computed result that are left once some dims are fixed at the positions `at`."""

    result: Result
    at: Mapping[Hashable, int]

    @property
    def like(self) -> xr.DataArray:
        """An array over these cases."""
        return self.result.rejected.isel(self.at)

    @property
    def rows(self) -> np.ndarray:
        """Their positions among all cases, in flat order."""
        every = self.result.rejected
        return xr.Variable(every.dims, np.arange(every.size).reshape(every.shape)).isel(self.at).to_numpy().ravel()

    def flat(self, field: str | xr.DataArray | xr.Variable) -> np.ndarray:
        """A field's values with one axis over these cases, and then its own axes."""
        field = self.result._fields[field] if isinstance(field, str) else field
        like, values = self.like, xr.as_variable(field).to_base_variable().isel(self.at, missing_dims="ignore")
        array = values.set_dims(dict(like.sizes) | dict(values.sizes)).to_numpy()
        return array.reshape(like.size, *array.shape[like.ndim :])

    def by_action(self, name: str) -> np.ndarray:
        """As `flat`, with an axis over the actions also for an Optimum, which has one."""
        return self.flat(name) if ACTION in self.result._fields[name].dims else self.flat(name)[:, None]

    def reject_cost(self) -> np.ndarray | None:
        """What rejecting each case costs, if anything."""
        cost = self.result._problem.cases.arrays.get("cost")
        return None if cost is None else self.flat(cost).astype(float)

    def names(self) -> list[str]:
        """A label for each case."""
        return [label_text(label) for label in case_index(self.like)]

    def title(self, without: Hashable = None) -> str:
        """Which cases these are, a dim that they are drawn along aside."""
        every = self.result.rejected
        parts = _fixed(every, self.at)
        cases = math.prod(size for dim, size in self.like.sizes.items() if dim in self.result.case_dims)
        sweeps = [dim for dim in self.like.dims if dim in self.result.sweep_dims and dim != without]
        many = [counted(cases)] * (cases > 1) + [f"{counted(every.sizes[dim], 'value')} of {dim}" for dim in sweeps]
        return ", ".join([*parts, *many])


def pick(result: Result, case: Any, *, along: Hashable = None) -> Picked:
    """The cases that `case` names: all for None, else by a label, or by a mapping from dims to labels."""
    every = result.rejected
    dims = [dim for dim in every.dims if dim != along]
    return Picked(result, _positions(every, dims, [dim for dim in dims if dim in result.case_dims] or dims, case))


def _positions(data: Any, dims: Sequence[Hashable], main: Sequence[Hashable], case: Any) -> dict[Hashable, int]:
    """Where `case` lies along the `dims` that it names; a bare label is one of the `main` dim."""
    if case is not None and not isinstance(case, Mapping):
        if not main:
            raise InputError(f"case={case!r} was given, but there is only one case. Leave it out.")
        if len(main) > 1:
            raise InputError(f"case={case!r} may be a label of any of {listing(main)}. Give a mapping {{dim: label}}.")
        case = {main[0]: case}
    at = {dim: 0 for dim in dims if data.sizes[dim] == 1}
    for dim, label in (case or {}).items():
        if dim not in dims:
            raise InputError(f"case names the dim {dim!r}, which is not among {listing(dims)}.{suggestion(dim, dims)}")
        at[dim] = _position(data, dim, label)
    return at


def select(data: Any, dims: Sequence[Hashable], case: Any, *, whole: bool = True) -> tuple[Any, str]:
    """An analysis where `case` says along its case and sweep `dims`, which it must fix if `whole`, and a title."""
    at = _positions(data, dims, dims, case)
    if whole and (left := [dim for dim in dims if dim not in at]):
        raise InputError(
            f"This plot shows one case, and the result varies along {listing(left)}. Fix each with "
            f"case={{dim: label}}; the labels of {left[0]!r} are {listing(data.get_index(left[0]))}."
        )
    return data.isel(at), ", ".join(_fixed(data, at))


def _fixed(data: Any, at: Mapping[Hashable, int]) -> list[str]:
    return [f"{dim} = {label_text(data.get_index(dim)[i])}" for dim, i in at.items()]


def _position(field: xr.DataArray, dim: Hashable, label: Any) -> int:
    index = field.get_index(dim)
    label = label.to_numpy()[()] if isinstance(label, xr.DataArray) else label
    found: Any = index.get_loc(label) if isinstance(label, Hashable) and label in index else None
    if found is None and index.dtype.kind == "f" and isinstance(label, int | float):
        near = np.flatnonzero(np.isclose(index, label, rtol=1e-9, atol=0))
        found = near[0] if len(near) == 1 else None
    if not isinstance(found, int | np.integer):
        raise InputError(
            f"case must be one label of {dim!r}, whose labels are {listing(index)}; got {label!r}."
            f"{suggestion(label, index[:1000])}"
        )
    return int(found)


def only_cases(picked: Picked, along: Hashable = None) -> None:
    """Refuse to mix the points of a sweep, which no total runs across."""
    for dim in picked.like.dims:
        if dim in picked.result.sweep_dims and dim != along:
            example = label_text(picked.like.get_index(dim)[0])
            raise InputError(
                f"The result has the sweep dim {dim!r}. Fix it with case={{{dim!r}: ...}}, such as {example}."
            )


@dataclass(frozen=True)
class CaseDraws:
    """One case of a block."""

    losses: Losses
    block: Block
    row: int

    def own(self, values: np.ndarray) -> np.ndarray:
        """A copy of this case's part of an array over the block's cases, which may be the same for all."""
        return values[self.row if len(values) > 1 else 0].copy()

    def weights(self) -> np.ndarray | None:
        """The draws' weights, or None where they are equal."""
        weights = draw_weights(self.block)
        return None if weights is None else self.own(weights)

    def risks(self) -> np.ndarray:
        """Each draw's loss (action, draw)."""
        return self.own(self.losses.evaluate(self.block, draw_weights(self.block)).losses)

    def outcome_quantiles(self, name: str, levels: Sequence[float]) -> np.ndarray:
        """Values that the outcome in the array `name` really takes, at these levels."""
        values, weights = self.own(self.block.take(name, REPLICATE)), self.weights()
        chances = self.own(replicate_chances(self.block, self.losses.nodes))[0] * (1 if weights is None else weights)
        values, chances = (part.ravel() for part in np.broadcast_arrays(values, chances))
        return np.quantile(values, levels, weights=chances, method="inverted_cdf")

    def atoms(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each action, the losses that may occur and their probabilities."""
        weights = draw_weights(self.block)
        for atoms in self.losses.atoms(self.block):
            loss, share = atoms.pooled(weights)
            yield self.own(loss), self.own(share) / self.own(share).sum()


def blocks_of(result: Result, rows: Sequence[int] | np.ndarray) -> Iterator[tuple[Block, dict[int, int]]]:
    """The smallest blocks in memory that hold the cases at the flat positions `rows`, and where each case is."""
    cases, every = result._problem.cases, result.rejected
    layout, wanted = cases.layout, {}  # type: ignore[var-annotated]
    for row in rows:
        at = dict(zip(every.dims, np.unravel_index(row, every.shape), strict=True))
        spans = [(0, layout.sizes[d]) if d in cases.whole else (int(at[d]), int(at[d]) + 1) for d in layout.case_dims]
        inner = 0
        for dim, (start, stop) in zip(layout.case_dims, spans, strict=True):
            inner = inner * (stop - start) + int(at[dim]) - start
        wanted.setdefault(tuple(spans), {})[int(row)] = inner
    parts = [cases.isel({d: slice(*span) for d, span in zip(layout.case_dims, key, strict=True)}) for key in wanted]
    arrays = [dict(part.arrays) for part in parts]
    if cases.lazy:
        import dask

        arrays = list(dask.compute(*arrays))
    for part, loaded, places in zip(parts, arrays, wanted.values(), strict=True):
        window = {dim: slice(0, part.layout.sizes[dim]) for dim in layout.case_dims}
        yield Block(replace(part, arrays=loaded), window), places


def one_case(result: Result, row: int) -> CaseDraws:
    """The case at a flat position."""
    block, places = next(blocks_of(result, [row]))
    return CaseDraws(result._problem.losses, block, places[int(row)])


def mean_over_cases(picked: Picked) -> np.ndarray:
    """Each draw's mean loss (action, draw) over all cases if every case got that action; NaN if one may not."""
    problem = picked.result._problem
    window = {dim: slice(i, i + 1) for dim, i in picked.at.items() if dim not in problem.cases.whole}
    part = replace(problem, cases=problem.cases.isel(window))
    dims = (ACTION, *picked.result.sample_dims)
    total = part.run(functools.partial(_allowed_losses, problem.losses), {"loss": Output(dims, total=True)})["loss"]
    at = {dim: 0 if dim in window else i for dim, i in picked.at.items()}
    return total.isel(at, missing_dims="ignore").to_numpy().reshape(len(problem.actions), -1) / picked.like.size


def _allowed_losses(losses: Losses, block: Block) -> dict[str, np.ndarray]:
    values, allowed = losses.evaluate(block, draw_weights(block)).losses, allowed_actions(block)
    return {"loss": values if allowed is None else np.where(allowed[..., None], values, np.nan)}


def atoms_by_case(picked: Picked) -> tuple[np.ndarray, np.ndarray]:
    """The losses that may occur and their probabilities, as two arrays (case, action, atom).

    Where a case has too many to keep for all cases, evenly spaced quantiles stand for them, from a start that
    differs from case to case, so that the pooled tails are right.
    """
    problem, every = picked.result._problem, picked.result.rejected
    layout = problem.cases.layout
    count = max(layout.sizes.get(STATE, 0), 8, min(2**21 // (every.size * len(problem.actions)), 2**12))
    layout = copy.copy(layout)
    layout.sizes = layout.sizes | {_ATOM: count}
    starts = xr.Variable(every.dims, (np.arange(every.size).reshape(every.shape) * _GOLDEN + 0.5) % 1)
    part = replace(problem, cases=replace(problem.cases, layout=layout)).adding(start=starts)
    outputs = dict.fromkeys(("loss", "share"), Output((ACTION, _ATOM)))
    found = xr.Dataset(part.run(functools.partial(_atoms, problem.losses, count), outputs, depth=4)).compute()
    return picked.flat(found["loss"]), picked.flat(found["share"])


def _atoms(losses: Losses, count: int, block: Block) -> dict[str, np.ndarray]:
    shape = (block.size, block.cases.layout.sizes[ACTION], count)
    kept, shares, weights = np.zeros(shape), np.zeros(shape), draw_weights(block)
    levels = (np.arange(count) + block.take("start")) / count
    for i, atoms in enumerate(losses.atoms(block)):
        loss, share = (np.broadcast_to(part, (block.size, part.shape[1])) for part in atoms.pooled(weights))
        share = share / share.sum(axis=1, keepdims=True)
        if loss.shape[1] <= count:
            kept[:, i, : loss.shape[1]], shares[:, i, : loss.shape[1]] = loss, share
            continue
        shares[:, i] = 1 / count
        for row, level in enumerate(np.broadcast_to(levels, (block.size, count))):
            kept[row, i] = np.quantile(loss[row], level, weights=share[row], method="inverted_cdf")
    return {"loss": kept, "share": shares}


def check_result(data: Any, name: str, maker: str, needed: Sequence[str]) -> None:
    """Refuse anything but the Dataset or DataFrame that the function `maker` returns."""
    if not isinstance(data, xr.Dataset | pd.DataFrame):
        raise InputError(f"{name} must be what {maker} returns; got {type(data).__name__}.")
    if missing := [key for key in needed if key not in data]:
        raise InputError(f"{name} must be what {maker} returns, but it has no {listing(missing)}.")


def spaced(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced positions among `count`, the first and the last among them."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))
