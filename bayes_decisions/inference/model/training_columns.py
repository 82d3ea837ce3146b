"""Reads ``training=``: finds its columns among the plain arrays of a model, and makes them ``pm.Data``."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from bayes_decisions.errors import InputError, ModelError, listing, warn
from bayes_decisions.inference.model import symbolic
from bayes_decisions.inference.model.copying import Dims, copy_model, parts_of, unused_name
from bayes_decisions.inference.model.data_values import first_values, numbers_in
from bayes_decisions.inference.model.variables import full_name


@dataclass(frozen=True)
class _Source:
    """An entry of ``training``, or one column of an entry that has several."""

    key: Any
    column: int | None = None


class _Table:
    """The numeric arrays of ``training``, found by their values."""

    def __init__(self, arrays: Mapping[Any, np.ndarray]) -> None:
        self.arrays = arrays
        self._indexes: dict[Any, dict[Any, list[_Source]]] = {}

    def find(self, values: np.ndarray) -> list[_Source]:
        """The entries that equal `values`; failing those, the columns of entries."""
        dtype = np.float32 if values.dtype == np.float32 else np.float64
        if dtype not in self._indexes:
            index = self._indexes[dtype] = defaultdict(list)
            for key, array in self.arrays.items():
                index[_fingerprint(array, dtype)].append(_Source(key))
                for at, column in enumerate(_columns(array) if array.ndim > 1 else ()):
                    index[_fingerprint(column, dtype)].append(_Source(key, at))
        found = self._indexes[dtype].get(_fingerprint(values, dtype), [])
        return [source for source in found if source.column is None] or found


def _fingerprint(values: np.ndarray, dtype: Any) -> tuple[Any, ...]:
    values = values.astype(dtype) + dtype(0)  # Adding 0 makes −0 into 0.
    return values.shape, np.where(np.isnan(values), dtype("nan"), values).tobytes()


def _columns(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).T


def _is_same_in_every_row(values: np.ndarray) -> bool:
    return bool((values == values[0]).all())


def name_arrays(
    model: Any, training: Any, data: Any, actions: Collection[Any], targets: Collection[str], keeps_values: bool
) -> tuple[Any, dict[str, Any]]:
    """A copy of `model` that reads the entries of `training` from ``pm.Data``, and the entry behind each.

    `data` and `actions` are as the call gave them: they settle what an array is that equals two entries.
    """
    arrays = {key: values for key in training if (values := numbers_in(training[key])) is not None}
    arrays = {key: values for key, values in arrays.items() if values.ndim and len(values) > 1}
    if not arrays:
        raise InputError("training has no numeric column with two or more rows. Pass the model's own table.")
    model, arrays = _own_rows(model, arrays, targets)
    matcher = _Matcher(model, _Table(arrays), training, data, actions, targets, keeps_values)
    return matcher.copy(), {variable.name: key for key, variable in matcher.variables.items()}


def _own_rows(model: Any, arrays: dict[Any, np.ndarray], targets: Collection[str]) -> tuple[Any, dict[Any, np.ndarray]]:
    """Where the target was given only some rows of `arrays`, as in ``time[~censored]``: those rows.

    The model then loses each Potential that was given just the other rows, which is their likelihood.
    """
    root, lengths = model.root, {len(values) for values in arrays.values()}
    values = [symbolic.value_of(root.rvs_to_values[rv]) for rv in root.observed_RVs if rv.name in targets]
    if len(values) != 1 or (seen := values[0]) is None or not seen.ndim or len(seen) in lengths:
        return model, arrays
    for mask in (mask for column in arrays.values() if column.ndim == 1 for mask in _masks(column, seen)):
        if mask.sum() != len(seen):
            continue
        own = {key: values[mask] if len(values) == len(mask) else values for key, values in arrays.items()}
        if _Table(own).find(seen):
            rest = _Table({key: values[~mask] for key, values in arrays.items() if len(values) == len(mask)})
            gone = [part.name for part in root.potentials if _is_given_only(root, part, rest, int((~mask).sum()))]
            return copy_model(root, {}, without=gone), own
    return model, arrays


def _masks(column: np.ndarray, seen: np.ndarray) -> list[np.ndarray]:
    """The ways in which a column splits the rows: by its two values, its gaps, or its values that were `seen`."""
    known, values = ~np.isnan(column), np.unique(column)
    return [column == value for value in values] if len(values) == 2 and known.all() else [known, np.isin(column, seen)]


def _is_given_only(model: Any, potential: Any, table: _Table, size: int) -> bool:
    arrays = map(symbolic.value_of, ancestors([potential], model.basic_RVs))
    arrays_by_row = [array for array in arrays if array is not None and array.shape[:1] == (size,)]
    columns = [column for array in arrays_by_row for column in _columns(array) if not _is_same_in_every_row(column)]
    return bool(columns) and all(map(table.find, columns))


class _Matcher:
    """Writes each array of a model as a formula of the entries of ``training``, where there is one."""

    def __init__(
        self,
        model: Any,
        table: _Table,
        training: Any,
        data: Any,
        actions: Collection[Any],
        targets: Collection[str],
        keeps_values: bool,
    ) -> None:
        self._model, self._table, self._training = model.root, table, training
        self._data, self._actions, self._keeps_values = data, actions, keeps_values
        self._keys = {full_name(model, key): key for key in training}
        self._named = {full_name(model, key) for key in (*data, *actions)}
        self._labels = [model.root.rvs_to_values[rv] for rv in model.root.observed_RVs if rv.name in targets]
        labels = [symbolic.value_of(symbolic.strip_casts(value)) for value in self._labels]
        varied = [values for values in labels if values is not None and len(np.unique(values)) > 1]
        self._label_sources = [source for values in varied for source in table.find(values)]
        #: The ``pm.Data`` of each entry that the model reads.
        self.variables: dict[Any, Any] = {}
        self._added: dict[Any, Dims] = {}

    def copy(self) -> Any:
        model, replacements = self._model, dict[Any, Any]()
        own = sorted(model.data_vars, key=lambda variable: variable.name not in self._keys)
        formulas = [part for part in parts_of(model) if part not in self._labels]
        plain = [root for root in ancestors(formulas) if root.owner is None and root not in own]
        for root in (*filter(self._is_open, own), *plain):
            if (formula := self._formula(root)) is not None and formula is not root:
                replacements[root] = formula
        # The target's values need a name only where the model also reads them, as in mu[y].
        for root in ancestors(self._labels):
            values = symbolic.value_of(root)
            if values is None or root in own:
                continue
            found = self._table.find(values)
            if any(source.key in self.variables for source in found) and not _is_same_in_every_row(values):
                replacements[root] = self._formula(root)
        for variable in own:
            self._check_name(variable, variable in replacements)
        gone = [variable.name for variable in own if variable in replacements]
        return copy_model(model, replacements, without=gone, data=self._added)

    def _is_open(self, variable: Any) -> bool:
        """Whether a ``pm.Data`` may be matched: the call does not mean it by its own name alone."""
        return variable.name in self._keys or variable.name not in self._named

    def _check_name(self, variable: Any, is_replaced: bool) -> None:
        """Refuse to feed a ``pm.Data`` from the column of its name, if it held something else in training."""
        key, values = self._keys.get(variable.name), symbolic.value_of(variable)
        if is_replaced or variable in self.variables.values() or variable.name not in self._named or values is None:
            return
        column = self._table.arrays.get(key)
        are_labels = column is not None and isinstance(getattr(self._training[key], "dtype", 0), pd.CategoricalDtype)
        if column is not None and column.shape == values.shape and not are_labels:
            raise ModelError(
                f"the pm.Data {variable.name!r} holds {first_values(values)}, but training[{key!r}] is "
                f"{first_values(column)}, so new values of that column would be on another scale. Add what the "
                "model was given as a column of training and of data."
            )

    def _formula(self, root: Any) -> Any:
        values = symbolic.value_of(root)
        if values is None or not values.ndim or values.dtype.kind not in "biuf":
            return None
        named = self._model.named_vars_to_dims.get(root.name) if root in self._model.data_vars else None
        dims = named or (None,) * values.ndim
        axes = [axis for axis, size in enumerate(values.shape) if size > 1]
        for axis, formula in self._candidates(root, values, axes, dims):
            if formula is root:
                return root
            return symbolic.like(pt.moveaxis(formula, 0, axis) if axis else formula, root)
        return None

    def _candidates(self, root: Any, values: np.ndarray, axes: list[int], dims: Any) -> Iterator[tuple[int, Any]]:
        """The axis of the rows and a formula that has them first: whole entries first, then column by column."""
        for axis in axes:
            rows = np.moveaxis(values, axis, 0)
            if source := self._source(rows, root):
                if root in self._model.data_vars and not axis and source.column is None:
                    self.variables.setdefault(source.key, root)
                yield axis, self._read(source, dims[axis], root)
        for axis in axes if values.ndim > 1 else ():
            rows = np.moveaxis(values, axis, 0)
            columns = _columns(rows)
            fixed = [len(columns) > 1 and _is_same_in_every_row(column) for column in columns]
            if all(fixed) or not all(same or self._table.find(c) for same, c in zip(fixed, columns, strict=True)):
                continue
            sources = [None if same else self._source(c, root) for same, c in zip(fixed, columns, strict=True)]
            if not all(same or source for same, source in zip(fixed, sources, strict=True)):
                continue
            parts: list[Any] = [source and symbolic.tensor_of(self._read(source, dims[axis])) for source in sources]
            first = next(part for part in parts if part is not None)
            parts = [self._kept(c, first) if part is None else part for part, c in zip(parts, columns, strict=True)]
            table = pt.stack([part.astype(values.dtype.name) for part in parts], axis=1)
            yield axis, table if rows.ndim == 2 else table.reshape((first.shape[0], *rows.shape[1:]))

    def _source(self, values: np.ndarray, root: Any) -> _Source | None:
        """The entry whose new values the array takes."""
        found = self._table.find(values)
        if labels := [source for source in found if source in self._label_sources]:
            return labels[0]
        if root in self._model.data_vars and (own := _Source(self._keys.get(root.name))) in found:
            return own
        changed = [source for source in found if source.key in self._data or source.key in self._actions]
        if not changed:
            return None if not found or _is_same_in_every_row(values) else found[0]
        rivals = found if self._keeps_values else changed
        for other in rivals[1:]:
            if not self._change_alike(rivals[0], other):
                raise ModelError(
                    f"the model's array {first_values(values)} equals both {_called(rivals[0])} and {_called(other)} "
                    "of training, whose new values differ. If the model uses only one, drop the other from "
                    "training; if both, make each a pm.Data with the name of its column."
                )
        is_filler = root not in self._model.data_vars and ((values == 0).all() or (values == 1).all())
        if is_filler and self._differs(changed[0], values.flat[0]):
            warn(
                f"an array in the model is {values.flat[0]} in every training row, as {_called(changed[0])} is, so it "
                "takes that column's new values. If the model does not read the column, drop it from training."
            )
        return changed[0]

    def _differs(self, source: _Source, old: Any) -> bool:
        """Whether the call changes an entry that was `old` in every row."""
        new = self._new_values(source)
        return source.key in self._actions or new is None or bool((new != old).any())

    def _change_alike(self, first: _Source, second: _Source) -> bool:
        if first.key in self._actions or second.key in self._actions:
            return first.key == second.key
        these, those = self._new_values(first), self._new_values(second)
        return these is not None and those is not None and np.array_equal(these, those, equal_nan=True)

    def _new_values(self, source: _Source) -> np.ndarray | None:
        old = self._table.arrays[source.key]
        values = numbers_in(self._data[source.key]) if source.key in self._data else old
        if values is None or source.column is None:
            return values
        return values.reshape(-1, old[0].size)[:, source.column] if values.size % old[0].size == 0 else None

    def _read(self, source: _Source, row_dim: str | None, root: Any = None) -> Any:
        """The formula of `source`, which has the rows first."""
        key, values = source.key, self._table.arrays[source.key]
        if key not in self.variables:
            name = unused_name(self._model, str(key), [variable.name for variable in self._added])
            self.variables[key] = pytensor.shared(values, name, shape=(None, *values.shape[1:]))
            self._added[self.variables[key]] = None
        variable = self.variables[key]
        if row_dim and variable in self._added:
            self._added[variable] = (row_dim, *[None] * (values.ndim - 1))
        if source.column is None:
            return variable if variable is root else symbolic.tensor_of(variable)
        return symbolic.tensor_of(variable)[(slice(None), *np.unravel_index(source.column, values.shape[1:]))]

    def _kept(self, column: np.ndarray, like: Any) -> Any:
        """A column that is the same in every row, such as an intercept's."""
        for source in self._table.find(column):
            if self._differs(source, column[0]):
                warn(
                    f"a column of a matrix in the model is {column[0]} in every training row, as {_called(source)} is. "
                    f"It stays {column[0]}, whatever the new values of {_called(source)}."
                )
        return pt.full_like(like, column[0], dtype=column.dtype.name)


