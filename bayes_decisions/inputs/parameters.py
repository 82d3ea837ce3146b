"""Draws of parameters, checked to pair one to one with a decision's."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.decision.problem import Problem
from bayes_decisions.errors import InputError, listing, plain, suggestion
from bayes_decisions.inputs.checks import check_finite, check_numeric
from bayes_decisions.inputs.containers import groups_of, is_trace
from bayes_decisions.inputs.draws import find_sample_dims
from bayes_decisions.inputs.labels import as_array, check_unique, same_labels
from bayes_decisions.inputs.layout import Layout

_MOST_COMPARED = 10**7
_ROW = "the rows"
#: Text with more values than this names rows, or holds numbers that were not read as such.
_MOST_CATEGORIES = 20
_UNPAIRED = "They must be paired: the very draws that the decision was made from, none added, dropped or shuffled."


def read_params(params: Any, layout: Layout, name: str = "params", rows: pd.Index | None = None) -> xr.Dataset:
    """The parameters that vary by draw, with the layout's sample dims first and in its order. Nothing is loaded.

    `rows` is the index of the table that the decision's draws came from.
    """
    rows = _pairs(layout.coords, layout.sample_dims) if rows is None else rows
    data = _unstacked(_as_dataset(params, layout, rows), layout)
    dims = layout.sample_dims
    own = _dims_over_draws(data, layout, name)
    if len(own) > len(dims) and data.sizes[own[0]] == 1:
        data, own = data.isel({own[0]: 0}, drop=True), own[1:]
    elif len(own) < len(dims) and layout.sizes[dims[0]] == 1:
        data, own = data.expand_dims([dims[0]]), (dims[0], *own)
    if len(dims) == 1 and math.prod(data.sizes[dim] for dim in own) == layout.n_draws:
        if own != dims and _is_plain(layout.coords.indexes.get(dims[0])):
            data, own = _flattened(data, own, dims[0], rows), dims
        elif rows is not None and own == dims and (dims[0] in data.indexes or _pairs(data, own) is not None):
            data = _flattened(data, own, dims[0], rows)
    have, want = {dim: data.sizes[dim] for dim in own}, {dim: layout.sizes[dim] for dim in dims}
    if have != want:
        raise InputError(f"{name} has the draws {have}, but the decision has {want}. {_UNPAIRED}")
    for dim in dims:
        labels, wanted = data.indexes.get(dim), layout.coords.indexes.get(dim)
        if labels is None or wanted is None or labels.equals(wanted):
            continue
        if not same_labels(labels, wanted):
            raise InputError(
                f"{name} has the labels {listing(labels, 4)} along {dim!r}, but the decision has "
                f"{listing(wanted, 4)}. {_UNPAIRED}"
            )
        data = data.isel({dim: labels.get_indexer(wanted)})
    drawn = [key for key, array in data.items() if set(dims) <= set(array.dims)]
    if not drawn:
        raise InputError(f"{name} has no variable along {listing(dims)}.")
    return data[drawn].transpose(*dims, ...)


def _dims_over_draws(data: xr.Dataset, layout: Layout, name: str) -> tuple[Hashable, ...]:
    if set(layout.sample_dims) <= set(data.dims) and (layout.sample_dims != ("draw",) or "chain" not in data.dims):
        return layout.sample_dims
    if list(data.sizes.values()) == [layout.n_draws]:
        return tuple(data.dims)
    if not {"draw", "sample"} & set(data.dims):
        raise InputError(
            f"{name} has the dims {listing(data.dims)}, but the decision's draws run along "
            f"{listing(layout.sample_dims)}. Rename its dims to match."
        )
    return find_sample_dims(data, name=name)


def paired_params(params: Any, problem: Problem) -> xr.Dataset:
    """`read_params` for a decision. A variable that both hold shows up draws from another run, or shuffled ones."""
    layout, arrays = problem.cases.layout, problem.cases.arrays
    data = read_params(params, layout, rows=problem.rows)
    for variable, key in getattr(problem.losses, "variables", {problem.origin.get("var_name"): "draws"}).items():
        if variable in data.data_vars and _look_unpaired(arrays[key], data[variable].variable, layout.sample_dims):
            raise InputError(
                f"{variable!r} in params is distributed as in the decision, but its draws are others: from another "
                f"run of the sampler, or shuffled. {_UNPAIRED}"
            )
    return data


def _look_unpaired(own: xr.Variable, given: xr.Variable, dims: tuple[Hashable, ...]) -> bool:
    """Whether two sets of draws have much the same distribution, and yet are not correlated."""
    if own.size != given.size or own.size > _MOST_COMPARED or not set(dims) <= set(own.dims):
        return False
    if own.dtype.kind != "f" or given.dtype.kind != "f":
        return False
    count = math.prod(own.sizes[dim] for dim in dims)
    # Each draw's largest element does not depend on the order of the labels.
    one, two = (array.transpose(*dims, ...).to_numpy().reshape(count, -1).max(axis=-1) for array in (own, given))
    if not (np.isfinite(one + two).all() and 0 < one.std() < 1.5 * two.std() < 2.25 * one.std()):
        return False
    return bool(abs(one.mean() - two.mean()) < one.std() / 2 and abs(np.corrcoef(one, two)[0, 1]) < 0.5)


class Scalars:
    """The elements of the parameters, under names such as ``"sigma"`` and ``"beta[age]"``."""

    def __init__(self, data: xr.Dataset, layout: Layout) -> None:
        self.data, self.dims = data, layout.sample_dims

    def elements(self, variable: Hashable) -> dict[Hashable, xr.DataArray]:
        """A variable's elements by name."""
        array = self.data[variable]
        dims = array.dims[len(self.dims) :]
        if not dims:
            return {variable: array}
        indexes = [array.get_index(dim) for dim in dims]
        found: dict[Hashable, xr.DataArray] = {}
        for dim, index in zip(dims, indexes, strict=True):
            check_unique(index, f"params, along {dim!r},")
        for at in np.ndindex(array.shape[len(self.dims) :]):
            labels = ", ".join(str(plain(index[i])) for index, i in zip(indexes, at, strict=True))
            found[f"{variable}[{labels}]"] = array[(..., *at)]
        return found

    def find(self, wanted: Any, name: str) -> dict[Hashable, xr.DataArray]:
        """The elements that one name, or a list of names, stands for."""
        names = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
        if not names:
            raise InputError(f"{name} is empty; name at least one parameter.")
        found: dict[Hashable, xr.DataArray] = {}
        for one in names:
            if isinstance(one, Hashable) and one in self.data.data_vars:
                found |= self.elements(one)
                continue
            if columns := [key for key in self.data.data_vars if str(key).startswith(f"{one}[")]:
                found |= self.find(columns, name)
                continue
            variable = str(one).partition("[")[0]
            known = self.elements(variable) if variable in self.data.data_vars else {}
            matches = [key for key in known if str(key).replace(" ", "") == str(one).replace(" ", "")]
            if len(matches) != 1:
                choices = list(known or self.data.data_vars)
                raise InputError(
                    f"{name} names {one!r}, which is not in params: it has {listing(choices, 30)}."
                    f"{suggestion(one, choices)}"
                )
            found[matches[0]] = known[matches[0]]
        return found


