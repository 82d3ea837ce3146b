"""The loss of a policy's own actions in each case: against the truth, or over the draws that it was made from."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.evaluation.policies import Policy, Trial, on_every_case, own_array, used_actions
from bayes_decisions.compute.memory import check_fits
from bayes_decisions.decision.action_losses import VALUE
from bayes_decisions.decision.blocks import Block, Output
from bayes_decisions.decision.function_losses import FunctionLosses
from bayes_decisions.decision.losses import Losses, allowed_actions, draw_weights
from bayes_decisions.decision.matrix_losses import MatrixLosses
from bayes_decisions.decision.probabilities import from_classes
from bayes_decisions.decision.probing import check_reach, fit_blocks
from bayes_decisions.decision.reading import Options, _matrix_problem, add_case_arrays, function_problem
from bayes_decisions.decision.result import Decision, Result
from bayes_decisions.errors import InputError, listing, suggestion, warn
from bayes_decisions.inputs.checks import check_finite, check_numeric, first_bad
from bayes_decisions.inputs.classes import Classes, state_positions
from bayes_decisions.inputs.draws import Source
from bayes_decisions.inputs.labels import label_array, object_array
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import ACTION, REPLICATE, SAMPLE_DIMS, STATE
from bayes_decisions.inputs.truth import match_cases, state_codes
from bayes_decisions.inputs.weights import average
from bayes_decisions.losses.functions import LossFunction
from bayes_decisions.losses.matrix import LossMatrix

#: The entry of ``loss_args`` that carries numeric actions to the function, so that they are cut with the cases.
_TAKEN = "the policy's action"
#: So many distinct numbers are still cheap to pass one at a time.
_FEW_ACTIONS = 20


@dataclass(frozen=True)
class Scoring:
    """The loss by which policies are judged: a matrix or a function, called ``"loss"`` or ``"utility"``."""

    given: Any
    name: str
    loss_args: Mapping[str, Any] | None = None
    outcome_dims: tuple[Hashable, ...] = ()
    states: Any = None

    @classmethod
    def of(cls, result: Result, states: Any = None) -> "Scoring":
        """The loss that a result was made with."""
        problem, losses = result._problem, result._problem.losses
        if not isinstance(losses, FunctionLosses):
            return cls(problem.given, losses.name, states=states)
        names = {key: name for key, name in losses.arrays.items() if key != VALUE}
        arrays = {key: problem.cases.layout.label(problem.cases.arrays[name]) for key, name in names.items()}
        return cls(problem.given, losses.name, {**losses.constants, **arrays}, losses.outcome_dims, states)

    def as_function(self) -> "Scoring":
        """A built-in loss as its formula, with its parameters as arguments that are matched to the cases."""
        if not isinstance(self.given, LossFunction):
            return self
        if self.name == "utility" or self.loss_args:
            raise InputError(
                f"{self.given!r} is a loss with no further arguments. Pass it as loss=, without loss_args=."
            )
        return replace(self, given=self.given._formula, loss_args=self.given._parameters)

    def has_function_of(self, other: "Scoring") -> bool:
        """Whether the two are one object, or the same built-in loss with the same numbers."""
        one, two = self.given, other.given
        if isinstance(one, LossFunction) and type(one) is type(two) and one is not two:
            pairs = zip(one._parameters.values(), two._parameters.values(), strict=True)
            return all(isinstance(a, float) and isinstance(b, float) and a == b for a, b in pairs)
        return one is two


def realised(policy: Policy, trial: Trial, scoring: Scoring) -> xr.DataArray:
    """Each case's loss under the truth (case dims, and the loss's sample dims); 0 where it is rejected."""
    truth = trial.truth
    if isinstance(scoring.given, LossMatrix):
        if isinstance(truth, xr.Dataset):
            if len(truth) != 1:
                raise InputError(f"truth has the variables {listing(truth)}, but a matrix needs one state a case.")
            truth = next(iter(truth.values()))
        known = scoring.given.states
        positions = state_codes(truth, known, scoring.states)
        truth = positions.copy(data=object_array(known)[np.ravel(positions)].reshape(positions.shape))
    elif scoring.states is not None:
        raise InputError(f"states= does not apply to a {scoring.name} function, which gets the truth as it is.")
    else:
        for values in truth.values() if isinstance(truth, xr.Dataset) else [truth]:
            check_finite(values, "truth")
            if isinstance(scoring.given, LossFunction):
                check_numeric(values, "truth")
    source = Source(on_every_case(truth, trial.layout), "truth", ())
    return _losses_of(policy, source, scoring, Options(), trial.layout, mean=False)


def expected(policy: Policy, trial: Trial, scoring: Scoring) -> xr.DataArray:
    """Each case's posterior mean loss; 0 where it is rejected, and NaN where the policy does not say."""
    result, layout = policy.result, trial.layout
    if result is None:
        return xr.DataArray(np.nan)
    own, problem = Scoring.of(result), result._problem
    of_parameters = result.sample_dims and result.draws_of == "risk" and not problem.losses.nodes
    same = own.has_function_of(scoring)
    as_decided = same and own.name == scoring.name and not (own.loss_args or scoring.loss_args)
    # A matrix or a built-in loss reads the draws as the truth itself, so any other loss can too.
    opaque = of_parameters and not same and not isinstance(own.given, LossMatrix | LossFunction)
    if as_decided or own.given is None or opaque:
        return _own_risk(policy, result, layout)
    try:
        source, options = _draws_of(result, trial, scoring)
        return _losses_of(policy, source, _paired(scoring, result), options, layout, mean=True)
    except InputError as error:
        warn(f"expected is NaN for {policy.name}, since this {scoring.name} does not fit its draws: {error}")
        return xr.DataArray(np.nan)


