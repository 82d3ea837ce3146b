"""What it is worth to learn some quantities before choosing: the part that `evppi` and `evsi` share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.analysis.information.regression.gain_estimator import GainEstimator
from bayes_decisions.analysis.results import in_memory, read_decision
from bayes_decisions.decision.assessing import with_choice
from bayes_decisions.decision.blocks import Block, Job, Output
from bayes_decisions.decision.losses import Losses, allowed_actions, draw_weights
from bayes_decisions.decision.result import Decision
from bayes_decisions.decision.running import run
from bayes_decisions.errors import InputError
from bayes_decisions.stats.monte_carlo import mean_error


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
    if effective < (needed := GainEstimator.draws_needed(len(regressors))):
        raise InputError(
            f"{name} has {len(regressors):,} quantities to regress on, which takes at least {needed:,} draws; there "
            f"are {effective:,.0f}{' effective ones' * ('effective_draws' in decision._fields)}. Use more draws."
        )
    outputs = {"value": Output(), "se": Output(), "bias": Output(total=True)}
    outputs["influence"] = Output(layout.sample_dims, total=True)
    kernel = _Learning(problem.losses, layout.by_chain(regressors), layout.n_chains)
    found = in_memory(run(Job(kernel, outputs, problem.losses.width(problem.cases), threaded=False), problem.cases))
    influence, bias = found["influence"].to_numpy().reshape(-1, layout.n_draws), found["bias"]
    error = layout.n_draws * mean_error(influence, None, layout.n_chains).reshape(bias.shape)
    value = found["value"].copy(data=np.clip(found["value"].to_numpy(), 0, decision.evpi.to_numpy()))
    return {"value": value, "se": found["se"], "total_se": bias.copy(data=np.hypot(error, bias.to_numpy()))}


def stacked(fields: list[xr.DataArray], dim: str) -> xr.DataArray:
    """Fields of one shape along a new first dim, which takes the place of any spare coordinate of its name."""
    coords = fields[0].drop_vars(dim, errors="ignore").coords
    return xr.DataArray(xr.Variable.concat([field.variable for field in fields], dim), coords)


@dataclass(frozen=True)
class _Learning:
    """The kernel, on draws in the order of sampling. Cases with the same weights share one `GainEstimator`."""

    losses: Losses
    regressors: np.ndarray
    chains: int

    @cached_property
    def _last(self) -> list[tuple[np.ndarray, GainEstimator]]:
        return []

    def _estimator(self, weights: np.ndarray) -> GainEstimator:
        for known, estimator in self._last[:]:
            if np.array_equal(known, weights):
                return estimator
        estimator = GainEstimator(self.regressors, weights, self.chains)
        self._last[:] = [(weights.copy(), estimator)]
        return estimator

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        weights, allowed = draw_weights(block), allowed_actions(block)
        by_chain = block.cases.layout.by_chain
        losses = by_chain(self.losses.evaluate(block, weights).losses)
        cases, actions, draws = losses.shape
        weights = np.broadcast_to(1 / draws if weights is None else by_chain(weights), (cases, draws))
        value, bias, influence = np.zeros(cases), np.zeros(cases), np.zeros((cases, draws))
        for case, best in enumerate(block.take("position", dtype=np.intp)[:, 0]):
            regrets = losses[case] - losses[case, best]
            # An action that is better in no draw is better given no information.
            rivals = (regrets < 0).any(axis=-1) & (np.ones(actions, bool) if allowed is None else allowed[case])
            if rivals.any():
                value[case], bias[case], influence[case] = self._estimator(weights[case]).estimate(regrets[rivals])
        error = np.hypot(draws * mean_error(influence, None, self.chains), bias)
        return {"value": value, "se": error, "bias": bias, "influence": influence}
