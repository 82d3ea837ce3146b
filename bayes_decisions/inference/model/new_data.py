"""Reads ``data=`` and ``same_rows=``: the one place where a table becomes values of the model's variables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inference.model.variables import full_name
from bayes_decisions.inputs.polars_tables import from_polars


@dataclass(frozen=True, eq=False)
class NewData(Mapping[str, Any]):
    """New values by the model's names for them, and what the call says of their rows."""

    entries: Mapping[str, Any]
    #: Whether the rows are the training rows; None if the call does not say.
    same_rows: bool | None = None
    #: False where no ``data`` was passed, so that the rows have their training values.
    is_given: bool = True
    #: For a whole table: its index, and the columns that name nothing in the model.
    index: pd.Index | None = None
    ignored: Sequence[Any] = ()
    #: With ``training=``: the column behind each ``pm.Data`` that was matched, and the table's index.
    columns: Mapping[str, Any] | None = None
    training_index: pd.Index | None = field(default=None, repr=False)

    def __getitem__(self, name: str) -> Any:
        return self.entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def keeps_values(self) -> bool:
        """Whether all that is not among the entries keeps its training value."""
        return not self.is_given or self.same_rows is True

    @property
    def keeps_parameters(self) -> bool:
        """Whether each row's own parameters keep their draws, by position."""
        return self.keeps_values and self.same_rows is not False


def read_table(table: Any, name: str) -> Any:
    """A mapping or a DataFrame, with pandas in the place of Polars."""
    table = from_polars(table)
    if isinstance(table, pd.DataFrame):
        if not table.columns.is_unique:
            repeated = table.columns[table.columns.duplicated()]
            raise InputError(f"{name} has the columns {listing(repeated)} twice. Keep one of each.")
        return table
    if not isinstance(table, Mapping):
        raise InputError(
            f"{name} must map names to arrays, as in {{'x': x}}, or be a DataFrame, but is a {type(table).__name__}."
        )
    return {key: from_polars(value) for key, value in table.items()}


def read_data(
    model: Any,
    data: Any,
    same_rows: Any = None,
    *,
    scope: Any = None,
    unknown: Collection[str] = (),
    columns: Mapping[str, Any] | None = None,
    training: Any = (),
) -> NewData:
    """`data` by the names of `model`. `columns` gives the column of `training` behind each matched ``pm.Data``.

    A whole table may have further columns, and those of the `unknown` variables. So may a mapping, if
    `training` has them. `scope` is the nested model whose prefix the names may leave out.
    """
    if isinstance(data, NewData):
        return data
    if same_rows is not None and not isinstance(same_rows, bool | np.bool_):
        raise InputError(f"same_rows must be True, False or left out; got {same_rows!r}.")
    table: Any = {} if data is None else read_table(data, "data")
    is_table = isinstance(table, pd.DataFrame)
    known = [variable.name for variable in (*model.root.observed_RVs, *model.root.data_vars)]
    matched = {column: name for name, column in (columns or {}).items()}
    entries, ignored = dict[str, Any](), []
    for key in table:
        name = matched.get(key) or full_name(scope or model, key)
        may_be_spare = is_table or key in training
        has_other_column = (columns or {}).get(name, key) != key
        if name in known and not (may_be_spare and (name in unknown or has_other_column)):
            if name in entries:
                raise InputError(f"data gives {name!r} twice, once as {key!r}. Keep one.")
            entries[name] = table[key]
        elif may_be_spare:
            ignored.append(key)
        else:
            raise InputError(f"data names {name!r}, {not_in_model(name, known, training)}")
    index = table.index if is_table else None
    own_index = training.index if isinstance(training, pd.DataFrame) else None
    same_rows = None if same_rows is None else bool(same_rows)
    return NewData(entries, same_rows, data is not None, index, ignored, columns, own_index)


def not_in_model(name: Any, known: Sequence[str], training: Any = ()) -> str:
    """The end of a message about a name that is none of the `known` ones."""
    names = list(dict.fromkeys([*known, *training]))
    remedy = " If it is a plain array in the model, pass the table that the model was built from as training=."
    hint = suggestion(name, names) or ("" if len(training) else remedy)
    return f"but the names that can be given are {listing(names)}.{hint}"
