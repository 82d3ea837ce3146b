"""Seeing through the ripple that continuous nodes leave in a risk, where the draws cannot be pooled.

A loss with a jump makes each draw's risk a staircase, and the draws' staircases average to a smooth curve with
a little noise on it. The lowest point of that noise is far less accurate than that of a curve fitted through it.
"""

from dataclasses import replace

import numpy as np

from bayes_decisions.decision.losses import replicate_noise
from bayes_decisions.decision.search.objective import Objective
from bayes_decisions.decision.search.scanning import Found, Range
from bayes_decisions.losses.criteria import Atoms

#: The fit spans the actions whose risk is within this many times the noise of the least.
_RISE = 150
_POINTS = np.linspace(-1, 1, 41)
_BASIS = np.polynomial.legendre.legvander(_POINTS, 4)
_FIT = np.linalg.pinv(_BASIS)
_FINE = np.linspace(-1, 1, 2001)


def smoothed(objective: Objective, found: Found, span: Range) -> Found:
    """The optimum of a quartic through the risk nearby, where it fits as well as the nodes' noise allows."""
    weighting, best = objective.weighting, found.best
    if not weighting.continuous or objective.criterion is not None or span.integer:
        return found
    loss = objective.loss(best[:, None])[:, 0]
    means = weighting.within(loss)
    least, variance = weighting.mean(means), replicate_noise(Atoms(loss, weighting.chance), means, "continuous")
    noise = np.sqrt((variance * (weighting.draws**-2.0 if weighting.weights is None else weighting.weights**2)).sum(-1))
    if not (rough := noise > 1e-9 * abs(least)).any():
        return found
    reach = (span.high - span.low) / 32
    for _ in range(8):
        rise = objective(span.nearest(best[:, None] + reach[:, None] * [-1, 1])).mean(axis=-1) - least
        factor = np.divide(_RISE * noise, rise, out=np.full(len(best), 16.0), where=rise > 0)
        reach = np.minimum(reach * np.sqrt(factor.clip(1e-4, 16)), span.high - span.low)
    low, high = span.nearest(best - reach)[:, None], span.nearest(best + reach)[:, None]
    risks = objective(span.nearest(low + (high - low) * (_POINTS + 1) / 2)) - least[:, None]
    terms = np.vecdot(risks[:, None], _FIT)
    misfit = np.sqrt(np.mean((np.vecdot(terms[:, None], _BASIS) - risks) ** 2, axis=-1))
    curve = np.polynomial.legendre.legval(_FINE, terms.T)
    fitted = span.nearest(low[:, 0] + (high - low)[:, 0] * (_FINE[curve.argmin(axis=-1)] + 1) / 2)
    # A jump or a kink in the action itself is no noise: the curve misses it, or its optimum is plainly worse.
    trusted = rough & (misfit < 3 * noise) & (objective(fitted[:, None])[:, 0] - least < 5 * noise)
    return replace(found, best=np.where(trusted, fitted, best))
