"""A threshold interaction: a jump where two regressors both pass a cut point, which smooth terms fit poorly."""

import numpy as np

#: The quantiles of the second regressor from which the search starts.
_STARTS = (0.15, 0.3, 0.5, 0.7, 0.85)
_FEWEST_DRAWS = 10


def quadrants(first: np.ndarray, second: np.ndarray, response: np.ndarray, root_weights: np.ndarray) -> np.ndarray:
    """Rows that span the four quadrants whose means best fit `response`.

    The response and the rows are multiplied by `root_weights`.
    """
    sums = np.array([response * root_weights, root_weights**2, np.ones(len(root_weights))])
    one, two = (np.unique(values, return_inverse=True)[1] for values in (first, second))
    starts = [_best_cut(one, two > np.quantile(two, start), sums) for start in _STARTS]
    above = max(starts, key=lambda found: found[0])[1]
    other = _best_cut(two, above, sums)[1]
    above = _best_cut(one, other, sums)[1]
    return np.array([above, other, above & other]) * root_weights


def _best_cut(ranks: np.ndarray, side: np.ndarray, sums: np.ndarray) -> tuple[float, np.ndarray]:
    """The sum of squares that the best cut point explains on the two sides together, and the draws above it."""
    size = ranks.max() + 1
    below = np.array([np.bincount(ranks + size * side, row, 2 * size) for row in sums]).reshape(3, 2, size).cumsum(-1)
    total, mass, count = np.concatenate([below, below[..., -1:] - below], axis=1)
    explained = (total**2 / np.where((count >= _FEWEST_DRAWS) & (mass > 0), mass, np.inf)).sum(axis=0)
    return float(explained.max()), ranks > explained.argmax()
