"""Binds new rows, the posterior and new groups to the inputs of programs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.errors import InputError, ModelError, listing, plain, suggestion
from bayes_decisions.inference.engine import Cut, Program, input_names, window
from bayes_decisions.inference.model.data_values import Table, as_numbers, borrow_labels, read_rows
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.groups import Groups
from bayes_decisions.inference.model.lookups import computed_indices
from bayes_decisions.inference.model.posterior import Posterior
from bayes_decisions.inference.model.variables import check_not_imputed, full_name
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
    if data is None:
        return []
    if not isinstance(data, Mapping | pd.DataFrame):
        raise InputError(
            f"data must map names of the model's variables to new rows, as in {{'x': x_new}}, but is a "
            f"{type(data).__name__}."
        )
    names = [full_name(model, name) for name in data]
    known = [variable.name for variable in (*model.root.observed_RVs, *model.root.data_vars)]
    for name in names:
        check_not_imputed(model.root, name)
        if name not in known:
            raise InputError(
                f"data names {name!r}, but the model's observed variables and pm.Data are {listing(known)}."
                f"{suggestion(name, known) or ' A plain array in the model must become a pm.Data to be set.'}"
            )
    return names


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

    With ``data=None`` the rows are the training rows. Only inputs in `may_be_missing` may hold NaN. `n` is
    the number of rows where neither `data` nor `coords` has any.
    """
    own = {graph.slot(name) for name in supplied}
    needed = [name for name in dict.fromkeys(n for p in programs for n in p.inputs) if name not in own]
    row_axes = _row_axes(programs)
    dim = _row_dim(graph, row_axes)
    coords = _read_coords(graph, coords, dim)
    given = _by_slot(graph, data)
    groups = Groups(graph, programs, {k: v for k, v in coords.items() if k != dim}, given, random_seed)

    per_row = [name for name in needed if name in row_axes]
    if data is None:
        tables = _training_tables(graph, programs, per_row, row_axes, dim)
    else:
        tables = _new_tables(graph, programs, given, per_row, row_axes, dim, may_be_missing)
    hint = graph.n_rows if data is None and n is None else n
    labels, arrays = _align(tables, coords.get(dim), hint, relabel=data is None)
    rows = Rows(dim, labels, graph.posterior, {}, {})
    for name in per_row:
        values = arrays[name] if data is None else groups.encode(name, arrays[name], labels)
        rows.per_row[name] = _checked(graph, name, values, labels, name in may_be_missing)[None, None]
    for name in needed:
        if name not in row_axes:
            rows.shared[name] = groups.shared(name)
    rows.shared.update(groups.extensions())
    if data is not None:
        _check_indices(graph, programs, rows)
    return rows


