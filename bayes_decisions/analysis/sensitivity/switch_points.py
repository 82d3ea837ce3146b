"""Would other costs change the decision?"""

import functools
from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.given_result import as_dataset, check_free_names, given_decision
from bayes_decisions.compute.progress import in_memory
from bayes_decisions.compute.runner import Output
from bayes_decisions.decision.problem import LossDraws
from bayes_decisions.decision.record import Record
from bayes_decisions.decision.reject import capacity
from bayes_decisions.decision.result import Decision, problem_of, record_of
from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inputs.labels import object_array
from bayes_decisions.inputs.names import ACTION, REJECT, STATE
from bayes_decisions.losses.criteria import Atoms, ChanceConstraint, Criterion, prob_exceed, score_terms
from bayes_decisions.losses.loss_matrix import LossMatrix
from bayes_decisions.stats.averages import average

#: The share of a risk's size by which it may miss a straight line and still count as linear.
_STRAIGHT = 1e-9
#: Under a criterion, an entry's move is sought between e^-36 and e^25 times the size of the losses.
_SEARCH = (-36.0, 25.0)
_HALVINGS = 52
_COLUMNS = ("at", "before", "after", "exact", "left", "right")


def switch_points(
    decision: Decision, dim: Hashable = None, *, of: Literal["choice", "best"] = "choice"
) -> pd.DataFrame:
    """The values along a sweep dim at which the choice changes.

    Between two grid values each action's risk (or score, under a criterion) is taken as a straight line, and
    the switches are the corners of the lowest. That is exact where the loss is linear in the swept value, and
    it also finds an action that is best only between two grid values. A reject cost, a fee or ``max_risk`` is one more
    line. Where the choice changes for another reason (other reject rules, a capacity, an action that becomes
    forbidden), the switch is put midway, and is not ``exact``.

    Parameters
    ----------
    decision : Decision
    dim : str, optional
        A sweep dim, or any case dim, with numbers as labels. It may be left out where there is one sweep dim.
    of : {"choice", "best"}
        ``"best"`` leaves rejection aside.

    Returns
    -------
    DataFrame
        A row for each switch, in rising order within each case. After a column for each other dim come ``at``;
        the actions ``before`` and ``after`` it; ``exact``, whether the risks are seen to be linear there, which
        takes three grid values; and the grid values ``left`` and ``right`` of it.

    Examples
    --------
    Waiting risks 0.1 × harm and treating 0.9, so they are equal at a harm of 9:

    >>> import bayes_decisions as bd
    >>> harm = xr.DataArray([0.0, 10, 20], coords={"harm": [0, 10, 20]})
    >>> loss = {"well": {"wait": 0, "treat": 1}, "ill": {"wait": harm, "treat": 0}}
    >>> d = bd.decide(xr.DataArray([0.05, 0.15], dims="draw"), loss, states=["well", "ill"], sweep_dims="harm")
    >>> switch_points(d)
        at before  after  exact  left  right
    0  9.0   wait  treat   True   0.0   10.0
    """
    record = record_of(given_decision(decision, "switch_points"))
    dim, grid = _read_sweep(record, dim)
    scores, chosen = _options(record, of)
    order = np.argsort(grid)
    grid, chosen = grid[order], chosen.isel({dim: order}).transpose(..., dim)
    lines = (
        scores.isel({dim: order}).transpose(*chosen.dims, ACTION).to_numpy().reshape(-1, len(grid), scores.shape[-1])
    )
    found = _switches(grid, lines, chosen.to_numpy().reshape(-1, len(grid)))

    found["exact"] &= _follows_lines(record, of)
    series, labels = found.pop("series"), object_array([*decision.actions, REJECT])
    positions = np.unravel_index(series, chosen.shape[:-1]) if chosen.ndim > 1 else ()
    cases = {
        other: chosen.get_index(other).to_flat_index()[at] for other, at in zip(chosen.dims, positions, strict=False)
    }
    found |= {name: pd.Series(labels[found[name]], dtype=object) for name in ("before", "after")}
    table = pd.DataFrame(cases | {name: found[name] for name in _COLUMNS})
    table.attrs = {"dim": dim, "of": of}
    return table


