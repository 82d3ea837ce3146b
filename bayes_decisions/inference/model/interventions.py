"""Reads ``actions=``, and refuses a model in which an action would have less than its true effect."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayes_decisions.errors import InputError, ModelError, listing, suggestion, warn
from bayes_decisions.inference.engine import Program, input_names, key_of
from bayes_decisions.inference.model.data_values import as_numbers, read_whole
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.groups import Groups
from bayes_decisions.inference.model.lookups import find_lookups
from bayes_decisions.inference.model.new_rows import Rows
from bayes_decisions.inference.model.variables import full_name
from bayes_decisions.inference.sampling.forward import is_whole
from bayes_decisions.inputs.labels import read_labels

#: With fewer rows than this, only an exact copy is not put down to chance.
_BEYOND_CHANCE = 12
#: The correlation from which two columns are one, and the most columns among which products are looked for.
_SAME, _MOST_COLUMNS = 1 - 1e-9, 2000

#: For each variable that is set: its value under each label.
Options = dict[str, dict[Any, Any]]
#: The inputs that one action sets.
Setting = dict[str, np.ndarray]


@dataclass(frozen=True)
class Actions:
    """Every combination of the options. Without ``actions=`` there is one empty setting, and no labels."""

    labels: list[Any] | None
    settings: list[Setting]


def read_options(model: Any, actions: Any) -> Options:
    """The values in ``actions=``, by the model's name for each variable."""
    if actions is None:
        return {}
    if not isinstance(actions, Mapping) or not actions:
        raise InputError(
            f"actions must map a variable of the model to the values to try, as in {{'price': [8, 10]}}; "
            f"got {actions!r}."
        )
    options = {}
    for key, values in actions.items():
        name = full_name(model, key)
        root = model.root
        known = [v.name for v in (*root.data_vars, *root.basic_RVs, *root.deterministics)]
        if name not in known:
            raise InputError(
                f"actions names {name!r}, but the model's variables are {listing(known)}."
                f"{suggestion(name, known) or ' A plain array in the model must become a pm.Data to be set.'}"
            )
        if not isinstance(values, Mapping) and isinstance(values, Iterable) and not isinstance(values, str):
            values = values if isinstance(values, set | frozenset) else list(np.asarray(values, dtype=object))
            if any(np.ndim(value) for value in values):
                raise InputError(f"actions[{name!r}] holds arrays. Label them: {{{name!r}: {{label: array}}}}.")
        labels = read_labels(values, f"actions[{name!r}]")
        options[name] = dict(zip(labels, values.values() if isinstance(values, Mapping) else labels, strict=True))
    return options


def set_inputs(graph: ModelGraph, options: Options) -> list[str]:
    """The inputs that the actions set."""
    slots = [graph.slot(name) for name in options]
    if graph.target in slots:
        raise InputError(f"actions sets the target {graph.target!r} itself. Set one of its causes.")
    if len(set(slots)) < len(slots):
        raise InputError(f"actions sets one variable twice: {listing(options)} hold the same values. Keep one.")
    return slots


def bind_actions(
    graph: ModelGraph, programs: Sequence[Program], options: Options, coords: Mapping[str, Any] | None, rows: Rows
) -> Actions:
    """The options as inputs of `programs`. Group codes and labels mean what they do in ``data``."""
    if not options:
        return Actions(None, [{}])
    row_axes = {name: axis for program in programs for name, axis in program.row_axes.items()}
    levels = {dim: pd.Index(list(labels)) for dim, labels in (coords or {}).items() if dim != rows.dim}
    groups = Groups(graph, programs, levels, options, None)
    slots = set_inputs(graph, options)
    values = [
        [_as_input(graph, groups, name, label, value, row_axes.get(slot)) for label, value in options[name].items()]
        for name, slot in zip(options, slots, strict=True)
    ]
    labels = [combined if len(combined) > 1 else combined[0] for combined in itertools.product(*options.values())]
    return Actions(labels, [dict(zip(slots, combined, strict=True)) for combined in itertools.product(*values)])


def _as_input(graph: ModelGraph, groups: Groups, name: str, label: Any, value: Any, axis: int | None) -> Any:
    axes = [own for place, own in enumerate(graph.data_axes(name)) if place != axis]
    try:
        values = read_whole(name, value, axes) if np.ndim(value) else np.asarray(value)
        values = as_numbers(name, groups.encode(graph.slot(name), values[None], pd.Index(["every row"])))[0]
    except InputError as error:
        shape = tuple(own.size for own in axes)
        raise InputError(
            f"actions[{name!r}] has the value {value!r}. It must be a value that the variable can take"
            f"{f', or an array of shape {shape}' if shape else ''}; every row gets the same."
        ) from error
    if not np.isfinite(values).all():
        raise InputError(f"actions[{name!r}] is not finite for the action {label!r}.")
    if is_whole(graph, graph.slot(name)) and (values % 1).any():
        raise InputError(f"actions[{name!r}] has the value {value!r}, but the variable takes whole numbers.")
    return np.broadcast_to(values, tuple(own.size or 0 for own in axes))[None, None, None]


