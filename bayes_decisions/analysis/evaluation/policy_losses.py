"""A policy's loss in each case under any loss: given the truth, or over the draws that the policy was made from."""

import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.evaluation.trial import Trial
from bayes_decisions.analysis.policy import Policy
from bayes_decisions.compute.case_arrays import CaseArray
from bayes_decisions.compute.memory import check_fits
from bayes_decisions.compute.runner import Output
from bayes_decisions.decision.options import Options
from bayes_decisions.decision.problem import Given, LossDraws, Problem
from bayes_decisions.decision.read_problem import Reading, is_built_in, problem_from
from bayes_decisions.decision.result import Decision, Result, has_draws, problem_of, record_of
from bayes_decisions.errors import InputError, about, listing, warn
from bayes_decisions.inputs.by_case import match_cases, renamed, renaming
from bayes_decisions.inputs.checks import check_finite, check_numeric
from bayes_decisions.inputs.classes import Classes
from bayes_decisions.inputs.draws import Source
from bayes_decisions.inputs.labels import label_array, object_array
from bayes_decisions.inputs.names import ACTION, REPLICATE, SAMPLE_DIMS, STATE
from bayes_decisions.inputs.probabilities import from_classes
from bayes_decisions.inputs.truth import state_codes
from bayes_decisions.losses.function.choose_form import FunctionLosses, check_unchanged, function_losses
from bayes_decisions.losses.loss_functions import LossFunction, parameters_of
from bayes_decisions.losses.loss_matrix import LossMatrix, mean_over, parts_of
from bayes_decisions.losses.matrix import MatrixLosses

