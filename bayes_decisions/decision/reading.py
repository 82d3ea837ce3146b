"""From the arguments of `decide` to a `Problem`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.decision.blocks import Cases
from bayes_decisions.decision.function_losses import FunctionLosses
from bayes_decisions.decision.losses import Losses, ReadyLosses
from bayes_decisions.decision.matrix_losses import MatrixLosses
from bayes_decisions.decision.probing import fit_blocks, joined_nodes
from bayes_decisions.decision.problem import Problem
from bayes_decisions.decision.reject import Reject
from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inputs.checks import check_finite, check_numeric, first_bad
from bayes_decisions.inputs.classes import check_same_states, read_class_source, read_classes
from bayes_decisions.inputs.draws import Source, is_labelled, read_source, read_table
from bayes_decisions.inputs.labels import as_dims, read_labels
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import ACTION, REPLICATE, STATE
from bayes_decisions.inputs.weights import given_or_own, read_log_weights
from bayes_decisions.losses.functions import Linex, Minkowski, Pinball
from bayes_decisions.losses.matrix import LossMatrix


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments that say how to read the draws and the loss. `decide` documents them."""

    actions: Any = None
    allowed: Any = None
    reject: Reject | None = None
    loss_args: Any = None
    sweep_dims: Any = ()
    outcome_dims: Any = ()
    var_name: Any = None
    group: str | None = None
    states: Any = None
    state_dim: Hashable = None
    action_dim: Hashable = ACTION
    sample_dims: Any = None
    draws_of: str | None = None
    log_weights: Any = None

    def __post_init__(self) -> None:
        for name in ("sweep_dims", "outcome_dims"):
            given = getattr(self, name)
            object.__setattr__(self, name, () if given is None else as_dims(given, name))
        if self.draws_of not in (None, "risk", "loss"):
            raise InputError(f"draws_of must be 'risk' or 'loss'; got {self.draws_of!r}.")
        if not isinstance(self.reject, Reject | None):
            raise InputError(f"reject must be a Reject, such as Reject(cost=0.4); got {self.reject!r}.")

    @property
    def where(self) -> dict[str, Any]:
        """The arguments of `read_source`."""
        return {"var_name": self.var_name, "group": self.group, "sample_dims": self.sample_dims}

    def refuse(self, names: tuple[str, ...], form: str) -> None:
        """Refuse arguments that would be ignored."""
        for name in names:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, tuple | dict) and not value):
                raise InputError(f"{name}= does not apply to {form}. Leave it out.")


def one_of(loss: Any, utility: Any) -> tuple[Any, str]:
    """Whichever of the two was given, and its name."""
    if (loss is None) == (utility is None):
        raise InputError(
            "Give exactly one of loss= and utility=. Ready draws of each action's loss go in loss=, with no draws."
        )
    return (loss, "loss") if utility is None else (utility, "utility")


def read_problem(draws: Any, loss: Any, utility: Any, options: Options) -> Problem:
    """Check and match everything but the values of large arrays, which are checked as they are read."""
    given, name = one_of(loss, utility)
    if draws is None:
        return _ready_problem(given, name, options)
    if callable(given):
        function = given
        if type(given) in (Linex, Minkowski, Pinball):
            # As loss_args, parameters that vary by case are sliced with the blocks.
            options.refuse(("loss_args",), f"{type(given).__name__}, which holds its own parameters")
            function, options = given._formula, replace(options, loss_args=given._parameters)
        problem = function_problem(read_source(draws, **options.where), function, name, options)
        assert isinstance(problem.losses, FunctionLosses)
        problem = replace(problem, cases=fit_blocks(problem.losses, problem.cases), given=given)
        return add_case_arrays(problem, options)
    return _matrix_problem(read_class_source(draws, **options.where), given, name, options)


