"""Draws of parameters, checked to pair one to one with a decision's."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.decision.problem import Problem
from bayes_decisions.draws.checks import check_finite, check_numeric
from bayes_decisions.draws.containers import groups_of, is_trace
from bayes_decisions.draws.labels import check_unique, same_labels
from bayes_decisions.draws.layout import Layout
from bayes_decisions.draws.source import find_sample_dims
from bayes_decisions.errors import InputError, listing, plain, suggestion

_MOST_COMPARED = 10**7
_UNPAIRED = "They must be paired: the very draws that the decision was made from, none added, dropped or shuffled."


def read_params(params: Any, layout: Layout, name: str = "params") -> xr.Dataset:
    """The parameters that vary by draw, with the layout's sample dims first and in its order. Nothing is loaded."""
    data = _unstacked(_as_dataset(params, layout), layout)
    dims = layout.sample_dims
    own = dims if set(dims) <= set(data.dims) else find_sample_dims(data, name=name)
    if len(own) > len(dims) and data.sizes[own[0]] == 1:
        data, own = data.isel({own[0]: 0}, drop=True), own[1:]
    elif len(own) < len(dims) and layout.sizes[dims[0]] == 1:
        data, own = data.expand_dims([dims[0]]), (dims[0], *own)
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


def paired_params(params: Any, problem: Problem) -> xr.Dataset:
    """`read_params` for a decision. A variable that both hold shows up draws from another run, or shuffled ones."""
    layout, arrays = problem.cases.layout, problem.cases.arrays
    data = read_params(params, layout)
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


def _as_dataset(params: Any, layout: Layout) -> xr.Dataset:
    if is_trace(params):
        groups = groups_of(params)
        if "posterior" in groups:
            return groups["posterior"]
        if groups or not isinstance(params, xr.DataTree):
            raise InputError(f"params has no group 'posterior'; its groups are {listing(groups)}. Pass one of those.")
        return params.to_dataset()
    if isinstance(params, xr.DataArray):
        return params.to_dataset(name="parameter" if params.name is None else params.name)
    if isinstance(params, pd.Series | pd.DataFrame):
        return _from_table(params.to_frame() if isinstance(params, pd.Series) else params, layout)
    if not isinstance(params, xr.Dataset):
        raise InputError(
            f"params must be a DataFrame with a row a draw, a Dataset or a trace; got {type(params).__name__}."
        )
    return params


def _from_table(table: pd.DataFrame, layout: Layout) -> xr.Dataset:
    """A table's columns as variables. Its rows pair by (chain, draw) where it has those, else by position."""
    check_unique(table.columns, "params, among its columns,")
    if len(table) != layout.n_draws:
        raise InputError(f"params has {len(table):,} draws, but the decision has {layout.n_draws:,}. {_UNPAIRED}")
    if {"chain", "draw"} <= set(table.columns):
        table = table.set_index(["chain", "draw"])
    columns = {name: column.to_numpy() for name, column in table.items() if name not in layout.sample_dims}
    stacked = any(isinstance(index, pd.MultiIndex) for index in map(layout.coords.indexes.get, layout.sample_dims))
    if set(table.index.names) == {"chain", "draw"} and (len(layout.sample_dims) > 1 or stacked):
        check_unique(table.index, "params")
        coords = xr.Coordinates.from_pandas_multiindex(table.index.remove_unused_levels(), "sample")
        return xr.Dataset({name: ("sample", values) for name, values in columns.items()}, coords)
    if not table.index.is_monotonic_increasing and table.index.is_unique and table.index.inferred_type == "integer":
        raise InputError(
            f"The index of params is out of order: {listing(table.index, 4)}. {_UNPAIRED} Use .sort_index() if only "
            "params was reordered, or .reset_index(drop=True) if its rows are in the order of the decision's draws."
        )
    shape = layout.shape(layout.sample_dims)
    return xr.Dataset({name: (layout.sample_dims, values.reshape(shape)) for name, values in columns.items()})


def _unstacked(data: xr.Dataset, layout: Layout) -> xr.Dataset:
    """The draws stacked if the decision's are, and else not."""
    have, want = data.indexes.get("sample"), layout.coords.indexes.get("sample")
    if isinstance(want, pd.MultiIndex) and "sample" in layout.sample_dims:
        if isinstance(have, pd.MultiIndex) and set(have.names) == set(want.names):
            return data.reorder_levels(sample=list(want.names))
        return data.stack(sample=list(want.names)) if set(want.names) <= set(data.dims) else data
    if not isinstance(have, pd.MultiIndex) or set(have.names) != set(layout.sample_dims):
        return data
    return data.unstack("sample") if len(have) == np.prod(have.remove_unused_levels().levshape) else data
