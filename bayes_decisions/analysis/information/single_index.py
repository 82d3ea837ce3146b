"""Curves along one mix of the regressors, as a link function makes of a linear predictor. It knows no labels.

Products of single regressors need very many terms for such a ridge, each too faint to be seen. Here its direction
is fitted as well, by projection pursuit. Rows are scaled by the root of the draws' weights.
"""

from dataclasses import dataclass

import numpy as np
import scipy.special

#: The numbers of bends that are tried, and the fewest draws for each.
_BENDS, _DRAWS_PER_BEND = (3, 6, 12), 40
#: What a further bend must add to the squared z.
_BEND_PRICE = 4
_STEPS = 6
_FALSE_ALARMS = 1e-3


@dataclass(frozen=True)
class _Curve:
    """Least squares on bends along `direction`: what it `left` of the sum of squares, and its `slope` in each draw."""

    direction: np.ndarray
    bends: np.ndarray
    slope: np.ndarray
    left: float


@dataclass(frozen=True)
class Ridges:
    """The ridges of `axes` (axis, draw), which have mean 0, variance 1 and no correlation, and are not scaled."""

    axes: np.ndarray
    root: np.ndarray
    effective: float

    def bar(self, rows: int) -> float:
        """The sum of squared z that a ridge's rows must exceed. Each axis counts again, for the search."""
        return float(scipy.special.chdtri(rows + len(self.axes), _FALSE_ALARMS))

    def find(self, response: np.ndarray, known: np.ndarray) -> tuple[float, np.ndarray]:
        """The best ridge beside the orthonormal rows `known`, or no rows if none is in sight.

        Returns its gain as a squared z, and its rows: the bends, and how the curve changes as its direction turns.
        """
        rest = response - (known @ response) @ known
        total = rest @ rest
        spread, directions = np.linalg.eigh((self.axes * (rest * self.root)) @ self.axes.T)
        starts = (self.axes @ (response * self.root), directions[:, abs(spread).argmax()])
        curves = [self._curve(start, _BENDS[0], rest, known) for start in starts if start.any()]
        curve = min(curves, key=lambda one: one.left)
        if self._gain(total, curve.left) < self.bar(_BENDS[0]) / 2:
            return 0.0, known[:0]
        curve = self._turned(curve, rest, known)
        for count in (count for count in _BENDS[1:] if count * _DRAWS_PER_BEND <= self.effective):
            finer = self._curve(curve.direction, count, rest, known)
            if self._gain(curve.left, finer.left) > _BEND_PRICE * (count - len(curve.bends)):
                curve = self._turned(finer, rest, known)
        return self._gain(total, curve.left), self._rows(curve)

    def _gain(self, before: float, after: float) -> float:
        return self.effective * float(np.log(before / after))

    def _curve(self, direction: np.ndarray, count: int, rest: np.ndarray, known: np.ndarray) -> _Curve:
        """Each bend is a hyperbola, which is smooth at its knot and straight far from it."""
        direction = direction / np.linalg.norm(direction)
        index = direction @ self.axes
        knots = np.sort(index)[((np.arange(count) + 0.5) / count * len(index)).astype(int)]
        offsets = index - knots[:, None]
        heights = np.sqrt(offsets**2 + max(np.ptp(knots) / (count - 1), 1e-3) ** 2)
        coefficients, left = _least_squares(heights * self.root, rest, known)
        return _Curve(direction, heights * self.root, coefficients @ (offsets / heights), left)

    def _rows(self, curve: _Curve) -> np.ndarray:
        across = np.linalg.svd(curve.direction[None])[2][1:]
        return np.concatenate([curve.bends, (across @ self.axes) * (curve.slope * self.root)])

    def _turned(self, curve: _Curve, rest: np.ndarray, known: np.ndarray) -> _Curve:
        """The curve after Gauss-Newton steps on its direction."""
        count = len(curve.bends)
        for _ in range(_STEPS):
            across = np.linalg.svd(curve.direction[None])[2][1:]
            coefficients, hoped = _least_squares(self._rows(curve), rest, known)
            if self._gain(curve.left, hoped) < 1:
                break
            step = coefficients[count:] @ across
            tried = (self._curve(curve.direction + part * step, count, rest, known) for part in (1, 0.3))
            if (better := next((one for one in tried if one.left < curve.left), None)) is None:
                break
            curve = better
        return curve


def _least_squares(rows: np.ndarray, rest: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients of `rows` beside `known`, and the sum of squares left, short of rounding."""
    new = rows - (rows @ known.T) @ known
    coefficients = np.linalg.solve(new @ new.T + np.diag(1e-12 * np.vecdot(rows, rows) + 1e-300), new @ rest)
    left = rest - coefficients @ new
    return coefficients, float(left @ left + 1e-12 * (rest @ rest))