def _ready_problem(given: Any, name: str, options: Options) -> Problem:
    if isinstance(given, pd.DataFrame) and given.index.name != STATE:
        source = read_table(given, name, options.sample_dims, options.action_dim)
    elif is_labelled(given) and set(getattr(given, "dims", ())) != {STATE, ACTION}:
        source = read_source(given, **options.where, name=name)
    else:
        raise InputError(
            f"No draws were given. A matrix or a function needs draws=; without them, {name} must hold draws "
            "of each action: a DataArray with an action dim, or a DataFrame of draws by actions."
        )
    options.refuse(("states", "state_dim", "loss_args", "outcome_dims"), "ready draws of each action's loss")
    if options.action_dim not in source.array.dims:
        raise InputError(
            f"{name} has no dim {options.action_dim!r}; its dims are {listing(source.array.dims)}. Name the "
            "dim over actions with action_dim=."
        )
    check_numeric(source.array, name)
    source, actions = _with_actions(replace(source, values=source.array), options.actions, options.action_dim)
    layout, arrays = _lay_out(source, actions, (), options)
    cases = Cases(layout, arrays | {"draws": source.array.variable})
    problem = _problem(source, cases, ReadyLosses(name=name, nodes=source.nodes), actions, None, options, "risk")
    rows = given.index if isinstance(given, pd.DataFrame) and given.index.nlevels == 1 else None
    return add_case_arrays(replace(problem, rows=rows), options)


def _matrix_problem(source: Source, given: Any, name: str, options: Options) -> Problem:
    options.refuse(("loss_args", "outcome_dims"), "a matrix")
    matrix = read_matrix(given, options)
    source = replace(source, values=source.array)
    actions = matrix.actions if options.actions is None else read_labels(options.actions, "actions")
    if options.action_dim in source.array.dims:
        own = source.array.indexes.get(options.action_dim)
        if options.actions is None and own is not None:
            _positions(own.tolist(), actions, name)
        source, actions = _with_actions(source, actions, options.action_dim)
    columns = _positions(actions, matrix.actions, name)
    classes = read_classes(
        source,
        matrix.states,
        states=options.states,
        state_dim=options.state_dim,
        drawn=options.draws_of == "loss",
    )
    check_same_states(classes.states, matrix.states, name)
    if classes.form == "probabilities" and options.draws_of == "loss":
        raise InputError(
            "draws_of='loss' needs one outcome in each draw, and these are class probabilities. For the loss "
            "that may occur, call simulate_loss on the decision."
        )
    layout, arrays = _lay_out(replace(source, values=classes.values), actions, (STATE,), options)
    layout.set_labels(STATE, classes.states)
    rows = [matrix.states.index(state) for state in classes.states]
    table = matrix._table.isel({STATE: rows, ACTION: columns}).drop_vars([STATE, ACTION])
    arrays["matrix"] = layout.align(table, name, own=(STATE, ACTION), sampled=True)
    cells = {}
    for (row, column), cell in matrix._cells.items():
        if column in columns:
            key = f"for state {matrix.states[row]!r} and action {matrix.actions[column]!r}"
            cells[columns.index(column), rows.index(row)] = key
            arrays[key] = layout.align(cell, f"The {name} {key}", sampled=True, loose=matrix._loose)
    dtype = classes.values.dtype
    losses = MatrixLosses(
        name=name,
        nodes=source.nodes,
        form=classes.form,
        codes=classes.codes,
        cells=cells,
        precision=float(np.finfo(dtype).eps) if dtype.kind == "f" and dtype.itemsize < 8 else 0.0,
        shares=classes.form != "probabilities" or (options.reject is not None and options.reject.threshold is not None),
    )
    cases = Cases(layout, arrays | {"draws": classes.values.variable})
    drawn = classes.form == "labels" and bool(source.sample_dims)
    problem = _problem(source, cases, losses, actions, matrix, options, None if drawn else "risk")
    return add_case_arrays(problem, options)


def read_matrix(given: Any, options: Options) -> LossMatrix:
    """Whatever builds a matrix. An axis without labels takes them from ``states=`` or ``actions=``."""
    if isinstance(given, LossMatrix):
        return given
    if isinstance(given, Mapping | pd.DataFrame):
        return LossMatrix(given)
    labelled: Any = ()
    if isinstance(given, xr.DataArray):
        names = {options.state_dim: STATE, options.action_dim: ACTION}
        given = given.rename({old: new for old, new in names.items() if old in given.dims and old != new})
        labelled = given.indexes
    states = list(dict.fromkeys(options.states.values())) if isinstance(options.states, Mapping) else options.states
    return LossMatrix(
        given,
        states=None if STATE in labelled else states,
        actions=None if ACTION in labelled else options.actions,
    )


