"""The dims and labels of one problem, and bringing every other input into line with them."""

import copy
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inputs.draws import find_sample_dims
from bayes_decisions.inputs.labels import (
    UNNAMED,
    as_array,
    check_unique,
    from_pandas,
    label_array,
    reordering,
    same_labels,
)
from bayes_decisions.inputs.names import ACTION, CI_BOUND, RESERVED_DIMS, SAMPLE_DIMS


class Layout:
    """Which dims run over draws and which over cases, with the size and labels of every dim.

    It starts from the draws, and learns sweep dims and missing labels from each input that it aligns.

    Parameters
    ----------
    like : DataArray or Dataset
        The draws.
    sample_dims : tuple
        Their dims over draws.
    own : collection
        Their dims that are neither: state, action, replicate and outcome dims.
    sweep_dims : tuple
        What-if dims, which any input may bring. They count among `case_dims`.
    """

    def __init__(
        self,
        like: xr.DataArray | xr.Dataset,
        sample_dims: tuple[Hashable, ...],
        own: Collection[Hashable] = (),
        sweep_dims: tuple[Hashable, ...] = (),
        name: str = "draws",
    ) -> None:
        self.name = name
        self.sample_dims = sample_dims
        self.sweep_dims = sweep_dims
        self.case_dims = tuple(dim for dim in like.dims if dim not in sample_dims and dim not in own)
        self.sizes: dict[Hashable, int] = dict(like.sizes)
        self.coords = like.coords.to_dataset()
        #: Whether the user chose among the actions, so that an input may have more of them.
        self.some_actions = False
        #: Where each dim starts within the whole problem, if this is a part of one.
        self.offsets: dict[Hashable, int] = {}
        for dim in sweep_dims:
            if dim in RESERVED_DIMS or dim in sample_dims or dim in own:
                raise InputError(f"sweep_dims names {dim!r}, which has another meaning here. Rename that dim.")
        for dim in {ACTION, CI_BOUND} & set(self.case_dims):
            raise InputError(f"{name} has a dim {dim!r}, a name that the result needs. Rename it.")
        for dim, size in self.sizes.items():
            if not size:
                missing = "draws" if dim in sample_dims else "cases" if dim in self.case_dims else "values"
                raise InputError(f"{name} has no {missing}: its dim {dim!r} is empty.")
            if dim in self.coords.indexes and dim not in sample_dims:
                check_unique(self.coords.indexes[dim], f"{name}, along {dim!r},")

    @property
    def total_dims(self) -> tuple[Hashable, ...]:
        """The case dims that totals and capacities run across: all but the sweep dims."""
        return tuple(dim for dim in self.case_dims if dim not in self.sweep_dims)

    @property
    def kept_dims(self) -> tuple[Hashable, ...]:
        """The sweep dims, in the order that they have among the case dims."""
        return tuple(dim for dim in self.case_dims if dim in self.sweep_dims)

    @property
    def n_draws(self) -> int:
        """The number of draws: 1 for point values."""
        return math.prod(self.shape(self.sample_dims))

    @property
    def n_chains(self) -> int:
        """The number of equally long chains: the first of several sample dims, or those of a stacked one."""
        return self.sizes[self.sample_dims[0]] if len(self.sample_dims) > 1 else self._stacked_chains[0]

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        """Values (..., draw) with the chains one after another, each in the order in which it was sampled."""
        order = self._stacked_chains[1]
        return values if order is None or values.shape[-1] == 1 else values[..., order]

    @property
    def _stacked_chains(self) -> tuple[int, np.ndarray | None]:
        """The chains within one dim of (chain, draw) pairs, which ``az.extract`` may have shuffled."""
        if len(self.sample_dims) != 1 or not {"chain", "draw"} <= self.coords.variables.keys():
            return 1, None
        chain, draw = (self.coords.variables[name] for name in ("chain", "draw"))
        if not chain.dims == draw.dims == self.sample_dims:
            return 1, None
        chains = np.unique(chain.to_numpy(), return_inverse=True)[1]
        order, lengths = np.lexsort((draw.to_numpy(), chains)), np.bincount(chains)
        return len(lengths) if np.ptp(lengths) == 0 else 1, None if (np.diff(order) == 1).all() else order

    def shape(self, dims: Sequence[Hashable]) -> tuple[int, ...]:
        """The sizes of `dims`."""
        return tuple(self.sizes[dim] for dim in dims)

    def set_labels(self, dim: Hashable, labels: Sequence[Any]) -> None:
        """Declare a dim with its labels, such as the actions."""
        self.sizes[dim] = len(labels)
        rest = self.coords.drop_vars([dim]) if dim in self.coords else self.coords
        new = xr.Coordinates({dim: label_array(labels)})
        # Joined directly: assign_coords would align them first, which costs more than deciding one case.
        self.coords = xr.Coordinates(
            {**rest.variables, **new.variables}, {**rest.xindexes, **new.xindexes}
        ).to_dataset()

    def align(
        self,
        value: Any,
        name: str,
        *,
        own: Collection[Hashable] | None = (),
        sampled: bool = False,
        loose: Collection[Hashable] = (),
    ) -> xr.Variable:
        """Match an input to the layout by label, and return its values in the layout's order.

        Parameters
        ----------
        value : number, array, Series, DataFrame or DataArray
            An unlabelled array must have the shape of the cases; a DataFrame is cases by actions.
        name : str
            What to call it in a message.
        own : collection or None
            The dims that it may have beside case and sweep dims; None for any.
        sampled : bool
            Whether it may vary by draw.
        loose : collection
            Its dims that came from a pandas index, which are found by their labels where the name is unknown.
        """
        if isinstance(value, pd.Series | pd.DataFrame):
            value = from_pandas(value, name, UNNAMED, ACTION)
            loose = value.dims[:1]
        elif not isinstance(value, xr.DataArray):
            value = self._by_position(value, name, own)
        for dim in loose:
            if dim in value.dims and (twin := self._find_twin(value, dim, name, own)) != dim:
                value = value.rename({dim: twin})
        self._check_draws(value, name, sampled)
        for dim in value.dims:
            known = dim in self.case_dims or dim in self.sample_dims or dim in self.sweep_dims
            if not known and own is not None and dim not in own:
                raise InputError(
                    f"{name} has the dim {dim!r}, which is not among the case dims {listing(self.case_dims)} "
                    f"of {self.name}.{suggestion(dim, self.case_dims)} Rename it to match, or name it in "
                    "sweep_dims= if it holds what-if values."
                )
            value = self._match(value, dim, name)
        return value.variable

    def _by_position(self, value: Any, name: str, own: Collection[Hashable] | None) -> xr.DataArray:
        if np.ma.is_masked(value):
            raise InputError(f"{name} has masked values. Every value must be given; none is skipped.")
        array = as_array(value, name)
        if not array.ndim:
            return xr.DataArray(array)
        extra = tuple(dim for dim in own or () if dim in self.sizes)
        for cases in (self.total_dims, self.case_dims):
            readings = [dims for dims in {cases, cases + extra, extra} if self.shape(dims) == array.shape]
            if len(readings) == 1:
                return xr.DataArray(array, dims=readings[0])
        expected = {dim: self.sizes[dim] for dim in self.total_dims + extra}
        raise InputError(
            f"{name} has the shape {array.shape}, which does not say which of the dims {expected} it runs "
            "along. Pass a DataArray with named dims."
        )

    def _find_twin(self, value: xr.DataArray, dim: Hashable, name: str, own: Collection[Hashable] | None) -> Hashable:
        """The dim that a pandas index stands for."""
        if dim in self.sizes or dim in self.sweep_dims or dim in SAMPLE_DIMS:
            return dim
        others = [other for other in self.sizes if other not in self.sample_dims and other not in value.dims]
        others = [other for other in others if other in self.case_dims or own is None or other in own]
        index = value.indexes.get(dim)
        twins = [
            other
            for other in others
            if index is not None and other in self.coords.indexes and same_labels(self.coords.indexes[other], index)
        ]
        if not twins and index is not None and self.some_actions and ACTION in others:
            twins = [ACTION] if self.coords.indexes[ACTION].isin(index).all() else []
        if index is not None and index.equals(pd.RangeIndex(len(index))) and not set(twins) & set(self.total_dims):
            # An index 0, 1, ... may just as well number the cases.
            twins += [other for other in self.total_dims if twins and self.sizes[other] == len(index)]
        if len(twins) != 1 and dim == UNNAMED:
            twins = twins or list(self.total_dims or self.case_dims)
            if len(twins) != 1:
                raise InputError(
                    f"{name} has an index without a name, and the dims it could run along are "
                    f"{listing(twins)}. Name the index, or pass a DataArray."
                )
        return twins[0] if len(twins) == 1 else dim

    def _check_draws(self, value: xr.DataArray, name: str, sampled: bool) -> None:
        dims = [dim for dim in value.dims if dim in self.sample_dims or dim in SAMPLE_DIMS]
        dims = [dim for dim in dims if dim not in self.case_dims]
        if not dims:
            return
        if not sampled:
            raise InputError(f"{name} varies along {listing(dims)}, but must be the same in every draw.")
        if not self.sample_dims:
            self.sample_dims = find_sample_dims(value, None, name)
            return
        have = {dim: value.sizes[dim] for dim in dims}
        want = {dim: self.sizes[dim] for dim in self.sample_dims}
        if have != want:
            raise InputError(
                f"{name} has the draws {have}, but {self.name} has {want}; they must pair one to one. "
                "If they are independent, resample with match_draws(values, like)."
            )

    def _match(self, value: xr.DataArray, dim: Hashable, name: str) -> xr.DataArray:
        have, want = value.indexes.get(dim), self.coords.indexes.get(dim)
        if have is not None and want is not None and dim == ACTION and self.some_actions and have.is_unique:
            value = value.isel({dim: have.isin(want)}) if want.isin(have).all() else value
            have = value.indexes[dim]
        # Plain numbers of draws may differ, and pair by position; (chain, draw) pairs say which draw is which.
        if (
            have is not None
            and want is not None
            and (dim not in self.sample_dims or min(have.nlevels, want.nlevels) > 1 or same_labels(have, want))
        ):
            order = reordering(have, want, name, dim, "the loss" if dim == ACTION else self.name)
            return value if order is None else value.isel({dim: order})
        if not value.sizes[dim]:
            raise InputError(f"{name} is empty along {dim!r}.")
        if self.sizes.setdefault(dim, value.sizes[dim]) != value.sizes[dim]:
            raise InputError(
                f"{name} has {value.sizes[dim]} values along {dim!r}, but {self.name} has {self.sizes[dim]}."
            )
        if dim in self.sweep_dims and dim not in self.case_dims:
            self.case_dims += (dim,)
        if have is not None and want is None:
            if dim not in self.sample_dims:
                check_unique(have, f"{name}, along {dim!r},")
            self.coords = self.coords.assign_coords(value[dim].reset_coords(drop=True).coords)
        return value

    def check_sweeps(self) -> None:
        """Refuse a sweep dim that no input had."""
        for dim in self.sweep_dims:
            if dim not in self.case_dims:
                raise InputError(
                    f"sweep_dims names {dim!r}, which neither the draws nor the loss has; the case dims are "
                    f"{listing(self.case_dims)}.{suggestion(dim, self.case_dims)}"
                )

    def isel(self, window: Mapping[Hashable, slice]) -> "Layout":
        """The layout of a rectangle of cases."""
        part = copy.copy(self)
        part.coords = self.coords.isel(window, missing_dims="ignore")
        part.sizes = self.sizes | {dim: span.stop - span.start for dim, span in window.items()}
        part.offsets = self.offsets | {dim: self.offsets.get(dim, 0) + span.start for dim, span in window.items()}
        return part

    def label(self, data: Any, dims: Sequence[Hashable] | None = None, name: Hashable = None) -> xr.DataArray:
        """Values along `dims`, or a Variable, with every coordinate that fits."""
        variable = data if dims is None else xr.Variable(dims, data)
        spare = [key for key, coord in self.coords.variables.items() if not set(coord.dims) <= set(variable.dims)]
        return xr.DataArray(variable, coords=self.coords.drop_vars(spare).coords, name=name)
