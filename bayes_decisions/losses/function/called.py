"""A function that could not be recorded, and so is called on all the draws and cases whenever it is needed."""

import copy
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from bayes_decisions.compute.blocks import Block
from bayes_decisions.compute.case_arrays import CaseArray
from bayes_decisions.compute.layout import Layout
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.alignment import Aligner
from bayes_decisions.inputs.names import ACTION, REPLICATE
from bayes_decisions.losses.criteria import Atoms
from bayes_decisions.losses.function.calling import THE_ACTION, Function, as_losses, widened
from bayes_decisions.losses.protocol import Cases, Losses, of_action


class Style(NamedTuple):
    """How a function takes its arrays. One that works by position may need the action `spread` over the outcomes."""

    labelled: bool = True
    spread: bool = False


class Caller:
    """Calls the function on all cases of `layout`, for one of its `actions`: labels, or one `CaseArray` of numbers.

    It keeps a checksum of each result, and refuses a later one that differs. As no dataclass, it is never cut.
    """

    def __init__(self, function: Function, actions: Sequence[Any], aligner: Aligner) -> None:
        self.function, self.actions, self.layout = function, list(actions), aligner.layout
        self.apart = False
        self.styles: list[Style] = []
        self.sums: list[np.ndarray] = []
        for position, action in enumerate(actions):
            result = function.align(self._first_call(position), action, aligner)
            self.sums.append(_checksum(result))
        self.layout = aligner.layout

    def __call__(
        self, position: int, numbers: xr.Variable | None = None, function: Function | None = None
    ) -> xr.Variable:
        """The result for the action at `position`, or for other `numbers`, or of a `function` on other arrays."""
        action = self.actions[position] if numbers is None else CaseArray(THE_ACTION, numbers)

        def result(taken: Any) -> xr.Variable:
            found = self._call(function or self.function, taken, position, self.styles[position])
            return self.function.align(found, taken, Aligner(self.layout))

        if not self.apart:
            return result(action)
        merged = None
        for number in np.unique(action.variable):
            own = result(action.holding(np.full(action.variable.shape, number)))
            merged = own if merged is None else own.where(action.variable == number, merged)
        assert merged is not None
        return merged

    def one_number_at_a_time(self) -> "Caller":
        """A caller that gives all cases the same number in each call, so that no case's loss reads another's action.

        That is slow, and for a function that branches on its array of actions, as ``if (action > 7).any()`` does.
        """
        other = copy.copy(self)
        other.apart = True
        return other.moved(self.layout, self.actions[0].variable)

    def checked(self, position: int) -> xr.Variable:
        """The result for the action at `position`, which must be the one that it gave before."""
        result = self(position)
        if not np.allclose(_checksum(result), self.sums[position], rtol=0, atol=1e-13 * self.sums[position][-1]):
            raise changed(self.function.name)
        return result

    def moved(self, layout: Layout, numbers: xr.Variable | None = None) -> "Caller":
        """A caller in a layout with more dims, or one whose checksum is of other numeric actions."""
        other = copy.copy(self)
        other.layout = layout
        if numbers is not None:
            other.actions, other.sums = [CaseArray(THE_ACTION, numbers)], [_checksum(other(0, numbers))]
        return other

    def _first_call(self, position: int) -> xr.DataArray:
        """The result in the first style that works. If none does, the fault is that of the first."""
        action, first = self.actions[position], None
        for style in itertools.starmap(Style, itertools.product((True, False), (False, True))):
            # Labels that were found not to match must not be dropped to make the call go through.
            if (style.spread and not isinstance(action, CaseArray)) or (
                isinstance(first, InputError) and not style.labelled
            ):
                continue
            try:
                result = self._call(self.function, action, position, style)
            except Exception as error:
                first = first or error
            else:
                self.styles.append(style)
                return result
        assert first is not None
        raise first

    def _call(self, function: Function, action: Any, position: int, style: Style) -> xr.DataArray:
        if style.spread:
            like = max(function.outcomes.values(), key=lambda array: len(array.dims)).variable
            action = CaseArray(THE_ACTION, action.variable.set_dims(dict(like.sizes)))
        return function(action, position, self.layout, _own_copy, style.labelled)


