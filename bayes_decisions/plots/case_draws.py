"""Reading the draws of a few cases of a result, without building those of all the others."""

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.analysis.evaluation.follow_policies import follow, losses_under
from bayes_decisions.compute.case_arrays import CaseArray, loaded
from bayes_decisions.compute.runner import Output
from bayes_decisions.decision.plan import Plan
from bayes_decisions.decision.problem import LossDraws, Problem
from bayes_decisions.decision.result import Result, problem_of, record_of
from bayes_decisions.errors import InputError, about
from bayes_decisions.inputs.alignment import Aligner
from bayes_decisions.inputs.items import read_by_item
from bayes_decisions.inputs.names import ACTION, STATE
from bayes_decisions.losses.criteria import Atoms
from bayes_decisions.plots.case_selection import Picked
from bayes_decisions.stats.averages import ROUNDING

_ATOM = "__atom__"
#: Its multiples fill the unit interval evenly.
_GOLDEN = (math.sqrt(5) - 1) / 2


def single_cases(result: Result, rows: Iterable[int], purpose: str) -> list[Problem]:
    """The problem of each case at the flat positions `rows`, in memory. `purpose` names the function that asks."""
    problem, every = problem_of(result, purpose), record_of(result).fields["rejected"]
    places = (dict(zip(every.dims, np.unravel_index(row, every.shape), strict=True)) for row in rows)
    parts = [problem.isel(_window(at)) for at in places]
    return loaded(parts) if problem.lazy else parts


def picked_cases(picked: Picked, purpose: str) -> Problem:
    """The problem of the picked cases. A dim that was fixed stays, with a length of 1."""
    return problem_of(picked.result, purpose).isel(_window(picked.at))


def _window(at: Mapping[Hashable, Any]) -> dict[Hashable, slice]:
    return {dim: slice(int(i), int(i) + 1) for dim, i in at.items()}


def pooled(atoms: Atoms, draws: LossDraws) -> tuple[np.ndarray, np.ndarray]:
    """The losses that may occur in each case and their probabilities, as two new arrays (case, atom)."""
    loss, share = (np.broadcast_to(part, (draws.size, part.shape[1])) for part in atoms.pooled(draws.weights))
    return loss.copy(), share / share.sum(axis=1, keepdims=True)


def outcome_quantiles(case: Problem, outcome: CaseArray, levels: Sequence[float]) -> np.ndarray:
    """Values that the `outcome` of one case really takes, at these levels."""
    draws = case.load()
    values, shares = pooled(Atoms(draws.take(outcome)[:, 0], draws.chances()[:, 0]), draws)
    return np.quantile(values[0], levels, weights=shares[0], method="inverted_cdf")


def shared_weights(cases: Problem) -> np.ndarray | None:
    """The draws' weights, which must be the same in all of these cases; None where they are equal."""
    if not cases.joint:
        raise InputError("Weights that vary by case give no joint posterior over the cases. Pick one with case=.")
    weights = cases.weights()
    return None if weights is None else weights.transpose(..., *cases.layout.sample_dims).to_numpy().ravel()


