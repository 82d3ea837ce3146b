"""Interval arithmetic: an array that goes through the user's function and comes out as bounds on its values.

Rounding is monotone, so the bounds hold for the floats that the function computes. They are NaN where nothing is
known. Any operation that has no rule here raises, and the caller does without bounds.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import special

Ends = tuple[Any, Any]


class Enclosure(np.lib.mixins.NDArrayOperatorsMixin):
    """An array of which each value is known only to lie from `low` to `high`. A DataArray can hold one."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self.low, self.high = low, high
        self.shape, self.ndim, self.dtype = low.shape, low.ndim, low.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc not in _RULES:
            return NotImplemented
        return Enclosure(*_RULES[ufunc](*map(ends, inputs)))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        if function in (np.broadcast_to, np.transpose):
            return Enclosure(*(function(end, *args[1:], **options) for end in ends(args[0])))
        if function is np.result_type:
            return function(*(arg.dtype if isinstance(arg, Enclosure) else arg for arg in args))
        if function is np.where:
            return Enclosure(*_where(*map(ends, args)))
        return args[0].clip(*args[1:], **options) if function is np.clip else NotImplemented

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("Only bounds on the values are known.")

    def __bool__(self) -> bool:
        raise TypeError("Only bounds on the values are known.")

    def __getitem__(self, key: Any) -> "Enclosure":
        if not all(part is None or part is ... or part == slice(None) for part in key):
            raise TypeError("An enclosure can only gain axes.")
        return Enclosure(self.low[key], self.high[key])

    def transpose(self, *axes: Any) -> "Enclosure":
        return Enclosure(self.low.transpose(*axes), self.high.transpose(*axes))

    def astype(self, dtype: Any, **_: Any) -> "Enclosure":
        if self.dtype != bool and np.dtype(dtype).kind != "f":
            raise TypeError("The conversion may not keep the order.")
        return Enclosure(self.low.astype(dtype), self.high.astype(dtype))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        raised: Any = self if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)


def ends(value: Any) -> Ends:
    """The bounds of an enclosure, or a known value twice."""
    if isinstance(value, Enclosure):
        return value.low, value.high
    if not isinstance(value, np.ndarray | np.generic | int | float):
        raise TypeError(f"No bounds for {type(value).__name__}.")
    return value, value


def _rising(ufunc: np.ufunc, *inputs: Ends) -> Ends:
    lows, highs = zip(*inputs, strict=True)
    return ufunc(*lows), ufunc(*highs)


def _known(bounds: Ends, defined: Any = True) -> Ends:
    """Both ends NaN where either leaves a function's domain."""
    good = np.isfinite(bounds[0]) & np.isfinite(bounds[1]) & defined
    return bounds if good.all() else (np.where(good, bounds[0], np.nan), np.where(good, bounds[1], np.nan))


def _curve(ufunc: np.ufunc, x: Ends) -> Ends:
    return _known(_rising(ufunc, x))


def _corners(ufunc: np.ufunc, x: Ends, y: Ends) -> Ends:
    """For a function that is monotone in each argument, whichever way."""
    left, right = (side[:1] if side[0] is side[1] else side for side in (x, y))
    values = [ufunc(a, b) for a in left for b in right]
    return reduce(np.minimum, values), reduce(np.maximum, values)


def _times(x: Ends, y: Ends) -> Ends:
    for known, other in ((x, y), (y, x)):
        if known[0] is known[1] and np.ndim(known[0]) == 0:
            return _rising(np.multiply, known, other if known[0] >= 0 else other[::-1])
    return _corners(np.multiply, x, y)


def _size(x: Ends) -> Ends:
    return np.maximum(np.maximum(x[0], -x[1]), 0), np.maximum(-x[0], x[1])


def _power(x: Ends, y: Ends) -> Ends:
    if y[0] is y[1] and np.all(y[0] % 2 == 0):
        x = _size(x)
    odd = y[0] is y[1] and (y[0] % 2 == 1) & ((y[0] > 0) | (x[1] < 0))
    return _known(_corners(np.power, x, y), (x[0] >= 0) | odd)


def _below(ufunc: np.ufunc, opposite: np.ufunc, x: Ends, y: Ends) -> Ends:
    """Where a comparison surely holds, and where it may."""
    return ufunc(x[1], y[0]), ~opposite(x[0], y[1])


def _truth(x: Ends) -> Ends:
    if np.result_type(x[0]).kind != "b":
        raise TypeError("Only booleans have bounds as conditions.")
    return x


def _logical(ufunc: np.ufunc, *inputs: Ends) -> Ends:
    bounds = _rising(ufunc, *map(_truth, inputs))
    return bounds[::-1] if len(inputs) == 1 else bounds


def _where(condition: Ends, x: Ends, y: Ends) -> Ends:
    surely, maybe = _truth(condition)
    low = np.minimum(np.where(surely, x[0], y[0]), np.where(maybe, x[0], y[0]))
    return low, np.maximum(np.where(surely, x[1], y[1]), np.where(maybe, x[1], y[1]))


_CURVES = (np.exp, np.expm1, np.log, np.log1p, np.log2, np.log10, np.sqrt, np.tanh, np.arctan)
_STEPS = (np.floor, np.ceil, np.rint, np.sign)
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.invert, np.logical_and, np.logical_or, np.logical_not)
_RULES: dict[np.ufunc, Callable[..., Ends]] = {
    **{f: partial(_rising, f) for f in (np.add, np.maximum, np.minimum, np.logaddexp, np.positive, *_STEPS)},
    **{f: partial(_curve, f) for f in (*_CURVES, special.expit, special.ndtr, special.erf)},
    **{f: partial(_logical, f) for f in _LOGICAL},
    np.subtract: lambda x, y: _rising(np.subtract, x, y[::-1]),
    np.negative: lambda x: (-x[1], -x[0]),
    np.multiply: _times,
    np.divide: lambda x, y: _known(_corners(np.divide, x, y), (y[0] > 0) | (y[1] < 0)),
    np.absolute: _size,
    np.square: lambda x: _rising(np.square, _size(x)),
    np.hypot: lambda x, y: _rising(np.hypot, _size(x), _size(y)),
    np.power: lambda x, y: _RULES[np.square](x) if isinstance(y[0], int | float) and y[0] == 2 else _power(x, y),
    np.less: partial(_below, np.less, np.greater_equal),
    np.less_equal: partial(_below, np.less_equal, np.greater),
    np.greater: lambda x, y: _RULES[np.less](y, x),
    np.greater_equal: lambda x, y: _RULES[np.less_equal](y, x),
}
