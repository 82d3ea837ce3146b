"""The step before any route: the user's model and arguments, as a model whose rows are all in named data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bayes_decisions.errors import InputError
from bayes_decisions.inference.model import symbolic
from bayes_decisions.inference.model.coded_columns import with_codes
from bayes_decisions.inference.model.new_data import NewData, read_data, read_table
from bayes_decisions.inference.model.split_rows import (
    with_common_rows,
    without_filled_gaps,
    without_fitted_rows,
    without_imputation,
    without_mask,
    without_minibatches,
    without_unknown_effects,
)
from bayes_decisions.inference.model.training_columns import in_training_order, name_arrays, warn_of_unread_changes
from bayes_decisions.inference.model.turning import with_rows_first
from bayes_decisions.inference.model.variables import check_is_model, full_name


@dataclass(frozen=True)
class Prepared:
    """A model, and the arguments of a call in its names.

    `model` is the user's own, or a copy that shares ``pm.Data`` with it: set no data on either.
    """

    model: Any
    targets: list[str]
    data: NewData
    actions: Any

    @property
    def attrs(self) -> dict[str, str]:
        """For the result: the entries of ``training`` that were found in the model."""
        return {} if self.data.columns is None else {"matches": ", ".join(map(str, self.data.columns.values()))}


def prepare(
    model: Any,
    targets: Sequence[Any] | None,
    data: Any = None,
    *,
    training: Any = None,
    same_rows: Any = None,
    actions: Any = None,
    coords: Any = None,
) -> Prepared:
    """Read the arguments that say which rows are meant. With `targets` None, all observed variables are unknown."""
    check_is_model(model)
    scope, columns = model, None
    table = {} if data is None else read_table(data, "data")
    model, free = without_minibatches(model), [rv.name for rv in model.root.free_RVs]
    asks_for_gaps = any(name in free and name.endswith("_unobserved") for name in targets or ())
    model = model if asks_for_gaps else without_imputation(model)
    names = [rv.name for rv in model.root.observed_RVs] if targets is None else [full_name(scope, t) for t in targets]
    for name in names:
        model = without_mask(model, name, keep_rows=data is None and training is None and same_rows is None)
    if training is not None:
        training = read_table(training, "training")
        training, table, actions = with_codes(model, training, table, actions, names, coords)
        table, keys = in_training_order(table, training), actions if isinstance(actions, Mapping) else ()
        model, columns = name_arrays(model, training, table, keys, names, data is None or same_rows is True)
    new = read_data(
        model,
        None if data is None else table,
        same_rows,
        scope=scope,
        unknown=_with_their_data(model, names),
        columns=columns,
        training=() if training is None else training,
    )
    if training is not None and same_rows:
        warn_of_unread_changes(table, training, [key for key in new.ignored if key not in (columns or {}).values()])
    if isinstance(actions, Mapping):
        actions = {_action_name(scope, key, columns, training): values for key, values in actions.items()}
    model = without_filled_gaps(model, [*new, *(actions if isinstance(actions, Mapping) else ())])
    if len(names) == 1 and not new.keeps_values and actions is None:
        model = without_unknown_effects(model, names[0], new)
    if targets is not None and not new.keeps_values:
        model = with_common_rows(model, names)
    for name in names:
        model = with_rows_first(model, name, new, coords)
    return Prepared(without_fitted_rows(model, names), names, new, actions)


def _with_their_data(model: Any, targets: Sequence[str]) -> set[str]:
    """The targets, and the ``pm.Data`` that hold their observed values."""
    model = model.root
    values = [symbolic.strip_casts(model.rvs_to_values[rv]) for rv in model.observed_RVs if rv.name in targets]
    return {*targets, *(value.name for value in values if value in model.data_vars)}


def _action_name(model: Any, key: Any, columns: Mapping[str, Any] | None, training: Any) -> Any:
    matched = {column: name for name, column in (columns or {}).items()}
    name = matched.get(key) or full_name(model, key)
    if columns is not None and key in training and key not in matched and name not in model.root.named_vars:
        raise InputError(
            f"actions sets {key!r}, but no array in the model equals that column of training. Set the column that "
            "the model was given, such as its logarithm or its codes."
        )
    return name
