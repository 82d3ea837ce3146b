"""Losses from a matrix and draws about a class."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayes_decisions.decision.blocks import Block, Cases
from bayes_decisions.decision.losses import (
    ROUNDING,
    Evaluation,
    Losses,
    Scores,
    losses_shape,
    of_action,
    replicate_chances,
    replicate_noise,
)
from bayes_decisions.inputs.checks import RANGE_TOLERANCE, SUM_TOLERANCE, check_finite, check_probabilities
from bayes_decisions.inputs.classes import check_labels, state_positions
from bayes_decisions.inputs.names import ACTION, REPLICATE, STATE
from bayes_decisions.inputs.weights import average
from bayes_decisions.losses.criteria import Atoms, Criterion


@dataclass(frozen=True, kw_only=True)
class MatrixLosses(Losses):
    """The array ``"matrix"`` weighed by the class probabilities that the array ``"draws"`` gives.

    Attributes
    ----------
    form, codes
        As in `Classes`.
    cells : mapping
        The name of the array that fills each varying (action, state) of the matrix.
    precision : float
        The probabilities' relative rounding error, where it is more than float64's.
    shares : bool
        Whether the caller needs the mean class probabilities.
    """

    form: str
    codes: Mapping[Any, int] = field(default_factory=dict)
    cells: Mapping[tuple[int, int], str] = field(default_factory=dict)
    precision: float = 0.0
    shares: bool = False

    def width(self, cases: Cases) -> int:
        sizes, layout = cases.layout.sizes, cases.layout
        dims = {dim for name in ("matrix", *self.cells.values()) for dim in cases.arrays[name].dims}
        square = ACTION in cases.arrays["draws"].dims or (dims & {*layout.sample_dims} and dims & {*layout.case_dims})
        depth = sizes[STATE] * (sizes[REPLICATE] if self.nodes else 1) * (sizes[ACTION] if square else 1)
        return max(layout.n_draws * max(sizes[ACTION], depth), sizes[ACTION] * sizes[STATE])

    def atoms(self, block: Block) -> Iterator[Atoms]:
        return _atoms(self.matrix(block), self.probabilities(block))

    def evaluate(self, block: Block, weights: np.ndarray | None, criterion: Criterion | None = None) -> Evaluation:
        matrix, replicated = self.matrix(block), self._replicated(block)
        chances = replicate_chances(block, self.nodes)
        probabilities = _averaged(replicated, chances)
        losses = block.buffer("losses", losses_shape(block))
        if matrix.shape[-1] == 1 and probabilities.shape[1] == 1:
            np.matmul(matrix[..., 0], probabilities[:, 0], out=losses)
        else:
            full = (*losses.shape[:2], matrix.shape[2], losses.shape[2])
            np.einsum("caks,caks->cas", *(np.broadcast_to(a, full) for a in (matrix, probabilities)), out=losses)

        shares, noise = None, None
        slack: np.ndarray | float = 0.0
        if self.shares or self.precision or matrix.min() < 0 < matrix.max():
            each = None if weights is None else weights[:, None, None]
            means = average(probabilities, each)
            shares, slack = means[:, 0], _slack(matrix, means, each, self.precision)
        if self.nodes == "random":
            noise = np.empty(losses.shape[:2])
            for i in range(losses.shape[1]):
                risks = (of_action(replicated, i) * matrix[:, i, None]).sum(axis=2)
                atoms = Atoms(risks, of_action(chances, i))
                noise[:, i] = average(replicate_noise(atoms, losses[:, i], self.nodes), weights)
        scores = Scores(block, weights, criterion)
        for i, atoms in enumerate(_atoms(matrix, probabilities) if criterion else ()):
            scores.add(i, atoms)
        return scores.attach(Evaluation(losses, slack, shares, noise, probabilities=probabilities[:, 0]))

    def matrix(self, block: Block) -> np.ndarray:
        """The losses (case, action, state, draw)."""
        matrix = block.take("matrix", ACTION, STATE)
        if self.cells:
            cells = {position: block.take(name) for position, name in self.cells.items()}
            cases, draws = np.broadcast_shapes(*(cell.shape for cell in cells.values()))
            fixed, matrix = matrix, block.buffer("filled matrix", (cases, *matrix.shape[1:3], draws))
            matrix[...] = fixed
            for (action, state), cell in cells.items():
                matrix[:, action, state] = cell
        if not np.isfinite(matrix.sum()):
            for name in ("matrix", *self.cells.values()):
                check_finite(block.labelled(name), f"The loss {name}", block.layout.offsets)
        return np.subtract(0, matrix, out=matrix) if self.sign < 0 else matrix

    def probabilities(self, block: Block) -> np.ndarray:
        """The checked class probabilities (case, action, state, draw), averaged over replicates."""
        return _averaged(self._replicated(block), replicate_chances(block, self.nodes))

    def _replicated(self, block: Block) -> np.ndarray:
        """The checked class probabilities (case, action, replicate, state, draw)."""
        if self.form == "labels":
            dtype = block.cases.arrays["draws"].dtype
            labels = block.take("draws", ACTION, REPLICATE, STATE, dtype=dtype if dtype.kind in "biuf" else object)
            positions = state_positions(labels, self.codes)
            if positions.min() < 0:
                check_labels(block.labelled("draws"), self.codes, "draws", block.layout.offsets)
            states = np.arange(block.cases.layout.sizes[STATE])[:, None]
            shape = np.broadcast_shapes(positions.shape, states.shape)
            return np.equal(positions, states, out=block.buffer("probabilities", shape))
        values = block.take("draws", ACTION, REPLICATE, STATE)
        if self.form == "event":
            if not -RANGE_TOLERANCE <= values.min() <= values.max() <= 1 + RANGE_TOLERANCE:
                check_probabilities(block.labelled("draws"), None, "draws", block.layout.offsets)
            both = block.buffer("probabilities", (*values.shape[:3], 2, values.shape[4]))
            both[..., 1:, :] = values
            np.subtract(1, values, out=both[..., :1, :])
            return both
        total = block.buffer("total", (*values.shape[:3], values.shape[4]))
        np.matmul(np.ones(values.shape[3]), values, out=total)
        if not (
            values.min() >= -RANGE_TOLERANCE and 1 - SUM_TOLERANCE <= total.min() <= total.max() <= 1 + SUM_TOLERANCE
        ):
            check_probabilities(block.labelled("draws"), STATE, "draws", block.layout.offsets)
        return values


def _averaged(replicated: np.ndarray, chances: np.ndarray) -> np.ndarray:
    if chances.shape[2] == 1:
        return replicated[:, :, 0]
    return np.einsum("carks,carks->caks", *np.broadcast_arrays(replicated, chances[:, :, :, None]))


def _atoms(matrix: np.ndarray, probabilities: np.ndarray) -> Iterator[Atoms]:
    return (Atoms(matrix[:, i], of_action(probabilities, i)) for i in range(matrix.shape[1]))


def _slack(matrix: np.ndarray, shares: np.ndarray, weights: np.ndarray | None, precision: float) -> np.ndarray:
    """The rounding error of each risk from gains that cancel losses, and from float32 probabilities.

    The second counts only on what the actions do not have in common, so a shift of the loss leaves it alone.
    """
    mean = average(matrix, weights)
    cancelled = (shares * average(abs(matrix), weights)).sum(axis=-1) - abs((shares * mean).sum(axis=-1))
    regret = (shares * (mean - mean.min(axis=1, keepdims=True))).sum(axis=-1)
    return ROUNDING * cancelled.clip(min=0) + precision * regret
