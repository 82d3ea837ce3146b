"""The plans that bounds and limits allow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

#: How far a limit may be passed, relative to its size. A linear one can be met to within rounding.
TOLERANCE, LINEAR_TOLERANCE = 1e-9, 1e-13


@dataclass(frozen=True)
class FeasibleSet:
    """Plans x with ``low <= x <= high`` and ``floor <= used(x) <= ceiling``.

    The limits are the rows of `matrix` (limit, item), and then the values of `functions`.
    """

    low: np.ndarray
    high: np.ndarray
    matrix: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    functions: Callable[[np.ndarray], np.ndarray] | None = None
    integer: bool = False

    @cached_property
    def width(self) -> np.ndarray:
        """Each item's range, which is its unit inside the solvers; 1 where it is fixed or unbounded."""
        width = self.high - self.low
        return np.where(np.isfinite(width) & (width > 0), width, 1.0)

    def near(self, x: np.ndarray, reach: np.ndarray) -> "FeasibleSet":
        """The part of the set within `reach` of `x`."""
        reach = np.ceil(reach) if self.integer else reach
        return replace(self, low=np.maximum(self.low, x - reach), high=np.minimum(self.high, x + reach))

    def used(self, x: np.ndarray) -> np.ndarray:
        """The value of each limit."""
        return self.matrix @ x if self.functions is None else np.concatenate([self.matrix @ x, self.functions(x)])

    def clip(self, x: np.ndarray) -> np.ndarray:
        """`x` inside the bounds, and exactly on those that it misses by rounding."""
        x = np.clip(np.round(x) if self.integer else x, self.low, self.high)
        for bound in (self.low, self.high):
            x = np.where(abs(x - bound) < 1e-13 * self.width, bound, x)
        return x + 0.0

    def without(self, limits: Sequence[int]) -> "FeasibleSet":
        """The set with these limits lifted."""
        lifted = np.isin(np.arange(len(self.floor)), limits)
        return replace(
            self, floor=np.where(lifted, -np.inf, self.floor), ceiling=np.where(lifted, np.inf, self.ceiling)
        )

    def tightened(self) -> "FeasibleSet":
        """The same set, with the bounds that the linear limits imply. A loose bound then sets no scale."""
        low, high = self.low, self.high
        for _ in range(3):
            for row, floor, ceiling in zip(self.matrix, self.floor, self.ceiling, strict=False):
                for coefficients, most in ((row, ceiling), (-row, -floor)):
                    if np.isfinite(most):
                        low, high = _propagate(coefficients, most, low, high)
        if self.integer:
            low, high = np.ceil(low - 1e-9), np.floor(high + 1e-9)
        else:
            # Rounding may leave the implied bounds of a fixed item crossed.
            high = np.where(high < low, np.clip(low, self.low, self.high), high)
            low = np.minimum(low, high)
        return replace(self, low=low, high=high)

    def nearest(self, target: np.ndarray) -> np.ndarray | None:
        """The plan nearest to `target`, in the 1-norm, that meets the linear limits; None if none does."""
        if (self.low > self.high).any():
            return None
        size, count = len(target), len(self.matrix)
        unit = np.ones(size) if self.integer else self.width
        origin = self.clip(target)
        rows, used = self.matrix * unit, self.matrix @ origin
        scale = row_scale(rows)
        eye = sparse.eye_array(size)
        limits = LinearConstraint(
            sparse.block_array([[rows / scale[:, None], None], [eye, -eye], [-eye, -eye]]),
            np.r_[(self.floor[:count] - used) / scale, np.full(2 * size, -np.inf)],
            np.r_[(self.ceiling[:count] - used) / scale, np.zeros(2 * size)],
        )
        found = milp(
            np.r_[np.zeros(size), unit / self.width * (self.width / unit).max()],
            constraints=limits,
            bounds=Bounds(
                np.r_[(self.low - origin) / unit, np.zeros(size)],
                np.r_[(self.high - origin) / unit, np.full(size, np.inf)],
            ),
            integrality=np.repeat([self.integer, False], size),
            options={"mip_rel_gap": 0.5},
        )
        return None if found.x is None else self.clip(origin + found.x[:size] * unit)


def row_scale(rows: np.ndarray) -> np.ndarray:
    """The largest magnitude in each row, or 1 where all is zero."""
    scale = abs(rows).max(axis=-1, initial=0)
    return np.where(scale > 0, scale, 1.0)


def _propagate(row: np.ndarray, most: float, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bounds that ``row @ x <= most`` leaves each item when the others use as little as they can."""
    least = row * np.where(row > 0, low, np.where(row < 0, high, 0))
    # Sums from both ends leave each item out with no subtraction, which a loose bound would swamp.
    others = np.r_[0, np.cumsum(least[:-1])] + np.r_[np.cumsum(least[:0:-1])[::-1], 0]
    end = (most - others) / np.where(row == 0, 1, row)
    return np.where(row < 0, np.maximum(low, end), low), np.where(row > 0, np.minimum(high, end), high)
