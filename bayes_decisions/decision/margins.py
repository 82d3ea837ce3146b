"""Whether other draws would change a block's choices: the margin's error, and chains that disagree."""

from collections.abc import Sequence

import numpy as np

from bayes_decisions.decision.problem import LossDraws
from bayes_decisions.stats.averages import ROUNDING
from bayes_decisions.stats.monte_carlo import batch_errors, chain_gap, may_differ, standard_error

#: Values (case, draw) whose mean a reject rule compares with that of a limit.
Comparison = tuple[np.ndarray, np.ndarray | float]


def chain_sums(values: np.ndarray, draws: LossDraws) -> np.ndarray:
    """What each chain adds to the mean of `values` (case, action, draw): (case, action, chain)."""
    layout, weights = draws.layout, draws.weights
    if weights is not None:
        values = np.multiply(values, weights[:, None], out=draws.block.buffer("weighted", values.shape))
    sums = layout.by_chain(values).reshape(*values.shape[:2], layout.n_chains, -1).sum(axis=-1)
    return sums if weights is not None else sums / values.shape[-1]


def margins(
    terms: np.ndarray,
    own: np.ndarray,
    sums: np.ndarray,
    score: np.ndarray,
    best: np.ndarray,
    rules: Sequence[Comparison],
    draws: LossDraws,
) -> dict[str, np.ndarray]:
    """``margin`` and ``margin_mcse``, and the ``chain_gap`` in standard errors between chains that choose apart.

    `terms` (case, action, draw) average to the scores; `own` are the best action's, and `sums` their
    `chain_sums`. `score` is infinite for an action that may not be chosen.
    """
    layout, weights, rows = draws.layout, draws.weights, np.arange(draws.size)
    chains, means = layout.n_chains, sums.sum(axis=-1)
    in_order = None if weights is None else np.broadcast_to(layout.by_chain(weights), own.shape)
    rivals = score.copy()
    rivals[rows, best] = np.inf
    second = rivals.argmin(axis=-1)
    contested = np.isfinite(rivals[rows, second])
    margin = error = means[rows, second] - means[rows, best]
    if contested.any():
        lead = draws.pick(terms, second, "spare")
        lead -= own
        errors = batch_errors(layout.by_chain(lead), in_order, chains, margin)
        error = standard_error(errors)

    gap = np.zeros(draws.size)

    def measure(split: np.ndarray, series: np.ndarray) -> None:
        if split.size:
            apart = chain_gap(layout.by_chain(series), None if in_order is None else in_order[split], chains)
            gap[split] = np.maximum(gap[split], apart)

    if chains > 1 and layout.n_draws >= 4 * chains:
        behind = np.where(np.isfinite(rivals)[..., None], sums - sums[rows, best, None], np.inf).min(axis=-1)
        split = np.flatnonzero(behind.min(axis=-1) < -ROUNDING * abs(means[rows, best]))
        rival = behind[split].argmin(axis=-1)
        if split.size and weights is None:
            # Most splits are near ties with the runner-up, whose batches show at once that the chains agree.
            doubtful = (rival != second[split]) | may_differ(errors[split])
            split, rival = split[doubtful], rival[doubtful]
        measure(split, terms[split, rival] - own[split])
        for values, limit in rules:
            excess = np.subtract(values, limit, out=draws.block.buffer("spare", own.shape))
            over, allowance = (
                chain_sums(excess[:, None], draws)[:, 0],
                ROUNDING * np.abs(np.atleast_2d(limit)).max(axis=-1),
            )
            split = np.flatnonzero((over.min(axis=-1) < -allowance) & (over.max(axis=-1) > allowance))
            measure(split, excess[split])
    return {
        "margin": np.where(contested, margin.clip(min=0), np.nan),
        "margin_mcse": np.where(contested, error, np.nan),
        "chain_gap": gap,
    }
