"""Cost-effectiveness, from paired draws of each option's cost and effect."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.results import in_memory
from bayes_decisions.decision.blocks import Block, Cases, Job, Output
from bayes_decisions.decision.decide import decide
from bayes_decisions.decision.losses import ROUNDING, draw_weights
from bayes_decisions.decision.result import Decision
from bayes_decisions.decision.running import run
from bayes_decisions.decision.tables import case_index
from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inputs.checks import check_finite, check_number, check_numeric
from bayes_decisions.inputs.draws import Source, read_source, read_table
from bayes_decisions.inputs.labels import label_array, object_array, read_labels, same_labels
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import ACTION, DIVERGENCES, LOG_WEIGHT, REPLICATE
from bayes_decisions.inputs.weights import average, given_or_own, read_log_weights, resample

PRICE = "price"
FRONTIER, DOMINATED, EXTENDED = "frontier", "dominated", "extendedly dominated"
_PARTS = ("cost", "effect")


@dataclass(frozen=True, eq=False, repr=False)
class CostEffectiveness:
    """The result of `cost_effectiveness`.

    Attributes
    ----------
    decision : Decision
        On net benefit, along the sweep dim ``price``. Its ``prob_best`` and ``evpi`` are the acceptability and EVPI
        curves, and `switch_points`, `compare`, `evppi` and `evsi` take it.
    table : DataFrame
        A row for each option, by rising mean ``cost``, with its mean ``effect`` and its ``status``. An option on the
        frontier has its ``incremental_cost``, ``incremental_effect`` and ``icer`` against the one before it, named
        in ``versus``. Every option has its ``icer_vs_reference``, a ratio whose sign alone does not say which is
        better.
    draws : Dataset
        The ``cost`` and ``effect`` of each action, for the cost-effectiveness plane. Weighted draws are resampled.
    reference : label
    """

    decision: Decision
    table: pd.DataFrame
    draws: xr.Dataset
    reference: Any

    @property
    def net_benefit(self) -> xr.DataArray:
        """The mean of ``price × effect − cost`` (price, action)."""
        return self.decision.expected_utility.rename("net_benefit")

    @property
    def frontier(self) -> list[Any]:
        """The options that are best at some price, by rising effect."""
        if self.decision.case_dims:
            raise InputError(f"Each case along {listing(self.decision.case_dims)} has its own frontier: see .table.")
        return self.table.index[self.table["status"] == FRONTIER].tolist()

    def __repr__(self) -> str:
        return f"CostEffectiveness, with the reference {self.reference!r}\n{self.table.to_string(max_rows=30)}"

    def _repr_html_(self) -> str:
        return self.table.to_html(border=0, max_rows=30, na_rep="", classes="tex2jax_ignore mathjax_ignore")


def cost_effectiveness(
    costs: Any,
    effects: Any,
    prices: Any,
    *,
    reference: Any = None,
    ci_prob: float = 0.89,
    ci_kind: Literal["eti", "hdi"] = "eti",
    action_dim: Hashable = ACTION,
    sample_dims: Any = None,
    log_weights: Any = None,
) -> CostEffectiveness:
    """Net benefit over prices, incremental cost-effectiveness ratios (ICERs), and the efficient frontier.

    Net benefit is ``price × effect − cost``, so more effect is better. An ICER is a ratio of mean differences,
    never a mean of ratios. An option is *dominated* if another costs no more and gives no less, and *extendedly
    dominated* if a mix of two others gives as much for less. Of identical options, the first is on the frontier.

    Parameters
    ----------
    costs, effects : DataFrame, DataArray or dict
        Paired draws, with the same actions: a column each, or an action dim, as from `stack_actions`. Any other
        dim, such as a subgroup, is a case dim with a frontier of its own. One of the two may be known: a dict or Series
        with a number for each option.
    prices : number or list
        What one unit of effect is worth: the willingness to pay.
    reference : label, optional
        Today's option. By default the first.
    ci_prob, ci_kind, action_dim, sample_dims, log_weights
        As in `decide`.

    Returns
    -------
    CostEffectiveness
        With the ``table`` of ICERs, the ``frontier``, the ``net_benefit``, and the ``decision`` at each price.

    Examples
    --------
    >>> costs = pd.DataFrame({"none": [0, 0], "pill": [80, 120], "surgery": [250, 350]})
    >>> effects = pd.DataFrame({"none": [1, 1], "pill": [1, 2], "surgery": [3, 5]})
    >>> result = cost_effectiveness(costs, effects, prices=[50, 150])
    >>> result.table[["cost", "effect", "status", "icer"]]
              cost  effect                status   icer
    action
    none       0.0     1.0              frontier    NaN
    pill     100.0     1.5  extendedly dominated    NaN
    surgery  300.0     4.0              frontier  100.0
    >>> result.decision.choice.values.tolist()
    ['none', 'surgery']
    """
    costs, effects = _as_table(costs, "costs"), _as_table(effects, "effects")
    costs, effects = _repeated(costs, effects, "costs", action_dim), _repeated(effects, costs, "effects", action_dim)
    data, dims = _paired(costs, effects, action_dim, sample_dims)
    actions = read_labels(data.get_index(ACTION), "costs' actions")
    if reference is not None and (not isinstance(reference, Hashable) or reference not in actions):
        raise InputError(f"reference {reference!r} is not one of {listing(actions)}.{suggestion(reference, actions)}")
    listed = read_labels([prices] if np.ndim(prices) == 0 else prices, "prices")
    values = np.array([check_number(price, "Each of prices", 0) for price in listed])
    decision = decide(
        data,
        utility=_net_benefit,
        loss_args={PRICE: xr.DataArray(values, coords={PRICE: label_array(listed)})},
        sweep_dims=PRICE,
        var_name=list(_PARTS),
        sample_dims=dims,
        draws_of="risk",
        log_weights=log_weights,
        ci_prob=ci_prob,
        ci_kind=ci_kind,
    ).compute()
    if isinstance(costs, pd.DataFrame) and costs.index.nlevels == 1 and dims:
        decision = _with_rows(decision, costs.index)
    means, draws = _means_and_draws(data, dims, log_weights)
    position = 0 if reference is None else actions.index(reference)
    return CostEffectiveness(decision, _table(means, actions, position), draws, actions[position])


def _with_rows(decision: Decision, rows: pd.Index) -> Decision:
    """The decision with the labels of its draws, by which `evppi` pairs them."""
    return Decision(replace(decision._problem, rows=rows), decision._rules, decision._fields, warned=decision._warnings)


def _net_benefit(outcome: xr.Dataset, action: Any, price: xr.DataArray) -> xr.DataArray:
    return price * outcome["effect"] - outcome["cost"]


def _read(given: Any, name: str, action_dim: Hashable, sample_dims: Any) -> tuple[xr.DataArray, Source]:
    if isinstance(given, pd.DataFrame):
        source = read_table(given, name, sample_dims, action_dim)
    else:
        source = read_source(given, sample_dims=sample_dims, name=name)
    array = source.array
    if action_dim not in array.dims:
        raise InputError(
            f"{name} has no dim {action_dim!r}; its dims are {listing(array.dims)}. Name the dim over options with "
            "action_dim=."
        )
    for dim in {PRICE, REPLICATE, *_PARTS} & set(array.dims) - {action_dim}:
        fix = "Average it out" if dim == REPLICATE else "Rename it"
        raise InputError(f"{name} has a dim {dim!r}, which has another meaning here. {fix}.")
    check_numeric(array, name)
    if array.chunks is None:
        check_finite(array, name)
    array = array.reset_coords(set(array.coords) - {*array.xindexes, LOG_WEIGHT}, drop=True)
    return (array if action_dim == ACTION else array.rename({action_dim: ACTION})), source


def _as_table(given: Any, name: str) -> Any:
    """An array of draws by options, or a dict of each option's draws, as a DataFrame; a number each as a Series."""
    if isinstance(given, np.ndarray) and given.ndim == 2:
        return pd.DataFrame(given)
    if not isinstance(given, dict):
        return given
    if all(np.ndim(values) == 0 for values in given.values()):
        return pd.Series(given)
    if any(isinstance(values, xr.DataArray) for values in given.values()):
        raise InputError(f"{name} is a dict of DataArrays. Join them along an action dim with stack_actions.")
    try:
        return pd.DataFrame(given)
    except ValueError as error:
        raise InputError(f"{name} must give each option one number, or equally many draws: {error}.") from error


