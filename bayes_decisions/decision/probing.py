"""Finding out, by trial calls, what a loss function reads beside its own outcome.

A function that reads other cases, or holds an array over all of them, must see all cases at once. One that
reads other draws, or other quadrature nodes, is no loss of an outcome, and is refused.
"""

import math
import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.decision.blocks import BLOCK_VALUES, Block, Cases, Window
from bayes_decisions.decision.function_losses import Call, FunctionLosses
from bayes_decisions.errors import InputError, warn
from bayes_decisions.inputs.names import REPLICATE

#: Actions whose calls are examined closely. More are most likely values in one formula.
_EXAMINED = 8


def fit_blocks(losses: FunctionLosses, cases: Cases) -> Cases:
    """The cases, with the dims that blocks must span and the sweep dims that only the function knows.

    Nothing lazy is read: random numbers stand in for it.
    """
    layout = cases.layout
    dims = layout.case_dims
    everything = {dim: slice(0, layout.sizes[dim]) for dim in dims}
    corner = {dim: slice(0, min(2, layout.sizes[dim])) for dim in dims}
    few: Window = {dim: slice(0, 1) for dim in layout.sample_dims}
    few |= {REPLICATE: slice(0, 1)} if losses.nodes in ("continuous", "discrete", "weighted") else {}
    size = math.prod(layout.shape(dims)) * losses.width(cases)
    small = size <= BLOCK_VALUES and not cases.lazy
    whole = small or not _works_case_by_case(losses, Block(_trial(cases, few), everything))
    if whole and cases.lazy and size > 2**27:
        warn(
            f"The {losses.name} function needs all cases at once, so the draws cannot be streamed. Pass arrays "
            "over cases in loss_args=, and name dims that it reduces in outcome_dims=."
        )
    if not layout.sample_dims or set(layout.sweep_dims) - set(dims):
        window = everything if whole else corner
        block = Block(_trial(cases, window), window)
        call = losses.bind(block)
        for position in range(len(losses.actions)):
            part, action = losses.for_action(call, position)
            with np.errstate(all="ignore"):
                result = losses.apply(part, action)
            losses.align(result.isel(dict.fromkeys(dims, 0), drop=True, missing_dims="ignore"), action, layout)
    learned = tuple(dim for dim in layout.case_dims if dim not in dims)
    return replace(cases, whole=(*dims, *learned) if whole else learned)


def check_reach(losses: FunctionLosses, block: Block) -> None:
    """Refuse a function that reads what it must not. Only the first block of a run is examined."""
    if any(span.start for span in block.window.values()):
        return
    layout, call = block.layout, losses.bind(block)
    for position in _examined(losses):
        part, action = losses.for_action(call, position)
        dims = [dim for dim in part.outcome.dims if dim not in losses.outcome_dims]
        with np.errstate(all="ignore"):
            result = losses.apply(part, action)
        result = layout.label(losses.align(result, action, layout))
        if not _reads_across(losses, part, action, result, dims):
            continue
        if not _agree(result, losses.apply(part, action)):
            raise InputError(
                f"The {losses.name} function gives other values each time it is called. Draw random costs "
                "once, and pass them in loss_args=."
            )
        for dim in dims:
            if _reads_across(losses, part, action, result, [dim]):
                _judge(losses, block, dim, dim in result.dims)


def joined_nodes(dim: Hashable) -> InputError:
    """The error for a loss that takes row-by-row nodes for joint samples."""
    return InputError(
        f"The loss joins outcomes along {dim!r}, but these are quadrature nodes, which hold for one row at a "
        "time. Use predict_outcomes(..., method='random'), which gives joint samples."
    )


def _judge(losses: FunctionLosses, block: Block, dim: Hashable, kept: bool) -> None:
    start = f"The {losses.name} function reads across {dim!r}"
    if dim in block.layout.sample_dims or (dim == REPLICATE and "weight" in block):
        raise InputError(f"{start}. Give the {losses.name} of each outcome alone; the averaging is done for you.")
    if dim == REPLICATE:
        return
    if losses.nodes in ("continuous", "discrete"):
        raise joined_nodes(dim)
    if not kept or dim not in block.cases.whole:
        raise InputError(f"{start}, which is a case dim. If one action covers it, pass outcome_dims=[{dim!r}].")


