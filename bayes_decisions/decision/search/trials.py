"""Calling the user's function for trial actions, in the quickest way that gives the same losses.

Plainly called, it gets the draws as they are and one action a case. Most functions also take many trials at once,
along an action dim; and if they read nothing that varies by draw, they take pooled outcomes in place of the draws,
often as plain arrays too.
"""

import contextlib
import warnings
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.decision.action_losses import ActionLosses
from bayes_decisions.decision.blocks import Block
from bayes_decisions.decision.function_losses import Call, _exact_labels
from bayes_decisions.decision.search.bare import Bare
from bayes_decisions.decision.search.grid_search import Range
from bayes_decisions.decision.search.objective import Objective
from bayes_decisions.decision.search.predictive import Pool
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import first_bad
from bayes_decisions.inputs.names import ACTION, REPLICATE
from bayes_decisions.losses.criteria import Criterion

Loss = Callable[[np.ndarray], np.ndarray]


class NeedsDraws(Exception):
    """On some branch that its examples did not reach, the function reads what varies by draw."""


class Trials:
    """The function on one block. Each form takes actions (case, trial) to losses (case, trial, replicate, draw)."""

    def __init__(self, losses: ActionLosses, block: Block, examples: np.ndarray) -> None:
        self.losses, self.block, self.layout = losses, block, block.layout
        self.call = losses.for_action(losses.bind(block), 0)[0]
        self.shape = (self.layout.sizes[REPLICATE] if losses.nodes else 1, self.layout.n_draws)
        self.examples, self.expected = examples, self.plain(examples)
        self.coords = self._labelled(examples[:, 0]).coords
        self.bare: Bare | None = None

    def plain(self, actions: np.ndarray) -> np.ndarray:
        """One call for each trial, with every check."""
        found = np.empty(actions.shape + self.shape)
        for i in range(actions.shape[1]):
            action = self._labelled(actions[:, i].copy())
            with np.errstate(all="ignore"):
                found[:, i] = self.losses.values(self.block, self.losses.apply(self.call, action), action)
        return found

    def check_separate(self, span: Range) -> None:
        """Refuse a loss that changes in half of the cases when the others' actions go to either bound."""
        half = np.random.default_rng(0).permutation(self.block.size) % 2 == 0
        for kept, end in ((half, span.high), (~half, span.low)) if self.block.size > 1 else ():
            moved = self.plain(np.where(kept, self.examples[:, 0], end)[:, None])
            if not _same(moved[kept, 0], self.expected[kept, 0]):
                raise InputError(
                    f"The {self.losses.name} of a case depends on the actions of other cases, but optimize chooses "
                    "for each case alone. For a shared budget, use decide and allocate."
                )

    def on_draws(self) -> Loss:
        """The quickest form that keeps the draws apart."""
        batched = partial(self._batched, self.call.outcome, (REPLICATE, *self.layout.sample_dims), self.shape)
        return self._guarded(batched, self.plain) if self._agrees(batched, self.expected) else self.plain

    def takes_pools(self, outcomes: np.ndarray) -> bool:
        """Whether the losses of some of the `outcomes` (case, outcome) are the same out of their places.

        It also settles whether pools go as plain arrays.
        """
        some = np.arange(outcomes.shape[1])[::-1][:: outcomes.shape[1] // 512 + 1]
        some = np.append(some, some[0])
        expected = self.expected.reshape(*self.examples.shape, -1)[..., some, None]
        if (bare := self._bare()) and self._agrees(partial(bare.losses, outcomes[:, some]), expected):
            self.bare = bare
            return True
        return self._agrees(self._pooled(outcomes[:, some]), expected)

    def objective(self, pool: Pool, criterion: Criterion | None = None) -> Objective:
        """The score over a pool."""
        general = Objective(self.on_pool(pool.values), pool.weighting, criterion)
        if (bare := self.bare) is None or criterion is not None:
            return general

        def risks(actions: np.ndarray) -> np.ndarray:
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                if np.isfinite(found := bare.risks(pool.values, pool.shares, actions)).all():
                    return found
            return general(actions)  # This names the fault, if there is one.

        return replace(general, quick=risks)

    def on_pool(self, values: np.ndarray) -> Loss:
        """The form for outcomes (case, outcome) that are the replicates of one draw."""
        pooled = self._pooled(values)
        return self._guarded(pooled, partial(self._refuse, pooled))

    def on_batches(self, values: np.ndarray) -> Loss:
        """The form for several pools a case, such as those of each draw: (case, outcome, batch)."""
        pooled = self.on_pool(values.reshape(len(values), -1))
        return lambda actions: pooled(actions).reshape(*actions.shape, *values.shape[1:])

    def _bare(self) -> Bare | None:
        """The function on plain arrays, if all its arguments have such a form."""
        sizes = dict(zip(self.layout.case_dims, self.block.shape, strict=True))
        arrays = {name: self.call.arguments[name].variable for name in self.losses.arrays}
        if isinstance(self.call.outcome, xr.Dataset) or any(set(a.dims) - set(sizes) for a in arrays.values()):
            return None
        by_case = {name: array.set_dims(sizes).to_numpy().reshape(-1, 1, 1) for name, array in arrays.items()}
        return Bare(self.losses.function, self.losses.constants, by_case, self.losses.sign, self.call.outcome.dtype)

    def _pooled(self, values: np.ndarray) -> Loss:
        def loss(actions: np.ndarray) -> np.ndarray:
            if self.bare is not None:
                # A branch of the function that the examples did not reach may still need labels.
                with contextlib.suppress(Exception), np.errstate(all="ignore"):
                    return self.bare.losses(values, actions)
            outcome = self._as_outcome(values.reshape(*self.block.shape, -1))
            return self._batched(outcome, (REPLICATE,), (values.shape[-1], 1), actions)

        return loss

    def _as_outcome(self, values: Any) -> Any:
        given = self.call.outcome
        like = next(iter(given.values())) if isinstance(given, xr.Dataset) else given
        values = values.astype(like.dtype, copy=False)
        outcome = xr.DataArray(values, self.coords, (*self.layout.case_dims, REPLICATE), like.name, like.attrs)
        return outcome.to_dataset() if like is not given else outcome

    def _batched(
        self, outcome: Any, own: tuple[Hashable, ...], shape: tuple[int, int], actions: np.ndarray
    ) -> np.ndarray:
        values = np.asarray(self._called(outcome, own, shape[0], actions), float).reshape(*actions.shape, *shape)
        return values if self.losses.sign > 0 else 0 - values

    def _called(self, outcome: Any, own: tuple[Hashable, ...], replicates: int, actions: np.ndarray) -> Any:
        """The function's bare result, along the case dims, the trials and the outcome's `own` dims."""
        dims, count = (*self.layout.case_dims, ACTION), actions.shape[1]
        action = xr.DataArray(actions.reshape(*self.block.shape, count).copy(), self.coords, dims)
        # The outcome gets the trials' dim as a read-only view, so that every result has the outcomes last.
        outcome = outcome.expand_dims({ACTION: count}).transpose(*dims, ..., *own, missing_dims="ignore")
        copied = self.losses.arrays
        call = Call(outcome, {key: a.copy() if key in copied else a for key, a in self.call.arguments.items()})
        with _exact_labels, np.errstate(all="ignore"):
            result = self.losses.function(call.outcome, action, **call.arguments)
        sizes = dict(action.sizes) | {dim: replicates if dim == REPLICATE else self.layout.sizes[dim] for dim in own}
        if not isinstance(result, xr.DataArray):
            result = xr.DataArray(result, dims=outcome.dims if np.ndim(result) else ())
        if set(result.dims) & set(self.layout.sample_dims) - set(own):
            raise NeedsDraws
        return result.variable.set_dims(sizes).data

    def _agrees(self, form: Loss, expected: np.ndarray) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                found = form(self.examples)
        except Exception:  # The function needs the draws as they are, and has just shown that it works on them.
            return False
        return _same(found, expected)

    def _guarded(self, form: Loss, explain: Loss) -> Loss:
        """`form`, with losses that are not finite left to `explain`."""

        def loss(actions: np.ndarray) -> np.ndarray:
            found = form(actions)
            flat = found.reshape(*actions.shape, -1)
            with np.errstate(all="ignore"):
                if np.isfinite(np.vecdot(flat, flat)).all() or np.isfinite(flat).all():
                    return found
            bad = ~np.isfinite(flat).all(axis=(0, 2))
            explain(actions[:, [bad.argmax()]])
            return self._refuse(form, actions[:, [bad.argmax()]])

        return loss

    def _refuse(self, form: Loss, actions: np.ndarray) -> np.ndarray:
        """Name the case and the action, and the draw too if one of the draws shows the fault."""
        self.plain(actions)
        bad = ~np.isfinite(form(actions)).all(axis=(1, 2, 3))
        action, place = first_bad(self._labelled(actions[:, 0]), bad, self.layout.offsets)
        raise InputError(
            f"The {self.losses.name} for action {action!r} is not finite{place}, for an outcome between two nodes. "
            "Every value must be finite; none is skipped."
        )

    def _labelled(self, actions: np.ndarray) -> xr.DataArray:
        return self.layout.label(actions.reshape(self.block.shape), self.layout.case_dims)


def _same(found: np.ndarray, expected: np.ndarray) -> bool:
    return np.array_equal(found, expected) or np.allclose(found, expected, 1e-12, 1e-13 * abs(expected).mean())
