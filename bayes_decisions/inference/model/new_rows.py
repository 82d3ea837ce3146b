"""Binds new rows, the posterior and new groups to the inputs of programs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayes_decisions.errors import InputError, ModelError, listing, plain, suggestion, warn
from bayes_decisions.inference.engine import Cut, Program, input_names, window
from bayes_decisions.inference.model.data_values import as_numbers, first_values
from bayes_decisions.inference.model.graph import DependentRowsError, ModelGraph
from bayes_decisions.inference.model.groups import Groups
from bayes_decisions.inference.model.lookups import computed_indices
from bayes_decisions.inference.model.new_data import NewData, read_data
from bayes_decisions.inference.model.posterior import Axis, Posterior, is_unlabelled
from bayes_decisions.inference.model.row_alignment import align_rows, new_tables, repeated, training_labels
from bayes_decisions.inputs.names import RESERVED_DIMS


@dataclass(frozen=True)
class Rows:
    """The inputs of a prediction, each with shape (1, draws or 1, rows or 1, *own axes)."""

    dim: str
    labels: pd.Index
    posterior: Posterior
    shared: dict[str, np.ndarray]
    per_row: dict[str, np.ndarray]

    @property
    def size(self) -> int:
        return len(self.labels)

    def inputs(self, draws: Any = slice(None), rows: Any = slice(None)) -> dict[str, np.ndarray]:
        """All the inputs, for some draws and rows."""
        return {name: window(value, draws, rows) for name, value in (self.shared | self.per_row).items()}


def data_names(model: Any, data: Any) -> list[str]:
    """The model's names for the entries of `data`."""
    return list(read_data(model, data))


def bind_rows(
    graph: ModelGraph,
    programs: Sequence[Program],
    data: Any,
    coords: Mapping[str, Any] | None = None,
    *,
    supplied: Iterable[str] = (),
    may_be_missing: Iterable[str] = (),
    n: int | None = None,
    random_seed: Any = None,
) -> Rows:
    """Every input of `programs` that is not `supplied` by the caller.

    Only inputs in `may_be_missing` may hold NaN. `n` is the number of rows where neither `data` nor `coords`
    has any.
    """
    data = read_data(graph.model, data)
    own = {graph.slot(name) for name in supplied}
    needed = [name for name in dict.fromkeys(n for p in programs for n in p.inputs) if name not in own]
    row_axes = _row_axes(programs)
    dim = _row_dim(graph, row_axes)
    coords = read_coords(graph.model, coords, dim)
    given = _by_slot(graph, data)
    groups = Groups(graph, programs, {k: v for k, v in coords.items() if k != dim}, given, random_seed, data.columns)

    constants = {name: value for program in programs for name, value in program.constants.items()}
    per_row = [name for name in needed if name in row_axes and name not in graph.free]
    check_plain_arrays(data, programs)
    tables = new_tables(graph, data, given, per_row, row_axes, dim, may_be_missing)
    if data.keeps_values:
        labels = training_labels(graph, data, tables, coords.get(dim), dim)
        kept = {name: constants[name] if name in constants else graph.training(name) for name in per_row}
        arrays = {name: np.moveaxis(values, row_axes[name], 0) for name, values in kept.items()}
        arrays |= {name: repeated(table, len(labels)) for name, table in tables.items()}
    else:
        labels, arrays = align_rows(tables, coords.get(dim), n)
    rows = Rows(dim, labels, graph.posterior, {}, {})
    for name in per_row:
        values = groups.encode(name, arrays[name], labels) if name in given else arrays[name]
        if name in given and name not in map(graph.slot, data.columns or ()):
            groups.warn_of_labels(name, arrays[name])
        if name in given or name in may_be_missing or (imputed := _imputed(graph, name)) is None:
            was_fitted = name not in given and name in graph.data and name in (data.columns or ())
            gaps = name in may_be_missing or was_fitted
            rows.per_row[name] = _checked(graph, name, values, labels, gaps)[None, None]
        else:
            rows.per_row[name] = np.moveaxis(imputed, row_axes[name] + 1, 1)[None]
    for name in set(needed).intersection(row_axes, graph.free):
        rows.per_row[name] = np.moveaxis(graph.draws(name), row_axes[name] + 1, 1)[None]
    for name in needed:
        if name not in row_axes:
            rows.shared[name] = groups.shared(name)
    rows.shared.update(groups.extensions())
    if data:
        _check_indices(graph, programs, rows)
    return rows


