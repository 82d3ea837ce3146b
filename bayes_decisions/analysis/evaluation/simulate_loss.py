"""Drawing the outcome of each case, and with it the loss that really occurs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayes_decisions.decision.blocks import Block
from bayes_decisions.decision.kernel import charge, reject_cost
from bayes_decisions.decision.losses import Losses, draw_weights, of_action, replicate_chances
from bayes_decisions.decision.matrix_losses import MatrixLosses
from bayes_decisions.losses.criteria import Atoms


@dataclass(frozen=True)
class Simulation:
    """The kernel: `count` losses of each case under the plan in force, each within one draw of the parameters.

    A case's random numbers follow from its entry in the array ``"case number"``, so they do not depend on the blocks,
    the action or the point of a sweep. `joint` replicates are scenarios: all cases meet the same one.
    """

    losses: Losses
    count: int
    seed: int
    joint: bool

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        position, rejected, numbers = (
            np.broadcast_to(block.take(name, dtype=np.intp)[:, 0], block.size)
            for name in ("position", "rejected", "case number")
        )
        offset, shared = np.split(self._uniforms(np.array([0]))[0], 2)
        draws, own = self._draws(block, offset[0]), self._uniforms(numbers + 1)[:, : self.count]
        found = np.empty((block.size, self.count))
        for action, atoms in enumerate(self._atoms(block, draws, shared[None])):
            rows = position == action
            if rows.any():
                loss, chance = (_of_cases(values, rows) for values in (atoms.loss, atoms.chance))
                uniforms = shared[None] if self.joint and not isinstance(self.losses, MatrixLosses) else own[rows]
                found[rows] = _select(loss, _inverse_cdf(chance, uniforms))
        return {"loss": charge(found, rejected > 0, reject_cost(block), 0)}

    def _uniforms(self, numbers: np.ndarray) -> np.ndarray:
        """Each number's own stretch (number, 2 × count) of one stream."""
        distinct, inverse = np.unique(numbers, return_inverse=True)
        found = np.empty((len(distinct), 2 * self.count))
        edges = [0, *(np.flatnonzero(np.diff(distinct) > 1) + 1), len(distinct)]
        for start, stop in itertools.pairwise(edges):
            bits = np.random.PCG64(self.seed).advance(int(distinct[start]) * found.shape[1])
            np.random.Generator(bits).random(out=found[start:stop])
        return found[inverse]

    def _draws(self, block: Block, offset: float) -> np.ndarray:
        """The draw (case, count) behind each simulation, by systematic resampling."""
        weights, size = draw_weights(block), block.cases.layout.n_draws
        if weights is None:
            return ((np.arange(self.count) * size + int(offset * size)) // self.count)[None]
        places = (np.arange(self.count) + offset) / self.count
        return np.array([np.searchsorted(ends, places * ends[-1], side="right") for ends in weights.cumsum(axis=-1)])

    def _atoms(self, block: Block, draws: np.ndarray, shared: np.ndarray) -> Iterator[Atoms]:
        """Each action's losses and their chances (case, outcome, count). A matrix's are those within one scenario."""
        if not (self.joint and isinstance(self.losses, MatrixLosses)):
            for atoms in self.losses.atoms(block):
                yield Atoms(_at(atoms.loss, draws), _at(atoms.chance, draws))
            return
        matrix, replicated = self.losses.matrix(block), self.losses._replicated(block)
        chances = replicate_chances(block, self.losses.nodes)
        for action in range(matrix.shape[1]):
            scenario = _inverse_cdf(_at(of_action(chances, action), draws), shared)
            states = np.moveaxis(of_action(replicated, action), 2, 0)
            chance = np.stack([_select(_at(state, draws), scenario) for state in states], axis=1)
            yield Atoms(_at(matrix[:, action], draws), chance)


def _at(values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Values (case, outcome, draw) at the `draws` (case, count)."""
    if values.shape[-1] == 1:
        return values
    return values[..., draws[0]] if len(draws) == 1 else np.take_along_axis(values, draws[:, None], axis=-1)


def _of_cases(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return values if len(values) == 1 else values[rows]


def _inverse_cdf(chance: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """The outcome (case, count) on which each of `uniforms` falls. One with no chance never does."""
    ends = chance.cumsum(axis=1)
    return (ends[:, :-1] <= (uniforms * ends[:, -1])[:, None]).sum(axis=1)


def _select(values: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Values (case, outcome, count) at the `outcomes` (case, count)."""
    return values[:, 0] if values.shape[1] == 1 else np.take_along_axis(values, outcomes[:, None], axis=1)[:, 0]
