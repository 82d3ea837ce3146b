"""Draws of parameters, paired one to one with a decision's."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.compute.layout import Layout
from bayes_decisions.errors import InputError, listing, plain, suggestion
from bayes_decisions.inputs.checks import check_finite, check_numeric
from bayes_decisions.inputs.containers import is_trace
from bayes_decisions.inputs.draws import find_group, find_sample_dims
from bayes_decisions.inputs.labels import as_array, check_unique, reordering, same_labels
from bayes_decisions.inputs.polars_tables import from_polars

_MOST_COMPARED = 10**7
_ROW = "the rows"
#: Text with more values than this names rows, or holds numbers that were not read as such.
_MOST_CATEGORIES = 20
_UNPAIRED = "They must be paired: the very draws that the decision was made from, none added, dropped or shuffled."

Elements = dict[Hashable, xr.DataArray]


@dataclass(frozen=True)
class Parameters:
    """Variables with the sample dims first. Their elements have names such as ``"sigma"`` and ``"beta[age]"``."""

    data: xr.Dataset
    sample_dims: tuple[Hashable, ...]

    @property
    def count(self) -> int:
        """The number of elements."""
        return sum(math.prod(array.shape[len(self.sample_dims) :]) for array in self.data.values())

    def elements(self, variable: Hashable) -> Elements:
        """A variable's elements by name."""
        array = self.data[variable]
        indexes = [array.get_index(dim) for dim in array.dims[len(self.sample_dims) :]]
        if not indexes:
            return {variable: array}
        for index in indexes:
            check_unique(index, f"params, along {index.name or variable!r},")
        found: Elements = {}
        for at in np.ndindex(*map(len, indexes)):
            labels = ", ".join(str(plain(index[i])) for index, i in zip(indexes, at, strict=True))
            found[f"{variable}[{labels}]"] = array[(..., *at)]
        return found

    def find(self, wanted: Any, name: str) -> Elements:
        """The elements that one name, or a list of names, stands for."""
        names = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
        if not names:
            raise InputError(f"{name} is empty; name at least one parameter.")
        return {key: array for one in names for key, array in self._find_one(one, name).items()}

    def _find_one(self, wanted: Any, name: str) -> Elements:
        if isinstance(wanted, Hashable) and wanted in self.data.data_vars:
            return self.elements(wanted)
        if columns := [key for key in self.data.data_vars if str(key).startswith(f"{wanted}[")]:
            return self.find(columns, name)
        variable = str(wanted).partition("[")[0]
        known = self.elements(variable) if variable in self.data.data_vars else {}
        found = {key: known[key] for key in known if str(key).replace(" ", "") == str(wanted).replace(" ", "")}
        if len(found) != 1:
            choices = list(known or self.data.data_vars)
            raise InputError(
                f"{name} names {wanted!r}, which is not in params: it has {listing(choices, 30)}."
                f"{suggestion(wanted, choices)}"
            )
        return found

    def check_same_run(self, own: Mapping[Any, xr.DataArray], name: str = "params") -> None:
        """Refuse a variable that is distributed like the decision's `own` of that name, yet uncorrelated with it."""
        for key, mine in own.items():
            if key in self.data.data_vars and _look_unpaired(mine, self.data[key], self.sample_dims):
                raise InputError(
                    f"{key!r} in {name} is distributed as in the decision, but its draws are others: from another "
                    f"run of the sampler, or shuffled. {_UNPAIRED}"
                )


def read_parameters(params: Any, layout: Layout, name: str = "params", rows: pd.Index | None = None) -> Parameters:
    """The parameters that vary by draw, in the order of the layout's draws. Nothing lazy is loaded.

    Draws pair by label where both sides have labels, and else by position, chain after chain. `rows` is the index
    of the table that the layout's draws came from.
    """
    if isinstance(params := from_polars(params), dict):
        parts = [
            read_parameters(_entry(key, values, layout, name), layout, name, rows) for key, values in params.items()
        ]
        return Parameters(_merged([part.data for part in parts], name), layout.sample_dims)
    if isinstance(params, pd.Series | pd.DataFrame) or (isinstance(params, np.ndarray) and params.ndim == 2):
        data, labels = _from_table(pd.DataFrame(params), layout, name)
        own: tuple[Hashable, ...] = (_ROW,)
    else:
        data = _as_dataset(params, name)
        own = _dims_over_draws(data, layout, name)
        labels = _draw_labels(data, own)
    if not (drawn := [key for key, array in data.items() if set(own) <= set(array.dims)]):
        raise InputError(f"{name} has no variable along {listing(own)}.")

    grid = _as_grid(data, own, labels, layout) if rows is None else None
    order = (
        _order_of_rows(data, own, labels, layout, rows, name) if grid is None else _order_on_grid(grid, layout, name)
    )
    return Parameters(_reordered(data[drawn], own, order, layout), layout.sample_dims)