def function_problem(source: Source, function: Any, name: str, options: Options) -> Problem:
    """A problem with a loss function, which has not been called yet."""
    options.refuse(("states", "state_dim"), f"a {name} function, which gets the draws as they are")
    if options.actions is None and options.action_dim not in source.values.dims:
        raise InputError(f"A {name} function needs actions=[...], the actions to choose from.")
    source, actions = _with_actions(source, options.actions, options.action_dim)
    values = source.values
    for dim in options.outcome_dims:
        possible = [own for own in values.dims if own not in (*source.sample_dims, REPLICATE, ACTION)]
        if dim not in possible:
            raise InputError(
                f"outcome_dims names {dim!r}, which is not among the dims {listing(possible)} of the draws."
                f"{suggestion(dim, possible)}"
            )
        if source.nodes in ("continuous", "discrete") and values.sizes[dim] > 1:
            raise joined_nodes(dim)
    layout, arrays = _lay_out(source, actions, options.outcome_dims, options)
    if "weight" in arrays and (joined := set(arrays["weight"].dims) & set(options.outcome_dims)):
        if any(layout.sizes[dim] > 1 for dim in joined):
            raise InputError(f"weight varies along the outcome dims {listing(joined)}, so it gives no joint outcome.")
        arrays["weight"] = arrays["weight"].squeeze(list(joined))
    dataset = isinstance(values, xr.Dataset)
    outcomes = dict(values.items()) if isinstance(values, xr.Dataset) else {values.name: values}
    variables = {key: f"draws[{key!r}]" if dataset else "draws" for key in outcomes}
    arrays |= {variables[key]: array.variable for key, array in outcomes.items()}
    constants, varying = _read_loss_args(options, layout)
    losses = FunctionLosses(
        name=name,
        nodes=source.nodes,
        function=function,
        actions=actions,
        variables=variables,
        dataset=dataset,
        constants=constants,
        arrays={key: f"loss_args[{key!r}]" for key in varying},
        outcome_dims=options.outcome_dims,
    )
    arrays |= {losses.arrays[key]: array for key, array in varying.items()}
    return _problem(source, Cases(layout, arrays), losses, actions, function, options, None)


def _read_loss_args(options: Options, layout: Layout) -> tuple[dict[str, Any], dict[str, xr.Variable]]:
    """The arguments that are passed as they are, and the arrays that are matched to the cases."""
    if not isinstance(options.loss_args, Mapping | None):
        raise InputError(f"loss_args must map names to values; got {type(options.loss_args).__name__}.")
    constants, arrays = {}, {}
    for key, value in (options.loss_args or {}).items():
        name = f"loss_args[{key!r}]"
        if isinstance(value, xr.DataArray | pd.Series):
            arrays[key] = layout.align(_action_named(value, options.action_dim), name, own=None, sampled=True)
        elif isinstance(value, np.ndarray) and value.ndim:
            arrays[key] = layout.align(value, name, own=options.outcome_dims)
        elif isinstance(value, xr.Dataset | pd.DataFrame):
            raise InputError(f"{name} is a {type(value).__name__}. Pass each column or variable under its own name.")
        else:
            _refuse_nan(value, name)
            constants[key] = value
    return constants, arrays