def warn_of_redrawn(graph: ModelGraph, data: NewData, rows: Rows, names: Sequence[str]) -> None:
    """Warn where `names`, the rows' own parameters, are drawn anew though the call may have meant their draws."""
    if not names or data.same_rows is not None:
        return
    known = graph.labels(rows.dim)
    told_apart = known is not None and not is_unlabelled(known) and not is_unlabelled(rows.labels)
    remedy = "For the training rows pass same_rows=True, and for new ones same_rows=False."
    if set(graph.free).isdisjoint(rows.shared):
        warn(f"no posterior draw is used: the rows are taken as new, so {listing(names)} come from the prior. {remedy}")
    elif rows.size == graph.n_rows and not told_apart:
        warn(
            f"the {rows.size} rows are as many as the training rows, but are taken as new, so {listing(names)} are "
            f"drawn anew and lose what was learnt about each row. {remedy}"
        )
    elif rows.size == 1 and is_unlabelled(rows.labels) and _could_be_for_all_rows(graph, data):
        warn(
            f"the result is for one new row of {rows.dim!r}, with {listing(names)} drawn anew, since {listing(data)} "
            f"has no value for each row. {remedy}"
        )


def _could_be_for_all_rows(graph: ModelGraph, data: NewData) -> bool:
    """Whether `data` has only single numbers, and values along other axes of the target than its rows."""
    lengths = set(graph.training(graph.target).shape[1:])

    def fits(name: str) -> bool:
        if graph.row_axis(slot := graph.slot(name)) is None:
            return not lengths.isdisjoint(graph.training(slot).shape)
        return np.isscalar(data[name])

    return bool(data) and all(map(fits, data))


def place_of(labels: pd.Index, wrong: np.ndarray) -> str:
    """The rows in which `wrong` is true anywhere, for a message."""
    rows = labels[wrong.reshape(len(labels), -1).any(axis=1)]
    return f"row {plain(rows[0])!r}" if len(rows) == 1 else f"rows {listing(rows)}"


def _imputed(graph: ModelGraph, name: str) -> np.ndarray | None:
    """The training values of `name` under each draw, if the posterior has draws for their gaps."""
    draws = graph.posterior.variables.get(half := f"{name}_unobserved")
    if draws is None or name not in graph.observed:
        return None
    values = np.repeat(graph.training(name)[None], graph.posterior.size, axis=0)
    axes = [Axis() for dim in draws.dims if dim not in graph.posterior.dims]
    values[:, np.isnan(values[0])] = graph.posterior.values(half, axes).reshape(len(values), -1)
    return values


def _check_indices(graph: ModelGraph, programs: Sequence[Program], rows: Rows) -> None:
    """Refuse a negative index where training had none: it would count from the end, and pick another group."""
    for program in programs:
        for index in computed_indices(program):
            names = input_names([index])
            if not names or not names <= {*rows.per_row, *rows.shared} - set(graph.free):
                continue
            formula = Program(Cut([index], program.row_axes), {"index": None})
            if names.isdisjoint(rows.per_row) or formula.is_random:
                continue
            try:
                new, old = (formula.run(given)["index"] for given in (rows.inputs(), graph.training_inputs(formula)))
            except IndexError:
                continue  # An inner index is too large, which the evaluation itself reports.
            if (new < 0).any() and not (old < 0).any():
                raise InputError(
                    f"in {place_of(rows.labels, new[0, 0] < 0)}, the model computes the index {plain(new.min())} from "
                    f"{listing(sorted(names))} of data, which would count from the end. Code it as in training."
                )


def _row_axes(programs: Sequence[Program]) -> dict[str, int]:
    row_axes = {name: axis for program in programs for name, axis in program.row_axes.items()}
    for program in programs:
        for name in program.inputs:
            if program.row_axes.get(name) != row_axes.get(name):
                raise DependentRowsError(
                    f"the rows of the model depend on one another through {name!r}, which is used both row "
                    "by row and as a whole. Compute summaries of it outside the model."
                )
    return row_axes


def _row_dim(graph: ModelGraph, row_axes: Mapping[str, int]) -> str:
    named = [graph.dims(name)[axis] for name, axis in row_axes.items() if name in graph.model.named_vars]
    dim = next(filter(None, [graph.dims(graph.target)[0], *named]), graph.row_dim)
    if dim in RESERVED_DIMS:
        raise ModelError(
            f"the model's row dim is called {dim!r}, but {listing(sorted(RESERVED_DIMS))} have other meanings "
            "in a decision. Rename it, for example to 'obs'."
        )
    return dim