def on_draws(values: Any, layout: Layout, name: str, dim: Hashable, fix: str = _UNPAIRED) -> xr.DataArray:
    """An array without labels that starts with the draws. Any further axes become `dim`."""
    array, shape = as_array(values, name), layout.shape(layout.sample_dims)
    if array.shape[: len(shape)] != shape and array.shape[:1] != (layout.n_draws,):
        raise InputError(f"{name} has the shape {array.shape}, but must start with that of the draws, {shape}. {fix}")
    if array.size == layout.n_draws:
        return xr.DataArray(array.reshape(shape), dims=layout.sample_dims)
    return xr.DataArray(array.reshape(*shape, -1), dims=(*layout.sample_dims, dim))


def as_rows(elements: Elements, name: str) -> np.ndarray:
    """Finite numbers (element, draw)."""
    rows = []
    for key, array in elements.items():
        check_numeric(array, f"{name}: {key!r}")
        check_finite(array := array.compute(), f"{name}: {key!r}")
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


def _entry(key: Hashable, values: Any, layout: Layout, name: str) -> xr.DataArray | pd.Series:
    """One parameter of a dict, with its name."""
    if isinstance(values, xr.DataArray | pd.Series):
        return values.rename(key)
    return on_draws(values, layout, f"{name}[{key!r}]", f"{key}_dim").rename(key)


def _merged(parts: list[xr.Dataset], name: str) -> xr.Dataset:
    if not parts:
        raise InputError(f"{name} is empty; give the draws of at least one parameter.")
    try:
        return xr.merge(parts, join="exact", compat="override")
    except xr.AlignmentError as error:
        raise InputError(f"The entries of {name} differ along a dim that they share. Pass a Dataset.") from error


def _as_dataset(params: Any, name: str) -> xr.Dataset:
    if is_trace(params):
        return find_group(params, ["posterior"], name)
    if isinstance(params, xr.DataArray):
        key = "parameter" if params.name is None else params.name
        return params.drop_vars([key], errors="ignore").to_dataset(name=key)
    if not isinstance(params, xr.Dataset):
        raise InputError(
            f"{name} must be a DataFrame with a row a draw, a Dataset, a dict or a trace; got {type(params).__name__}."
        )
    return params


def _from_table(table: pd.DataFrame, layout: Layout, name: str) -> tuple[xr.Dataset, pd.Index]:
    """A table's columns as variables, and the labels of its rows."""
    check_unique(table.columns, f"{name}, among its columns,")
    if "draw" in table.columns:
        table = table.set_index([column for column in ("chain", "draw") if column in table.columns])
    columns = table.infer_objects().items()
    return xr.Dataset(
        {key: (_ROW, one.to_numpy()) for key, one in columns if key not in layout.sample_dims}
    ), table.index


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


def _draw_labels(data: xr.Dataset, dims: tuple[Hashable, ...]) -> pd.Index | None:
    """A label for each draw, chain after chain. For netCDF, stacked draws keep theirs as plain coordinates."""
    if len(dims) > 1:
        return (
            pd.MultiIndex.from_product([data.get_index(dim) for dim in dims], names=dims)
            if set(dims) <= set(data.dims)
            else None
        )
    if dims[0] not in data.indexes and all(key in data.coords and data[key].dims == dims for key in ("chain", "draw")):
        return pd.MultiIndex.from_arrays([data["chain"].to_numpy(), data["draw"].to_numpy()], names=["chain", "draw"])
    return data.indexes.get(dims[0])


def _as_grid(
    data: xr.Dataset, own: tuple[Hashable, ...], labels: pd.Index | None, layout: Layout
) -> xr.DataArray | None:
    """The draws' positions along the layout's sample dims, if they run along those. A lone chain may be missing."""
    dims = layout.sample_dims
    if isinstance(_draw_labels(layout.coords, dims), pd.MultiIndex) and len(dims) == 1:
        return None
    if len(own) == 1 and isinstance(labels, pd.MultiIndex):
        if set(labels.names) != set(dims) or not labels.is_unique:
            return None
        grid = pd.Series(np.arange(len(labels)), labels.remove_unused_levels()).to_xarray()
        return grid if grid.size == len(labels) else None
    shape = [data.sizes[dim] for dim in own]
    coords = {dim: data.indexes[dim] for dim in own if dim in data.indexes}
    grid = xr.DataArray(np.arange(math.prod(shape)).reshape(shape), coords, own)
    sizes = {**grid.sizes, **{dim: layout.sizes[dim] for dim in dims}}
    if any(sizes[dim] > 1 for dim in set(own) ^ set(dims)):
        return None
    return grid.squeeze([dim for dim in own if dim not in dims]).expand_dims([dim for dim in dims if dim not in own])


