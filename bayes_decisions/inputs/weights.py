"""Weights of draws and of replicates."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import SUM_TOLERANCE, check_finite, check_numeric, first_bad
from bayes_decisions.inputs.labels import UNNAMED, as_array, check_unique, from_pandas
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import LOG_WEIGHT, REPLICATE


def given_or_own(log_weights: Any, layout: Layout) -> Any:
    """The caller's log weights, or else those that came with the draws, or None."""
    own = layout.coords.get(LOG_WEIGHT)
    return own.reset_coords(drop=True) if log_weights is None and own is not None and own.ndim else log_weights


def read_log_weights(log_weights: Any, layout: Layout) -> xr.Variable:
    """Match the log weights of the draws to `layout`. They may vary by case."""
    if not layout.sample_dims:
        raise InputError("log_weights was given, but there are no draws to weight.")
    if isinstance(log_weights, pd.Series) and not log_weights.index.equals(pd.RangeIndex(len(log_weights))):
        log_weights = _by_index(log_weights, layout)
    elif not isinstance(log_weights, xr.DataArray):
        array = as_array(log_weights, "log_weights")
        shape = layout.shape(layout.sample_dims)
        if array.shape not in (shape, (layout.n_draws,)) or isinstance(log_weights, pd.DataFrame):
            raise InputError(
                f"log_weights has the shape {array.shape}, but the draws have {shape}. For weights that vary "
                "by case, pass a DataArray."
            )
        log_weights = xr.DataArray(array.reshape(shape), dims=layout.sample_dims)
    check_numeric(log_weights, "log_weights")
    variable = layout.align(log_weights, "log_weights", sampled=True)
    if not set(layout.sample_dims) <= set(variable.dims):
        raise InputError(f"log_weights must have the dims {layout.sample_dims}; it has {variable.dims}.")
    return variable


def _by_index(log_weights: pd.Series, layout: Layout) -> xr.DataArray:
    """A Series whose index says which draw each weight belongs to."""
    check_unique(log_weights.index, "The index of log_weights")
    first = layout.sample_dims[0]
    stacked = len(layout.sample_dims) == 1 and first not in log_weights.index.names
    array = from_pandas(log_weights, "log_weights", str(first) if stacked else UNNAMED)
    if log_weights.index.nlevels > 1 and not stacked:
        array = array.unstack(UNNAMED)
    # Draws without labels are numbered in order.
    return array.sortby([dim for dim in array.dims if dim in layout.sample_dims and dim not in layout.coords])


def check_log_weights(array: xr.DataArray, sample_dims: tuple[Hashable, ...], offsets: Any = None) -> None:
    """Refuse log weights that are NaN or +inf, or that leave a case no draw. -inf is the weight zero."""
    check_finite(array.where(array != -np.inf, 0), "log_weights", offsets)
    top = array.max(sample_dims)
    if (bad := top.to_numpy() == -np.inf).any():
        raise InputError(f"log_weights is -inf in every draw{first_bad(top, bad, offsets)[1]}; none is left.")


def check_replicate_weights(array: xr.DataArray, exact: bool, offsets: Any = None) -> None:
    """Refuse weights of replicates that cannot be shares. Those of nodes must be `exact` shares already."""
    check_finite(array, "weight", offsets)
    if (bad := array.to_numpy() < 0).any():
        raise InputError("weight is negative, {:g}{}.".format(*first_bad(array, bad, offsets)))
    total = array.sum(REPLICATE)
    if (bad := abs(total.to_numpy() - 1) > SUM_TOLERANCE if exact else total.to_numpy() == 0).any():
        value, place = first_bad(total, bad, offsets)
        raise InputError(f"weight must sum to 1 over {REPLICATE!r}, but sums to {value:g}{place}. Keep every node.")


def normalise(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 along the last axis."""
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def average(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The mean along the last axis, under weights that sum to 1 along it."""
    if weights is None or values.shape[-1] == 1:
        return values.mean(axis=-1)
    return (values * weights).sum(axis=-1)


def resample(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Equally weighted values along the last axis, by systematic resampling at the strata's midpoints."""
    if weights is None:
        return values
    size = weights.shape[-1]
    ends = np.ceil(np.cumsum(weights, axis=-1) * size - 0.5).clip(0, size).astype(np.intp)
    ends[..., -1] = size
    copies = np.diff(ends, axis=-1, prepend=0)
    picks = np.repeat(np.arange(copies.size) % size, copies.ravel()).reshape(weights.shape)
    shape = np.broadcast_shapes(values.shape, picks.shape)
    return np.take_along_axis(np.broadcast_to(values, shape), np.broadcast_to(picks, shape), axis=-1)