def _own_risk(policy: Policy, result: Result, layout: Layout) -> xr.DataArray:
    risk = match_cases(result._of_best("risk"), policy.name, layout)
    return layout.label(risk.variable.where(~policy.rejected.variable, 0.0))


def _paired(scoring: Scoring, result: Result) -> Scoring:
    """A matrix whose draws cannot be those of the result is independent of them, so its mean serves."""
    if not isinstance(scoring.given, LossMatrix):
        return scoring
    parts = (scoring.given._table, *scoring.given._cells.values())
    have = {dim: size for part in parts for dim, size in part.sizes.items() if dim in SAMPLE_DIMS}
    if not have or have == {dim: result._problem.cases.layout.sizes[dim] for dim in result.sample_dims}:
        return scoring
    matrix = LossMatrix(scoring.given)
    matrix._table = matrix._table.mean([dim for dim in have if dim in matrix._table.dims], skipna=False)
    matrix._cells = {
        at: cell.mean([dim for dim in have if dim in cell.dims], skipna=False) for at, cell in matrix._cells.items()
    }
    return replace(scoring, given=matrix)


def _draws_of(result: Result, trial: Trial, scoring: Scoring) -> tuple[Source, Options]:
    """The draws that a result was made from, in the form that the scoring loss needs, and how to read them."""
    losses, layout, by_matrix = result._problem.losses, trial.layout, isinstance(scoring.given, LossMatrix)
    values: Any = own_array(result, "draws", layout)
    if isinstance(losses, FunctionLosses) and losses.dataset:
        values = xr.Dataset({key: own_array(result, name, layout) for key, name in losses.variables.items()})
    dims = tuple(dim for dim in result.sample_dims if dim in values.dims)
    source = Source(values, "its draws", dims, own_array(result, "weight", layout), losses.nodes)
    options = Options(log_weights=own_array(result, "log_weights", layout))
    if not isinstance(losses, MatrixLosses):
        drawn = replace(options, states=scoring.states, draws_of=None if losses.nodes else "loss")
        return source, drawn if by_matrix else options
    if by_matrix and losses.form == "probabilities":
        return source, options

    states = result._problem.cases.layout.coords.indexes[STATE].tolist()
    classes = Classes(values, cast(Any, losses.form), states, losses.codes)
    probabilities = from_classes(source, classes, by_action=True).each_draw()
    if by_matrix:
        return Source(probabilities, source.name, dims), options
    # A function gets every state as an outcome, weighted by its probability.
    if isinstance(trial.truth, xr.Dataset) or not set(pd.unique(trial.truth.to_numpy().ravel())) <= set(states):
        raise InputError(f"they have the states {listing(states)}, and the function gets other values as truth.")
    weight = probabilities.drop_vars(STATE).rename({STATE: REPLICATE})
    outcomes = weight.copy(data=np.broadcast_to(label_array(states), weight.shape))
    return Source(outcomes, source.name, dims, weight, "discrete"), options