def loss_ranges(decision: Decision, *, of: Literal["choice", "best"] = "choice") -> xr.Dataset:
    """How far each entry of the loss matrix can move, the others held, before a case's choice flips.

    Adding δ to L(state, action) adds ``δ · P(state)`` to that action's risk. So an entry of the chosen action
    may rise by ``(runner-up's risk − its risk) / P(state)``, and an entry of another may fall by
    ``(its risk − the least risk) / P(state)``. An uncertain entry moves by δ in every draw. Under a criterion
    the ends are found by bisection on the score. At an end the two actions tie.

    Parameters
    ----------
    decision : Decision
        From a loss or utility matrix.
    of : {"choice", "best"}
        With ``"choice"``, rejecting at a cost is one more option, and a case that is flagged or under the
        threshold stays rejected whatever the loss. ``"best"`` leaves the reject rules aside.

    Returns
    -------
    Dataset
        Along the case dims, ``state`` and ``action``, in the terms given (loss or utility): the entry's
        ``value`` (its mean, if uncertain); ``lower`` and ``upper``, infinite where nothing flips and NaN for a
        forbidden action; and what is chosen ``below`` and ``above`` them, or ``""``. Also each case's ``choice``.

    Examples
    --------
    >>> import bayes_decisions as bd
    >>> loss = {"well": {"wait": 0, "treat": 1}, "ill": {"wait": 20, "treat": 0}}
    >>> d = bd.decide(xr.DataArray([0.1, 0.3], dims="draw"), loss, states=["well", "ill"])
    >>> loss_ranges(d).to_dataframe(["state", "action"])[["value", "lower", "upper", "below", "above"]]
                  value  lower  upper below above
    state action
    well  wait      0.0   -4.0    inf  wait
          treat     1.0   -inf    5.0        wait
    ill   wait     20.0    4.0    inf  wait
          treat     0.0   -inf   16.0        wait
    """
    decision = given_decision(decision, "loss_ranges")
    record = record_of(decision)
    if not isinstance(record.description.loss, LossMatrix):
        raise InputError(
            "loss_ranges needs a decision from a loss matrix. For a function or ready draws, put what-if values "
            "along a sweep dim, and call switch_points."
        )
    problem = problem_of(decision, "loss_ranges")
    check_free_names(problem.layout, ("value", "lower", "upper", "below", "above", "choice"), "loss_ranges")
    scores, chosen = _options(record, of)
    if not _follows_lines(record, of) or (of == "choice" and problem.reject_fee is not None):
        raise InputError(
            "Under Reject's min_prob_best, a fee, a capacity, or max_risk beside a criterion, the values of an entry "
            "that keep a choice need not form one range. Pass of='best' for the ranges of the best action, rejection "
            "aside."
        )
    target, successor = _rivals(scores.to_numpy(), chosen.to_numpy())
    dims = (*chosen.dims, ACTION)
    rising = xr.Variable(dims, chosen.to_numpy()[..., None] == np.arange(len(decision.actions)))
    own = xr.Variable(dims, scores.to_numpy()[..., :-1])
    arrays = {"target": xr.Variable(dims, target), "own": own, "rising": rising}
    outputs = dict.fromkeys(("value", "move"), Output((STATE, ACTION)))
    found = in_memory(problem.run(functools.partial(_entry_moves, decision.criterion), outputs, arrays))

    labels = object_array([*decision.actions, REJECT])
    beyond = found["move"].copy(data=np.where(np.isfinite(found["move"]), labels[successor][..., None, :], ""))
    value, move = record.as_given(found["value"]), found["move"]
    up = move.copy(data=np.broadcast_to(rising.to_numpy()[..., None, :] != record.is_utility, move.shape))
    allowed = decision.risk.notnull()
    fields = {
        "value": value,
        "lower": (value - move.where(~up, np.inf)).where(allowed),
        "upper": (value + move.where(up, np.inf)).where(allowed),
        "below": beyond.where(~up & allowed, ""),
        "above": beyond.where(up & allowed, ""),
        "choice": chosen.copy(data=labels[chosen.to_numpy().ravel()].reshape(chosen.shape)),
    }
    return as_dataset(fields, {"given_as": record.description.given_as, "of": of})


def _options(record: Record, of: Any) -> tuple[xr.DataArray, xr.DataArray]:
    """Each option's score, infinite where it is closed, and the position of the one taken. Rejecting is last."""
    if of not in ("choice", "best"):
        raise InputError(f"of must be 'choice' or 'best'; got {of!r}.")
    fields, reject, criterion = record.fields, record.rules.reject, record.rules.criterion
    scores = fields["risk" if criterion is None else "score"].drop_vars(ACTION).fillna(np.inf)
    position = fields["position"]
    cost = np.full(position.shape, np.inf)
    if of == "choice" and reject is not None:
        if reject.cost is not None or (reject.fee is not None and criterion is None):
            cost = fields["reject_risk"].to_numpy()
        if reject.max_risk is not None and criterion is None:
            cost = np.minimum(cost, reject.max_risk)
        # These rules do not look at the loss.
        cost = np.where(fields["rejected"] & fields["reject_reason"].isin(["flagged", "threshold"]), -np.inf, cost)
    values = np.concatenate([scores.to_numpy(), cost[..., None]], axis=-1)
    rejected = fields["rejected"] if of == "choice" else fields["reject_reason"] == "infeasible"
    return xr.DataArray(values, position.coords, scores.dims), position.where(~rejected, scores.sizes[ACTION])


