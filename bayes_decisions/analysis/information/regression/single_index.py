"""Single-index terms: a smooth function of one linear combination of the regressors, as under a link function.

A series of products needs very many terms for such a function, each too small to be significant. Projection pursuit
fits the combination too. Rows are multiplied by the square root of the draws' weights.
"""

from dataclasses import dataclass

import numpy as np
import scipy.special

#: The numbers of knots that are tried, and the fewest draws for each knot.
_KNOTS, _DRAWS_PER_KNOT = (3, 6, 12), 40
#: The drop in deviance that each further knot must bring.
_KNOT_PENALTY = 4
_GAUSS_NEWTON_STEPS = 6
_ALPHA = 1e-3


@dataclass(frozen=True)
class _Spline:
    """A spline along `direction`: its `basis`, its `slope` in each draw, and its residual sum of squares."""

    direction: np.ndarray
    basis: np.ndarray
    slope: np.ndarray
    rss: float


@dataclass(frozen=True)
class SingleIndex:
    """The search among `axes` (axis, draw): uncorrelated, with mean 0 and variance 1, and not multiplied by weights."""

    axes: np.ndarray
    root_weights: np.ndarray
    effective_draws: float

    def threshold(self, rows: int) -> float:
        """The critical chi-square for a term's rows. The search adds a degree of freedom for each axis."""
        return float(scipy.special.chdtri(rows + len(self.axes), _ALPHA))

    def find(self, response: np.ndarray, known: np.ndarray) -> tuple[float, np.ndarray]:
        """The best single-index term to add to the orthonormal rows `known`. It has no rows if it is far too weak.

        Returns the drop in deviance, and the rows: the spline's basis, and its derivatives by the direction.
        """
        rest = response - (known @ response) @ known
        total = rest @ rest
        spread, directions = np.linalg.eigh((self.axes * (rest * self.root_weights)) @ self.axes.T)
        starts = (self.axes @ (response * self.root_weights), directions[:, abs(spread).argmax()])
        splines = [self._spline(start, _KNOTS[0], rest, known) for start in starts if start.any()]
        spline = min(splines, key=lambda one: one.rss)
        if self._deviance_drop(total, spline.rss) < self.threshold(_KNOTS[0]) / 2:
            return 0.0, known[:0]
        spline = self._refine_direction(spline, rest, known)
        for count in (count for count in _KNOTS[1:] if count * _DRAWS_PER_KNOT <= self.effective_draws):
            finer = self._spline(spline.direction, count, rest, known)
            if self._deviance_drop(spline.rss, finer.rss) > _KNOT_PENALTY * (count - len(spline.basis)):
                spline = self._refine_direction(finer, rest, known)
        return self._deviance_drop(total, spline.rss), self._rows(spline)

    def _deviance_drop(self, before: float, after: float) -> float:
        return self.effective_draws * float(np.log(before / after))

    def _spline(self, direction: np.ndarray, count: int, rest: np.ndarray, known: np.ndarray) -> _Spline:
        """Fit a spline of `count` multiquadrics, which are smooth at their knots and straight far from them."""
        direction = direction / np.linalg.norm(direction)
        index = direction @ self.axes
        knots = np.sort(index)[((np.arange(count) + 0.5) / count * len(index)).astype(int)]
        offsets = index - knots[:, None]
        heights = np.sqrt(offsets**2 + max(np.ptp(knots) / (count - 1), 1e-3) ** 2)
        coefficients, rss = _least_squares(heights * self.root_weights, rest, known)
        return _Spline(direction, heights * self.root_weights, coefficients @ (offsets / heights), rss)

    def _rows(self, spline: _Spline) -> np.ndarray:
        across = np.linalg.svd(spline.direction[None])[2][1:]
        return np.concatenate([spline.basis, (across @ self.axes) * (spline.slope * self.root_weights)])

    def _refine_direction(self, spline: _Spline, rest: np.ndarray, known: np.ndarray) -> _Spline:
        """The spline after Gauss-Newton steps on its direction."""
        count = len(spline.basis)
        for _ in range(_GAUSS_NEWTON_STEPS):
            across = np.linalg.svd(spline.direction[None])[2][1:]
            coefficients, linearised = _least_squares(self._rows(spline), rest, known)
            if self._deviance_drop(spline.rss, linearised) < 1:
                break
            step = coefficients[count:] @ across
            tried = (self._spline(spline.direction + part * step, count, rest, known) for part in (1, 0.3))
            if (better := next((one for one in tried if one.rss < spline.rss), None)) is None:
                break
            spline = better
        return spline


def _least_squares(rows: np.ndarray, rest: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients of `rows` beside `known`, and the residual sum of squares, kept above rounding error."""
    new = rows - (rows @ known.T) @ known
    coefficients = np.linalg.solve(new @ new.T + np.diag(1e-12 * np.vecdot(rows, rows) + 1e-300), new @ rest)
    residual = rest - coefficients @ new
    return coefficients, float(residual @ residual + 1e-12 * (rest @ rest))