def as_rows(elements: Mapping[Hashable, xr.DataArray], name: str) -> np.ndarray:
    """Finite numbers (element, draw)."""
    rows = []
    for key, array in elements.items():
        check_numeric(array, f"{name}: {key!r}")
        array = array.compute()
        check_finite(array, f"{name}: {key!r}")
        rows.append(array.to_numpy().ravel())
    return np.array(rows, dtype=float)


def coded(array: xr.DataArray) -> xr.DataArray:
    """A few categories, such as scenarios, as numbers. Anything else stays as it is."""
    if getattr(array.dtype, "kind", "O") not in "OUST":
        return array
    codes, categories = pd.factorize(array.to_numpy().ravel())
    if not 1 < len(categories) <= _MOST_CATEGORIES:
        return array
    return xr.DataArray(np.where(codes < 0, np.nan, codes).reshape(array.shape), array.coords, array.dims)


def _as_dataset(params: Any, layout: Layout, rows: pd.Index | None) -> xr.Dataset:
    if is_trace(params):
        groups = groups_of(params)
        if "posterior" in groups:
            return groups["posterior"]
        if groups or not isinstance(params, xr.DataTree):
            raise InputError(f"params has no group 'posterior'; its groups are {listing(groups)}. Pass one of those.")
        return params.to_dataset()
    if isinstance(params, xr.DataArray):
        return params.to_dataset(name="parameter" if params.name is None else params.name)
    if isinstance(params, pd.Series | pd.DataFrame) or (isinstance(params, np.ndarray) and params.ndim == 2):
        return _from_table(pd.DataFrame(params), layout, rows)
    if isinstance(params, dict):
        parts = [read_params(_entry(key, values, layout), layout, rows=rows) for key, values in params.items()]
        return xr.Dataset(
            {key: array.variable for part in parts for key, array in part.items()}, _own_labels(parts, layout)
        )
    if not isinstance(params, xr.Dataset):
        raise InputError(
            f"params must be a DataFrame with a row a draw, a Dataset, a dict or a trace; got {type(params).__name__}."
        )
    return params


