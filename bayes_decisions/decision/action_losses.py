"""Losses of numeric actions that differ by case. The actions' values are the array `VALUE`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.decision.blocks import Block, Cases
from bayes_decisions.decision.function_losses import Call, FunctionLosses
from bayes_decisions.decision.losses import Evaluation, Losses, draw_weights, replicate_chances
from bayes_decisions.decision.search.interpolation import finer_values, finer_weights
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_finite, first_bad
from bayes_decisions.inputs.names import ACTION, REPLICATE
from bayes_decisions.losses.criteria import Atoms, Criterion
from bayes_decisions.losses.functions import LossFunction

#: The array of action values: over the case dims, and over an action dim where there are several.
VALUE = "the action"


def finer_block(block: Block, fineness: int) -> Block:
    """The block with `fineness` continuous nodes in the place of each."""
    if fineness == 1:
        return block
    replicate_chances(block, "continuous")
    part = block.cases.isel(block.window)
    layout, arrays = part.layout, dict(part.arrays)
    for name, array in part.arrays.items():
        if REPLICATE in array.dims:
            check_finite(layout.label(array), name, layout.offsets)
            last = array.transpose(..., REPLICATE)
            finer = (finer_weights if name == "weight" else finer_values)(last.to_numpy().astype(float), fineness)
            arrays[name] = xr.Variable(last.dims, finer).transpose(*array.dims)
    layout.sizes[REPLICATE] = (layout.sizes[REPLICATE] - 1) * fineness + 1
    layout.coords = layout.coords.drop_dims(REPLICATE, errors="ignore")
    window = {dim: slice(0, side) for dim, side in zip(block.window, block.shape, strict=True)}
    return Block(replace(part, arrays=arrays), window, block.buffers)


@dataclass(frozen=True, kw_only=True)
class ActionLosses(FunctionLosses):
    """The user's function at the actions in `VALUE`, which travel among a call's arguments."""

    fineness: int = 1

    def width(self, cases: Cases) -> int:
        return super().width(cases) * self.fineness

    def atoms(self, block: Block) -> Iterator[Atoms]:
        return super().atoms(finer_block(block, self.fineness))

    def bind(self, block: Block) -> Call:
        call = super().bind(block)
        return Call(call.outcome, {**call.arguments, VALUE: block.labelled(VALUE)})

    def for_action(self, call: Call, position: int) -> tuple[Call, Any]:
        call = call.isel({ACTION: position})
        arguments = dict(call.arguments)
        action = arguments.pop(VALUE).drop_vars(ACTION, errors="ignore").copy()
        return Call(call.outcome, arguments), action

    def apply(self, call: Call, action: Any) -> xr.DataArray:
        """A function that works by position, as ``np.where`` does, gets the action in the shape of the outcome.

        Otherwise ``action - outcome`` and ``outcome - action`` would have their axes in different orders.
        """
        labelled = []

        def watched(*values: Any, **arguments: Any) -> Any:
            result = self.function(*values, **arguments)
            labelled.append(isinstance(result, xr.DataArray))
            return result

        try:
            result = FunctionLosses.apply(replace(self, function=watched), call, action)
        except ValueError:
            if (spread := self._spread(call, action)) is None:
                raise
            return spread
        return result if all(labelled) or (spread := self._spread(call, action)) is None else spread

    def _spread(self, call: Call, action: xr.DataArray) -> xr.DataArray | None:
        outcomes = call.outcome.values() if isinstance(call.outcome, xr.Dataset) else [call.outcome]
        like = max(outcomes, key=np.ndim)
        if self.outcome_dims or not set(action.dims) <= set(like.dims):
            return None
        try:
            return super().apply(call, action.broadcast_like(like).transpose(*like.dims).copy())
        except Exception:  # The first call's result, or its fault, stands.
            return None


@dataclass(frozen=True, kw_only=True)
class FormulaLosses(Losses):
    """A built-in loss at the actions in `VALUE`, on plain arrays. `arrays` names those of its parameters."""

    formula: type[LossFunction]
    arrays: Mapping[str, str] = field(default_factory=dict)
    fineness: int = 1

    def width(self, cases: Cases) -> int:
        layout = cases.layout
        return layout.n_draws * max(layout.sizes.get(REPLICATE, 1) * self.fineness, layout.sizes[ACTION])

    def outcomes(self, block: Block) -> np.ndarray:
        """The checked outcomes (case, replicate, draw)."""
        return finite_outcomes(block, "draws")

    def parameters(self, block: Block) -> list[np.ndarray]:
        """The parameters (case, replicate, draw), each axis of length 1 where nothing varies."""
        return [block.take(name, REPLICATE) for name in self.arrays.values()]

    def atoms(self, block: Block) -> Iterator[Atoms]:
        block = finer_block(block, self.fineness)
        outcomes, parameters = self.outcomes(block), self.parameters(block)
        chance = replicate_chances(block, self.nodes)[:, 0]
        actions = block.take(VALUE, ACTION)
        shape = np.broadcast_shapes((block.size, 1, 1), outcomes.shape, *(part.shape for part in parameters))
        for i in range(actions.shape[1]):
            error = np.subtract(actions[:, i, None], outcomes, out=block.buffer("error", shape))
            loss = self.formula._of_error(error, *parameters)
            yield Atoms(loss if math.isfinite(loss.max()) else self._finite(block, loss, chance, i), chance)

    def evaluate(self, block: Block, weights: np.ndarray | None, criterion: Criterion | None = None) -> Evaluation:
        if criterion is not None or self.nodes or block.cases.layout.sizes[ACTION] > 1:
            return super().evaluate(block, weights, criterion)
        # These losses are never negative, so nothing cancels, and one outcome a draw needs no averaging.
        return Evaluation(next(self.atoms(block)).loss, np.zeros((block.size, 1)))

    def _finite(self, block: Block, loss: np.ndarray, chance: np.ndarray, action: int) -> np.ndarray:
        """Zero for an overflow at an outcome that has no weight. Any other is refused."""
        weights = draw_weights(block)
        possible = chance * (1 if weights is None else weights[:, None]) > 0
        loss = np.where(possible | np.isfinite(loss), loss, 0)
        if (bad := ~np.isfinite(loss).all(axis=(1, 2))).any():
            values = np.broadcast_to(block.take(VALUE, ACTION)[:, action, 0], block.size).reshape(block.shape)
            layout = block.layout
            value, place = first_bad(layout.label(values, layout.case_dims), bad, layout.offsets)
            raise InputError(
                f"The {self.formula.__name__} loss overflows for action {value!r}{place}. Use larger units."
            )
        return loss


def finite_outcomes(block: Block, name: str) -> np.ndarray:
    """An array of outcomes as (case, replicate, draw), refused unless all are finite."""
    values = block.take(name, REPLICATE)
    if not math.isfinite(values.sum()):
        check_finite(block.labelled(name), name, block.layout.offsets)
    return values
