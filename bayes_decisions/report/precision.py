"""The Monte Carlo errors of the figures in a report, which say how far each must be rounded."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bayes_decisions.compute.layout import Layout
from bayes_decisions.decision.result import Result, problem_of
from bayes_decisions.losses.matrix import MatrixLosses
from bayes_decisions.plots.case_draws import single_cases
from bayes_decisions.plots.case_selection import Picked
from bayes_decisions.stats.averages import average
from bayes_decisions.stats.monte_carlo import mean_error


@dataclass(frozen=True)
class Errors:
    """The standard errors in one case.

    Those of `risk`, of the interval's two `bounds`, of `score`, and of the `gap` in score to the best action
    run over the actions. `shares` are a matrix's mean class probabilities (action or 1, state), with their errors.
    """

    risk: np.ndarray
    bounds: np.ndarray
    score: np.ndarray
    gap: np.ndarray
    prob_best: float
    evpi: float
    shares: np.ndarray | None = None
    share_errors: np.ndarray | None = None


def case_errors(result: Result, rows: Iterable[int], best: np.ndarray) -> dict[int, Errors]:
    """The errors in the cases at the flat positions `rows`. `best` holds the position of each case's best action."""
    bounds, rows, found = Picked(result, {}).by_action("interval"), list(rows), {}
    for row, case in zip(rows, single_cases(result, rows, "write_report"), strict=True):
        draws = case.load()
        chances = draws.probabilities()[0].copy() if isinstance(case.losses, MatrixLosses) else None
        own, weights = draws.evaluate(result.criterion), None if draws.weights is None else draws.weights[0]
        found[row] = _errors(case.layout, own.losses[0], own.scored[0], chances, weights, bounds[row], best[row])
    return found


def _errors(
    layout: Layout,
    losses: np.ndarray,
    terms: np.ndarray,
    chances: np.ndarray | None,
    weights: np.ndarray | None,
    bounds: np.ndarray,
    best: int,
) -> Errors:
    def error(series: np.ndarray) -> np.ndarray:
        return series_error(series, weights, layout)

    allowed = ~np.isnan(bounds[:, 0]) | (np.arange(len(losses)) == best)
    regret = losses[best] - losses[allowed].min(axis=0)
    return Errors(
        risk=error(losses),
        bounds=bound_error(losses, weights, layout, bounds),
        score=error(terms),
        gap=error(terms - terms[best]),
        prob_best=max(float(error(regret <= 0)), 1 / losses.shape[-1]),
        evpi=float(error(regret)),
        shares=None if chances is None else average(chances, weights),
        share_errors=None if chances is None else error(chances),
    )


def series_error(series: np.ndarray, weights: np.ndarray | None, layout: Layout) -> np.ndarray:
    """The standard error of the means of `series` (..., draw); 0 where there is but one value."""
    if series.shape[-1] == 1:
        return np.zeros(series.shape[:-1])
    rows = layout.by_chain(series.reshape(-1, series.shape[-1]).astype(float))
    each = None if weights is None else layout.by_chain(np.atleast_2d(weights))
    return mean_error(rows, each, layout.n_chains).reshape(series.shape[:-1])


def bound_error(series: np.ndarray, weights: np.ndarray | None, layout: Layout, bounds: np.ndarray) -> np.ndarray:
    """The standard errors of the `bounds` (row, 2) of `series` (row, draw).

    The error of the share of draws under a bound is turned into one of the bound by the draws' quantiles.
    """
    found = np.zeros(bounds.shape)
    below = series[:, None] <= bounds[..., None]
    levels, errors = average(below, weights), series_error(below, weights, layout)
    for i in np.flatnonzero(~np.isnan(bounds).any(axis=-1)):
        around = (levels[i] + np.array([[-1], [1]]) * errors[i]).clip(0, 1)
        low, high = np.quantile(series[i], around, weights=weights, method="inverted_cdf")
        # A bound on a value that many draws share, such as a loss of 0, does not move.
        shared = average(series[i] == bounds[i, :, None], weights) > 4 * errors[i]
        found[i] = np.where(shared, 0, high - low) / 2
    return found


def overall_errors(result: Result, point: Picked) -> tuple[float, np.ndarray]:
    """The errors of `mean_risk` and of `overall_interval` at one point of the sweeps."""
    problem = problem_of(result, "write_report")
    draws, bounds = (
        field.isel(point.at, missing_dims="ignore").to_numpy().reshape(1, -1)
        for field in (result.overall_risk, result.overall_interval)
    )
    if np.isnan(draws).any():
        return np.nan, np.full(2, np.nan)
    layout = problem.layout
    # Resampled draws repeat in runs, which the estimator sees as autocorrelation.
    return float(series_error(draws, None, layout)[0]), bound_error(draws, None, layout, bounds)[0]