def gain_draws(
    picked: Picked, policy: Any, baseline: Any, reject_cost: Any, purpose: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each draw's gain of `policy` over `baseline`, summed over the picked cases, and the draws' weights."""
    if isinstance(plan := picked.result, Plan):
        amounts = [todays_plan(plan, side) for side in (plan if policy is None else policy, baseline)]
        cases = problem_of(plan, purpose).at(xr.Variable.concat(amounts, ACTION)).isel(_window(picked.at))
        new, old = mean_over_cases(cases, np.arange(2)) * cases.layout.n_cases
        return old - new, shared_weights(cases)
    problem, arrays = follow(picked.result, {"policy": policy, "baseline": baseline}, reject_cost, purpose)
    window = _window(picked.at)
    cases, arrays = problem.isel(window), {name: array.isel(window) for name, array in arrays.items()}
    weights, output = shared_weights(cases), Output(cases.layout.sample_dims, total=True)
    return cases.run(_gains, {"gain": output}, arrays)["gain"].to_numpy().ravel(), weights


@about("baseline")
def todays_plan(plan: Plan, given: Any) -> xr.Variable:
    """Other amounts for the items of a `plan`, as `optimize_plan` reads its ``baseline``."""
    aligner = Aligner(problem_of(plan, "A baseline other than the plan's own").layout)
    amounts = read_by_item(given.choice if isinstance(given, Plan) else given, "baseline", aligner, plan.over)
    return amounts.set_dims(plan.choice.sizes)


def _gains(draws: LossDraws, position: np.ndarray, charge: np.ndarray) -> dict[str, np.ndarray]:
    new, old = losses_under(draws, position, charge).swapaxes(0, 1)
    return {"gain": np.where(abs(old - new) > ROUNDING * abs(old), old - new, 0)}


def mean_over_cases(cases: Problem, shown: np.ndarray) -> np.ndarray:
    """Each draw's mean loss (action, draw) if every case got one of the actions `shown`; NaN if one may not."""
    output = Output((ACTION, *cases.layout.sample_dims), total=True)
    total = cases.run(_allowed_losses, {"loss": output})["loss"].to_numpy()
    return total.reshape(len(cases.actions), -1)[shown] / cases.layout.n_cases


def _allowed_losses(draws: LossDraws) -> dict[str, np.ndarray]:
    losses = draws.losses()
    return {"loss": losses if draws.allowed is None else np.where(draws.allowed[..., None], losses, np.nan)}


def atoms_by_case(picked: Picked, cases: Problem, shown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The losses that may occur and their probabilities (case, row, atom): under the choice, then each action `shown`.

    Where a case has too many to keep for all cases, evenly spaced quantiles stand for them, from a start that
    differs from case to case, so that the pooled tails are right.
    """
    layout, size = cases.layout, picked.like.size
    count = max(layout.sizes.get(STATE, 0), 8, min(2**21 // (size * (len(shown) + 1)), 2**12))
    by_case = {"start": (np.arange(size) * _GOLDEN + 0.5) % 1, **{k: picked.flat(k) for k in ("position", "rejected")}}
    arrays = {k: xr.Variable(layout.case_dims, v.reshape(layout.shape(layout.case_dims))) for k, v in by_case.items()}
    outputs = dict.fromkeys(("loss", "share"), Output((_ATOM,)))
    kernel, sizes = functools.partial(_atoms, shown.tolist(), count), {_ATOM: (len(shown) + 1) * count}
    found = xr.Dataset(cases.run(kernel, outputs, arrays, sizes=sizes, width=4 * sizes[_ATOM])).compute()
    return found["loss"].to_numpy().reshape(size, -1, count), found["share"].to_numpy().reshape(size, -1, count)


def _atoms(
    shown: list[int], count: int, draws: LossDraws, start: np.ndarray, position: np.ndarray, rejected: np.ndarray
) -> dict[str, np.ndarray]:
    kept, shares = np.zeros((2, draws.size, len(shown) + 1, count))
    levels = (np.arange(count) + start[:, None]) / count

    def keep(atoms: Atoms, cases: np.ndarray, row: int) -> None:
        loss, share = pooled(atoms, draws)
        if (own := loss.shape[1]) <= count:
            kept[cases, row, :own], shares[cases, row, :own] = loss[cases], share[cases]
            return
        shares[cases, row] = 1 / count
        for case in np.flatnonzero(cases):
            kept[case, row] = np.quantile(loss[case], levels[case], weights=share[case], method="inverted_cdf")

    if draws.referral is not None:
        keep(draws.referral, rejected, 0)
    for i, atoms in enumerate(draws.atoms()):
        if (chosen := (position == i) & ~rejected).any():
            keep(atoms, chosen, 0)
        if i in shown:
            keep(atoms, np.ones(draws.size, bool), 1 + shown.index(i))
    return {"loss": kept, "share": shares}