def _repeated(given: Any, other: Any, name: str, action_dim: Hashable) -> Any:
    """A known number for each option, in every draw of `other`."""
    if not isinstance(given, pd.Series):
        return given
    if isinstance(other, pd.DataFrame):
        return pd.DataFrame(np.tile(given.to_numpy(), (len(other), 1)), other.index, given.index)
    if not isinstance(other, xr.DataArray) or action_dim not in other.dims:
        raise InputError(
            f"{name} has one number for each option, so the other of costs and effects must hold draws: a DataFrame, "
            f"or a DataArray with a dim {action_dim!r}."
        )
    known = xr.DataArray(given.to_numpy(), {action_dim: given.index.to_numpy()}, [action_dim])
    return known.broadcast_like(other.isel({action_dim: 0}, drop=True))


def _paired(
    costs: Any, effects: Any, action_dim: Hashable, sample_dims: Any
) -> tuple[xr.Dataset, tuple[Hashable, ...]]:
    """Costs and effects as one Dataset, matched by label, and its sample dims."""
    if isinstance(costs, pd.DataFrame) and isinstance(effects, pd.DataFrame) and not costs.index.equals(effects.index):
        if not same_labels(costs.index, effects.index):
            raise InputError(
                f"costs has the rows {listing(costs.index, 4)}, but effects has {listing(effects.index, 4)}. They must "
                "be paired draws, with the same index."
            )
        effects = effects.loc[costs.index]
    cost, first = _read(costs, "costs", action_dim, sample_dims)
    effect, second = _read(effects, "effects", action_dim, sample_dims)
    if dict(cost.sizes) != dict(effect.sizes):
        raise InputError(
            f"costs has the dims {dict(cost.sizes)}, but effects has {dict(effect.sizes)}. They must be paired draws "
            "of the same actions."
        )
    layout = Layout(cost, first.sample_dims, (ACTION,), name="costs")
    if (
        ACTION in cost.indexes
        and ACTION in effect.indexes
        and not same_labels(cost.indexes[ACTION], effect.indexes[ACTION])
    ):
        raise InputError(
            f"costs has the actions {listing(cost.indexes[ACTION])}, but effects has "
            f"{listing(effect.indexes[ACTION])}. Give both the same labels; stack_actions strips a prefix such as 'c_'."
        )
    aligned = layout.align(effect, "effects", own=(ACTION,), sampled=True)
    parts = {"cost": layout.label(cost.variable), "effect": layout.label(aligned.transpose(*cost.dims))}
    divergences = max(first.divergences, second.divergences)
    if LOG_WEIGHT in effect.coords and LOG_WEIGHT not in cost.coords:
        parts["cost"].coords[LOG_WEIGHT] = layout.align(effect[LOG_WEIGHT], "effects", sampled=True)
    return xr.Dataset(parts, attrs={DIVERGENCES: divergences} if divergences else {}), first.sample_dims