def read_coords(model: Any, coords: Mapping[str, Any] | None, dim: str) -> dict[str, pd.Index]:
    if coords is not None and not isinstance(coords, Mapping):
        raise InputError(f"coords must map dims to labels, as in {{{dim!r}: [...]}}.")
    known, indexes = list(dict.fromkeys([dim, *model.coords])), {}
    for name, labels in (coords or {}).items():
        if name not in known:
            raise InputError(
                f"coords names the dim {name!r}, but the model's dims are {listing(known)}.{suggestion(name, known)}"
            )
        if not pd.api.types.is_list_like(labels) or isinstance(labels, set):
            raise InputError(f"coords[{name!r}] must be a list of labels, but is {labels!r}.")
        indexes[name] = labels.to_index() if isinstance(labels, xr.DataArray) else pd.Index(labels)
    return indexes


def _by_slot(graph: ModelGraph, data: NewData) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name in data:
        slot = graph.slot(name)
        if slot == graph.target:
            raise InputError(f"data gives {name!r}, which holds the target that is to be predicted. Leave it out.")
        if slot in given and given[slot] is not data[name] and not _same(given[slot], data[name]):
            raise InputError(f"data gives {slot!r} twice: {name!r} holds the same values in the model. Keep one.")
        given.setdefault(slot, data[name])
    return given


def _same(a: Any, b: Any) -> bool:
    return np.shape(a) == np.shape(b) and pd.Series(np.ravel(a)).equals(pd.Series(np.ravel(b)))


def check_plain_arrays(data: NewData, programs: Sequence[Program], changes: bool = False) -> None:
    """Refuse an array with a value for each training row, unless it is to stay as it is.

    With ``training=`` none may be left once `data` or an action `changes` a value: it could be computed from that.
    """
    arrays = [array for program in programs for array in program.constants.values()]
    if not arrays or (data.keeps_values and not ((data or changes) and data.columns is not None)):
        return
    found = f"the model uses a plain array, {first_values(arrays[0])},"
    if data.columns is None:
        raise ModelError(
            f"{found} with a value for each training row, which has no density and which new rows cannot replace. "
            "Wrap it in pm.Data, or pass the table that it came from as training=. That also serves for the values "
            "of an observed variable, as in mu[y]."
        )
    raise ModelError(
        f"{found} which is in no column of training, so its new values are unknown. Pass the model's own rows, in "
        "their order. If the array was computed first, as codes, a square or a standardised value are, add it as a "
        "column to training and to data, with the same codes, means and scales in both. If the model makes it, as "
        "pt.arange(n) does, put a pm.Data in its place."
    )


def _is_limit(graph: ModelGraph, name: str) -> bool:
    """Whether `name` gives a limit of censoring or truncation, which may be infinite."""
    nodes = [graph.random(other).owner for other in graph.observed]
    limited = (pm.Censored, pm.Truncated, pm.TruncatedNormal)
    return name in graph.inputs_of(end for node in nodes if isinstance(node.op, limited) for end in node.inputs[-2:])


def _checked(graph: ModelGraph, name: str, values: np.ndarray, labels: pd.Index, gaps: bool) -> np.ndarray:
    values = as_numbers(name, values)
    is_flag = name in graph.data and graph.model.named_vars[name].dtype == "bool"
    if is_flag and (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        raise InputError(f"data[{name!r}] is neither true nor false in {place_of(labels, wrong)}.")
    if values.dtype.kind != "f":
        return values
    if np.isinf(values).any() and not _is_limit(graph, name):
        raise InputError(f"data[{name!r}] is infinite in {place_of(labels, np.isinf(values))}.")
    if not gaps and np.isnan(values).any():
        raise InputError(
            f"data[{name!r}] is missing (NaN) in {place_of(labels, np.isnan(values))}. It is a covariate: the "
            "model computes other things from it, so it cannot be left out. Fill it in, or drop the row."
            f"{' predict_outcomes can draw it from its own distribution.' * (name in graph.observed)}"
        )
    counts = name in graph.observed and np.dtype(graph.model.named_vars[name].dtype).kind != "f"
    if counts and (values % 1 > 0).any():
        raise InputError(
            f"data[{name!r}] is not a whole number in {place_of(labels, values % 1 > 0)}, but the variable is discrete."
        )
    return values
