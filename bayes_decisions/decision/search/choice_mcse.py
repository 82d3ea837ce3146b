"""The Monte Carlo standard error of an optimum: how far it would move with other draws."""

import math

import numpy as np
from scipy import special

from bayes_decisions.decision.search.grid_search import Found, Range
from bayes_decisions.decision.search.objective import Objective
from bayes_decisions.losses.criteria import ChanceConstraint

#: Each case's best action, and its Monte Carlo error.
Estimate = tuple[np.ndarray, np.ndarray]

#: Even quantiles of a standard normal, scaled to variance 1.
NORMAL = special.ndtri((np.arange(32) + 0.5) / 32)
NORMAL /= NORMAL.std()
_ROUNDS = 12
#: What a jump adds to the error. The optimum then has Chernoff's distribution, whose standard deviation is
#: ``0.513 x / t ** (2 / 3)`` in the terms of `choice_error`: 1.3 times x / 2t at t = 2.
_CHERNOFF = 0.3


def spread_within(best: np.ndarray, error: np.ndarray, span: Range) -> np.ndarray:
    """The standard deviation of a normal optimum once it is moved to the nearest open action."""
    moved = span.nearest(best[:, None] + error[:, None] * NORMAL)
    return (moved - moved[:, :1]).std(axis=-1)


def choice_error(
    objective: Objective, found: Found, span: Range, draws: int | None = None, spread: np.ndarray | None = None
) -> np.ndarray:
    """The Monte Carlo error of any optimum, from how surely it beats the actions around it.

    An action at distance x that is worse by t standard errors wins with probability Φ(-t), and in a smooth
    dip it does so when the optimum moves by x / 2. So the error is x / 2t, taken on each side at a distance
    where t is about 2. A rival dip adds its own chance of winning. Where the objective runs over batches,
    `draws` is the number of draws in all of them. The outcomes' `spread` is where to start in a far wider range.
    """
    weighting = objective.weighting
    if not weighting.chains or weighting.draws < 2:
        return np.full(len(found.best), np.nan)
    test = _PairedTest(objective, found.best)
    # Close by, the gaps between continuous nodes would pass for the sampler's noise.
    aim = min(max(math.sqrt(draws or weighting.draws) / 3, 2), 20) if weighting.continuous else 2
    start = (span.high - span.low) / 32
    start = start if spread is None else np.where((spread > 0) & (start > 100 * spread), spread, start)
    (left, to_left), (right, to_right) = (_one_side(test, span, side, aim, start) for side in (-1, 1))
    variance, apart = left + right, found.rival - found.best
    if not weighting.continuous:
        step = np.where(right > left, to_right, -to_left)
        variance *= (1 + _CHERNOFF * test.roughness(step, span)) ** 2
    if (beyond := (apart > to_right) | (-apart > to_left)).any():
        chance = special.ndtr(-test.z_score(found.rival)[0])
        variance += np.where(beyond, chance * (1 - chance) * apart**2, 0)
    return np.sqrt(variance)


class _PairedTest:
    """Paired comparisons of the best actions with others, draw by draw."""

    def __init__(self, objective: Objective, best: np.ndarray) -> None:
        self.objective, self.best = objective, best
        self.terms, self.breach = objective.terms(best)
        self.rounding = 1e-14 * objective.weighting.mean(abs(self.terms))

    def z_score(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By how many standard errors the best beat `actions`, and where it is a chance constraint that decides."""
        terms, breach = self.objective.terms(actions)
        weighting, criterion = self.objective.weighting, self.objective.criterion
        with np.errstate(all="ignore"):
            gain = np.subtract(terms, self.terms, out=terms)
            error = weighting.error(gain)
            lead = np.where(error > self.rounding, weighting.mean(gain) / error, np.inf)
            if breach is None or self.breach is None or not isinstance(criterion, ChanceConstraint):
                return lead.clip(min=0), np.zeros(len(lead), bool)
            chance = weighting.mean(breach)
            # As in a score test, the standard error is that of a chance at the level itself.
            at_level = np.sqrt(criterion.level * (1 - criterion.level) / (chance * (1 - chance)))
            error = weighting.error(breach) * np.where((at_level > 0) & (at_level < 1), at_level, 1)
            excess = np.nan_to_num((chance - criterion.level) / error, nan=0, posinf=np.inf)
            barred = (chance > criterion.level) & (excess > lead)
            return np.where(barred, excess, lead).clip(min=0), barred

    def roughness(self, step: np.ndarray, span: Range) -> np.ndarray:
        """From 0, where a comparison's noise grows in proportion to the `step`, to 1, where it grows as its root."""
        weighting, variances = self.objective.weighting, []
        ends = span.nearest(self.best[:, None] + step[:, None] * [0.25, 1])
        with np.errstate(all="ignore"):
            for actions in ends.T:
                gain = self.objective.terms(actions)[0] - self.terms
                variances.append(weighting.mean(gain**2) - weighting.mean(gain) ** 2)
            near, far = abs(ends - self.best[:, None]).T
            return np.nan_to_num(2 - np.log(variances[1] / variances[0]) / np.log(far / near)).clip(0, 1)


def _one_side(test: _PairedTest, span: Range, side: int, aim: float, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What moves to one side add to the variance, and the distance at which that was judged."""
    best = test.best
    room = best - span.low if side < 0 else span.high - best
    variance, working = np.zeros(len(best)), room > 0
    growing, floor = np.zeros(len(best), bool), np.zeros(len(best))
    for _ in range(_ROUNDS):
        if not working.any():
            break
        actions = span.nearest(best + side * np.maximum(step, span.integer))
        distance, (lead, barred) = abs(actions - best), test.z_score(actions)
        chance, last_step = special.ndtr(-lead), span.integer & (distance <= 1)
        # A constraint carries the optimum the whole distance, and back as readily as forth.
        moves = np.where(barred, 1, 1 / 8) * (distance / np.maximum(lead, 0.5)) ** 2
        leap = chance * (1 - chance) * np.where(last_step, 1, distance**2 / 4)
        # A near tie at one distance counts, however steeply the risk rises beyond it.
        floor = np.where(working & (lead < aim), np.maximum(floor, leap), floor)
        variance = np.where(working, np.maximum(np.where(last_step, leap, moves), floor), variance)
        stuck = np.where(lead < aim, distance >= room, last_step)
        working &= ~stuck & ((lead < 0.6 * aim) | ((lead > 2 * aim) & ~growing))
        growing = lead < aim
        step = np.where(working, distance * (aim / lead.clip(aim / 16, aim * 64)) ** 0.75, step)
    return variance, step
