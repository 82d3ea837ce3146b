"""Reads ``actions=``, and refuses a model in which an action would have less than its true effect."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayes_decisions.errors import InputError, ModelError, listing, plain, warn
from bayes_decisions.inference.engine import Program, input_names, key_of
from bayes_decisions.inference.model.data_values import as_numbers, numbers_in, read_rows, read_whole
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.groups import Groups
from bayes_decisions.inference.model.lookups import find_lookups
from bayes_decisions.inference.model.new_data import NewData, not_in_model
from bayes_decisions.inference.model.new_rows import Rows
from bayes_decisions.inference.model.posterior import is_unlabelled
from bayes_decisions.inference.model.variables import full_name
from bayes_decisions.inference.sampling.forward import descendants, is_whole
from bayes_decisions.inputs.labels import read_labels, reordering, same_labels

#: With fewer rows than this, only an exact copy is not put down to chance.
_BEYOND_CHANCE = 12
#: The correlation from which two columns are one, and the most columns among which products are looked for.
_SAME, _MOST_COLUMNS = 1 - 1e-9, 2000

#: For each variable that is set: its value under each label.
Options = dict[str, dict[Any, Any]]


@dataclass(frozen=True)
class Setting(Mapping[str, np.ndarray | str]):
    """The inputs that one action sets: ``inputs | setting`` are the inputs under that action.

    A value that differs by row is itself among the inputs, so that it is cut into blocks with them. Here it is
    given by its name there.
    """

    values_by_input: Mapping[str, np.ndarray | str]

    def __getitem__(self, name: str) -> np.ndarray | str:
        return self.values_by_input[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.values_by_input)

    def __len__(self) -> int:
        return len(self.values_by_input)

    def __ror__(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return inputs | {name: inputs[value] if isinstance(value, str) else value for name, value in self.items()}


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
            raise InputError(f"actions names {name!r}, {not_in_model(name, known)}")
        options[name] = read_choices(name, values)
    return options


def read_choices(name: str, values: Any) -> dict[Any, Any]:
    """The values that ``actions=`` gives one variable, by their labels."""
    are_groups = isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)
    if not isinstance(values, Mapping) and isinstance(values, Iterable) and not isinstance(values, str):
        values = values if isinstance(values, set | frozenset) else list(np.asarray(values, dtype=object))
        if any(np.ndim(value) for value in values):
            raise InputError(f"actions[{name!r}] holds arrays. Label them: {{{name!r}: {{label: array}}}}.")
    labels = read_labels(values, f"actions[{name!r}]")
    if are_groups:
        return {label: pd.Categorical([label]) for label in labels}
    return dict(zip(labels, values.values() if isinstance(values, Mapping) else labels, strict=True))


def set_inputs(graph: ModelGraph, options: Options) -> list[str]:
    """The inputs that the actions set."""
    slots = [graph.slot(name) for name in options]
    if graph.target in slots:
        raise InputError(f"actions sets the target {graph.target!r} itself. Set one of its causes.")
    if len(set(slots)) < len(slots):
        raise InputError(f"actions sets one variable twice: {listing(options)} hold the same values. Keep one.")
    return slots


def rows_of_actions(graph: ModelGraph, programs: Sequence[Program], options: Options) -> int:
    """The number of rows where only the actions say what it is."""
    for name, values in options.items():
        axis = _row_axis(programs, graph.slot(name))
        for value in values.values():
            if axis is not None and np.ndim(value) == graph.training(name).ndim:
                return int(np.shape(value)[axis])
    return 1


def bind_actions(
    graph: ModelGraph,
    programs: Sequence[Program],
    options: Options,
    coords: Mapping[str, Any] | None,
    rows: Rows,
    data: NewData,
) -> Actions:
    """The options as inputs of `programs`; those that differ by row are added to `rows`.

    Group codes and labels mean what they do in ``data``.
    """
    if not options:
        return Actions(None, [Setting({})])
    levels = {dim: pd.Index(list(labels)) for dim, labels in (coords or {}).items() if dim != rows.dim}
    slots, choices = set_inputs(graph, options), list[list[np.ndarray | str]]()
    for name, slot in zip(options, slots, strict=True):
        choices.append([])
        groups = Groups(graph, programs, levels, {slot: next(iter(options[name].values()))}, None, data.columns)
        given = [_read_value(graph, name, value, _row_axis(programs, slot), rows) for value in options[name].values()]
        for label, values in zip(options[name], given, strict=True):
            values = _encoded(graph, groups, name, label, values, rows)[None, None]
            if values.shape[2] > 1:
                rows.per_row[key := f"<{slot} under action {len(choices[-1])}>"] = values
            choices[-1].append(key if values.shape[2] > 1 else values)
        if name not in (data.columns or ()):
            groups.warn_of_labels(slot, np.concatenate([values.ravel().astype(object) for values in given]), "actions")
    labels = [combined if len(combined) > 1 else combined[0] for combined in itertools.product(*options.values())]
    return Actions(labels, [Setting(dict(zip(slots, one, strict=True))) for one in itertools.product(*choices)])


def _row_axis(programs: Sequence[Program], name: str) -> int | None:
    return next((program.row_axes[name] for program in programs if name in program.row_axes), None)


def _read_value(graph: ModelGraph, name: str, value: Any, axis: int | None, rows: Rows) -> np.ndarray:
    """One action's value of `name`, with the rows first: each of them, or one for all."""
    axes = [own for place, own in enumerate(graph.data_axes(name)) if place != axis]
    shape = tuple(own.size or 0 for own in axes)
    value = value[0] if isinstance(value, pd.Categorical) and len(value) == 1 else value
    try:
        if axis is None or np.ndim(value) <= len(axes):
            return np.broadcast_to(read_whole(name, value, axes) if np.ndim(value) else value, shape)[None]
        table = read_rows(name, value, axes, axis, rows.dim)
    except InputError as error:
        raise _not_a_value(name, value, shape) from error
    if len(table.values) != rows.size:
        raise InputError(
            f"actions[{name!r}] has a value for {len(table.values)} rows, but the prediction has {rows.size}. Give "
            "one for each row, or a single value, of which every row gets the same."
        )
    if table.labels is None:
        return table.values
    if (is_unlabelled(table.labels) or is_unlabelled(rows.labels)) and not same_labels(table.labels, rows.labels):
        return table.values
    order = reordering(table.labels, rows.labels, f"actions[{name!r}]", rows.dim, "data")
    return table.values if order is None else table.values[order]


