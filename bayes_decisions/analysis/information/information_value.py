"""What it is worth to learn some quantities before choosing: the part that `evppi` and `evsi` share."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.special
import xarray as xr

from bayes_decisions.analysis.information.sparse_regression import DRAWS_PER_REGRESSOR, Series, SumError, share
from bayes_decisions.analysis.results import in_memory, read_decision
from bayes_decisions.decision.assessing import with_choice
from bayes_decisions.decision.blocks import Block, Job, Output
from bayes_decisions.decision.losses import Losses, allowed_actions, draw_weights
from bayes_decisions.decision.result import Decision
from bayes_decisions.decision.running import run
from bayes_decisions.errors import InputError
from bayes_decisions.stats.monte_carlo import mean_error

#: Quantiles of a standard normal, for the value of an effect too small to see.
_NORMAL = scipy.special.ndtri((np.arange(16) + 0.5) / 16)
#: The squared z beyond which a gain that the fit missed counts as real.
_MISSED = 2.5
#: A draw with less than this share of the largest weight adds nothing but rounding error.
_NEGLIGIBLE = 1e-12


def read_learner(decision: Any, function: str) -> Decision:
    """A computed decision for which knowing the parameters has a value."""
    found = read_decision(decision, function)
    if why := found._rules.why_no_votes(found._problem):
        raise InputError(f"{function} is a part of the EVPI, and here prob_best and evpi are NaN: {why}.")
    return found


def information_value(decision: Decision, regressors: np.ndarray, name: str) -> dict[str, xr.DataArray]:
    """The ``value`` of learning `regressors` (regressor, draw) and its ``se``, by case, and the ``total_se``."""
    problem = with_choice(decision._problem, decision._fields)
    layout = problem.cases.layout
    effective = float(decision._fields.get("effective_draws", np.array(layout.n_draws)).min())
    if effective < (needed := DRAWS_PER_REGRESSOR * max(len(regressors), 2)):
        raise InputError(
            f"{name} has {len(regressors):,} quantities to regress on, which takes at least {needed:,} draws; there "
            f"are {effective:,.0f}{' effective ones' * ('effective_draws' in decision._fields)}. Use more draws."
        )
    outputs = {"value": Output(), "se": Output(), "unseen": Output(total=True)}
    outputs["influence"] = Output(layout.sample_dims, total=True)
    kernel = _Learning(problem.losses, layout.by_chain(regressors), layout.n_chains)
    found = in_memory(run(Job(kernel, outputs, problem.losses.width(problem.cases), threaded=False), problem.cases))
    influence, unseen = found["influence"].to_numpy().reshape(-1, layout.n_draws), found["unseen"]
    error = layout.n_draws * mean_error(influence, None, layout.n_chains).reshape(unseen.shape)
    value = found["value"].copy(data=np.clip(found["value"].to_numpy(), 0, decision.evpi.to_numpy()))
    return {"value": value, "se": found["se"], "total_se": unseen.copy(data=np.hypot(error, unseen.to_numpy()))}


def stacked(fields: list[xr.DataArray], dim: str) -> xr.DataArray:
    """Fields of one shape along a new first dim, which takes the place of any spare coordinate of its name."""
    coords = fields[0].drop_vars(dim, errors="ignore").coords
    return xr.DataArray(xr.Variable.concat([field.variable for field in fields], dim), coords)


@dataclass(frozen=True)
class _Learning:
    """The kernel, on draws in the order of sampling. Cases with the same weights share one `Series`."""

    losses: Losses
    regressors: np.ndarray
    chains: int

    @cached_property
    def _last(self) -> list[tuple[np.ndarray, Series]]:
        return []

    def _series(self, weights: np.ndarray) -> Series:
        for known, series in self._last[:]:
            if np.array_equal(known, weights):
                return series
        kept = weights > _NEGLIGIBLE * weights.max()
        series = Series(self.regressors[:, kept], weights[kept] / weights[kept].sum(), SumError(kept, self.chains))
        self._last[:] = [(weights.copy(), series)]
        return series

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        weights, allowed = draw_weights(block), allowed_actions(block)
        by_chain = block.cases.layout.by_chain
        losses = by_chain(self.losses.evaluate(block, weights).losses)
        cases, actions, draws = losses.shape
        weights = np.broadcast_to(1 / draws if weights is None else by_chain(weights), (cases, draws))
        value, unseen, influence = np.zeros(cases), np.zeros(cases), np.zeros((cases, draws))
        for case, best in enumerate(block.take("position", dtype=np.intp)[:, 0]):
            regrets = losses[case] - losses[case, best]
            # An action that is better in no draw is better given no information.
            rivals = (regrets < 0).any(axis=-1) & (np.ones(actions, bool) if allowed is None else allowed[case])
            if rivals.any():
                value[case], unseen[case], influence[case] = _value(self._series(weights[case]), regrets[rivals])
        error = np.hypot(draws * mean_error(influence, None, self.chains), unseen)
        return {"value": value, "se": error, "unseen": unseen, "influence": influence}


def _value(series: Series, regrets: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The mean gain from switching to the action of least fitted regret (action, draw), wherever that is below 0.

    Also returns what an effect of one standard error would add to it, which the fit cannot rule out, and each
    draw's share in its error, through the mean and through the coefficients.
    """
    root, regrets = series.root, regrets[:, series.error.kept]
    fits = [series.fit(regret) for regret in regrets]
    fitted = np.array([fit.fitted for fit in fits]) / root
    least, choice = fitted.min(axis=0), fitted.argmin(axis=0)
    gain = (-least).clip(min=0)
    value = float(gain @ root**2)
    influence = (gain - value) * root**2
    unexplained, missed = np.zeros(len(root)), 0.0
    for action, fit in enumerate(fits):
        taken = ((choice == action) & (least < 0)) * root
        spanned = (fit.basis @ taken) @ fit.basis
        influence -= spanned * fit.residual
        unexplained -= (taken - spanned) * fit.residual
        missed -= (taken - spanned) @ (regrets[action] * root)
    # A smooth fit can tell where to switch and still miss how much that gains, as at a step. The draws show it.
    in_sight = missed > 0 and missed**2 > _MISSED * unexplained.var() * len(root)
    noise = series.error(unexplained[None])[0] if in_sight else 0
    trust = float(share(np.square(missed / noise), _MISSED)) if noise > 0 else 0.0
    influence += trust * unexplained

    errors = series.error(np.array([fit.residual for fit in fits]) * root) * math.sqrt(len(series.linear) - 1)
    shifted = np.zeros((len(_NORMAL), len(root)))
    for row, error in zip(fitted, errors, strict=True):
        np.minimum(shifted, row + error * _NORMAL[:, None], out=shifted)
    blurred = -(shifted @ root**2).mean()
    return value + trust * missed, max(float(blurred) - value, 0), series.error.spread(influence)
