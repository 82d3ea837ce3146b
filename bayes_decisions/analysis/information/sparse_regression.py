"""Nonparametric regression on a sparse series, for the value of information. It knows no labels.

Each regressor gets a list of ever rougher functions: itself, low powers, then cosines of its rank.
The candidates are these and their products, simplest first. Orthogonal matching pursuit picks among them, and a
term is kept only as far as it stands out from its own noise, by a bar that rises with its place in that order.
A fit with ridges (curves along mixes of the regressors) or with a joint step takes over where it predicts better.
"""

import heapq
import math
import warnings
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.special

from bayes_decisions.analysis.information.single_index import Ridges
from bayes_decisions.analysis.information.threshold_terms import quadrants
from bayes_decisions.errors import require
from bayes_decisions.stats.monte_carlo import mean_error

#: The fewest draws that a regression needs for each regressor.
DRAWS_PER_REGRESSOR = 20
#: The chance that noise passes for a signal, once for the linear terms singly, together, and for all the rest.
_FALSE_ALARMS = 0.01
#: Terms this many times over their bars lower all bars to the share `_LENIENT`.
_BEYOND_DOUBT, _LENIENT = 1.75, 0.55
_BASIS = 40
_TERMS_PER_REGRESSOR, _MOST_TERMS, _MOST_VALUES = 150, 1500, 30_000_000
_MOST_STEPS, _RETRIES = 200, 2
_MOST_RIDGES = 3
#: No ridge is sought for a smaller share of the variance.
_ENOUGH = 1e-3
#: The squared z that a step must exceed, for its three rows and the search for its thresholds.
_STEP_BAR = 30
_NONE = np.zeros(0, int)
#: The squared z by which picking a term, or searching along an axis, flatters the leave-one-out error.
_FLATTERY = 3
#: The share of a column that must be new for it to count as independent of those before.
_NEW = 1e-6

Term = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Fit:
    """One response's regression, in rows scaled by the root of the draws' weights.

    `basis` (term, draw) is orthonormal, and spans the constant and the terms kept. `residual` is the
    leave-one-out one.
    """

    fitted: np.ndarray
    residual: np.ndarray
    basis: np.ndarray


@dataclass(frozen=True)
class _Model:
    """Least squares on the linear terms and `picks`. `strength` is the squared z of each term but the constant."""

    picks: np.ndarray
    basis: np.ndarray
    strength: np.ndarray
    residual: np.ndarray