def _entry(key: Hashable, values: Any, layout: Layout) -> xr.DataArray | pd.Series:
    """One parameter of a dict, with its name."""
    if isinstance(values, xr.DataArray | pd.Series):
        return values.rename(key)
    return on_draws(values, layout, f"params[{key!r}]", f"{key}_dim").rename(key)


def _own_labels(parts: list[xr.Dataset], layout: Layout) -> dict[Hashable, pd.Index]:
    """The labels of the parameters' own dims, on which they must agree."""
    found: dict[Hashable, pd.Index] = {}
    for part in parts:
        for dim in set(part.dims) - set(layout.sample_dims):
            if not found.setdefault(dim, part.get_index(dim)).equals(part.get_index(dim)):
                raise InputError(f"The entries of params differ in their labels along {dim!r}. Pass a Dataset.")
    return found


def on_draws(values: Any, layout: Layout, name: str, dim: Hashable, fix: str = _UNPAIRED) -> xr.DataArray:
    """An array without labels that starts with the draws. Any further axes become `dim`."""
    array, shape = as_array(values, name), layout.shape(layout.sample_dims)
    if array.shape[: len(shape)] != shape and array.shape[:1] != (layout.n_draws,):
        raise InputError(f"{name} has the shape {array.shape}, but must start with that of the draws, {shape}. {fix}")
    if array.size == layout.n_draws:
        return xr.DataArray(array.reshape(shape), dims=layout.sample_dims)
    return xr.DataArray(array.reshape(*shape, -1), dims=(*layout.sample_dims, dim))


def _pairs(data: xr.Dataset, dims: tuple[Hashable, ...]) -> pd.Index | None:
    """The (chain, draw) of stacked draws that keep them as plain coordinates, as they must for netCDF."""
    coords = [data.variables.get(name) for name in ("chain", "draw")]
    if len(dims) != 1 or dims[0] in data.indexes or any(coord is None or coord.dims != dims for coord in coords):
        return None
    return pd.MultiIndex.from_arrays([data["chain"].to_numpy(), data["draw"].to_numpy()], names=["chain", "draw"])


def _is_plain(index: pd.Index | None) -> bool:
    """Whether an index may be no more than a count of the rows."""
    return index is None or index.equals(pd.RangeIndex(len(index)))


def _is_shuffled(index: pd.Index) -> bool:
    numbered = all(index.get_level_values(level).inferred_type == "integer" for level in range(index.nlevels))
    return numbered and index.is_unique and not index.is_monotonic_increasing


