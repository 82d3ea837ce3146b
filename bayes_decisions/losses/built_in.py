"""The form of loss in which `Minkowski`, `Pinball` or `Linex` is computed on plain arrays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayes_decisions.compute.blocks import Block
from bayes_decisions.compute.case_arrays import CaseArray
from bayes_decisions.compute.layout import Layout
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_finite, first_bad
from bayes_decisions.inputs.names import ACTION, REPLICATE
from bayes_decisions.inputs.weights import Replicates
from bayes_decisions.losses.criteria import Atoms, Criterion
from bayes_decisions.losses.loss_functions import LossFunction, of_error
from bayes_decisions.losses.protocol import Cases, Evaluation, Losses, of_action


@dataclass(frozen=True, kw_only=True)
class BuiltInLosses(Losses):
    """The loss `formula` of an `outcome`, with its `parameters` by name."""

    formula: type[LossFunction]
    values: CaseArray
    outcome: CaseArray
    parameters: dict[str, CaseArray]

    def width(self, layout: Layout) -> int:
        by_action = layout.sizes[ACTION] if ACTION in self.outcome.dims else 1
        return max(super().width(layout), layout.n_draws * self.replicates.count(layout) * by_action)

    def read(self, block: Block) -> list[np.ndarray]:
        """The checked outcomes, and then the parameters: (case, action, replicate, draw)."""
        return [finite_values(block, array, self.replicates) for array in (self.outcome, *self.parameters.values())]

    def atoms(self, cases: Cases) -> Iterator[Atoms]:
        block = cases.block
        arrays, chances = self.read(block), self.replicates.chances(block)
        actions = block.take(self.values, ACTION)
        for i in range(cases.shape[1]):
            (outcomes, *parameters), chance = (of_action(array, i) for array in arrays), of_action(chances, i)
            shape = np.broadcast_shapes((block.size, 1, 1), outcomes.shape, *(part.shape for part in parameters))
            error = np.subtract(of_action(actions, i)[:, None], outcomes, out=block.buffer("error", shape))
            loss = of_error(self.formula, error, *parameters)
            yield Atoms(loss if math.isfinite(loss.max()) else self._finite(cases, loss, chance, i), chance)

    def evaluate(self, cases: Cases, criterion: Criterion | None = None) -> Evaluation:
        if criterion is not None or self.replicates.kind or cases.shape[1] > 1:
            return super().evaluate(cases, criterion)
        # These losses are never negative, so nothing cancels, and one outcome a draw needs no averaging.
        loss = next(self.atoms(cases)).loss
        return Evaluation(loss if loss.shape == cases.shape else np.broadcast_to(loss, cases.shape).copy())

    def _finite(self, cases: Cases, loss: np.ndarray, chance: np.ndarray, action: int) -> np.ndarray:
        """Zero for an overflow that has no weight, or whose action is forbidden. Any other is refused."""
        possible = chance * (1 if cases.weights is None else cases.weights[:, None]) > 0
        possible = possible if cases.allowed is None else possible & cases.allowed[:, action, None, None]
        loss = np.where(possible | np.isfinite(loss), loss, 0)
        if (bad := ~np.isfinite(loss).all(axis=(1, 2))).any():
            values = of_action(cases.block.take(self.values, ACTION), action)[:, 0]
            value, place = first_bad(cases.block.labelled(values), bad)
            raise InputError(
                f"The {self.formula.__name__} loss overflows for action {value!r}{place}. Use larger units."
            )
        return loss


def finite_values(block: Block, array: CaseArray, replicates: Replicates) -> np.ndarray:
    """An array of numbers as (case, action, replicate, draw), refused unless all are finite."""
    values = block.take(array, ACTION, REPLICATE)
    if not math.isfinite(values.sum()):
        check_finite(block.labelled(array), array.name)
    return replicates.refine(values)