@dataclass(frozen=True, kw_only=True)
class CalledLosses(Losses):
    """The losses of any block are cut from those of all cases.

    `number` is the outcome, if it is one number. `point` is the place along sweep dims that only the caller has.
    """

    caller: Caller
    number: CaseArray | None
    point: Mapping[Hashable, int] = field(default_factory=dict)

    all_at_once = True

    def within(self, layout: Layout) -> Self:
        nodes = self.caller.layout.sizes.get(REPLICATE)
        finer = layout if nodes == layout.sizes.get(REPLICATE) else layout.with_dim(REPLICATE, int(nodes or 0))
        return replace(self, caller=self.caller.moved(finer))

    def settled(self, best: CaseArray) -> Self:
        return replace(self, values=best, caller=self.caller.moved(self.caller.layout, best.variable))

    def at_point(self, point: Mapping[Hashable, int]) -> Self:
        return replace(self, point={**self.point, **point})

    def atoms(self, cases: Cases) -> Iterator[Atoms]:
        block, chances = cases.block, self.replicates.chances(cases.block)
        if self.values is not None:
            self.caller.checked(0)
            numbers = block.take(self.values, ACTION)[..., 0]
        for i in range(cases.shape[1]):
            if self.values is None:
                allowed = None if cases.allowed is None else cases.allowed[:, i]
                loss = self._of_block(self.caller.checked(i), self.caller.actions[i], block, allowed)
            else:
                loss = self._at(np.broadcast_to(of_action(numbers, i), block.size), block)
            yield Atoms(loss, of_action(chances, i))

    def trials(self, block: Block, actions: np.ndarray) -> np.ndarray:
        """The losses (case, trial, replicate, draw) of numeric `actions` (case, trial)."""
        found = np.empty((*actions.shape, self.replicates.count(block.layout), block.layout.n_draws))
        for i in range(actions.shape[1]):
            found[:, i] = self._at(actions[:, i], block)
        return found

    def _at(self, numbers: np.ndarray, block: Block) -> np.ndarray:
        """The losses of one action in each case of a block. Any other cases keep the caller's own."""
        every = self.caller.layout.over_cases(self.caller.actions[0].variable)
        values = every.to_numpy().astype(float)
        place: dict[Hashable, Any] = {**block.place, **self.point}
        values[tuple(place[dim] for dim in every.dims)] = numbers.reshape(block.shape)
        return self._of_block(self.caller(0, xr.Variable(every.dims, values)), numbers, block, None)

    def _of_block(self, result: xr.Variable, action: Any, block: Block, allowed: np.ndarray | None) -> np.ndarray:
        part = result.isel({**block.place, **self.point}, missing_dims="ignore")
        values = block.flatten(part.to_numpy(), part.dims, (REPLICATE,), "function's values")
        return as_losses(values, self.name, action, block, allowed)


def changed(name: str) -> InputError:
    """The error for a function that gives other values than it did."""
    return InputError(
        f"The {name} function no longer gives the stored risk: something that it reads has changed since the decision, "
        "or it gives other values each time it is called. Pass costs in loss_args=, draw random ones only once, and "
        "decide again.",
        argument=name,
    )


def _own_copy(array: CaseArray) -> np.ndarray:
    """The function works on copies, so that it can change no input."""
    return array.variable.to_numpy().astype(widened(array.variable.dtype))


def _checksum(result: xr.Variable) -> np.ndarray:
    """The sum of the finite values, and that of their sizes."""
    values = result.to_numpy().astype(float, copy=False)
    finite = np.isfinite(values)
    return np.array([values.sum(where=finite), abs(values).sum(where=finite)])