def _refuse_nan(value: Any, name: str) -> None:
    """Refuse a NaN in a number, or anywhere in nested lists and mappings."""
    if isinstance(value, Mapping | list | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            _refuse_nan(part, f"{name}[{key!r}]")
    elif isinstance(value, float | np.floating | np.ndarray | pd.Series | xr.DataArray) and np.any(pd.isna(value)):
        raise InputError(f"{name} is NaN, or holds one; none is skipped.")


def _action_named(value: Any, dim: Hashable) -> Any:
    """An xarray object with its action dim under the usual name."""
    if not isinstance(value, xr.DataArray | xr.Dataset) or dim == ACTION or dim not in value.dims:
        return value
    if ACTION in value.dims:
        raise InputError(f"action_dim is {dim!r}, but there is also a dim {ACTION!r}. Rename that one.")
    return value.drop_vars(ACTION, errors="ignore").rename({dim: ACTION})


def _with_actions(source: Source, wanted: Any, dim: Hashable) -> tuple[Source, list[Any]]:
    """The actions, and the draws with any action dim cut to them and put in their order."""
    actions = None if wanted is None else read_labels(wanted, "actions")
    if dim not in source.values.dims:
        if dim != ACTION:
            raise InputError(f"action_dim is {dim!r}, but {source.name} has the dims {listing(source.values.dims)}.")
        assert actions is not None
        return source, actions
    values, weight = _action_named(source.values, dim), _action_named(source.weight, dim)
    own = read_labels(values.get_index(ACTION), f"{source.name}, along {dim!r},")
    if actions is None or ACTION not in values.indexes:
        if actions is not None and len(actions) != len(own):
            raise InputError(f"There are {len(actions)} actions, but {source.name} has {len(own)} along {dim!r}.")
        return replace(source, values=values, weight=weight), actions or own
    if (order := _positions(actions, own, source.name)) != list(range(len(own))):
        values = values.isel({ACTION: order})
        weight = None if weight is None else weight.isel({ACTION: order}, missing_dims="ignore")
    return replace(source, values=values, weight=weight), actions


def _positions(wanted: list[Any], actions: list[Any], name: str) -> list[int]:
    known = {action: i for i, action in enumerate(actions)}
    for action in wanted:
        if action not in known:
            raise InputError(
                f"{name} has no action {action!r}; its actions are {listing(actions)}.{suggestion(action, actions)}"
            )
    return [known[action] for action in wanted]


def _lay_out(
    source: Source, actions: list[Any], own: tuple[Hashable, ...], options: Options
) -> tuple[Layout, dict[str, xr.Variable]]:
    """The layout of the draws, and their replicates' weights."""
    layout = Layout(source.values, source.sample_dims, (ACTION, REPLICATE, *own), options.sweep_dims, source.name)
    layout.set_labels(ACTION, actions)
    layout.some_actions = options.actions is not None
    if source.weight is None:
        return layout, {}
    check_numeric(source.weight, "weight")
    return layout, {"weight": layout.align(source.weight, "weight", own=(ACTION, REPLICATE, *own), sampled=True)}


def _problem(
    source: Source,
    cases: Cases,
    losses: Losses,
    actions: list[Any],
    given: Any,
    options: Options,
    default: str | None,
) -> Problem:
    if source.nodes and options.draws_of == "loss":
        raise InputError(
            "draws_of='loss' needs one outcome in each draw, and these have replicates. For the loss that may "
            "occur, call simulate_loss on the decision."
        )
    draws_of = options.draws_of or default or ("risk" if source.of_parameters else "loss")
    origin = {key: text for key, text in {"var_name": source.var_name, "group": source.group}.items() if text}
    return Problem(cases, losses, actions, draws_of, given, source.divergences, origin)


def add_case_arrays(problem: Problem, options: Options) -> Problem:
    """Add the weights of the draws, the allowed actions and the reject rules' arrays. No dim comes later."""
    layout, reject, arrays = problem.cases.layout, options.reject, {}
    if (log_weights := given_or_own(options.log_weights, layout)) is not None:
        arrays["log_weights"] = read_log_weights(log_weights, layout)
    if options.allowed is not None:
        allowed = layout.align(_action_named(options.allowed, options.action_dim), "allowed", own=(ACTION,))
        arrays["allowed"] = _boolean(allowed, "allowed", layout)
    if reject is not None and reject.flagged is not None:
        arrays["flagged"] = _boolean(layout.align(reject.flagged, "Reject's flagged"), "Reject's flagged", layout)
    if reject is not None and reject.cost is not None:
        arrays["cost"] = cost = layout.align(reject.cost, "Reject's cost")
        check_numeric(cost, "Reject's cost")
        if cost.chunks is None:
            check_finite(layout.label(cost), "Reject's cost")
    layout.check_sweeps()
    return problem.adding(**arrays)


def _boolean(variable: xr.Variable, name: str, layout: Layout) -> xr.Variable:
    """Booleans, or zeros and ones."""
    if variable.dtype == bool:
        return variable
    check_numeric(variable, name)
    if (bad := ~np.isin(variable.to_numpy(), (0, 1))).any():
        value, place = first_bad(layout.label(variable), bad)
        raise InputError(f"{name} must be true or false, but is {value!r}{place}.")
    return variable.astype(bool)