#: So many distinct numbers are still cheap to pass one at a time.
_FEW_ACTIONS = 20
#: How a function fails on an action of the wrong kind. `NeedsOneValue` is a ValueError, as is every `InputError`.
_WRONG_CALL = (AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Scoring:
    """The loss by which policies are judged: a matrix or a function, called ``"loss"`` or ``"utility"``.

    `actions` are those from which an expert chooses, where a policy does not say.
    """

    given: Any
    name: str
    loss_args: Mapping[str, Any] | None = None
    outcome_dims: tuple[Hashable, ...] = ()
    states: Any = None
    actions: tuple[Any, ...] = ()

    @classmethod
    def of(cls, problem: Problem, states: Any = None) -> "Scoring":
        """The loss that a problem was made with."""
        given = cast(Given, problem.given)
        if given.function is None:
            return cls(given.loss, problem.losses.name, states=states)
        arguments = {
            key: problem.layout.label(value.variable) if isinstance(value, CaseArray) else value
            for key, value in given.function.arguments.items()
        }
        return cls(given.loss, problem.losses.name, arguments, given.function.outcome_dims, states)

    def is_loss(self, other: Any) -> bool:
        """Whether `other` is this very matrix or function, or the same built-in loss with the same numbers."""
        if is_built_in(other) and type(other) is type(self.given) and other is not self.given:
            pairs = zip(parameters_of(other).values(), parameters_of(self.given).values(), strict=True)
            return all(isinstance(a, float) and isinstance(b, float) and a == b for a, b in pairs)
        return other is self.given


def realised(trial: Trial, scoring: Scoring) -> list[xr.DataArray]:
    """Each policy's loss in each case under the truth (case dims, the loss's sample dims), before any cost or fee."""
    for policy in trial.policies:
        if policy.result is not None and has_draws(policy.result):
            problem = problem_of(policy.result, "evaluate")
            if problem.given and problem.given.function and scoring.is_loss(problem.given.loss):
                check_unchanged(problem.given.function, cast(FunctionLosses, problem.losses), problem.layout)
    truth = _as_outcomes(trial.truth, scoring)
    source = Source(trial.on_every_case(truth), "truth", ())
    return [_losses(policy, trial, source, scoring, Options(), mean=False) for policy in trial.policies]


def expected(policy: Policy, trial: Trial, scoring: Scoring) -> xr.DataArray:
    """Each case's posterior mean loss, before any cost or fee; NaN where the policy has no draws to say."""
    if policy.result is None or not has_draws(policy.result):
        return xr.DataArray(np.nan)
    result, problem = policy.result, problem_of(policy.result, "evaluate")
    own = Scoring.of(problem)
    as_decided = scoring.is_loss(own.given) and own.name == scoring.name and not (own.loss_args or scoring.loss_args)
    # A matrix or a built-in loss reads the draws as the truth itself, so any other loss can too.
    of_parameters = result.sample_dims and result.draws_of == "risk" and not problem.losses.replicates.kind
    opaque = of_parameters and not scoring.is_loss(own.given) and not isinstance(own.given, LossMatrix | LossFunction)
    if as_decided or own.given is None or opaque:
        return _own_risk(policy, result, problem, trial)
    try:
        source, options = _draws_of(problem, trial, scoring)
        return _losses(policy, trial, source, _paired(scoring, problem), options, mean=True)
    except InputError as error:
        warn(f"expected is NaN for {policy.name}, since this {scoring.name} does not fit its draws: {error}")
        return xr.DataArray(np.nan)


@about("truth")
def _as_outcomes(truth: xr.DataArray | xr.Dataset, scoring: Scoring) -> xr.DataArray | xr.Dataset:
    """The truth as the loss takes it: for a matrix, as the labels of its states."""
    if isinstance(scoring.given, LossMatrix):
        if isinstance(truth, xr.Dataset):
            if len(truth) != 1:
                raise InputError(f"truth has the variables {listing(truth)}, but a matrix needs one state a case.")
            truth = next(iter(truth.values()))
        positions = state_codes(truth, scoring.given.states, scoring.states)
        return positions.copy(data=object_array(scoring.given.states)[np.ravel(positions)].reshape(positions.shape))
    if scoring.states is not None:
        raise InputError(
            f"states= does not apply to a {scoring.name} function, which gets the truth as it is.", argument="states"
        )
    for values in truth.values() if isinstance(truth, xr.Dataset) else [truth]:
        check_finite(values, "truth")
        if isinstance(scoring.given, LossFunction):
            check_numeric(values, "truth")
    return truth


def _own_risk(policy: Policy, result: Result, problem: Problem, trial: Trial) -> xr.DataArray:
    risks = [record_of(result).of_best("risk"), xr.DataArray(0.0)]
    if _by_expert(policy):
        risks[1] = problem.run(functools.partial(_expert_loss, True), {"loss": Output()})["loss"].compute()
    acted, referred = (match_cases(risk, policy.name, trial.aligner).variable for risk in risks)
    return trial.layout.label(xr.where(policy.rejected.variable, referred, acted))


def _paired(scoring: Scoring, problem: Problem) -> Scoring:
    """A matrix whose draws cannot be those of the problem is independent of them, so its mean serves."""
    if not isinstance(scoring.given, LossMatrix):
        return scoring
    parts, layout = parts_of(scoring.given), problem.layout
    sizes = {dim: size for part in (parts.table, *parts.cells.values()) for dim, size in part.sizes.items()}
    have = {dim: size for dim, size in sizes.items() if dim in SAMPLE_DIMS}
    if not have or have == {dim: layout.sizes[dim] for dim in layout.sample_dims}:
        return scoring
    return replace(scoring, given=mean_over(scoring.given, list(have)))


def _draws_of(problem: Problem, trial: Trial, scoring: Scoring) -> tuple[Source, Options]:
    """A problem's draws under the trial's names, in the form that the scoring loss needs, and how to read them."""
    losses, source, by_matrix = problem.losses, cast(Given, problem.given).source, isinstance(scoring.given, LossMatrix)

    def in_trial(array: Any) -> Any:
        names = renaming(problem.layout.total_dims, trial.layout)
        return None if array is None else trial.labelled(renamed(array, names))

    source = replace(source, name="its draws", values=in_trial(source.values), weight=in_trial(source.weight))
    options = Options(log_weights=in_trial(problem.log_weights and problem.layout.label(problem.log_weights.variable)))
    if not isinstance(losses, MatrixLosses):
        drawn = replace(options, states=scoring.states, draws_of=None if source.nodes else "loss")
        return source, drawn if by_matrix else options
    if by_matrix and losses.classes.form == "probabilities":
        return source, options

    states = problem.layout.coords.indexes[STATE].tolist()
    classes = Classes(source.array, cast(Any, losses.classes.form), states, losses.classes.codes)
    probabilities = from_classes(source, classes, by_action=True).each_draw()
    if by_matrix:
        return Source(probabilities, source.name, source.sample_dims), options
    # A function gets every state as an outcome, weighted by its probability.
    if isinstance(trial.truth, xr.Dataset) or not set(pd.unique(trial.truth.to_numpy().ravel())) <= set(states):
        raise InputError(f"they have the states {listing(states)}, and the function gets other values as truth.")
    weight = probabilities.drop_vars(STATE).rename({STATE: REPLICATE})
    outcomes = weight.copy(data=np.broadcast_to(label_array(states), weight.shape))
    return Source(outcomes, source.name, source.sample_dims, weight, "discrete"), options


def _losses(
    policy: Policy, trial: Trial, source: Source, scoring: Scoring, options: Options, *, mean: bool
) -> xr.DataArray:
    """The loss under `source` of the policy's actions, and of its expert's: as a mean over the draws, or for each."""
    options = replace(
        options, sweep_dims=trial.layout.sweep_dims, loss_args=scoring.loss_args, outcome_dims=scoring.outcome_dims
    )

    def per_case(problem: Problem, kernel: Callable[..., Any]) -> xr.Variable:
        layout, output = problem.layout, Output(() if mean else problem.layout.sample_dims)
        size = 8 * layout.count((*layout.case_dims, *output.dims))
        check_fits(size, "Each case's loss in each draw", f"Thin the draws of the {scoring.name}.")
        found = problem.run(functools.partial(kernel, mean), {"loss": output})["loss"].compute()
        # The loss may bring labels and sweep dims that the trial has yet to learn, but its draws are its own.
        draws = {dim: f"{dim} of the loss" for dim in output.dims}
        found = found.drop_vars([key for key in found.coords if set(found[key].dims) & set(draws)]).rename(draws)
        return trial.aligner.align(found, policy.name, own=draws.values())

    acted = referred = xr.Variable((), 0.0)
    if used := policy.used_actions():
        first, *other = _ways_to_call(policy, used, source, scoring)
        try:
            acted = per_case(first(policy, used, source, scoring, options), _taken_loss)
        except _WRONG_CALL as fault:
            if not other:
                raise
            try:
                acted = per_case(other[0](policy, used, source, scoring, options), _taken_loss)
            except _WRONG_CALL as second:
                raise second if isinstance(second, InputError) > isinstance(fault, InputError) else fault from None
    if _by_expert(policy):
        referred = per_case(_for_expert(policy, trial, source, scoring, options), _expert_loss)
    return trial.layout.label(xr.where(policy.rejected.variable, referred, acted))


def _by_expert(policy: Policy) -> bool:
    return policy.charge is not None and policy.charge.is_fee and bool(policy.rejected.any())


def _listed_actions(source: Source, scoring: Scoring) -> list[Any] | None:
    """The actions along which the outcomes or an argument run, if any does."""
    arrays = [source.values, *(a for a in (scoring.loss_args or {}).values() if isinstance(a, xr.DataArray))]
    return next((array.indexes[ACTION].tolist() for array in arrays if ACTION in array.indexes), None)


def _ways_to_call(policy: Policy, used: list[Any], source: Source, scoring: Scoring) -> list[Callable[..., Problem]]:
    """A function written for `decide` may need one plain action at a time, and one for `optimize` a DataArray."""
    numeric = all(isinstance(action, int | float) and not isinstance(action, bool) for action in used)
    if isinstance(scoring.given, LossMatrix) or _listed_actions(source, scoring) or not numeric:
        return [_by_label]
    if is_built_in(scoring.given):
        return [_by_number]
    labels_first = isinstance(policy.result, Decision) or (policy.result is None and len(used) <= _FEW_ACTIONS)
    return [_by_label, _by_number] if labels_first else [_by_number, _by_label]


def _by_label(policy: Policy, used: list[Any], source: Source, scoring: Scoring, options: Options) -> Problem:
    """The problem in which each case is allowed only the policy's own action."""
    actions, owner = _listed_actions(source, scoring) or used, f"the {scoring.name}"
    if isinstance(scoring.given, LossMatrix):
        policy.positions(scoring.given.actions, owner, " Map codes or classes to those actions.")
    places = xr.DataArray(np.arange(len(actions)), coords={ACTION: label_array(actions)})
    options = replace(options, actions=actions, allowed=policy.positions(actions, owner) == places)
    return problem_from(source, scoring.given, scoring.name, options)


def _by_number(policy: Policy, used: list[Any], source: Source, scoring: Scoring, options: Options) -> Problem:
    """The problem whose one action is the policy's number in each case."""
    reading = Reading(source, options, [0])
    taken = reading.aligner.align(policy.numbers(used[0]), policy.name).astype(float)
    if is_built_in(scoring.given):
        return reading.problem(reading.built_in(scoring.given, taken), scoring.given)
    function, layout = reading.function(scoring.given, scoring.name), reading.aligner.layout
    # With the two extremes beside them, it shows if the function reads the actions of other cases.
    levels = xr.Variable.concat([layout.over_cases(part) for part in (taken, taken.min(), taken.max())], ACTION)
    form = function_losses(function, levels.transpose(..., ACTION), reading.aligner, reading.replicates)
    return reading.problem(form, scoring.given, function).at(taken)


def _for_expert(policy: Policy, trial: Trial, source: Source, scoring: Scoring, options: Options) -> Problem:
    """The problem of choosing among all the actions that are open to a policy's expert."""
    allowed, actions = policy.allowed, list(scoring.actions)
    if allowed is not None:
        allowed = trial.labelled(renamed(allowed, renaming(allowed.dims, trial.layout, [ACTION])))
        actions = allowed.indexes[ACTION].tolist()
    if not actions:
        raise InputError(f"For a fee, give actions=[...], from which the expert of {policy.name} chooses.")
    problem = problem_from(source, scoring.given, scoring.name, replace(options, actions=actions, allowed=allowed))
    if ACTION in source.values.dims or not problem.losses.shares_outcomes:
        raise InputError(
            "A fee pays an expert to find out the outcome, but here the outcome depends on the action, so there is "
            "none to find. Use reject_cost=."
        )
    return problem


def _taken_loss(mean: bool, draws: LossDraws) -> dict[str, np.ndarray]:
    taken = draws.under(np.zeros(draws.size, int) if draws.allowed is None else draws.allowed.argmax(axis=-1))
    return {"loss": draws.mean(taken) if mean else taken}


def _expert_loss(mean: bool, draws: LossDraws) -> dict[str, np.ndarray]:
    least = np.broadcast_to(draws.hindsight.expect(draws.hindsight.loss), (draws.size, draws.layout.n_draws))
    return {"loss": draws.mean(least) if mean else least}
