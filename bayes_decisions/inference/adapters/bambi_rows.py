"""The rows of a call on a Bambi model, as the DataFrame that Bambi predicts for."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_decisions.errors import InputError, ModelError, listing, suggestion
from bayes_decisions.inference.model.data_values import Table, read_rows
from bayes_decisions.inference.model.interventions import read_choices
from bayes_decisions.inference.model.new_data import read_table
from bayes_decisions.inference.model.new_rows import place_of
from bayes_decisions.inference.model.row_alignment import align_rows
from bayes_decisions.inputs.names import OBS

#: With this many distinct values, two columns are not in the same order by chance.
_TELLING = 12


@dataclass(frozen=True)
class Frame:
    """All the rows under the first action, then all under the second, and so on."""

    table: pd.DataFrame
    labels: pd.Index
    actions: list[Any] | None

    def by_row(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """`values`, with (row, action) in the place of an axis along the table."""
        shape = (*values.shape[:axis], -1, len(self.labels), *values.shape[axis + 1 :])
        return values.reshape(shape).swapaxes(axis, axis + 1)

    def place_of(self, wrong: np.ndarray) -> str:
        return place_of(self.labels, self.by_row(wrong))


def read_frame(
    training: pd.DataFrame, needed: Collection[str], data: Any, actions: Any, coords: Any, same_rows: Any, n: int | None
) -> Frame:
    """The `needed` columns, from `data` and `actions`; for the training rows, all else from `training`.

    With `n`, there must be that many rows, or one that stands for all.
    """
    if same_rows is not None and not isinstance(same_rows, bool | np.bool_):
        raise InputError(f"same_rows must be True, False or left out; got {same_rows!r}.")
    given, options = {} if data is None else read_table(data, "data"), _read_actions(training, needed, actions)
    if unknown := [key for key in given if key not in training and not isinstance(given, pd.DataFrame)]:
        raise InputError(
            f"data names {unknown[0]!r}, but the model's columns are {listing(needed)}.{suggestion(unknown[0], needed)}"
        )
    tables = {name: read_rows(name, given[name], [], 0, OBS) for name in needed if name in given}
    if data is None or same_rows:
        tables = {"the training rows": Table(np.empty(len(training)), training.index)} | tables
        tables |= {name: Table(training[name].to_numpy(), training.index) for name in needed if name not in given}
    elif isinstance(given, pd.DataFrame) and not tables:
        tables = {"": Table(np.empty(len(given)), given.index)}
    if lacking := [name for name in needed if name not in (*tables, *options)]:
        raise InputError(
            f"data lacks {listing(lacking)}, which the model's formula reads; it has {listing(given)}."
            f"{suggestion(lacking[0], given)} To change some columns of the training rows, pass same_rows=True."
        )
    keys = {name: [f"{name} under {label!r}" for label in own] for name, own in options.items()}
    for name, own in options.items():
        for key, value in zip(keys[name], own.values(), strict=True):
            is_label = isinstance(value, pd.Categorical) and len(value) == 1
            tables[key] = read_rows(key, value[0] if is_label else value, [], 0, OBS)
    labels, arrays = align_rows(tables, _row_labels(coords, training), 1)
    if n is not None and len(labels) != n:
        if len(labels) > 1:
            raise InputError(f"n is {n}, but data or coords has {len(labels)} rows. Give n rows, or one for all.")
        labels, arrays = pd.RangeIndex(n), {key: values.repeat(n) for key, values in arrays.items()}

    parts = []
    for chosen in itertools.product(*keys.values()):
        sources = {name: name for name in needed} | dict(zip(keys, chosen, strict=True))
        parts.append(pd.DataFrame({name: arrays[key] for name, key in sources.items()}, range(len(labels))))
    names = [own if len(own) > 1 else own[0] for own in itertools.product(*options.values()) if own]
    frame = Frame(pd.concat(parts, ignore_index=True).infer_objects(), labels, names or None)
    for name in needed:
        frame.table[name] = _as_in_training(frame, name, training[name])
    return frame


def _read_actions(training: pd.DataFrame, needed: Collection[str], actions: Any) -> dict[str, dict[Any, Any]]:
    if actions is None:
        return {}
    if not isinstance(actions, Mapping) or not actions:
        raise InputError(
            f"actions must map a column to the values to try, as in {{'price': [8, 10]}}; got {actions!r}."
        )
    numbers = training[list(needed)].select_dtypes("number")
    for name in actions:
        if name not in needed:
            raise InputError(
                f"actions sets {name!r}, but the model's formula reads only {listing(needed)}, so every action would "
                f"have the same outcome.{suggestion(name, needed)}"
            )
        if name in numbers and numbers[name].nunique() >= _TELLING:
            ranks = numbers.drop(columns=list(actions), errors="ignore").rank()
            own = numbers[name].rank(), numbers[name].rank(ascending=False)
            if twins := [other for other in ranks if any(map(ranks[other].equals, own))]:
                raise ModelError(
                    f"the column {twins[0]!r} seems to be computed from {name!r}, and would stay as it is when an "
                    f"action changes {name!r}. Compute it in the formula, as in np.log({name})."
                )
    return {name: read_choices(name, values) for name, values in actions.items()}


def _row_labels(coords: Any, training: pd.DataFrame) -> pd.Index | None:
    """Groups are known by their labels in `data`, so listing them in `coords` is harmless."""
    if coords is None:
        return None
    if not isinstance(coords, Mapping) or any(dim != OBS and dim not in training for dim in coords):
        raise InputError(f"for a Bambi model, coords can only label the rows, as in {{{OBS!r}: [...]}}.")
    return pd.Index(coords[OBS]) if OBS in coords else None


def _as_in_training(frame: Frame, name: str, old: pd.Series) -> pd.Series:
    new = frame.table[name]
    if new.isna().any():
        raise InputError(
            f"data[{name!r}] is missing (NaN) in {frame.place_of(new.isna().to_numpy())}. Fill it in, or drop the row."
        )
    if isinstance(old.dtype, pd.CategoricalDtype):
        return new.astype(old.dtype) if new.isin(old.cat.categories).all() else new
    if pd.api.types.is_numeric_dtype(old) and not pd.api.types.is_numeric_dtype(new):
        raise InputError(f"data[{name!r}] must hold numbers, as it did in training, but has {listing(new, 3)}.")
    return new