def _called(source: _Source) -> str:
    return repr(source.key) if source.column is None else f"column {source.column} of {source.key!r}"


def in_training_order(data: Any, training: Any) -> Any:
    """`data`, where each table in it has its columns in the order of the same entry of `training`."""
    if isinstance(data, pd.DataFrame):
        return data
    ordered = dict(data)
    for key, value in data.items():
        old = training.get(key)
        if isinstance(value, pd.DataFrame) and isinstance(old, pd.DataFrame):
            if lacking := [column for column in old.columns if column not in value.columns]:
                raise InputError(f"data[{key!r}] lacks the columns {listing(lacking)}, which training[{key!r}] has.")
            ordered[key] = value[old.columns]
    return ordered


def warn_of_unread_changes(data: Any, training: Any, unread: Collection[Any]) -> None:
    """Warn where `data` changes a column of the training rows that the model does not read."""

    def is_changed(key: Any) -> bool:
        new, old = (pd.Series(np.ravel(np.asarray(table[key], dtype=object))) for table in (data, training))
        return len(new) != len(old) or bool(((new != old) & new.notna()).any())

    if changed := [key for key in unread if key in training and is_changed(key)]:
        warn(
            f"data changes {listing(changed)}, which no array in the model equals, so that has no effect. If the "
            "model reads a column that is computed from it, change that one too."
        )
