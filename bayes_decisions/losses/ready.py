"""The form of loss in which the user has computed each action's draws."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayes_decisions.compute.case_arrays import CaseArray
from bayes_decisions.compute.layout import Layout
from bayes_decisions.inputs.checks import check_finite
from bayes_decisions.inputs.names import ACTION, REPLICATE
from bayes_decisions.losses.criteria import Atoms
from bayes_decisions.losses.protocol import Cases, Losses, of_action


@dataclass(frozen=True, kw_only=True)
class ReadyLosses(Losses):
    """`draws` of each action's loss. Those of a forbidden action may be NaN."""

    draws: CaseArray

    def width(self, layout: Layout) -> int:
        return layout.n_draws * layout.sizes[ACTION] * self.replicates.count(layout)

    def atoms(self, cases: Cases) -> Iterator[Atoms]:
        block, allowed = cases.block, cases.allowed
        values = block.take(self.draws, ACTION, REPLICATE)
        if allowed is not None:
            values = np.where(allowed[..., None, None], values, 0)
        if not np.isfinite(values.sum()):
            given, dims = block.labelled(self.draws), (*block.window, ACTION)
            if allowed is not None:
                given = given.where(block.layout.isel(block.window).label(allowed.reshape(*block.shape, -1), dims), 0)
            check_finite(given, self.name)
        if self.sign < 0:
            np.subtract(0, values, out=values)
        chances = self.replicates.chances(block)
        for i in range(values.shape[1]):
            yield Atoms(values[:, i], of_action(chances, i))