def _means_and_draws(data: xr.Dataset, dims: tuple[Hashable, ...], log_weights: Any) -> tuple[xr.Dataset, xr.Dataset]:
    """The means (case dims, action), and equally weighted draws."""
    layout = Layout(data["cost"], dims, (ACTION,))
    arrays = {name: data[name].variable for name in _PARTS}
    if (log_weights := given_or_own(log_weights, layout)) is not None:
        arrays["log_weights"] = read_log_weights(log_weights, layout)
    outputs = {name: Output((ACTION, *dims)) for name in _PARTS} | {
        f"mean {name}": Output((ACTION,)) for name in _PARTS
    }
    job = Job(_average_and_resample, outputs, layout.n_draws * layout.sizes[ACTION])
    found = in_memory(run(job, Cases(layout, arrays)))
    means = xr.Dataset({name: found[f"mean {name}"] for name in _PARTS})
    return means, xr.Dataset({name: found[name].transpose(*dims, ...) for name in _PARTS})


def _average_and_resample(block: Block) -> dict[str, np.ndarray]:
    weights = draw_weights(block)
    found: dict[str, np.ndarray] = {}
    each = None if weights is None else weights[:, None]
    for name in _PARTS:
        values = block.take(name, ACTION)
        found |= {name: resample(values, each), f"mean {name}": average(values, each)}
    return found