def _encoded(graph: ModelGraph, groups: Groups, name: str, label: Any, values: np.ndarray, rows: Rows) -> np.ndarray:
    shown = plain(values.flat[0]) if values.size == 1 else label
    try:
        values = as_numbers(name, groups.encode(graph.slot(name), values, rows.labels))
    except InputError as error:
        raise _not_a_value(name, shown, values.shape[1:]) from error
    if not np.isfinite(values).all():
        raise InputError(f"actions[{name!r}] is not finite for the action {label!r}.")
    if is_whole(graph, graph.slot(name)) and (values % 1).any():
        raise InputError(f"actions[{name!r}] has the value {shown!r}, but the variable takes whole numbers.")
    return values


def _not_a_value(name: str, value: Any, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"actions[{name!r}] has the value {value!r}. It must be a value that the variable can take"
        f"{f', or an array of shape {shape}' if shape else ''}, or one such for each row. A group is given by its "
        "code from 0, or by a label that is text or in a pd.Categorical."
    )


def warn_of_stale_values(graph: ModelGraph, programs: Sequence[Program], data: NewData) -> None:
    """With ``same_rows=True``, warn of what follows from a value that `data` changes, and yet stays as it is."""
    if not data.same_rows:
        return
    given = {graph.slot(name): numbers_in(value) for name, value in data.items()}
    read = {name for program in programs for name in program.inputs}
    for name, values in given.items():
        if values is not None and np.array_equal(values, graph.training(name), equal_nan=True):
            continue
        stale = [*find_copies(graph, programs, name, ignore=given), *descendants(graph, [name]) & read - set(given)]
        if stale := [
            "a plain array" if other.startswith("<") else repr(other) for other in stale if other != graph.target
        ]:
            warn(
                f"data changes {name!r}, but with same_rows=True {stale[0]}, which follows from it, stays as it is. "
                f"If that should change too, compute it from {name!r} in the model and set {name!r} with actions=."
            )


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
                f"would stay as it is when an action changes {name!r}. Compute it in the model from {name!r}. If "
                "they agree only by chance, leave out actions= and give data a row for each value."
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
