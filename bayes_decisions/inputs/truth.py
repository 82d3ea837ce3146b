"""Reading what turned out true, or what was done, in each case."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inputs.checks import first_bad
from bayes_decisions.inputs.classes import check_labels, read_classes, state_positions
from bayes_decisions.inputs.draws import Source
from bayes_decisions.inputs.labels import UNNAMED, as_array, check_unique, from_pandas
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import OBS, SAMPLE_DIMS


def as_cases(values: Any, name: str, layout: Layout | None = None, own: Sequence[Hashable] = ()) -> xr.DataArray:
    """Values by case as a DataArray, in their own order. A plain array takes the dims of `layout`, then `own`."""
    if isinstance(values, xr.Dataset | xr.DataTree):
        if len(values.data_vars) != 1:
            raise InputError(f"{name} has the variables {listing(values.data_vars)}. Pass the one that is meant.")
        values = next(iter(values.data_vars.values()))
    if isinstance(values, dict):
        values = pd.Series(values)
    if isinstance(values, pd.DataFrame):
        if values.shape[1] != 1 and len(own) != 1:
            raise InputError(f"{name} has the columns {listing(values.columns)}. Pass the one column that is meant.")
        values = from_pandas(values, name, OBS, own[0]) if len(own) == 1 else values.iloc[:, 0]
    if isinstance(values, pd.Series):
        return _from_series(values, name, layout)
    if isinstance(values, xr.DataArray):
        return values.compute()
    if isinstance(values, Mapping | set) or np.ma.is_masked(values):
        raise InputError(f"{name} must be an array, a Series or a DataArray with a value for every case.")
    array = as_array(values, name)
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        array = np.asarray(values, dtype=object)  # NumPy would turn the numbers and NaN in a mixed list into text.
    dims = (*((OBS,) if layout is None else layout.total_dims), *own)
    if array.ndim > len(dims) and array.size == 1:
        array = array.reshape(())
    if array.shape[len(dims) :] == (1,):  # A column, as many tools predict.
        array = array[..., 0]
    if array.ndim not in (0, len(dims)):
        raise InputError(
            f"{name} has the shape {array.shape}, but the cases run along {listing(dims)}. Pass a DataArray with "
            "named dims."
        )
    return xr.DataArray(array, dims=dims[: array.ndim])


def _from_series(values: pd.Series, name: str, layout: Layout | None) -> xr.DataArray:
    """The levels of a MultiIndex become dims where the cases have those, as in a decision's summary."""
    index = values.index
    if layout is None or index.nlevels == 1 or not set(index.names) <= set(layout.case_dims):
        return from_pandas(values, name, OBS)
    check_unique(index, f"The index of {name}")
    return from_pandas(values.set_axis(index.remove_unused_levels()), name, UNNAMED).unstack(UNNAMED)


def renaming(dims: Sequence[Hashable], layout: Layout, own: Collection[Hashable] = ()) -> dict[Hashable, Hashable]:
    """Where there is one dim over cases on each side, the two are the same whatever they are called."""
    free = [dim for dim in dims if dim not in (*own, *layout.sweep_dims, *layout.sample_dims, *SAMPLE_DIMS)]
    alone = len(free) == len(layout.total_dims) == 1 and free[0] != layout.total_dims[0]
    return {free[0]: layout.total_dims[0]} if alone else {}


def renamed(array: Any, names: dict[Hashable, Hashable]) -> Any:
    """An xarray object with those of `names` that it has renamed."""
    names = {old: new for old, new in names.items() if old in array.dims}
    return array.drop_vars(list(names.values()), errors="ignore").rename(names)


def match_cases(array: xr.DataArray, name: str, layout: Layout, own: Collection[Hashable] = ()) -> xr.DataArray:
    """`array` in the order of `layout`, with no value missing."""
    array = renamed(array, renaming(array.dims, layout, own))
    try:
        matched = layout.label(layout.align(array, name, own=own))
    except InputError as error:
        if not _only_numbered(array, layout):
            raise
        raise InputError(f"{error} Or, if the cases are in the same order, pass {name} as .to_numpy().") from None
    if (missing := matched.isnull().to_numpy()).any():
        raise InputError(
            f"{name} is missing (NaN){first_bad(matched, missing)[1]}. No case is skipped; leave it out everywhere."
        )
    return matched


def _only_numbered(array: xr.DataArray, layout: Layout) -> bool:
    """Whether real labels meet a mere numbering of as many cases, as after a random split of a table."""
    for dim in set(layout.total_dims) & set(array.indexes) & set(layout.coords.indexes):
        have, want = array.indexes[dim], layout.coords.indexes[dim]
        numbers = pd.RangeIndex(len(want))
        if len(have) == len(want) and (have.equals(numbers) or want.equals(numbers)) and set(have) != set(want):
            return True
    return False


def read_truth(truth: Any, layout: Layout, own: Sequence[Hashable] = ()) -> xr.DataArray:
    """The truth of every case of `layout`: by label where both have labels, else by position."""
    matched = match_cases(as_cases(truth, "truth", layout, own), "truth", layout, own)
    check_every_case(matched, layout)
    return matched


def check_every_case(truth: xr.DataArray | xr.Dataset, layout: Layout) -> None:
    """Refuse a truth that would have to be repeated along a case dim."""
    for dim in layout.total_dims:
        if dim not in truth.dims and layout.sizes[dim] > 1:
            raise InputError(
                f"truth has no dim {dim!r}, along which there are {layout.sizes[dim]:,} cases. Give each one's."
            )


def state_codes(truth: xr.DataArray, known: Sequence[Any], states: Any) -> xr.DataArray:
    """Each true state's position in `known`. `states` is the user's argument, which says what codes mean."""
    codes: Any = {state: i for i, state in enumerate(known)}
    if isinstance(states, Mapping) or (states is not None and (state_positions(truth.to_numpy(), codes) < 0).any()):
        flat = Source(xr.DataArray(truth.to_numpy().ravel(), dims="draw"), "truth", ("draw",))
        classes = read_classes(flat, known, states=states, drawn=True)
        for state in classes.states:
            if state not in codes:
                raise InputError(
                    f"states has {state!r}, which is not among {listing(known)}.{suggestion(state, known)}"
                )
        codes = {code: codes[classes.states[position]] for code, position in classes.codes.items()}
    check_labels(truth, codes, "truth")
    return truth.copy(data=state_positions(truth.to_numpy(), codes))