def _table(means: xr.Dataset, actions: list[Any], reference: int) -> pd.DataFrame:
    """The incremental analysis of every case."""
    costs, effects = (means[name].to_numpy().reshape(-1, len(actions)) for name in _PARTS)
    parts = [_increments(cost, effect, actions, reference) for cost, effect in zip(costs, effects, strict=True)]
    order = np.lexsort((-effects, costs)) + len(actions) * np.arange(len(costs))[:, None]
    columns = {name: np.concatenate([part[name] for part in parts])[order.ravel()] for name in parts[0]}
    return pd.DataFrame(columns, index=case_index(means["cost"], order.ravel()))


def _increments(cost: np.ndarray, effect: np.ndarray, actions: list[Any], reference: int) -> dict[str, np.ndarray]:
    """One case's columns, in the order of the actions."""
    extra_cost, extra_effect = _differences(cost), _differences(effect)
    status, frontier = _statuses(extra_cost, extra_effect)
    steps = np.full((2, len(cost)), np.nan)
    versus = object_array([None] * len(cost))
    for before, option in itertools.pairwise(frontier):
        steps[:, option], versus[option] = (extra_cost[option, before], extra_effect[option, before]), actions[before]
    gained = extra_effect[:, reference]
    return {
        "cost": cost,
        "effect": effect,
        "status": status,
        "versus": versus,
        "incremental_cost": steps[0],
        "incremental_effect": steps[1],
        "icer": steps[0] / steps[1],
        "icer_vs_reference": extra_cost[:, reference] / np.where(gained == 0, np.nan, gained),
    }


def _differences(means: np.ndarray) -> np.ndarray:
    """Each option's mean less each other's, and 0 where that is only rounding."""
    differences = means[:, None] - means
    return np.where(abs(differences) <= ROUNDING * np.maximum.outer(abs(means), abs(means)), 0, differences)


def _statuses(extra_cost: np.ndarray, extra_effect: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Each option's status, and the frontier by rising effect: the lower convex hull of those not dominated."""
    same = (extra_cost == 0) & (extra_effect == 0)
    beaten = (extra_cost >= 0) & (extra_effect <= 0) & (~same | np.tri(len(same), k=-1, dtype=bool))
    status = np.where(beaten.any(axis=-1), DOMINATED, FRONTIER).astype(object)
    frontier: list[int] = []
    for option in sorted(np.flatnonzero(status == FRONTIER).tolist(), key=lambda i: (extra_effect[i] > 0).sum()):
        while len(frontier) > 1:
            before, last = frontier[-2:]
            to_last, onward = (extra_cost[i, j] / extra_effect[i, j] for i, j in ((last, before), (option, last)))
            if to_last <= onward * (1 + 1e-12):
                break
            status[frontier.pop()] = EXTENDED
        frontier.append(option)
    return status, frontier
