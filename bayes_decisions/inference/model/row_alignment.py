"""Puts the entries of ``data`` on the same rows, and finds the labels of those."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inference.model.data_values import Table, borrow_labels, read_rows
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.new_data import NewData
from bayes_decisions.inference.model.posterior import is_unlabelled
from bayes_decisions.inputs.labels import reordering, same_labels


def training_labels(
    graph: ModelGraph, data: NewData, tables: Mapping[str, Table], asked: pd.Index | None, dim: str
) -> pd.Index:
    """The labels of the training rows, which `tables` must have in their order."""
    sizes = _sizes(tables, asked)
    if wrong := [name for name, size in sizes.items() if size != graph.n_rows]:
        raise InputError(
            f"the numbers of rows differ: {wrong[0]} has {sizes[wrong[0]]}, but there are {graph.n_rows} training "
            f"rows. {'For other rows, leave out same_rows=True.' if data.same_rows else 'Give a label for each.'}"
        )
    own = [labels for labels in (graph.labels(dim), data.training_index) if labels is not None]
    own = [labels for labels in own if len(labels) == graph.n_rows]
    named = [labels for labels in own if labels is data.training_index or not is_unlabelled(labels)]
    given = {name: table.labels for name, table in tables.items() if table.labels is not None}
    for name, labels in given.items():
        for known in (*named, *given.values()):
            if same_labels(labels, known) and not labels.equals(known) and not is_unlabelled(labels):
                raise InputError(
                    f"with same_rows=True the rows must be in their training order, {listing(known)}, but those of "
                    f"data[{name!r}] are {listing(labels)}. Put them in that order."
                )
    options = [asked, *(labels for labels in (*own, *given.values()) if not is_unlabelled(labels)), *own]
    return next((labels for labels in options if labels is not None), pd.RangeIndex(graph.n_rows))


def new_tables(
    graph: ModelGraph,
    data: NewData,
    given: Mapping[str, Any],
    names: list[str],
    row_axes: Mapping[str, int],
    dim: str,
    may_be_missing: Iterable[str],
) -> dict[str, Table]:
    if not data.keeps_values and (lacking := [name for name in names if name not in given]):
        raise _lacking(graph, data, lacking, not set(lacking).isdisjoint(may_be_missing))
    names = [name for name in names if name in given]
    # Where the model needs no data, whatever rows were given still say how many there are.
    axes = {name: row_axes[name] if names else graph.row_axis(name) for name in names or given}
    tables = {}
    for name in sorted(axes, key=list(given).index):
        if (axis := axes[name]) is not None:
            own = graph.data_axes(name)
            own = borrow_labels(name, given[name], own[:axis] + own[axis + 1 :], graph.model.coords, dim)
            tables[name] = read_rows(name, given[name], own, axis, dim)
    if data.index is None or not all(table.is_scalar for table in tables.values()):
        return tables
    return tables | {"": Table(np.empty(len(data.index)), data.index)}


def _lacking(graph: ModelGraph, data: NewData, slots: list[str], has_features: bool) -> InputError:
    columns = {graph.slot(name): column for name, column in (data.columns or {}).items()}
    names = [columns.get(slot, slot) for slot in slots]
    near = [(name, suggestion(name, data.ignored)) for name in names]
    misses = "".join(f" For {name!r}:{text.replace(' Did', ' did')}" for name, text in near if text)
    has = [*((data.columns or {}).get(name, name) for name in data), *data.ignored]
    by_table = " If it was built from other columns, pass the training table as training=."
    return InputError(
        f"data lacks {listing(names)}, which the model needs for each row; it has {listing(has)}.{misses} Add the "
        f"new rows{'; for a feature that was not measured, give NaN' * has_features}."
        f"{by_table * (bool(data.ignored) and data.columns is None)} To change some values of the training rows and "
        "keep the others, pass same_rows=True."
    )


def _sizes(tables: Mapping[str, Table], asked: pd.Index | None) -> dict[str, int]:
    sizes = {f"data[{name!r}]" if name else "data": len(t.values) for name, t in tables.items() if not t.is_scalar}
    return sizes if asked is None else sizes | {"coords": len(asked)}


def repeated(table: Table, size: int) -> np.ndarray:
    return np.broadcast_to(table.values, (size, *table.values.shape[1:]))


def align_rows(
    tables: dict[str, Table], asked: pd.Index | None, n: int | None
) -> tuple[pd.Index, dict[str, np.ndarray]]:
    """The labels of the rows, and each table's values in that order."""
    sizes = _sizes(tables, asked)
    if len(set(sizes.values())) > 1:
        counts = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise InputError(f"the numbers of rows differ: {counts}. Give them all the same rows.")
    size = next(iter(sizes.values()), 1 if tables else n)
    if not size:
        raise InputError("data has no rows. Give at least one, or label the rows with coords=.")
    labelled = {name: table.labels for name, table in tables.items() if table.labels is not None}
    first, labels = next(iter(labelled.items()), ("", pd.RangeIndex(size)))
    if asked is not None and labelled and same_labels(asked, labels):
        first, labels = "coords", asked
    arrays = {}
    for name, table in tables.items():
        values = repeated(table, size)
        if table.labels is not None and not table.labels.equals(labels):
            everywhere = all(other.labels is not None or other.is_scalar for other in tables.values())
            if not (everywhere and same_labels(table.labels, labels)):
                raise InputError(
                    f"the rows of data[{name!r}] are labelled {listing(table.labels)}, but those of {first!r} "
                    f"{listing(labels)}. Give them the same labels, in the same order."
                )
            order = reordering(table.labels, labels, f"data[{name!r}]", "rows", repr(first))
            values = values if order is None else values[order]
        arrays[name] = values
    return labels if asked is None else asked, arrays
