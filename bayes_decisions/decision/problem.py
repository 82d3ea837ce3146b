"""A decision problem: draws and a loss, checked and matched by label, ready to be worked block by block."""

import functools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.compute.memory import check_fits
from bayes_decisions.decision.blocks import Block, Cases, Job, Kernel, Output
from bayes_decisions.decision.losses import Losses, allowed_actions, draw_weights
from bayes_decisions.decision.running import run
from bayes_decisions.inputs.names import ACTION
from bayes_decisions.inputs.weights import resample


@dataclass(frozen=True)
class Problem:
    """Everything that a result was computed from.

    Attributes
    ----------
    cases : Cases
        Beside the loss's own arrays it may hold ``"weight"`` (of replicates), ``"log_weights"``,
        ``"allowed"``, and the reject rules' ``"cost"`` and ``"flagged"``.
    given : LossMatrix, function or None
        The loss or utility as the user gave it; None for ready draws.
    origin : mapping
        The ``var_name`` and ``group`` of the draws, where they have them.
    rows : Index or None
        The index of the draws, where they came as a plain table.
    """

    cases: Cases
    losses: Losses
    actions: list[Any]
    draws_of: str
    given: Any = None
    divergences: int = 0
    origin: Mapping[str, str] = field(default_factory=dict)
    rows: pd.Index | None = None

    @property
    def joint(self) -> bool:
        """Whether all cases share one posterior, which weights that vary by case do not give."""
        weights, layout = self.cases.arrays.get("log_weights"), self.cases.layout
        return weights is None or all(weights.sizes.get(dim, 1) == 1 for dim in layout.total_dims)

    def adding(self, **arrays: xr.Variable) -> "Problem":
        """The same problem with more arrays, already in the layout's order."""
        return replace(self, cases=self.cases.adding(**arrays))

    def run(self, kernel: Kernel, outputs: Mapping[str, Output], depth: int = 1) -> dict[str, xr.DataArray]:
        """Run a kernel that evaluates the losses, and that holds `depth` times as much for each case."""
        return run(Job(kernel, outputs, depth * self.losses.width(self.cases), self.losses.threaded), self.cases)

    def loss_draws(self, *, resampled: bool = True) -> xr.DataArray:
        """Each draw's loss (sample dims, case dims, action), NaN for a forbidden action.

        Unless `resampled`, the draws stay paired with the user's, and are still to be weighted.
        """
        dims = self.cases.layout.sample_dims
        self.check_fits(len(self.actions))
        kernel = functools.partial(_loss_draws, self.losses, resampled)
        return self.run(kernel, {"loss": Output((ACTION, *dims))})["loss"].transpose(*dims, ...)

    def check_fits(self, depth: int) -> None:
        """Refuse to build `depth` values for every draw and case in memory, if they cannot fit."""
        layout = self.cases.layout
        if not self.cases.lazy:
            size = 8 * depth * layout.n_draws * math.prod(layout.shape(layout.case_dims))
            remedy = "Decide on fewer cases, or on lazy draws: chunks= when predicting, or draws.chunk()."
            check_fits(size, "The per-draw losses", remedy)

    def weights(self) -> xr.DataArray | None:
        """The draws' weights, which sum to 1 over the sample dims, or None where they are equal."""
        if "log_weights" not in self.cases.arrays:
            return None
        dims: list[Hashable] = list(self.cases.layout.sample_dims)
        log_weights = self.cases.layout.label(self.cases.arrays["log_weights"]).astype(float)
        weights = xr.ufuncs.exp(log_weights - log_weights.max(dims))
        return (weights / weights.sum(dims)).rename("weight")


def _loss_draws(losses: Losses, resampled: bool, block: Block) -> dict[str, np.ndarray]:
    weights, allowed = draw_weights(block), allowed_actions(block)
    values = losses.evaluate(block, weights).losses
    if allowed is not None:
        values[~allowed] = np.nan
    return {"loss": resample(values, weights[:, None]) if resampled and weights is not None else values}