def _order_on_grid(grid: xr.DataArray, layout: Layout, name: str) -> np.ndarray:
    if dict(grid.sizes) != (sizes := {dim: layout.sizes[dim] for dim in layout.sample_dims}):
        raise InputError(f"{name} has the draws {dict(grid.sizes)}, but the decision has {sizes}. {_UNPAIRED}")
    for dim in layout.sample_dims:
        have, want = grid.indexes.get(dim), layout.coords.indexes.get(dim)
        if have is not None and want is not None and not have.equals(want):
            grid = grid.isel({dim: _by_label(have, want, name)})
    return grid.transpose(*layout.sample_dims).to_numpy().ravel()


def _order_of_rows(
    data: xr.Dataset, own: tuple[Hashable, ...], have: pd.Index | None, layout: Layout, rows: pd.Index | None, name: str
) -> np.ndarray:
    """The draws' positions, where they are one list. Beside a mere count of rows, only an intact order is sure."""
    count, want = math.prod(data.sizes[dim] for dim in own), rows
    if rows is None:
        want = _draw_labels(layout.coords, layout.sample_dims)
    if have is not None and want is not None and have.nlevels > 1 and set(have.names) == set(want.names):
        have = have.reorder_levels(want.names)
        # The decision may be on a part of the trace, as ``az.extract(num_samples=...)`` gives.
        if len(layout.sample_dims) == 1 and have.is_unique and want.isin(have).all():
            return have.get_indexer(want)
    if count != layout.n_draws:
        raise InputError(f"{name} has {count:,} draws, but the decision has {layout.n_draws:,}. {_UNPAIRED}")
    if have is None or (want is not None and have.equals(want)):
        return np.arange(count)
    if want is not None and rows is None and set(have.names) != set(want.names) and not same_labels(have, want):
        want = None  # The two count different things.
    if want is not None and not _is_count(have) and not _is_count(want):
        return _by_label(have, want, name)
    if _is_shuffled(have):
        raise InputError(
            f"The index of {name} is out of order: {listing(have, 4)}. {_UNPAIRED} Use .sort_index() if only "
            f"{name} was reordered, or .reset_index(drop=True) if its rows are in the order of the decision's draws."
        )
    if want is not None and _is_shuffled(want):
        raise InputError(
            f"The decision's draws are out of order, {listing(want, 4)}, and those of {name} are not. {_UNPAIRED} "
            "Give both the same index."
        )
    return np.arange(count)


def _by_label(have: pd.Index, want: pd.Index, name: str) -> np.ndarray:
    if not same_labels(have, want):
        raise InputError(
            f"{name} has the draws {listing(have, 4)}, but the decision has {listing(want, 4)}. {_UNPAIRED} If they "
            "are in the same order, give both the same labels."
        )
    order = reordering(have, want, name, have.name, "the decision")
    return np.arange(len(have)) if order is None else order


def _is_count(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _is_shuffled(index: pd.Index) -> bool:
    if set(index.names) == {"chain", "draw"}:
        index = index.reorder_levels(["chain", "draw"])
    numbered = all(index.get_level_values(level).inferred_type == "integer" for level in range(index.nlevels))
    return numbered and index.is_unique and not index.is_monotonic_increasing


def _reordered(data: xr.Dataset, own: tuple[Hashable, ...], order: np.ndarray, layout: Layout) -> xr.Dataset:
    """The draws at the flat positions `order`, under the layout's dims and labels."""
    dims, shape = layout.sample_dims, layout.shape(layout.sample_dims)
    have = tuple(data.sizes[dim] for dim in own)
    data = data.drop_vars([key for key, coord in data.coords.items() if key in dims or set(coord.dims) & set(own)])
    if (own, have) != (dims, shape) or (np.diff(order) != 1).any():
        apart = {dim: f"{dim} as given" for dim in own}
        picks = zip(apart.values(), np.unravel_index(order.reshape(shape), have), strict=True)
        data = data.rename(apart).isel({dim: xr.Variable(dims, at) for dim, at in picks})
    labels = layout.label(np.empty(shape, bool), dims).coords.to_dataset()
    labels = labels.drop_vars([key for key in labels.coords if not labels[key].dims or key in data.variables])
    return data.assign_coords(labels.coords).transpose(*dims, ...)


def _look_unpaired(own: xr.DataArray, given: xr.DataArray, dims: tuple[Hashable, ...]) -> bool:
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
