"""What the search minimises: the risk, or a criterion's score, of trial actions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayes_decisions.decision.search.predictive import Weighting, padded_length
from bayes_decisions.losses.criteria import Atoms, ChanceConstraint, Criterion, prob_exceed, score_terms

#: Scores from here up mark actions that break a chance constraint, and rise with the chance of a breach.
INFEASIBLE = 1e300
#: Losses are cut off here, so that an overflow far from the optimum is merely a bad score.
HUGE = 1e290
#: Losses computed at once. The user's function pays xarray's fixed cost for each call.
CALL_VALUES = 2**20


@dataclass(frozen=True)
class Objective:
    """`loss` takes actions (case, trial) to losses (case, trial, replicate, draw), about `room` of them at once.

    `quick` gives the same scores without keeping the losses.
    """

    loss: Callable[[np.ndarray], np.ndarray]
    weighting: Weighting
    criterion: Criterion | None = None
    room: int = CALL_VALUES
    quick: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        """The scores (case, trial)."""
        if self.quick is not None:
            return self.quick(actions)
        return np.concatenate([self._scores(self.loss(part)) for part in self.batches(actions)], axis=-1)

    def batches(self, actions: np.ndarray) -> list[np.ndarray]:
        """The trials in groups whose losses fit."""
        step = max(1, self.room // (len(actions) * self.weighting.size))
        return [actions[:, start : start + step] for start in range(0, actions.shape[1], step)]

    def terms(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """For one action a case, what each draw adds to its score, and to its chance of a breach: (case, draw)."""
        loss, weighting = self.loss(actions[:, None])[:, 0], self.weighting
        if isinstance(self.criterion, ChanceConstraint):
            return weighting.within(loss).copy(), weighting.within((loss > self.criterion.limit).astype(float))
        if self.criterion is None:
            return weighting.within(loss).copy(), None
        return score_terms(self.criterion, Atoms(loss, weighting.chance), weighting.weights), None

    def _scores(self, loss: np.ndarray) -> np.ndarray:
        cases, trials = loss.shape[:2]
        if self.criterion is None:
            return np.vecdot(loss.reshape(cases, trials, -1), self.weighting.shares[:, None])
        if self.weighting.draws > 1:
            return _criterion_scores(self.criterion, loss, self.weighting)
        # A pool's rows are filled up to the longest. Cutting that off makes each round as it would alone.
        used = loss.shape[2] - np.argmax(self.weighting.chance[:, ::-1, 0] > 0, axis=-1)
        lengths, scores = np.broadcast_to(padded_length(used), cases), np.empty((cases, trials))
        for length in np.unique(lengths):
            rows = slice(None) if np.ptp(lengths) == 0 else lengths == length
            own = self.weighting.rows(rows)
            own = replace(own, chance=own.chance[:, :length])
            scores[rows] = _criterion_scores(self.criterion, loss[rows, :, :length], own)
        return scores


def _criterion_scores(criterion: Criterion, loss: np.ndarray, weighting: Weighting) -> np.ndarray:
    cases, trials = loss.shape[:2]
    each = weighting.rows(np.repeat(np.arange(cases), trials))
    atoms = Atoms(loss.reshape(-1, *loss.shape[2:]), each.chance)
    with np.errstate(over="ignore", invalid="ignore"):
        scores = np.fmin(each.mean(score_terms(criterion, atoms, each.weights)), HUGE)
    if isinstance(criterion, ChanceConstraint):
        breach = prob_exceed(criterion, atoms, each.weights)
        scores = np.where(breach > criterion.level * (1 + 1e-13), INFEASIBLE * (1 + breach), scores)
    return scores.reshape(cases, trials)