def _losses_of(
    policy: Policy, source: Source, scoring: Scoring, options: Options, layout: Layout, *, mean: bool
) -> xr.DataArray:
    """The loss of the policy's actions under `source`, as a mean over the draws or for each."""
    built_in, scoring = isinstance(scoring.given, LossFunction), scoring.as_function()
    options = replace(
        options, sweep_dims=layout.sweep_dims, loss_args=scoring.loss_args, outcome_dims=scoring.outcome_dims
    )
    used = used_actions(policy)
    if not used:
        return xr.zeros_like(policy.rejected, float)
    arrays = [
        source.values,
        *(value for value in (scoring.loss_args or {}).values() if isinstance(value, xr.DataArray)),
    ]
    listed = next((array.indexes[ACTION].tolist() for array in arrays if ACTION in array.indexes), None)
    numeric = all(isinstance(action, int | float) and not isinstance(action, bool) for action in used)
    by_label = functools.partial(_by_label, policy, source, scoring, replace(options, actions=listed or used), mean)
    by_number = functools.partial(_by_number, policy, used[0], source, scoring, options, mean)
    if isinstance(scoring.given, LossMatrix) or isinstance(policy.result, Decision) or listed or not numeric:
        found = by_label()
    elif policy.result is not None or built_in:
        found = by_number()
    else:
        # A function written for `decide` may need one plain action, and one for `optimize` a DataArray.
        first, second = (by_label, by_number) if len(used) <= _FEW_ACTIONS else (by_number, by_label)
        try:
            found = first()
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError):
            found = second()
    # The loss may bring labels and sweep dims that the layout has yet to learn. Its draws are no part of the layout.
    draws = {dim: f"{dim} of the loss" for dim in found.dims if dim in SAMPLE_DIMS and dim not in layout.case_dims}
    matched = layout.align(found.drop_vars(draws, errors="ignore").rename(draws), policy.name, own=draws.values())
    return layout.label(matched.where(~policy.rejected.variable, 0.0))


def _by_label(policy: Policy, source: Source, scoring: Scoring, options: Options, mean: bool) -> xr.DataArray:
    """Every action's loss, with all but the policy's own forbidden."""
    known = scoring.given.actions if isinstance(scoring.given, LossMatrix) else options.actions
    taken, rejected = policy.action.to_numpy(), policy.rejected.to_numpy()
    for choices in (known, options.actions):
        positions = state_positions(taken, {action: i for i, action in enumerate(choices)})
        if (bad := (positions < 0) & ~rejected).any():
            action, place = first_bad(policy.action, bad)
            raise InputError(
                f"{policy.name} takes the action {action!r}{place}, which the {scoring.name} lacks; its actions are "
                f"{listing(choices)}.{suggestion(action, choices) or ' Map codes or classes to those actions.'}"
            )
    actions = xr.DataArray(np.arange(len(options.actions)), coords={ACTION: label_array(options.actions)})
    options = replace(options, allowed=policy.action.copy(data=positions.clip(min=0)) == actions)
    return _run(source, scoring, options, mean)


def _by_number(
    policy: Policy, filler: Any, source: Source, scoring: Scoring, options: Options, mean: bool
) -> xr.DataArray:
    """One call of the function, with the actions as a DataArray over the cases."""
    numbers = np.where(policy.rejected, filler, policy.action)
    taken = policy.action.copy(data=np.reshape(pd.to_numeric(numbers.ravel()), numbers.shape))
    options = replace(options, actions=[policy.name], loss_args={**(options.loss_args or {}), _TAKEN: taken})
    return _run(source, replace(scoring, given=functools.partial(_at_taken, scoring.given)), options, mean)


def _at_taken(function: Any, outcome: Any, _: Any, **arguments: Any) -> Any:
    taken = arguments.pop(_TAKEN)
    return function(outcome, taken, **arguments)


def _run(source: Source, scoring: Scoring, options: Options, mean: bool) -> xr.DataArray:
    if isinstance(scoring.given, LossMatrix):
        problem = _matrix_problem(source, scoring.given, scoring.name, options)
    else:
        problem = function_problem(source, scoring.given, scoring.name, options)
        assert isinstance(problem.losses, FunctionLosses)
        problem = add_case_arrays(replace(problem, cases=fit_blocks(problem.losses, problem.cases)), options)
    layout = problem.cases.layout
    output = Output(() if mean else layout.sample_dims)
    size = 8 * int(np.prod(layout.shape((*layout.case_dims, *output.dims))))
    check_fits(size, "Each case's loss in each draw", f"Thin the draws of the {scoring.name}.")
    return problem.run(functools.partial(_taken_loss, problem.losses, mean), {"loss": output})["loss"].compute()


def _taken_loss(losses: Losses, mean: bool, block: Block) -> dict[str, np.ndarray]:
    if isinstance(losses, FunctionLosses):
        check_reach(losses, block)
    weights, allowed = draw_weights(block), allowed_actions(block)
    values = losses.evaluate(block, weights).losses
    taken = values[:, 0] if allowed is None else values[np.arange(block.size), allowed.argmax(axis=-1)]
    return {"loss": average(taken, weights) if mean else taken}