def _row_order(have: pd.Index, want: pd.Index | None) -> np.ndarray | slice:
    """The rows of params in the order of the decision's. Beside a plain index, only an order left intact is sure."""
    if set(have.names) == {"chain", "draw"}:
        have = have.reorder_levels(["chain", "draw"])
    if want is not None and have.equals(want):
        return slice(None)
    if want is not None and not _is_plain(want) and not _is_plain(have):
        if not same_labels(have, want):
            raise InputError(
                f"params has the rows {listing(have, 4)}, but the decision's draws are {listing(want, 4)}. {_UNPAIRED} "
                "If its rows are in the order of the decision's, use .reset_index(drop=True) on both."
            )
        return have.get_indexer(want)
    if _is_shuffled(have):
        raise InputError(
            f"The index of params is out of order: {listing(have, 4)}. {_UNPAIRED} Use .sort_index() if only "
            "params was reordered, or .reset_index(drop=True) if its rows are in the order of the decision's draws."
        )
    if want is not None and want.nlevels == 1 and _is_shuffled(want):
        raise InputError(
            f"The decision's draws are out of order, {listing(want, 4)}, and those of params are not. {_UNPAIRED} "
            "Give both the same index."
        )
    return slice(None)


def _flattened(data: xr.Dataset, own: tuple[Hashable, ...], dim: Hashable, rows: pd.Index | None) -> xr.Dataset:
    """Draws along the one `dim` of a decision that has no chains, chain after chain."""
    if len(own) > 1:
        data, own = data.stack({_ROW: own}), (_ROW,)
    pairs = _pairs(data, own)
    data = data.isel({own[0]: _row_order(data.get_index(own[0]) if pairs is None else pairs, rows)})
    data = data.drop_vars([key for key, coord in data.coords.items() if own[0] in coord.dims])
    return data if own[0] == dim else data.rename({own[0]: dim})


def _from_table(table: pd.DataFrame, layout: Layout, rows: pd.Index | None) -> xr.Dataset:
    """A table's columns as variables. Its rows pair by label where both sides have labels, else by position."""
    check_unique(table.columns, "params, among its columns,")
    if len(table) != layout.n_draws:
        raise InputError(f"params has {len(table):,} draws, but the decision has {layout.n_draws:,}. {_UNPAIRED}")
    if {"chain", "draw"} <= set(table.columns):
        table = table.set_index(["chain", "draw"])
    elif "draw" in table.columns:
        table = table.set_index("draw")
    table = table.infer_objects()
    columns = {name: column.to_numpy() for name, column in table.items() if name not in layout.sample_dims}
    stacked = any(isinstance(index, pd.MultiIndex) for index in map(layout.coords.indexes.get, layout.sample_dims))
    if set(table.index.names) == {"chain", "draw"} and (len(layout.sample_dims) > 1 or stacked):
        check_unique(table.index, "params")
        coords = xr.Coordinates.from_pandas_multiindex(table.index.remove_unused_levels(), "sample")
        return xr.Dataset({name: ("sample", values) for name, values in columns.items()}, coords)
    if rows is None and len(layout.sample_dims) == 1 and not stacked:
        labels = layout.coords.indexes.get(layout.sample_dims[0])
        related = labels is not None and (table.index.name == layout.sample_dims[0] or same_labels(table.index, labels))
        rows = labels if related else None
    order, shape = _row_order(table.index, rows), layout.shape(layout.sample_dims)
    return xr.Dataset({name: (layout.sample_dims, values[order].reshape(shape)) for name, values in columns.items()})


def _unstacked(data: xr.Dataset, layout: Layout) -> xr.Dataset:
    """The draws stacked if the decision's are, and else not."""
    have, want = data.indexes.get("sample"), layout.coords.indexes.get("sample")
    if isinstance(want, pd.MultiIndex) and "sample" in layout.sample_dims:
        if isinstance(have, pd.MultiIndex) and set(have.names) == set(want.names):
            return data.reorder_levels(sample=list(want.names))
        if not set(want.names) <= set(data.dims):
            return data
        # The decision may be on a part of the trace, as ``az.extract(num_samples=...)`` gives.
        data = data.stack(sample=list(want.names))
        at = data.indexes["sample"].get_indexer(want) if data.indexes["sample"].is_unique else np.array([-1])
        return data.isel(sample=at) if (at >= 0).all() else data
    if not isinstance(have, pd.MultiIndex) or set(have.names) != set(layout.sample_dims):
        return data
    return data.unstack("sample") if len(have) == np.prod(have.remove_unused_levels().levshape) else data
