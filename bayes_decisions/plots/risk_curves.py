"""Trying other actions in single cases of an Optimum, for its plot and its report."""

import copy
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import xarray as xr

from bayes_decisions.decision.action_losses import VALUE
from bayes_decisions.decision.assessing import assess
from bayes_decisions.decision.blocks import Block
from bayes_decisions.decision.losses import draw_weights
from bayes_decisions.decision.optimum import Optimum
from bayes_decisions.decision.problem import Problem
from bayes_decisions.inputs.names import ACTION, CI_BOUND
from bayes_decisions.inputs.weights import average
from bayes_decisions.losses.functions import LossFunction
from bayes_decisions.plots.picking import CaseDraws, Picked, blocks_of
from bayes_decisions.plots.wording import last_place
from bayes_decisions.report.precision import series_error

#: Digits that may be added to a rounded optimum before it is given in full.
_DIGITS = 12


def problem_at(optimum: Optimum, block: Block, actions: np.ndarray) -> Problem:
    """The problem of a block's cases alone, at `actions` (case, action)."""
    part = copy.copy(optimum)
    part._problem = replace(optimum._problem, cases=block.cases)
    return part._problem_at(xr.DataArray(actions.reshape(*block.shape, -1), dims=(*block.window, ACTION)))


def in_one_case(optimum: Optimum, case: CaseDraws, actions: np.ndarray) -> Problem:
    """The problem with `actions` in one case of a block. Any others keep their optimum, which the loss accepts."""
    values = np.broadcast_to(case.block.take(VALUE), (case.block.size, len(actions))).copy()
    values[case.row] = actions
    return problem_at(optimum, case.block, values)


def risk_curve(optimum: Optimum, case: CaseDraws, actions: np.ndarray) -> dict[str, np.ndarray]:
    """The ``risk``, ``interval`` and any ``score`` of `actions` in one case, as `Optimum.risk_at` gives them."""
    fields = assess(in_one_case(optimum, case, actions), replace(optimum._rules, reject=None))
    found = {}
    for name in {"risk", "interval", "score"} & set(fields):
        values = fields[name].transpose(*case.block.window, ACTION, ...).to_numpy()
        found[name] = values.reshape(case.block.size, len(actions), *[2] * (CI_BOUND in fields[name].dims))[case.row]
    return found


def actions_to_try(optimum: Optimum, case: CaseDraws, row: int, count: int) -> np.ndarray:
    """About `count` ascending actions with the optimum among them: over the bounds, or over the likely outcomes."""
    every = Picked(optimum, {})
    best, low, high = (float(every.flat(name)[row]) for name in ("best", "lower_bound", "upper_bound"))
    if isinstance(optimum._problem.given, LossFunction):
        ends = np.append(case.outcome_quantiles("draws", [0.01, 0.99]), best)
        pad = np.ptp(ends) / 8 or abs(best) / 2 or 1.0
        low = max(low, 0) if ends.min() >= 0 and best > 0 else low
        low, high = max(low, ends.min() - pad), min(high, ends.max() + pad)
    if optimum.integer:
        return np.union1d(np.linspace(np.ceil(low), np.floor(high), count).round(), best)
    return np.union1d(np.linspace(low, high, count), best)


def safe_roundings(optimum: Optimum, rows: Iterable[int]) -> dict[int, float]:
    """Each row's optimum, rounded to its Monte Carlo error as far as that does no harm.

    Someone will act on the rounded figure. It gets more digits until it lies within the bounds and its score is
    within the Monte Carlo error of the optimum's, which matters next to a jump in the loss.
    """
    every = Picked(optimum, {})
    found: dict[int, float] = {}
    best, error, low, high = (every.flat(name) for name in ("best", "choice_mcse", "lower_bound", "upper_bound"))
    for block, places in blocks_of(optimum, list(rows)):
        exact = np.broadcast_to(block.take(VALUE), (block.size, 1))[:, 0].copy()
        limit, exceeds = _limits(optimum, block, exact)
        first = {row: amount_place(best[row], error[row]) for row in places}
        found |= {row: float(best[row]) for row in places}
        for digits in range(_DIGITS):
            tried = exact.copy()
            for row, inner in places.items():
                tried[inner] = round(float(best[row]), digits - first[row])
            inside = {row: inner for row, inner in places.items() if low[row] <= tried[inner] <= high[row]}
            open_to = np.isin(np.arange(block.size), list(inside.values()))
            score, _, share = _scores(optimum, block, np.where(open_to, tried, exact))
            done = {row: i for row, i in inside.items() if score[i] <= limit[i] and share[i] <= exceeds[i]}
            found |= {row: float(tried[inner]) for row, inner in done.items()}
            if not (places := {row: inner for row, inner in places.items() if row not in done}):
                break
    return found


def amount_place(best: float, error: float) -> int:
    """The power of ten to round an optimum to, which moves it by no more than its Monte Carlo `error`."""
    if not error > 1e-6 * abs(best):
        return last_place(best, spread=abs(best) / 1000)
    return last_place(best, 0.4 * error, spread=100 * error)


def _limits(optimum: Optimum, block: Block, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The score, and the chance of breaking a constraint's limit, up to which an action is as good as these."""
    score, error, share = _scores(optimum, block, actions)
    return score + error + 1e-6 * abs(score), np.maximum(share, getattr(optimum.criterion, "level", 0))


def _scores(optimum: Optimum, block: Block, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The score of one action in each case, its Monte Carlo error, and its ``prob_exceed`` or 0."""
    problem = problem_at(optimum, block, actions[:, None])
    block = Block(problem.cases, block.window)
    weights = draw_weights(block)
    found = problem.losses.evaluate(block, weights, optimum.criterion)
    terms = (found.losses if found.terms is None else found.terms)[:, 0]
    share = np.zeros(block.size) if found.prob_exceed is None else found.prob_exceed[:, 0]
    return average(terms, weights), series_error(terms, weights, problem.cases.layout), share