def place_of(labels: pd.Index, wrong: np.ndarray) -> str:
    """The rows in which `wrong` is true anywhere, for a message."""
    rows = labels[wrong.reshape(len(labels), -1).any(axis=1)]
    return f"row {plain(rows[0])!r}" if len(rows) == 1 else f"rows {listing(rows)}"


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
                raise ModelError(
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


def _read_coords(graph: ModelGraph, coords: Mapping[str, Any] | None, dim: str) -> dict[str, pd.Index]:
    if coords is not None and not isinstance(coords, Mapping):
        raise InputError(f"coords must map dims to labels, as in {{{dim!r}: [...]}}.")
    known, indexes = list(dict.fromkeys([dim, *graph.model.coords])), {}
    for name, labels in (coords or {}).items():
        if name not in known:
            raise InputError(
                f"coords names the dim {name!r}, but the model's dims are {listing(known)}.{suggestion(name, known)}"
            )
        if not pd.api.types.is_list_like(labels) or isinstance(labels, set):
            raise InputError(f"coords[{name!r}] must be a list of labels, but is {labels!r}.")
        indexes[name] = labels.to_index() if isinstance(labels, xr.DataArray) else pd.Index(labels)
    return indexes


def _by_slot(graph: ModelGraph, data: Any) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for key, name in zip(() if data is None else data, data_names(graph.model, data), strict=True):
        slot = graph.slot(name)
        if slot == graph.target:
            raise InputError(f"data gives {name!r}, which holds the target that is to be predicted. Leave it out.")
        if slot in given and given[slot] is not data[key] and not _same(given[slot], data[key]):
            raise InputError(f"data gives {slot!r} twice: {name!r} holds the same values in the model. Keep one.")
        given.setdefault(slot, data[key])
    return given


def _same(a: Any, b: Any) -> bool:
    return np.shape(a) == np.shape(b) and pd.Series(np.ravel(a)).equals(pd.Series(np.ravel(b)))


def _training_tables(
    graph: ModelGraph, programs: Sequence[Program], names: list[str], row_axes: Mapping[str, int], dim: str
) -> dict[str, Table]:
    constants = {name: value for program in programs for name, value in program.constants.items()}
    labels = graph.labels(dim)
    labels = labels if labels is not None and len(labels) == graph.n_rows else None
    tables = {graph.target: Table(graph.training(graph.target), labels)}
    for name in names:
        values = constants[name] if name in constants else graph.training(name)
        tables[name] = Table(np.moveaxis(values, row_axes[name], 0))
    return tables


def _new_tables(
    graph: ModelGraph,
    programs: Sequence[Program],
    given: Mapping[str, Any],
    names: list[str],
    row_axes: Mapping[str, int],
    dim: str,
    may_be_missing: Iterable[str],
) -> dict[str, Table]:
    for program in programs:
        for name, value in program.constants.items():
            if name in names:
                raise ModelError(
                    f"the model uses a plain array of shape {value.shape}, with a value for each training "
                    "row, which new rows cannot replace. Wrap it in pm.Data and name it in data; if it holds "
                    "the values of an observed variable, use that variable in its place."
                )
    if lacking := [name for name in names if name not in given]:
        hint = "; for a feature that was not measured, give NaN" if set(lacking) & set(may_be_missing) else ""
        raise InputError(
            f"data lacks {listing(lacking)}, which the model needs for each row; it has {listing(given)}. "
            f"Add the new rows{hint}."
        )
    # Where the model needs no data, whatever rows were given still say how many there are.
    axes = {name: row_axes[name] if names else graph.row_axis(name) for name in names or given}
    tables = {}
    for name in sorted(axes, key=list(given).index):
        if (axis := axes[name]) is not None:
            own = graph.data_axes(name)
            own = borrow_labels(name, given[name], own[:axis] + own[axis + 1 :], graph.model.coords, dim)
            tables[name] = read_rows(name, given[name], own, axis, dim)
    return tables


def _align(
    tables: dict[str, Table], asked: pd.Index | None, n: int | None, relabel: bool
) -> tuple[pd.Index, dict[str, np.ndarray]]:
    """The labels of the rows, and each table's values in that order."""
    sizes = {f"data[{name!r}]": len(table.values) for name, table in tables.items() if not table.is_scalar}
    if asked is not None:
        sizes["coords"] = len(asked)
    if len(set(sizes.values())) > 1:
        counts = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise InputError(f"the numbers of rows differ: {counts}. Give them all the same rows.")
    size = next(iter(sizes.values()), 1 if tables else n)
    if not size:
        raise InputError("data has no rows. Give at least one, or label the rows with coords=.")
    labelled = {name: table.labels for name, table in tables.items() if table.labels is not None}
    first, labels = next(iter(labelled.items()), ("", pd.RangeIndex(size)))
    if asked is not None and labelled and not relabel and set(asked) == set(labels):
        first, labels = "coords", asked
    arrays = {}
    for name, table in tables.items():
        values = np.broadcast_to(table.values, (size, *table.values.shape[1:]))
        if table.labels is not None and not table.labels.equals(labels):
            everywhere = all(other.labels is not None or other.is_scalar for other in tables.values())
            if not (everywhere and table.labels.is_unique and set(table.labels) == set(labels)):
                raise InputError(
                    f"the rows of data[{name!r}] are labelled {listing(table.labels)}, but those of {first!r} "
                    f"{listing(labels)}. Give them the same labels, in the same order."
                )
            values = values[table.labels.get_indexer(labels)]
        arrays[name] = values
    return labels if asked is None else asked, arrays


def _checked(graph: ModelGraph, name: str, values: np.ndarray, labels: pd.Index, gaps: bool) -> np.ndarray:
    values = as_numbers(name, values)
    is_flag = name in graph.data and graph.model.named_vars[name].dtype == "bool"
    if is_flag and (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        raise InputError(f"data[{name!r}] is neither true nor false in {place_of(labels, wrong)}.")
    if values.dtype.kind != "f":
        return values
    if np.isinf(values).any():
        raise InputError(f"data[{name!r}] is infinite in {place_of(labels, np.isinf(values))}.")
    if not gaps and np.isnan(values).any():
        raise InputError(
            f"data[{name!r}] is missing (NaN) in {place_of(labels, np.isnan(values))}. It is a covariate: the "
            "model computes other things from it, so it cannot be left out. Fill it in, or drop the row."
        )
    counts = name in graph.observed and np.dtype(graph.model.named_vars[name].dtype).kind != "f"
    if counts and (values % 1 > 0).any():
        raise InputError(
            f"data[{name!r}] is not a whole number in {place_of(labels, values % 1 > 0)}, but the variable is discrete."
        )
    return values