def _read_sweep(record: Record, dim: Hashable) -> tuple[Hashable, np.ndarray]:
    """The dim to search along, and its labels as numbers."""
    dims, sweeps = record.fields["position"].dims, record.description.sweep_dims
    if dim is None:
        if len(sweeps) != 1:
            raise InputError(
                f"switch_points needs one dim to search along, but the sweep dims are {listing(sweeps)}. "
                f"Name one of {listing(dims)} with dim=, or decide with sweep_dims=."
            )
        dim = sweeps[0]
    if dim not in dims:
        raise InputError(f"dim is {dim!r}, but the decision has the dims {listing(dims)}.{suggestion(dim, dims)}")
    for clash in set(dims) & set(_COLUMNS) - {dim}:
        raise InputError(f"The decision has a dim {clash!r}, a name that the result of switch_points needs. Rename it.")
    index = record.fields["position"].indexes.get(dim)
    if index is None or index.inferred_type not in ("integer", "floating", "mixed-integer-float"):
        have = "no labels" if index is None else f"the labels {listing(index)}"
        raise InputError(
            f"switch_points needs the swept values as the labels of {dim!r}, but it has {have}. Give them as "
            f"xr.DataArray(values, coords={{{dim!r}: values}})."
        )
    grid = index.to_numpy(dtype=float)
    if len(grid) < 2 or not np.isfinite(grid).all():
        raise InputError(f"switch_points needs two or more finite values along {dim!r}; it has {listing(index)}.")
    return dim, grid


def _switches(grid: np.ndarray, scores: np.ndarray, chosen: np.ndarray) -> dict[str, Any]:
    """The switches of `chosen` (series, grid), from `scores` (series, grid, option)."""
    series, step = np.nonzero(chosen[:, 1:] != chosen[:, :-1])
    left, right = scores[series, step], scores[series, step + 1]
    first, last = chosen[series, step], chosen[series, step + 1]
    smooth = (np.isfinite(left) == np.isfinite(right)).all(axis=-1) & _is_least(left, first) & _is_least(right, last)
    lined, rest = np.flatnonzero(smooth), np.flatnonzero(~smooth)
    row, share, before, after = _corners(left[lined], right[lined], first[lined], last[lined])
    row, share = np.append(lined[row], rest), np.append(share, np.full(len(rest), 0.5))
    low, high = grid[step[row]], grid[step[row] + 1]
    found = {
        "series": series[row],
        "at": np.where(share == 1, high, low + share * (high - low)),
        "before": np.append(before, first[rest]),
        "after": np.append(after, last[rest]),
        "exact": smooth[row] & _is_straight(grid, scores, series, step)[row],
        "left": low,
        "right": high,
    }
    order = np.argsort(row, kind="stable")
    return _merged({name: values[order] for name, values in found.items()})


