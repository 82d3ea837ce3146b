"""What every form of loss provides for a block of cases, and the parts that the forms share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayes_decisions.decision.blocks import Block, Cases
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_finite, first_bad
from bayes_decisions.inputs.names import ACTION, REPLICATE
from bayes_decisions.inputs.weights import average, check_log_weights, check_replicate_weights, normalise
from bayes_decisions.losses.criteria import Atoms, ChanceConstraint, Criterion

#: Relative error allowed for float64 arithmetic, when two risks are compared.
ROUNDING = 16 * float(np.finfo(float).eps)


@dataclass(frozen=True)
class Evaluation:
    """The losses of a block. Those of a forbidden action are finite, and mean nothing.

    Attributes
    ----------
    losses : (case, action, draw)
        Each draw's loss, averaged over states and replicates. The caller may overwrite it.
    slack : (case, action) or 0
        The rounding error of a mean of `losses`, where cancellation or float32 make it more than `ROUNDING`.
    shares : (case, state), optional
        Posterior mean class probabilities.
    noise : (case, action), optional
        The variance that having few replicates adds to each draw's loss.
    terms : (case, action, draw), optional
        Under a criterion, terms whose mean is the score.
    prob_exceed : (case, action), optional
        Under a chance constraint.
    probabilities : (case, state, draw), optional
        Each draw's class probabilities.
    """

    losses: np.ndarray
    slack: np.ndarray | float = 0.0
    shares: np.ndarray | None = None
    noise: np.ndarray | None = None
    terms: np.ndarray | None = None
    prob_exceed: np.ndarray | None = None
    probabilities: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class Losses:
    """A form of loss. It holds no data: it reads them from each block by name.

    `name` is ``"loss"`` or ``"utility"``, and `nodes` says what the replicates are, if there are any.
    """

    name: str
    nodes: str | None = None

    #: Whether blocks may run side by side.
    threaded = True

    @property
    def sign(self) -> int:
        """What turns the user's numbers into losses."""
        return -1 if self.name == "utility" else 1

    def width(self, cases: Cases) -> int:
        """The number of values for one case in the largest array that `evaluate` makes."""
        return cases.layout.sizes[ACTION] * cases.layout.n_draws

    def atoms(self, block: Block) -> Iterator[Atoms]:
        """The losses that may occur, for one action after another. Each is valid until the next."""
        raise NotImplementedError

    def evaluate(self, block: Block, weights: np.ndarray | None, criterion: Criterion | None = None) -> Evaluation:
        """Each draw's loss of each action, under the draws' `weights` (case, draw)."""
        losses = block.buffer("losses", losses_shape(block))
        slack, noise = np.empty(losses.shape[:2]), np.zeros(losses.shape[:2])
        scores = Scores(block, weights, criterion)
        for i, atoms in enumerate(self.atoms(block)):
            losses[:, i] = atoms.expect(atoms.loss)
            spent = atoms.expect(np.abs(atoms.loss, out=block.buffer("size", atoms.loss.shape)))
            slack[:, i] = ROUNDING * (average(spent, weights) - abs(average(losses[:, i], weights))).clip(min=0)
            noise[:, i] = average(replicate_noise(atoms, losses[:, i], self.nodes), weights)
            scores.add(i, atoms)
        return scores.attach(Evaluation(losses, slack, noise=noise if self.nodes else None))


class Scores:
    """Collects a criterion's terms, action by action."""

    def __init__(self, block: Block, weights: np.ndarray | None, criterion: Criterion | None) -> None:
        self.weights, self.criterion = weights, criterion
        shape = losses_shape(block)
        self.terms = None if criterion is None else block.buffer("terms", shape)
        self.prob_exceed = np.empty(shape[:2]) if isinstance(criterion, ChanceConstraint) else None

    def add(self, action: int, atoms: Atoms) -> None:
        if self.criterion is not None and self.terms is not None:
            self.terms[:, action] = self.criterion._terms(atoms, self.weights)
        if isinstance(self.criterion, ChanceConstraint) and self.prob_exceed is not None:
            self.prob_exceed[:, action] = self.criterion._prob_exceed(atoms, self.weights)

    def attach(self, evaluation: Evaluation) -> Evaluation:
        return replace(evaluation, terms=self.terms, prob_exceed=self.prob_exceed)