def _examined(losses: FunctionLosses) -> list[int]:
    return np.unique(np.linspace(0, len(losses.actions) - 1, _EXAMINED).round().astype(int)).tolist()


def _works_case_by_case(losses: FunctionLosses, draw: Block) -> bool:
    """Whether a case alone, with no case dim at all, has the loss that it has among all cases, in one `draw`.

    The cases tried are the first, the last, and those where the loss or an argument is at an extreme.
    """
    dims = list(draw.window)
    try:
        with warnings.catch_warnings(action="ignore"):
            call = losses.bind(draw)
            for position in range(len(losses.actions)):
                part, action = losses.for_action(call, position)
                together = losses.apply(part, action)
                places = {(-1,) * len(dims)}
                if position in _examined(losses):
                    arrays = [together, *(part.arguments[name] for name in losses.arrays)]
                    places |= {(0,) * len(dims), *(place for array in arrays for place in _extremes(array, dims))}
                for place in places:
                    at = dict(zip(dims, place, strict=True))
                    own = action.isel(at, missing_dims="ignore") if isinstance(action, xr.DataArray) else action
                    alone, among = losses.apply(part.isel(at), own), together.isel(at, missing_dims="ignore")
                    if set(alone.dims) != set(among.dims) or not _agree(among, alone):
                        return False
    except Exception:  # A fault of the function's own shows again when it is called on all cases.
        return False
    return True


def _extremes(array: xr.DataArray, dims: Sequence[Hashable]) -> Iterator[tuple[int, ...]]:
    """The positions along `dims` of the least and the greatest value."""
    for find in (np.argmin, np.argmax) if array.dtype.kind in "biuf" else ():
        at = dict(zip(array.dims, np.unravel_index(find(array.to_numpy()), array.shape), strict=True))
        yield tuple(int(at.get(dim, 0)) for dim in dims)


def _reads_across(
    losses: FunctionLosses, call: Call, action: Any, result: xr.DataArray, dims: Sequence[Hashable]
) -> bool:
    """Whether the loss of half the outcomes changes when the rest, along `dims`, go to either extreme."""
    shape = [call.outcome.sizes[dim] for dim in dims]
    if math.prod(shape) < 2:
        return False
    half = xr.DataArray((np.random.default_rng(0).permutation(math.prod(shape)) % 2 == 0).reshape(shape), dims=dims)
    for kept, pick in ((half, np.min), (~half, np.max)):

        def disturb(array: xr.DataArray, kept: xr.DataArray = kept, pick: Any = pick) -> xr.DataArray:
            values = array.to_numpy()
            extreme = pick(values) if array.dtype.kind in "biuf" else values.flat[0]
            needed = kept.any([dim for dim in dims if dim not in array.dims])
            return array.copy(data=array.where(needed, extreme).transpose(*array.dims).to_numpy())

        outcome = call.outcome.map(disturb) if isinstance(call.outcome, xr.Dataset) else disturb(call.outcome)
        try:
            with warnings.catch_warnings(action="ignore"):
                if not _agree(result, losses.apply(replace(call, outcome=outcome), action), kept):
                    return True
        except Exception:  # One case's extreme may be impossible for another, which shows nothing.
            continue
    return False


def _agree(first: xr.DataArray, second: xr.DataArray, where: xr.DataArray | None = None) -> bool:
    """Whether two results are the same but for rounding, at `where`."""
    if where is not None:
        where = where.any([dim for dim in where.dims if dim not in first.dims])
    one, two = xr.broadcast(*(array.astype(float) for array in (first, second)))
    values = one.to_numpy()
    scale = np.abs(values, where=np.isfinite(values), out=np.zeros(values.shape)).mean()
    close = one.copy(data=np.isclose(values, two.to_numpy(), rtol=1e-9, atol=1e-12 * scale, equal_nan=True))
    return bool((close if where is None else close | ~where).all())


def _trial(cases: Cases, window: Window) -> Cases:
    """A part of the cases, with made-up values in place of lazy ones."""
    part, rng = cases.isel(window), np.random.default_rng(0)
    made_up = {}
    for name, array in part.arrays.items():
        if array.chunks is not None:
            values = rng.uniform(0.1, 0.9, array.shape)
            made_up[name] = xr.Variable(
                array.dims, (values if array.dtype.kind == "f" else 2 * values // 1).astype(array.dtype)
            )
    return part.adding(**made_up)