class Series:
    """The candidate terms of `regressors` (regressor, draw), prepared once for any number of responses.

    `weights` are positive and sum to 1. `error` gives the standard error of sums over the draws.
    """

    def __init__(self, regressors: np.ndarray, weights: np.ndarray, error: "SumError") -> None:
        self.pursue = require("sklearn.linear_model", "voi", "The value of information").orthogonal_mp_gram
        self.root, self.error = np.sqrt(weights), error
        self.effective = 1 / (weights @ weights)
        size = int(np.clip(self.effective // DRAWS_PER_REGRESSOR, 2, _BASIS))
        varying = [values for values in regressors if values.min() < values.max()]
        bases = [_basis(values, self.root, size) for values in varying]
        self.linear = _orthonormal([self.root, *(basis[0] * self.root for basis in bases)])

        self.ridges = self._ridges(varying) if len(self.linear) > 2 else []

        most = min(_TERMS_PER_REGRESSOR * len(bases), _MOST_TERMS, max(_BASIS, _MOST_VALUES // len(weights)))
        terms = _simplest_terms([len(basis) for basis in bases], most)
        self.columns = np.empty((len(terms), len(weights)))
        for column, term in zip(self.columns, terms, strict=True):
            column[:] = self.root
            for regressor, level in term:
                column *= bases[regressor][level - 1]
        self._leave_out_linear()
        self.gram = self.columns @ self.columns.T
        self.bars, self.terms, self.regressors = _bars(terms), terms, varying

    def _ridges(self, regressors: list[np.ndarray]) -> list[Ridges]:
        """Mixes of the regressors. Skewed ones also mix as normal scores, in which a product is much like a sum."""
        tamed = [_tamed(values, self.root) for values in regressors]
        spaces = [self.linear]
        if any(tame is not standard for standard, tame, _ in tamed):
            spaces.append(_orthonormal([self.root, *(tame * self.root for _, tame, _ in tamed)]))
        return [Ridges(space[1:] / self.root, self.root, self.effective) for space in spaces if len(space) > 2]

    def _leave_out_linear(self) -> None:
        """Make the candidates unit vectors orthogonal to the linear terms, or zero where nothing is left."""
        for start in range(0, len(self.columns), 64):
            part = self.columns[start : start + 64]
            part -= (part @ self.linear.T) @ self.linear
            length = np.sqrt(np.vecdot(part, part))
            part /= np.where(length > _NEW, length, np.inf)[:, None]

    def fit(self, response: np.ndarray) -> Fit:
        """Regress one response (draw)."""
        scaled = response * self.root
        mean = (scaled @ self.root) * self.root
        centred = scaled - mean
        length = np.linalg.norm(centred)
        if length <= 1e-14 * np.linalg.norm(scaled) or len(self.linear) == 1:
            return Fit(mean, centred, self.linear[:1])
        centred /= length
        count, found = len(self.linear) - 1, self._search(centred, self.bars)
        shares = share(found.strength[count:], self.bars[found.picks])
        if found.strength[count:].sum() > _BEYOND_DOUBT * self.bars[found.picks].sum():
            # The response is surely not linear, so a faint term is now more likely signal than noise.
            found = self._search(centred, _LENIENT * self.bars)
            shares = np.ones(len(found.picks))
        if (shaped := self._with_shapes(centred, found)) is not None:
            found, shares = shaped, np.ones(len(shaped.strength) - count)
        shares = np.concatenate([_linear_shares(found.strength[:count]), shares])
        fitted = (shares * (found.basis[1:] @ centred)) @ found.basis[1:]
        return Fit(mean + length * fitted, length * found.residual, found.basis[np.append(True, shares > 0)])

    def _search(self, centred: np.ndarray, bars: np.ndarray) -> _Model:
        """The linear terms, and the candidates that clear their `bars` by errors that allow for uneven noise."""
        rest, usable = centred - (self.linear @ centred) @ self.linear, np.ones(len(self.columns), bool)
        picks, attempts = self._select(rest, usable, bars), 0
        while True:
            model = self._model(centred, np.concatenate([self.linear, self._nested(picks)]), picks)
            # A term that only fits a few outliers fails here, and must not hide them from the others' errors.
            if (passed := model.strength[len(self.linear) - 1 :] > bars[picks]).all():
                return model
            usable[picks[~passed]], attempts = False, attempts + 1
            picks = self._select(rest, usable, bars) if attempts <= _RETRIES else picks[passed]

    def _model(self, centred: np.ndarray, basis: np.ndarray, picks: np.ndarray) -> _Model:
        coefficients = basis @ centred
        leverage = np.einsum("ts,ts->s", basis, basis)
        residual = (centred - coefficients @ basis) / np.maximum(1 - leverage, 1e-9)
        strength = (coefficients[1:] / np.maximum(self.error(basis[1:] * residual), 1e-15)) ** 2
        return _Model(picks, basis, strength, residual)

    def _with_shapes(self, centred: np.ndarray, plain: _Model) -> _Model | None:
        """A model of ridges or of a step, with the picks of `plain` that are still needed, if it predicts better."""
        best, least = None, self._cost(plain, len(plain.picks))
        for known, searched in (self._find_ridges(centred), self._find_step(centred, plain)):
            if known is self.linear:
                continue
            model = self._model(centred, _orthonormal(list(self.columns[plain.picks]), known), _NONE)
            needed = model.strength[len(known) - 1 :] > self.bars[plain.picks].max(initial=0) * _LENIENT
            model = self._model(centred, model.basis[np.append(np.ones(len(known), bool), needed)], _NONE)
            if (cost := self._cost(model, needed.sum() + searched)) < least:
                best, least = model, cost
        return best

    def _cost(self, model: _Model, choices: float) -> float:
        return self.effective * math.log(model.residual @ model.residual + 1e-20) + _FLATTERY * choices

    def _find_ridges(self, centred: np.ndarray) -> tuple[np.ndarray, float]:
        """The linear terms and the ridges that stand out, and how many choices went into them."""
        known, searched = self.linear, 0.0
        for _ in range(_MOST_RIDGES if self.ridges else 0):
            if 1 - ((known @ centred) ** 2).sum() < _ENOUGH or 8 * len(known) > self.effective:
                break
            _, rows = max((ridges.find(centred, known) for ridges in self.ridges), key=lambda found: found[0])
            if (wider := self._widened(centred, known, rows, self.ridges[0].bar(len(rows)))) is known:
                break
            known, searched = wider, searched + (len(self.linear) - 1) / 2
        return known, searched

    def _find_step(self, centred: np.ndarray, plain: _Model) -> tuple[np.ndarray, float]:
        """The same for a step in the two regressors whose interaction was picked first."""
        pair = next((term for pick in plain.picks if len(term := self.terms[pick]) == 2), None)
        if pair is None:
            return self.linear, 0
        first, second = (self.regressors[regressor] for regressor, _ in pair)
        # The others' linear terms would be noise in the search, and their own would hide a part of the step.
        own = _orthonormal([self.root, *(_tamed(values, self.root)[0] * self.root for values in (first, second))])
        response = centred - (self.linear @ centred) @ self.linear + (own @ centred) @ own
        return self._widened(centred, self.linear, quadrants(first, second, response, self.root), _STEP_BAR), 4

    def _widened(self, centred: np.ndarray, known: np.ndarray, rows: np.ndarray, bar: float) -> np.ndarray:
        """`known` with `rows`, if their joint squared z is over the bar, and else without."""
        if not len(rows) or len(basis := _orthonormal(list(rows), known)) == len(known):
            return known
        if self._model(centred, basis, _NONE).strength[len(known) - 1 :].sum() <= bar:
            return known
        # One outlier can lift every row's z at once. In a score test it counts once.
        scores = basis[len(known) :] * (centred - (known @ centred) @ known)
        sums = scores.sum(axis=-1)
        correlation = max(1, float((self.error(scores) ** 2).sum() / (scores**2).sum()))
        if 8 * len(basis) * correlation > self.effective:
            return known
        return basis if sums @ np.linalg.lstsq(scores @ scores.T, sums)[0] > bar * correlation else known

    def _select(self, rest: np.ndarray, usable: np.ndarray, bars: np.ndarray) -> np.ndarray:
        """The `usable` candidates that best explain `rest`, in the order found, as far as they pay for their bars."""
        total, products = rest @ rest, (self.columns @ rest) * usable
        most = min(int(usable.sum()), _MOST_STEPS, int(self.effective // 8))
        if total < 1e-20 or not most or not (self.effective * products**2 > bars * total).any():
            return _NONE
        steps = min(12, most)
        while True:
            picks = self._path(products / math.sqrt(total), np.flatnonzero(usable), steps)
            factor = np.linalg.cholesky(self.gram[np.ix_(picks, picks)])
            explained = np.cumsum(scipy.linalg.solve_triangular(factor, products[picks], lower=True) ** 2)
            left = np.maximum(1 - explained / total, 1e-10)
            score = self.effective * np.log(left) + np.cumsum(bars[picks])
            count = int(np.argmin(np.append(0, score)))
            if count <= steps - 4 or steps == most:
                return picks[:count]
            steps = min(4 * steps, most)

    def _path(self, products: np.ndarray, among: np.ndarray, steps: int) -> np.ndarray:
        """The first `steps` candidates that matching pursuit picks, up to one that adds nothing new."""
        gram = self.gram if len(among) == len(products) else self.gram[np.ix_(among, among)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Orthogonal matching pursuit ended prematurely")
            path = self.pursue(gram, products[among], n_nonzero_coefs=steps, return_path=True)
        used = np.reshape(path, (len(among), -1)) != 0
        picks = np.flatnonzero(used.any(axis=-1))
        picks = among[picks[np.argsort(used[picks].argmax(axis=-1), kind="stable")]]
        factor, failed = scipy.linalg.lapack.dpotrf(self.gram[np.ix_(picks, picks)], lower=True)
        new = np.diag(factor)[: failed - 1 if failed else None] > 1e-4
        return picks[: np.argmin(np.append(new, False))]

    def _nested(self, picks: np.ndarray) -> np.ndarray:
        """What each of the picked candidates adds to those before it, as orthonormal rows."""
        if not picks.size:
            return self.columns[:0]
        factor = np.linalg.cholesky(self.gram[np.ix_(picks, picks)])
        return scipy.linalg.solve_triangular(factor, np.eye(len(picks)), lower=True) @ self.columns[picks]


@dataclass(frozen=True)
class SumError:
    """The standard error of each row's sum over the draws that are `kept`, allowing for autocorrelation."""

    kept: np.ndarray
    chains: int

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Values (..., kept draw) among all draws, with zeros for the others."""
        if self.kept.all():
            return values
        every = np.zeros((*values.shape[:-1], len(self.kept)))
        every[..., self.kept] = values
        return every

    def __call__(self, values: np.ndarray) -> np.ndarray:
        # The estimate with autocorrelation is noisy, and must not let a term pass that fails without it.
        correlated = len(self.kept) * mean_error(self.spread(values), None, self.chains)
        return np.maximum(correlated, values.std(axis=-1) * math.sqrt(values.shape[-1]))


def _basis(values: np.ndarray, root: np.ndarray, size: int) -> np.ndarray:
    """Up to `size` functions (function, draw) of one regressor, with mean 0 and variance 1, smoothest first."""
    standard, tame, rank = _tamed(values, root)
    waves = np.cos(np.pi * np.arange(1, size)[:, None] * rank)
    # The waves are kept apart from the powers, or each would take on their large values at the outliers.
    powers = _orthonormal([root * part for part in (1, standard, tame, tame**2, tame**3)])[1:]
    bounded = _orthonormal([root * part for part in (1, tame, *waves)])[2:]
    return np.concatenate([powers, bounded])[:size] / root


def _tamed(values: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A regressor on a standard scale; the same, or its normal scores if it is far from normal; and its rank."""
    _, inverse = np.unique(values, return_inverse=True)
    mass = np.bincount(inverse, root**2)
    rank = (np.cumsum(mass) - mass / 2)[inverse]
    standard = (values - np.median(values)) / np.ptp(values)
    scores = scipy.special.ndtri(rank.clip(1e-9, 1 - 1e-9))
    # Powers of a skewed or heavy-tailed regressor would only tell its outliers apart.
    tame = standard if _kurtosis(standard) < 3.5 and np.corrcoef(standard, scores)[0, 1] > 0.97 else scores
    return standard, tame, rank


def _kurtosis(values: np.ndarray) -> float:
    squares = (values - values.mean()) ** 2
    return float(squares @ squares * len(squares) / squares.sum() ** 2)


def _orthonormal(rows: list[np.ndarray], known: np.ndarray | None = None) -> np.ndarray:
    """Gram-Schmidt after the orthonormal rows `known`, leaving out the rows that add nothing."""
    found, count = (np.array(rows), 0) if known is None else (np.array([*known, *rows]), len(known))
    for row in rows:
        new = row - (found[:count] @ row) @ found[:count]
        new -= (found[:count] @ new) @ found[:count]
        if (length := np.linalg.norm(new)) > _NEW * np.linalg.norm(row):
            found[count] = new / length
            count += 1
    return found[:count]


def _roughness(term: Term) -> int:
    return math.prod(level + 1 for _, level in term)


def _simplest_terms(sizes: list[int], most: int) -> list[Term]:
    """The `most` least rough products of (regressor, level) that are not linear."""
    found: list[Term] = []
    queue: list[tuple[int, Term]] = [(2, ((regressor, 1),)) for regressor in range(len(sizes))]
    while queue and len(found) < most:
        roughness, term = heapq.heappop(queue)
        if roughness > 2:
            found.append(term)
        regressor, level = term[-1]
        longer = [(*term, (other, 1)) for other in range(regressor + 1, len(sizes))]
        higher = [(*term[:-1], (regressor, level + 1))] if level < sizes[regressor] else []
        for child in (*higher, *longer):
            heapq.heappush(queue, (_roughness(child), child))
    return found


def _bars(terms: list[Term]) -> np.ndarray:
    """The squared z that each term must exceed. The false alarms are shared out, most to the simplest."""
    roughness = np.array([_roughness(term) for term in terms])
    prior = 1 / np.searchsorted(roughness, roughness, side="right")
    return scipy.special.chdtri(1, _FALSE_ALARMS * prior / prior.sum())


def share(strength: np.ndarray, bar: np.ndarray | float) -> np.ndarray:
    """How much of a coefficient to keep: none up to the bar, and soon nearly all beyond it."""
    return 1 - (bar / np.maximum(strength, bar)) ** 2


def _linear_shares(strength: np.ndarray) -> np.ndarray:
    """The same for the linear terms, which may also pass together, less the variance that noise adds to them."""
    count, total = len(strength), strength.sum()
    together = share(total, scipy.special.chdtri(count, _FALSE_ALARMS)) * math.sqrt(1 - count / max(total, count))
    return np.maximum(together, share(strength, scipy.special.chdtri(1, _FALSE_ALARMS / count)))