@dataclass(frozen=True, kw_only=True)
class ReadyLosses(Losses):
    """Draws of each action's loss, as the user computed them, in the array ``"draws"``."""

    def width(self, cases: Cases) -> int:
        return super().width(cases) * cases.layout.sizes.get(REPLICATE, 1)

    def atoms(self, block: Block) -> Iterator[Atoms]:
        values, allowed = block.take("draws", ACTION, REPLICATE), allowed_actions(block)
        if allowed is not None:
            values = np.where(allowed[..., None, None], values, 0)
        if not np.isfinite(values.sum()):
            given = block.labelled("draws")
            given = given if allowed is None else given.where(block.labelled("allowed"), 0)
            check_finite(given, self.name, block.layout.offsets)
        if self.sign < 0:
            np.subtract(0, values, out=values)
        chances = replicate_chances(block, self.nodes)
        for i in range(values.shape[1]):
            yield Atoms(values[:, i], of_action(chances, i))


def losses_shape(block: Block) -> tuple[int, int, int]:
    """The numbers of cases, actions and draws."""
    return block.size, block.cases.layout.sizes[ACTION], block.cases.layout.n_draws


def of_action(values: np.ndarray, action: int) -> np.ndarray:
    """One action's part of an array (case, action, ...) that may be the same for all."""
    return values[:, action if values.shape[1] > 1 else 0]


def pick(values: np.ndarray, actions: np.ndarray, block: Block, buffer: str) -> np.ndarray:
    """Each case's row of `values` (case, action, draw) for its own action."""
    cases, count, draws = values.shape
    rows = np.arange(cases) * count + actions
    return np.take(values.reshape(-1, draws), rows, axis=0, out=block.buffer(buffer, (cases, draws)), mode="clip")


def draw_weights(block: Block) -> np.ndarray | None:
    """The draws' weights (case, draw), which sum to 1, or None where they are equal."""
    if "log_weights" not in block:
        return None
    log_weights = block.take("log_weights")
    if not np.isfinite(log_weights.max(axis=-1)).all():
        check_log_weights(block.labelled("log_weights"), block.layout.sample_dims, block.layout.offsets)
    return normalise(log_weights)


def allowed_actions(block: Block) -> np.ndarray | None:
    """Which actions are allowed (case, action), or None where all are."""
    if "allowed" not in block:
        return None
    allowed = block.take("allowed", ACTION, dtype=bool)[..., 0]
    if not allowed.any(axis=-1).all():
        given = block.labelled("allowed")
        none = ~given.any(ACTION) if ACTION in given.dims else ~given
        place = first_bad(none, none.to_numpy(), block.layout.offsets)[1]
        raise InputError(f"allowed forbids every action{place}. Allow at least one in each case.")
    return np.broadcast_to(allowed, losses_shape(block)[:2])


def replicate_chances(block: Block, nodes: str | None) -> np.ndarray:
    """The weights (case, action, replicate, draw) of the replicates, which sum to 1 over them."""
    if "weight" not in block:
        count = block.cases.layout.sizes[REPLICATE] if nodes else 1
        return np.full((1, 1, count, 1), 1 / count)
    weights = block.take("weight", ACTION, REPLICATE)
    total = weights.sum(axis=2, keepdims=True)
    exact = nodes in ("continuous", "discrete")
    if not (weights.min() >= 0 and (abs(total - 1).max() < 1e-6 if exact else 0 < total.min() <= total.max() < np.inf)):
        check_replicate_weights(block.labelled("weight"), exact, block.layout.offsets)
    return np.divide(weights, total, out=weights)


def replicate_noise(atoms: Atoms, mean: np.ndarray, nodes: str | None) -> np.ndarray:
    """The variance (case, draw) of each draw's `mean` loss that comes from having few replicates."""
    count = atoms.loss.shape[1]
    if count == 1 or nodes not in ("random", "continuous"):
        return np.zeros((1, 1))
    if nodes == "random":
        return Atoms(atoms.loss, atoms.chance**2).expect((atoms.loss - mean[:, None]) ** 2) * count / (count - 1)
    # The even and the odd nodes are two coarser rules. At a jump in the loss they differ by the weight of a
    # node, and the whole rule's error is uniform within half of that.
    signed = Atoms(atoms.loss, atoms.chance * np.resize([1.0, -1.0], count)[:, None])
    return (signed.expect(atoms.loss) - mean * signed.chance.sum(axis=1)) ** 2 / 3