def check_effect(graph: ModelGraph, programs: Sequence[Program], actions: list[str], changed: set[str]) -> None:
    """Refuse an action that cannot reach the target, or whose effects the target also reads from a copy."""
    read = {name for program in programs for name in program.inputs}
    for name in sorted(changed - {graph.target} - set(graph.free)):
        sources = graph.inputs_of([graph.formulas[name]]) if name in graph.formulas else set()
        sources = set() if graph.is_computed(name) else sources & read
        for copy in (*sources, *find_copies(graph, programs, name, ignore=changed)):
            what = "a plain array" if copy.startswith("<") else repr(copy)
            raise ModelError(
                f"{graph.target!r} depends on {what}, which repeats {name!r} or is computed from it, and "
                f"would stay as it is when an action changes {name!r}. Compute it in the model from {name!r}."
            )
        _warn_of_flags(graph, programs, name, changed)
    for name in actions:
        if name not in read:
            raise ModelError(
                f"actions sets {name!r}, but {graph.target!r} does not depend on it, so every action would have "
                f"the same outcome. Set a cause of {graph.target!r}: it reads {listing(sorted(read))}. If it is "
                f"meant to depend on {name!r}, use that variable in its formula, not a copy of the values."
            )


def check_new_groups(graph: ModelGraph, programs: Sequence[Program], changed: set[str], rows: Rows) -> None:
    """Refuse new groups in a table that changes with the action: their entries are drawn once for all."""
    for lookup in (lookup for program in programs for lookup in find_lookups(graph, program)):
        if (names := input_names([lookup.table]) & changed) and key_of(lookup.table) in rows.shared:
            raise ModelError(
                f"the action changes {listing(sorted(names))}, from which the effects of the groups are "
                f"computed, so new groups of {lookup.dim!r} cannot be drawn. Let the action enter row by row, "
                "as in effect[group] + slope * action."
            )


def find_copies(graph: ModelGraph, programs: Iterable[Program], name: str, ignore: Collection[str] = ()) -> list[str]:
    """The per-row data of `programs` with a column that is `name`, rescaled, logged, raised or times a column."""
    axis = graph.row_axis(name)
    if axis is None:
        return []
    data = _row_data(graph, programs, ignore)
    values = np.moveaxis(graph.training(name), axis, 0)
    original = _forms(values)
    if graph.n_rows < _BEYOND_CHANCE:
        return [other for other in data if graph.n_rows > 3 and original.size and np.array_equal(data[other], values)]
    found = [other for other in data if _alike(original, _forms(data[other])).any()]
    return found or (_products(values.ravel().astype(float), data) if data and values.size == len(values) else [])


def _row_data(graph: ModelGraph, programs: Iterable[Program], ignore: Collection[str]) -> dict[str, np.ndarray]:
    """The training values of the per-row data that `programs` read, with the rows first."""
    data = {}
    for program in programs:
        for other, other_axis in program.row_axes.items():
            if other in program.constants:
                data[other] = np.moveaxis(program.constants[other], other_axis, 0)
            elif other not in (*ignore, *graph.free) and other in graph.model.named_vars:
                data[other] = np.moveaxis(graph.training(other), other_axis, 0)
    return data


def _warn_of_flags(graph: ModelGraph, programs: Iterable[Program], name: str, ignore: Collection[str]) -> None:
    """Warn of a two-valued column that marks a range of `name`. The design of a study can also bring that about."""
    if graph.row_axis(name) is None or graph.training(name).size != graph.n_rows:
        return
    values = graph.training(name).ravel()
    for other, table in _row_data(graph, programs, ignore).items():
        if any(_marks_range(column, values) for column in table.reshape(len(table), -1).T):
            warn(
                f"in the training rows, {'a plain array' if other.startswith('<') else repr(other)} marks a range "
                f"of {name!r}, but it stays as it is when an action changes {name!r}. If it is computed from "
                f"{name!r}, compute it in the model, or that part of the effect is lost."
            )


def _marks_range(column: np.ndarray, values: np.ndarray) -> bool:
    high = column == column.max()
    if not (high | (column == column.min())).all() or special.comb(len(high), high.sum()) < 1e6:
        return False
    return any(
        not ((values >= values[flag].min()) & (values <= values[flag].max()))[~flag].any() for flag in (high, ~high)
    )


def _products(factor: np.ndarray, data: Mapping[str, np.ndarray]) -> list[str]:
    """The data with a column that is `factor` times itself or times another column, as an interaction is."""
    owners = np.array([name for name, values in data.items() for _ in range(values[0].size)])
    columns = np.hstack([values.reshape(len(values), -1) for values in data.values()]).astype(float)
    if columns.shape[1] > _MOST_COLUMNS or not np.isfinite(columns).all():
        return []
    # Where the columns fix the factor, as the dummies of treated shops do, its products are among them by design.
    unit, wanted = _unit(columns), _unit(factor[:, None])
    if np.linalg.norm(unit @ np.linalg.lstsq(unit, wanted, rcond=None)[0]) > _SAME:
        return []
    others = np.column_stack([columns, factor, factor**2])
    products = factor[:, None] * others
    # Where the factor changes nothing, or leaves a few rows only, a match says nothing.
    changed = np.abs((_unit(products) * _unit(others)).sum(axis=0)) < _SAME
    telling = changed & (np.count_nonzero(products, axis=0) >= _BEYOND_CHANCE // 4)
    return list(dict.fromkeys(owners[_alike(_unit(products[:, telling]), unit).any(axis=0)].tolist()))


def _alike(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    return np.abs(these.T @ those) > _SAME


def _unit(columns: np.ndarray) -> np.ndarray:
    """The columns centred and of length 1; a constant one becomes 0."""
    centred = np.where((columns != columns[0]).any(axis=0), columns - columns.mean(axis=0), 0)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)


def _forms(values: np.ndarray) -> np.ndarray:
    """The columns and their logarithms, centred and of length 1, where that is possible."""
    columns = values.reshape(len(values), -1).astype(float)
    with np.errstate(all="ignore"):
        forms = np.hstack([columns, np.log(columns), np.log1p(columns)])
        forms = forms[:, np.isfinite(forms).all(axis=0) & (forms != forms[0]).any(axis=0)]
    return _unit(forms)