def _is_least(scores: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Whether the chosen option has the least score, so that no other rule chose it."""
    own = np.take_along_axis(scores, chosen[:, None], axis=-1)[:, 0]
    size = abs(np.where(np.isfinite(scores), scores, 0)).max(axis=-1)
    # Probabilities in float32 leave ties this wide.
    return np.isfinite(own) & (own <= scores.min(axis=-1) + 1e-6 * size)


def _corners(left: np.ndarray, right: np.ndarray, first: np.ndarray, last: np.ndarray) -> list[np.ndarray]:
    """Follow the lowest line through each step (row, option): the row, share of the step, and both options."""
    rows, current, reached = np.arange(len(left)), first, np.zeros(len(left))
    found = [(rows[:0], reached[:0], current[:0], current[:0])]
    while rows.size:
        behind, ahead = (side[rows] - side[rows, current, None] for side in (left, right))
        # The option that ends up chosen may merely tie there.
        gaining = (ahead < 0) | (np.arange(left.shape[-1]) == last[rows, None])
        with np.errstate(divide="ignore", invalid="ignore"):
            crossing = np.where(ahead < 0, behind.clip(min=0) / (behind.clip(min=0) - ahead), 1)
        crossing = np.where(gaining, crossing, np.inf)
        following = np.lexsort((ahead, crossing))[:, 0]
        reached = np.maximum(reached, crossing.min(axis=-1))
        found.append((rows, reached, current, following))
        going = following != last[rows]
        rows, current, reached = rows[going], following[going], reached[going]
    return [np.concatenate(part) for part in zip(*found, strict=True)]


def _is_straight(grid: np.ndarray, scores: np.ndarray, series: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Whether each step's lines run on through the grid values next to it."""
    if len(grid) < 3:
        return np.zeros(len(step), bool)
    around = (step[:, None] + np.arange(-1, 3)).clip(0, len(grid) - 1)
    values, at = scores[series[:, None], around], grid[around][..., None]
    seen = np.isfinite(values)
    values = np.where(seen, values, 0)
    line = values[:, 1:2] + (values[:, 2:3] - values[:, 1:2]) * (at - at[:, 1:2]) / (at[:, 2:3] - at[:, 1:2])
    close = abs(values - line) <= _STRAIGHT * abs(values).max(axis=1, keepdims=True)
    return ((close & seen) | ~seen[:, 1:2]).all(axis=(1, 2))


def _merged(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Join switches at one point, between which an action is chosen only by a tie."""
    apart = np.diff(found["at"]) > _STRAIGHT * (found["right"] - found["left"])[1:]
    starts = np.append(True, apart | (np.diff(found["series"]) > 0))[: len(found["at"])]
    joined = {name: values[starts] for name, values in found.items()} | {"after": found["after"][np.roll(starts, -1)]}
    return {name: values[joined["before"] != joined["after"]] for name, values in joined.items()}


def _follows_lines(record: Record, of: str) -> bool:
    """Whether comparing scores with each other, and with a fixed number, is all that the choice takes of the loss."""
    reject = record.rules.reject
    if reject is None or of == "best":
        return True
    unscored = record.rules.criterion is not None and (reject.max_risk is not None or reject.fee is not None)
    return reject.min_prob_best is None and capacity(reject, record.n_cases) is None and not unscored


def _rivals(scores: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each action, the score at which the choice flips, and the option that is chosen after that."""
    taken = chosen[..., None] == np.arange(scores.shape[-1])
    others = np.where(taken, np.inf, scores)
    least = np.take_along_axis(scores, chosen[..., None], axis=-1)
    target = np.where(taken, others.min(axis=-1, keepdims=True), least)
    # With no other option open, an action that fails a chance constraint leaves the case rejected.
    runner_up = np.where(np.isfinite(others.min(axis=-1)), others.argmin(axis=-1), scores.shape[-1] - 1)
    successor = np.where(taken, runner_up[..., None], np.arange(scores.shape[-1]))
    return target[..., :-1], successor[..., :-1]


def _entry_moves(
    criterion: Criterion | None, draws: LossDraws, target: np.ndarray, own: np.ndarray, rising: np.ndarray
) -> dict[str, np.ndarray]:
    """Each entry's mean (case, state, action), and how far it must move for its action's score to reach the target."""
    value, move = np.empty((2, draws.size, draws.layout.sizes[STATE], target.shape[1]))
    for i, atoms in enumerate(draws.atoms()):
        value[..., i], shares = draws.mean(atoms.loss), draws.mean(atoms.chance)
        if criterion is None:
            with np.errstate(divide="ignore", invalid="ignore"):
                move[..., i] = np.where(shares > 0, abs(target[:, i] - own[:, i])[:, None] / shares, np.inf)
            continue
        sure = atoms.loss.shape[-1] == 1
        atoms, weights = (Atoms(atoms.loss, shares[..., None]), None) if sure else (atoms, draws.weights)
        for state in range(move.shape[1]):
            move[:, state, i] = _bisect(criterion, atoms, weights, state, target[:, i], rising[:, i])
    return {"value": value, "move": move}


def _bisect(
    criterion: Criterion, atoms: Atoms, weights: np.ndarray | None, state: int, target: np.ndarray, rising: np.ndarray
) -> np.ndarray:
    """The least move of one state's loss, up where `rising` and else down, that takes the score past `target`."""
    scale = abs(atoms.loss).max(axis=(1, 2)) + abs(np.where(np.isfinite(target), target, 0))
    scale = np.where(scale > 0, scale, 1)
    direction = np.where(rising, 1, -1)[:, None, None] * (np.arange(atoms.loss.shape[1]) == state)[:, None]

    def flips(power: np.ndarray) -> np.ndarray:
        moved = Atoms(atoms.loss + direction * (scale * np.exp(power))[:, None, None], atoms.chance)
        score = average(score_terms(criterion, moved, weights), weights)
        fails = np.zeros(len(target), bool)
        if isinstance(criterion, ChanceConstraint):
            fails = prob_exceed(criterion, moved, weights) > criterion.level * (1 + 1e-12)
        # A tie that rounding tips is no flip.
        allowance = 1e-13 * scale
        return np.where(rising, fails | (score > target + allowance), ~fails & (score < target - allowance))

    low, high = (np.full(len(target), end) for end in _SEARCH)
    ever = flips(high)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        flipped = flips(middle)
        low, high = np.where(flipped, low, middle), np.where(flipped, middle, high)
    return np.where(ever, scale * np.exp(high), np.inf)
