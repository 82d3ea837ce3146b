"""Which actions to show where they are too many: numbers as a curve, and others as the best few."""

import numpy as np

from bayes_decisions.plots.case_selection import Picked
from bayes_decisions.plots.choice_strip import OTHER, REJECTED

#: Up to this many actions are all shown. Of more, `FEW` are.
MANY, FEW = 15, 8


def amounts(picked: Picked) -> np.ndarray | None:
    """The actions as numbers, if they are numbers and too many to name."""
    actions = picked.actions
    numeric = all(isinstance(action, int | float) and np.isfinite(action) for action in actions)
    return np.array(actions, float) if numeric and len(actions) > MANY else None


def scores(picked: Picked) -> np.ndarray:
    """What the actions are chosen by (case, action), as a loss. It is infinite for one that may not be chosen."""
    values = picked.by_action("score" if "score" in picked.record.fields else "risk")
    return np.where(np.isnan(values), np.inf, values)


def ranked(picked: Picked) -> np.ndarray:
    """The actions' positions, the best first: by the number of cases that get them, then by their mean score."""
    wins = np.bincount(picked.flat("position"), minlength=len(picked.actions))
    return np.lexsort((scores(picked).mean(axis=0), -wins))


def runner_up(picked: Picked) -> np.ndarray:
    """The position of each case's second best action; that of the best where no other may be chosen."""
    best, others = picked.flat("position"), scores(picked)
    others[np.arange(len(best)), best] = np.inf
    return np.where(np.isfinite(others.min(axis=1)), others.argmin(axis=1), best)


def best_few(picked: Picked) -> np.ndarray:
    """The positions of the actions to name: all in their order, or the best few."""
    return ranked(picked)[:FEW] if len(picked.actions) > MANY else np.arange(len(picked.actions))


def few_note(picked: Picked, shown: np.ndarray) -> str:
    """What a title says of the actions that are left out."""
    return f"the best {len(shown)} of {len(picked.actions):,} actions" * (0 < len(shown) < len(picked.actions))


def choices_among(picked: Picked, shown: np.ndarray) -> np.ndarray:
    """Each case's choice as a position in `shown`, `OTHER` or `REJECTED`."""
    places = np.full(len(picked.actions), OTHER)
    places[shown] = np.arange(len(shown))
    return np.where(picked.flat("rejected"), REJECTED, places[picked.flat("position")])
