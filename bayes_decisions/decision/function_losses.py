"""Losses from the user's function ``f(outcome, action, **loss_args)``."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.compute.threads import SharedSetting
from bayes_decisions.decision.blocks import Block, Cases
from bayes_decisions.decision.losses import Losses, allowed_actions, of_action, replicate_chances
from bayes_decisions.errors import InputError, listing
from bayes_decisions.inputs.checks import check_finite, check_numeric, first_bad
from bayes_decisions.inputs.names import ACTION, REPLICATE
from bayes_decisions.losses.criteria import Atoms

Outcome = xr.DataArray | xr.Dataset

# By default xarray's arithmetic drops the labels that two arrays do not share.
_exact_labels = SharedSetting(lambda: xr.set_options(arithmetic_join="exact"))


@dataclass(frozen=True)
class Call:
    """What the function is given for a block of cases, beside the action."""

    outcome: Outcome
    arguments: Mapping[str, Any]

    def isel(self, positions: Mapping[Hashable, Any]) -> "Call":
        """The same at some positions, in each array that has those dims."""

        def cut(value: Any) -> Any:
            labelled = isinstance(value, xr.DataArray | xr.Dataset)
            return value.isel(positions, missing_dims="ignore") if labelled else value

        return Call(cut(self.outcome), {name: cut(value) for name, value in self.arguments.items()})


@dataclass(frozen=True, kw_only=True)
class FunctionLosses(Losses):
    """The user's function, called on each block for each action.

    Attributes
    ----------
    variables : mapping
        The name of the array behind each variable of the outcome.
    dataset : bool
        Whether the function takes a Dataset.
    constants, arrays : mapping
        The `loss_args` that are passed as they are, and the names of the arrays behind the others.
    """

    function: Callable[..., Any]
    actions: Sequence[Any]
    variables: Mapping[Hashable, str]
    dataset: bool = False
    constants: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, str] = field(default_factory=dict)
    outcome_dims: tuple[Hashable, ...] = ()

    threaded = False

    def width(self, cases: Cases) -> int:
        layout = cases.layout
        own = [dim for dim in (REPLICATE, *self.outcome_dims) if dim in layout.sizes]
        # Each call costs xarray a fixed time, so with many actions a block may outgrow the cache.
        return layout.n_draws * max(int(np.prod(layout.shape(own))), layout.sizes[ACTION] // 8 + 1)

    def atoms(self, block: Block) -> Iterator[Atoms]:
        call, allowed = self.bind(block), allowed_actions(block)
        chances = replicate_chances(block, self.nodes)
        for i in range(len(self.actions)):
            part, action = self.for_action(call, i)
            forbidden = None if allowed is None else ~allowed[:, i]
            yield Atoms(self.values(block, self.apply(part, action), action, forbidden), of_action(chances, i))

    def bind(self, block: Block) -> Call:
        """The checked outcome and arguments of a block."""
        variables = {}
        for variable, name in self.variables.items():
            variables[variable] = array = _widened(block.labelled(name)).rename(variable)
            check_finite(array, name, block.layout.offsets)
        arguments = dict(self.constants)
        for argument, name in self.arrays.items():
            arguments[argument] = array = _widened(block.labelled(name))
            if (missing := array.isnull().to_numpy()).any():
                raise InputError(f"{name} is NaN{first_bad(array, missing, block.layout.offsets)[1]}; none is skipped.")
        return Call(xr.Dataset(variables) if self.dataset else next(iter(variables.values())), arguments)

    def for_action(self, call: Call, position: int) -> tuple[Call, Any]:
        """One action, and its slice of whatever has an action dim."""
        return call.isel({ACTION: position}), self.actions[position]

    def apply(self, call: Call, action: Any) -> xr.DataArray:
        """The function's result as a DataArray. It works on copies, so that it can change no input."""
        arguments = {name: value.copy() if name in self.arrays else value for name, value in call.arguments.items()}
        try:
            with _exact_labels:
                result = self.function(call.outcome.copy(deep=True), action, **arguments)
        except xr.AlignmentError as error:
            raise InputError(
                f"Inside the {self.name} function, for {_named(action)}, two arrays have labels that differ or "
                f"are in another order: {error} Pass such an array in loss_args=, which matches it by label."
            ) from error
        if isinstance(result, xr.DataArray):
            check_numeric(result, f"The {self.name} for {_named(action)}")
            return result
        if isinstance(result, xr.Dataset) or np.ma.is_masked(result) or np.asarray(result).dtype.kind not in "biuf":
            raise InputError(
                f"The {self.name} function must return numbers as a DataArray, but for {_named(action)} it "
                f"returned {type(result).__name__}."
            )
        outcomes = call.outcome.values() if isinstance(call.outcome, xr.Dataset) else [call.outcome]
        readings = {array.dims for array in outcomes if array.shape == np.shape(result)}
        if np.ndim(result) and len(readings) != 1:
            raise InputError(
                f"The {self.name} function returned a plain array of shape {np.shape(result)} for "
                f"{_named(action)}, where the outcome has {dict(call.outcome.sizes)}. Return a DataArray; use "
                "xr.where in place of np.where."
            )
        return xr.DataArray(np.asarray(result), dims=readings.pop() if np.ndim(result) else ())

    def align(self, result: xr.DataArray, action: Any, layout: Any) -> xr.Variable:
        """The result in the order of `layout`, which learns any sweep dim that only the result has."""
        if left := [dim for dim in self.outcome_dims if dim in result.dims]:
            raise InputError(
                f"The {self.name} for {_named(action)} still has the outcome dims {listing(left)}. The function "
                f"must reduce them, as with .sum({left[0]!r}, skipna=False)."
            )
        own = (REPLICATE,) if self.nodes else ()
        return layout.align(result, f"The {self.name} for {_named(action)}", own=own, sampled=True)

    def values(
        self, block: Block, result: xr.DataArray, action: Any, forbidden: np.ndarray | None = None
    ) -> np.ndarray:
        """A result as finite losses (case, replicate, draw), with zeros where the action is `forbidden`."""
        variable = self.align(result, action, block.layout)
        values = block.flatten(variable.to_numpy(), variable.dims, (REPLICATE,), "function's values")
        if forbidden is not None:
            values = np.where(forbidden[:, None, None], 0, values)
        if not np.isfinite(values.sum()):
            self._refuse(block, variable, action, forbidden)
        return np.subtract(0, values, out=values) if self.sign < 0 else values

    def _refuse(self, block: Block, variable: xr.Variable, action: Any, forbidden: np.ndarray | None) -> None:
        layout = block.layout
        mask = np.zeros(block.shape, bool) if forbidden is None else forbidden.reshape(block.shape)
        given = xr.where(layout.label(mask, layout.case_dims), 0.0, layout.label(variable))
        if isinstance(action, xr.DataArray):
            actions = action.broadcast_like(given).transpose(*given.dims)
            action = first_bad(actions, ~np.isfinite(given.to_numpy()))[0]
        check_finite(given, f"The {self.name} for {_named(action)}", layout.offsets)


def _named(action: Any) -> str:
    if not isinstance(action, xr.DataArray):
        return f"action {action!r}"
    return f"action {action.to_numpy().flat[0].item()!r}" + (" and others" if action.size > 1 else "")


def _widened(array: xr.DataArray) -> xr.DataArray:
    """Numbers in 64 bits, so that arithmetic on them neither wraps around nor loses digits."""
    if array.dtype.kind not in "iuf":
        return array
    return array.astype(float if array.dtype.kind == "f" else np.int64, copy=False)
