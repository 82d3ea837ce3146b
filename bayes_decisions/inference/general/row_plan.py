"""Reads what a call means for the rows: the training rows, new ones, or the next ones of a series."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_decisions.errors import InputError, ModelError, listing
from bayes_decisions.inference.general import linked_rows
from bayes_decisions.inference.general.continuation import follows, has_order
from bayes_decisions.inference.general.network import Network
from bayes_decisions.inference.model.data_values import Table, as_numbers, borrow_labels, read_rows, read_whole
from bayes_decisions.inference.model.groups import Groups
from bayes_decisions.inference.model.new_data import NewData
from bayes_decisions.inference.model.new_rows import read_coords
from bayes_decisions.inference.model.posterior import is_unlabelled
from bayes_decisions.inference.model.row_alignment import align_rows
from bayes_decisions.inputs.labels import same_labels
from bayes_decisions.inputs.names import OBS


@dataclass(frozen=True)
class Growth:
    """A dim of the fitted model that keeps its first `past` places and gets `new` ones after them."""

    dim: str
    fitted: int
    past: int
    new: int
    #: The places that the result holds, and their labels.
    picked: np.ndarray
    labels: pd.Index


@dataclass
class RowPlan:
    """The values that `data` gives, and the lengths that the model's dims get."""

    network: Network
    #: The dim of the rows that the call is about.
    dim: str
    #: By slot. Along a dim that grows, only the new places.
    values: dict[str, np.ndarray] = field(default_factory=dict)
    #: The dim of the observed rows, if those are new; and dims of parameters that get new labels.
    rows: Growth | None = None
    others: list[Growth] = field(default_factory=list)
    #: Labels for dims that do not grow, or that no fitted variable has.
    labels: dict[str, pd.Index] = field(default_factory=dict)
    separable: linked_rows.Separable | None = None
    groups: Groups | None = None

    @property
    def growths(self) -> list[Growth]:
        return self.others if self.rows is None else [self.rows, *self.others]

    def growth(self, name: str) -> tuple[int, Growth] | None:
        """The axis along which a variable grows, if it does."""
        dims, rows = self.network.dims(name), self.rows
        found = [(dims.index(growth.dim), growth) for growth in self.growths if growth.dim in dims]
        if len(found) > 1:
            raise ModelError(f"{name!r} would get new labels along two dims at once. Give new ones for only one.")
        if found or rows is None or None not in dims:
            return next(iter(found), None)
        is_fitted = name in self.network.free and name in self.network.informed
        if self.separable is not None and (is_fitted or self.separable.reads(name)):
            axis = self.separable.row_axis(name)
        elif self.separable is not None and self._is_formula_without_rows(name):
            axis = None
        else:
            shape = self.network.shape(name)
            axis = next((at for at, dim in enumerate(dims) if dim is None and shape[at] == rows.fitted), None)
        return None if axis is None else (axis, rows)

    def _is_formula_without_rows(self, name: str) -> bool:
        """Whether `name` is computed from variables that keep their shapes, so that any equal length is chance."""
        parents = self.network.parents[name]
        return name not in self.network.random and bool(parents) and not any(map(self.growth, parents))

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a variable that was fitted or is given, with its past and its new places."""
        slot = self.network.slot(name)
        if (found := self.growth(name)) is None:
            return self.values[slot].shape if slot in self.values else self.network.shape(name)
        (axis, growth), shape = found, self.network.shape(name)
        return (*shape[:axis], growth.past + growth.new, *shape[axis + 1 :])

    def encoded(self, name: str, values: np.ndarray, labels: pd.Index) -> np.ndarray:
        """`values`, which have rows first, as finite numbers of the variable's type; groups as their codes."""
        network = self.network
        values = as_numbers(name, values if self.groups is None else self.groups.encode(name, values, labels))
        if not np.isfinite(values).all():
            raise InputError(f"data[{name!r}] is missing (NaN) or infinite somewhere. Fill it in, or drop those rows.")
        cast = values.astype(network.variables[name].dtype)
        if cast.dtype.kind != "f" and (cast != values).any():
            raise InputError(
                f"data[{name!r}] has the value {values[cast != values][0]}, but the model holds it as {cast.dtype}. If "
                "it is no code or count, build the model with it as floats."
            )
        return cast

    def action_value(self, name: str, label: Any, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        """What an action gives a variable of this `shape`: one value for all rows, or one for each."""
        try:
            if np.ndim(value) and shape:
                axis, growth = self.growth(name) or (0, None)
                dim = growth.dim if growth else self.network.dims(name)[0] or self.dim
                table = _table(self.network, name, value, axis, dim)
                known = growth.labels if growth else self.labels.get(dim, self.network.axes(name)[0].labels)
                value = _in_order(table, known)
                value = np.moveaxis(self.encoded(name, value, pd.RangeIndex(len(value))), 0, axis)
            else:
                value = self.encoded(name, np.asarray(value)[None], pd.RangeIndex(1))[0]
            return np.broadcast_to(value, shape)
        except ValueError as error:
            raise InputError(
                f"actions[{name!r}] cannot be used for the action {label!r}. It must be a value that the variable can "
                f"take{f', or an array of shape {shape} with the labels of the rows' if shape else ''}."
            ) from error


def _in_order(table: Table, labels: pd.Index | None) -> np.ndarray:
    """The values of `table` for the rows `labels`, where both have labels."""
    if table.labels is None or labels is None or table.labels.equals(labels):
        return table.values
    if same_labels(table.labels, labels):
        return table.values[table.labels.get_indexer(labels)]
    if is_unlabelled(table.labels) or is_unlabelled(labels):
        return table.values
    raise InputError("the rows have other labels.")


def plan_rows(network: Network, targets: Sequence[str], data: NewData, coords: Any, set_by: Collection[str]) -> RowPlan:
    """The rows of a call, in which actions set the slots `set_by`."""
    given = _by_slot(network, targets, data)
    needed = {network.slot(name) for name in (*targets, *network.above(targets))}
    observed = _observed_rows(network, targets, needed.intersection(given), data, coords)
    anchor = observed[0] if observed else targets[0]
    dims = network.dims(anchor)
    axis = next((at for at, dim in enumerate(dims) if isinstance(coords, Mapping) and dim in coords), 0)
    dim = (dims[axis] if dims else None) or _shared_dim(network, anchor, needed.intersection(given))
    dim = dim or _dim_of_series(network, observed, needed) or OBS
    plan, asked = RowPlan(network, dim), read_coords(network.model, coords, dim)
    changed = {*needed.intersection(given), *set_by, *filter(network.was_set, needed)}
    vouched = {*(data.columns or ()), *network.posterior.fitted_data, *set(network.data).difference(needed)}
    linked_rows.check_no_summary(network, changed, vouched)
    if observed:
        _plan_observed(plan, observed, axis, dim, {name: given[name] for name in given if name in needed}, asked, data)
    if plan.rows is None or not plan.rows.past:
        linked_rows.check_no_kernel(network, network.observed, changed)
    _plan_other_dims(plan, targets, {name: own for name, own in asked.items() if not observed or name != dim})
    for name in needed.intersection(given).difference(plan.values):
        _read_other(plan, name, given[name], targets, dim, data.index)
    apart = [name for name in targets if name in network.observed and network.shape(name) and not plan.growth(name)]
    if plan.rows is not None and apart:
        raise ModelError(
            f"{apart[0]!r} was observed on other rows than {anchor!r}, so the two cannot get the same new rows. "
            "Predict each with a predict_outcomes call and a random_seed of its own."
        )
    return plan


def continues_series(network: Network, targets: Sequence[str], data: NewData, coords: Any) -> bool:
    """Whether the targets have a series behind them, and `coords` has labels that follow the training labels."""
    if not isinstance(coords, Mapping) or not has_order(network.variables[name] for name in targets):
        return False
    unnamed = [pd.RangeIndex(size) for name in network.observed for size in network.shape(name)[:1]]
    unnamed += [] if data.training_index is None else [data.training_index]
    for dim, labels in coords.items():
        new, own = pd.Index(list(labels) if pd.api.types.is_list_like(labels) else []), network.labels(dim)
        if any(follows(known, new[~new.isin(known)]) for known in (unnamed if own is None else [own])):
            return True
    return False


def _by_slot(network: Network, targets: Sequence[str], data: NewData) -> dict[str, Any]:
    given = {}
    for name, value in data.items():
        if (slot := network.slot(name)) in targets:
            raise InputError(f"data gives {name!r}, which holds the target that is to be predicted. Leave it out.")
        if slot in given:
            raise InputError(f"data gives {slot!r} twice: {name!r} holds the same values in the model. Keep one.")
        given[slot] = value
    return given


def _observed_rows(network: Network, targets: Sequence[str], given: set[str], data: NewData, coords: Any) -> list[str]:
    """The observed variables whose rows the call is about: targets first."""
    touched = {name for name in given if network.variables[name].ndim}
    touched |= network.below(touched)
    relabelled = set(coords) if isinstance(coords, Mapping) else set()
    related = {*network.above(targets), *network.below(targets)}
    names = [name for name in targets if name in network.observed]
    for name in network.observed:
        reads_data = name in touched or not network.sources[name].isdisjoint(given)
        is_asked_for = name in related and (data.is_given or relabelled)
        shares_dim = not relabelled.isdisjoint(network.dims(name)[:1]) and _has_dim(network, targets, name)
        if name not in names and (reads_data or shares_dim or (is_asked_for and _has_rows_of(network, targets, name))):
            names.append(name)
    names = [name for name in names if network.variables[name].ndim]
    return [name for name in names if len(network.value(name)) == len(network.value(names[0]))]


def _has_dim(network: Network, targets: Sequence[str], observed: str) -> bool:
    return any(network.dims(observed)[0] in network.dims(name) for name in {*targets, *network.above(targets)})


def _has_rows_of(network: Network, targets: Sequence[str], observed: str) -> bool:
    """Whether a target that the data inform has the rows of `observed`."""
    rows = (network.dims(observed)[:1], network.shape(observed)[:1])
    own = [name for name in targets if name in network.informed]
    return any(network.shape(name)[:1] == rows[1] and network.dims(name)[:1] in (rows[0], (None,)) for name in own)


def _shared_dim(network: Network, anchor: str, names: Collection[str]) -> str | None:
    """The first dim of one of `names` that has as many rows as `anchor`."""
    same = [name for name in sorted(names) if network.shape(name)[:1] == network.shape(anchor)[:1]]
    return next((dim for name in same for dim in network.dims(name)[:1] if dim), None)


def _dim_of_series(network: Network, observed: Sequence[str], names: Collection[str]) -> str | None:
    """The dim of a series among `names` that runs along the `observed` rows, rather than being looked up by them."""
    series = [name for name in names if has_order([network.variables[name]])]
    dim = _shared_dim(network, observed[0], series) if observed else None
    return dim if dim and linked_rows.separate(network, observed) is None else None


def _plan_observed(
    plan: RowPlan,
    observed: list[str],
    axis: int,
    dim: str,
    given: Mapping[str, Any],
    asked: Mapping[str, pd.Index],
    data: NewData,
) -> None:
    """Read the data of the observed rows, and tell whether they are the training rows, new, or the next ones."""
    network = plan.network
    fitted = network.shape(observed[0])[axis]
    options = [own for own in (network.labels(dim), data.training_index) if own is not None and len(own) == fitted]
    known = next((own for own in options if not is_unlabelled(own)), pd.RangeIndex(fitted))
    is_next = dim in asked and data.same_rows is not True and follows(known, asked[dim])
    is_same = data.keeps_parameters and not (is_next and has_order(network.variables[name] for name in observed))
    others = {name: own for name, own in asked.items() if name != dim}
    plan.rows = Growth(dim, fitted, 0, fitted, np.arange(fitted), known)
    if axis == 0 and (given or not is_same) and (separable := linked_rows.separate(network, observed)):
        plan.separable = separable
        plan.groups = Groups(separable.graph, separable.programs, others, given, None, data.columns)

    axes = {name: found[0] for name in given if (found := plan.growth(name)) and found[1] is plan.rows}
    tables = {name: _table(network, name, given[name], at, dim) for name, at in axes.items()}
    if not tables and data.index is not None:
        tables = {"": Table(np.empty(len(data.index)), data.index)}
    has_labels = dim in asked or any(table.labels is not None for table in tables.values())
    has_size = dim in asked or not all(table.is_scalar for table in tables.values())
    rows = asked.get(dim) if has_size or not data.keeps_values else known
    labels, arrays = align_rows(tables, rows, 1)
    for name, at in axes.items():
        plan.values[name] = np.moveaxis(plan.encoded(name, arrays[name], labels), 0, at)

    if is_same:
        if len(labels) != fitted or (set(labels) == set(known) and not is_unlabelled(labels) and any(labels != known)):
            raise InputError(
                f"the rows are taken as the training rows, {listing(known, 3)}, but are {listing(labels, 3)}. Give "
                "those, in their order; for other rows give data, and leave out same_rows=True."
            )
        plan.rows, plan.labels[dim] = None, labels if dim in asked or not is_unlabelled(labels) else known
    elif plan.separable is not None:
        plan.rows = Growth(dim, fitted, 0, len(labels), np.arange(len(labels)), labels)
        if data.keeps_values:
            kept = [name for name in (*network.data, *network.observed) if network.slot(name) == name]
            plan.values = {name: network.value(name) for name in kept if plan.growth(name)} | plan.values
    elif follows(known, labels):
        plan.rows = Growth(dim, fitted, fitted, len(labels), fitted + np.arange(len(labels)), labels)
    else:
        linked_rows.check_no_kernel(network, observed, given)
        raise linked_rows.not_continued(network, observed, dim, known, labels if has_labels else None)


def _plan_other_dims(plan: RowPlan, targets: Sequence[str], asked: Mapping[str, pd.Index]) -> None:
    """New labels of a fitted dim come after its known ones; any other dim just takes the labels."""
    network = plan.network
    for dim, labels in asked.items():
        along = [name for name in network.free if dim in network.dims(name)]
        along = [name for name in along if name in network.informed]
        known = network.labels(dim)
        if not along:
            plan.labels[dim] = labels
            continue
        if known is None:
            known = pd.RangeIndex(network.shape(along[0])[network.dims(along[0]).index(dim)])
        new = labels[~labels.isin(known)]
        if len(new) and not follows(known, new) and has_order(network.variables[name] for name in targets):
            raise linked_rows.not_continued(network, along, dim, known, new)
        if not labels.equals(known):
            if plan.groups is None and any(network.variables[name].dtype[0] in "iu" for name in plan.values):
                raise ModelError(
                    f"coords changes the labels of {dim!r} for rows that depend on one another. Leave {dim!r} out of "
                    "coords, and code its groups as in training."
                )
            places = known.append(new).get_indexer(labels)
            plan.others.append(Growth(dim, len(known), len(known), len(new), places, labels))


def _read_other(plan: RowPlan, name: str, value: Any, targets: Sequence[str], dim: str, index: Any) -> None:
    """Data without the observed rows. What only a forecast reads may have any number of rows of its own."""
    network = plan.network
    axes = network.axes(name)
    if found := plan.growth(name):
        at, growth = found
        axes[at] = replace(axes[at], size=len(growth.labels), labels=growth.labels)
        values = np.compress(growth.picked >= growth.past, read_whole(name, value, axes), at)
    elif name in network.informed or not axes:
        values = read_whole(name, value, axes)
    else:
        at = next((at for at, axis in enumerate(axes) if axis.dim == dim), 0)
        table, own = _table(network, name, value, at, dim), axes[at].dim
        if own is None and (axes[at].size,) in [network.shape(target)[:1] for target in targets]:
            own = dim
        key = own or f"<rows of {name}>"
        rows = plan.labels.get(key, pd.RangeIndex(axes[at].size) if table.is_scalar else None)
        labels, arrays = align_rows({name: table}, rows, 1)
        if table.labels is not None or len(labels) != axes[at].size:
            plan.labels[key] = labels
        values = np.moveaxis(arrays[name], 0, at)
    plan.values[name] = plan.encoded(name, np.atleast_1d(values), pd.RangeIndex(values.size)).reshape(values.shape)


def _table(network: Network, name: str, value: Any, axis: int, dim: str) -> Table:
    own = network.axes(name)
    own = borrow_labels(name, value, own[:axis] + own[axis + 1 :], network.model.coords, dim)
    return read_rows(name, value, own, axis, dim)
