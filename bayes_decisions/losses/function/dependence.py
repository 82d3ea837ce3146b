"""Refusing a function that is no loss of one outcome and one action, by calling it on altered inputs.

A trial that finds nothing licenses nothing: the function is still called on all the draws and cases.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from bayes_decisions.compute.case_arrays import CaseArray
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.draws import joined_nodes
from bayes_decisions.inputs.names import ACTION, REPLICATE
from bayes_decisions.inputs.weights import Replicates
from bayes_decisions.losses.function.called import Caller
from bayes_decisions.losses.function.calling import KEEP_LABELS, THE_ACTION

#: Actions that are tried. More are most likely values in one formula.
_TRIED = 8


def refuse_joined_outcomes(caller: Caller, replicates: Replicates) -> None:
    """Refuse a function that reads other draws or other quadrature nodes, or that reduces a case dim."""
    function, layout = caller.function, caller.layout
    own = dict.fromkeys(dim for array in function.outcomes.values() for dim in array.dims)
    for position in _tried(caller):
        result, start = caller.checked(position), f"The {function.name} function reads across"
        averaged = (*layout.sample_dims, *[REPLICATE] * (replicates.weight is not None))
        apart = [dim for dim in layout.case_dims if replicates.by_row or dim not in result.dims]
        dims = [dim for dim in own if dim in averaged or dim in apart]
        for dim in dims if _reads_across(caller, position, result, dims) else ():
            if not _reads_across(caller, position, result, [dim]):
                continue
            if dim in averaged:
                raise InputError(
                    f"{start} {dim!r}. Give the {function.name} of each outcome alone; the averaging is done for you."
                )
            if replicates.by_row:
                raise joined_nodes(dim)
            raise InputError(
                f"{start} {dim!r}, which is a case dim. If one action covers it, pass outcome_dims=[{dim!r}]."
            )


def refuse_mixed_up_dims(caller: Caller, levels: xr.Variable | None) -> None:
    """Refuse a function whose result changes when a case dim swaps places with a later dim that is as long.

    NumPy puts an array on the last axes. Where the lengths agree, no error shows that it was meant for another.
    `levels` are numeric actions to try, along ``action``.
    """
    function, layout = caller.function, caller.layout
    trials: list[tuple[int, CaseArray | None]] = [(position, None) for position in _tried(caller)]
    if levels is not None:
        trials = [(0, CaseArray(THE_ACTION, level)) for level in levels.transpose(ACTION, ...)]
    orders = dict.fromkeys(array.dims for array in function.outcomes.values())
    for one, two in dict.fromkeys(pair for dims in orders for pair in itertools.combinations(dims, 2)):
        if one not in layout.case_dims or two == ACTION or not layout.sizes[one] == layout.sizes[two] > 1:
            continue
        swap = functools.partial(_swapped, one, two)
        for position, action in trials:
            try:
                own = caller(position, action.variable if action else None)
                other = caller(position, swap(action).variable if action else None, function.with_arrays(swap))
            except Exception:  # A function that can't run so shows nothing.
                break
            if not _agree(own, other):
                raise InputError(
                    f"The {function.name} function joins arrays by position, and {one!r} and {two!r} are as long, so "
                    f"values along one may have landed on the other. {KEEP_LABELS}"
                )


def _swapped(one: Hashable, two: Hashable, array: CaseArray) -> CaseArray:
    if not {one, two} <= set(array.dims):
        return array
    return CaseArray(array.name, array.variable.transpose(*({one: two, two: one}.get(dim, dim) for dim in array.dims)))


def _tried(caller: Caller) -> list[int]:
    return np.unique(np.linspace(0, len(caller.actions) - 1, _TRIED).round().astype(int)).tolist()


def refuse_joined_actions(caller: Caller, levels: xr.Variable) -> None:
    """Refuse a loss that depends on the actions of other cases. `levels` spans each case's range along ``action``.

    Each case meets each level twice: with all others at the same level, and with them at different ones.
    """
    layout = caller.layout
    levels = layout.over_cases(levels, ACTION)
    shape, count = levels.shape[:-1], levels.shape[-1]
    shifts = xr.Variable(layout.case_dims, np.arange(math.prod(shape)).reshape(shape))

    def sums(positions: xr.Variable) -> xr.Variable:
        result = caller(0, levels.isel({ACTION: positions}).transpose(*layout.case_dims)).astype(float)
        return layout.over_cases(result.sum([dim for dim in result.dims if dim not in layout.case_dims]))

    if shifts.size > 1:
        alike = xr.Variable.concat([sums(0 * shifts + level) for level in range(count)], ACTION)
        for level in range(count):
            if not _agree(alike.isel({ACTION: (shifts + level) % count}), sums((shifts + level) % count)):
                raise InputError(
                    f"The {caller.function.name} of a case depends on the actions of other cases, but optimize chooses "
                    "each case alone. To branch on the action, write xr.where(action > 7, x, y). For actions that "
                    "share a budget, use optimize_plan."
                )


def _reads_across(caller: Caller, position: int, result: xr.Variable, dims: Sequence[Hashable]) -> bool:
    """Whether the loss of half the outcomes changes when the rest, along `dims`, go to either extreme."""
    shape = caller.layout.shape(dims)
    if math.prod(shape) < 2:
        return False
    half = xr.Variable(dims, (np.random.default_rng(0).permutation(math.prod(shape)) % 2 == 0).reshape(shape))
    for kept, to_top in ((half, False), (~half, True)):
        outcomes = {key: _disturbed(array, kept, to_top) for key, array in caller.function.outcomes.items()}
        try:
            other = caller(position, function=replace(caller.function, outcomes=outcomes))
        except Exception:  # One case's extreme may be impossible for another, which shows nothing.
            continue
        if not _agree(result, other, kept.any([dim for dim in dims if dim not in result.dims])):
            return True
    return False


def _disturbed(array: CaseArray, kept: xr.Variable, to_top: bool) -> CaseArray:
    """The outcomes with all but those `kept` at one extreme. Their range stays, since a loss may be scaled by it."""
    values = array.variable.to_numpy()
    ends = [int(values.argmin()), int(values.argmax())] if values.dtype.kind in "biuf" else [0, 0]
    mask = kept.any([dim for dim in kept.dims if dim not in array.dims]).set_dims(dict(array.variable.sizes))
    moved = np.where(mask.to_numpy(), values, values.flat[ends[to_top]])
    moved.flat[ends] = values.flat[ends]
    return array.holding(moved)


def _agree(first: xr.Variable, second: xr.Variable, where: xr.Variable | None = None) -> bool:
    """Whether two results are the same but for rounding, at `where`."""
    sizes = {**first.sizes, **second.sizes}
    one, two = (part.set_dims(sizes).to_numpy().astype(float, copy=False) for part in (first, second))
    scale = np.abs(one, where=np.isfinite(one), out=np.zeros(one.shape)).mean()
    close = np.isclose(one, two, rtol=1e-9, atol=1e-12 * scale, equal_nan=True)
    return bool(close.all() if where is None else (close | ~where.set_dims(sizes).to_numpy()).all())
