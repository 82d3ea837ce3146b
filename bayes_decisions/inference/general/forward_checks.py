"""Refuses a forward graph whose draws would not be those of the outcome that was asked for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import MvNormalRV

from bayes_decisions.errors import ModelError, listing, warn
from bayes_decisions.inference.general.batching import Replicator
from bayes_decisions.inference.general.forward_graph import ForwardGraph
from bayes_decisions.inference.general.linked_rows import FORECAST_REMEDY, GP_REMEDY
from bayes_decisions.inference.model import symbolic
from bayes_decisions.inference.model.data_values import first_values
from bayes_decisions.inference.model.new_data import NewData
from bayes_decisions.inference.sampling.streams import stream


def check_graph(graph: ForwardGraph, targets: Sequence[str], data: NewData) -> None:
    """All the checks that need no draw."""
    _check_actions(graph, targets)
    _check_evidence(graph, targets, data)
    _check_plain_arrays(graph, data)
    network = graph.plan.network
    for name in set(graph.drawn).intersection(network.observed):
        variable = network.variables[name]
        if variable.ndim == 1 and isinstance(variable.owner.op, MvNormalRV):
            warn(f"{name!r} is drawn afresh as a whole vector, without regard to its observed values. {GP_REMEDY}")


def _check_actions(graph: ForwardGraph, targets: Sequence[str]) -> None:
    network = graph.plan.network
    causes = {network.slot(name) for name in network.above(targets, stop=graph.set_by)}
    for name in graph.set_by:
        if name not in causes or name not in graph.settings:
            raise ModelError(
                f"actions sets {name!r}, but {listing(targets)} does not depend on it, so every action would have the "
                f"same outcome. Set one of its causes, which are {listing(sorted(causes))}. If it is meant to depend "
                f"on {name!r}, use that variable in its formula, not a copy of the values."
            )
        values = network.value(name)
        if values.size < 4 or (values == values.flat[0]).all():
            continue
        others = [other for other in sorted(causes) if other in network.data and other not in graph.set_by]
        arrays = {repr(other): network.value(other) for other in others}
        arrays |= {f"a plain array, {first_values(array)}": array for array in graph.arrays}
        for what, array in arrays.items():
            if np.array_equal(np.squeeze(array), np.squeeze(values)):
                raise ModelError(
                    f"{listing(targets)} depends on {what}, which repeats {name!r} and would stay as it is when an "
                    f"action changes {name!r}. Use {name!r} in its place."
                )


def _check_evidence(graph: ForwardGraph, targets: Sequence[str], data: NewData) -> None:
    """Refuse to draw from its own distribution a variable whose effects are known."""
    plan, network = graph.plan, graph.plan.network
    given = {network.slot(name) for name in data}
    known = [name for name in network.observed if name in given or not given.isdisjoint(network.sources[name])]
    if plan.rows is None and data.keeps_values and not graph.set_by:
        known = network.observed
    known = [name for name in known if name not in graph.drawn and name not in graph.set_by]
    for name in graph.drawn:
        if effects := sorted(network.below([name], stop=[*known, *graph.set_by]).intersection(known)):
            raise ModelError(
                f"{listing(effects)} is known, and says something about {name!r}, but {listing(targets)} can only be "
                f"drawn forwards. Predict {name!r} on its own, for rows that are independent; or, to draw both anew, "
                f"list {listing(effects)} among the targets and leave it out of data."
            )


def _check_plain_arrays(graph: ForwardGraph, data: NewData) -> None:
    rows = graph.plan.rows
    if rows is not None:
        lengths = {rows.fitted}
    elif data.columns is not None and (data or graph.set_by):
        lengths = {len(graph.plan.network.value(name)) for name in data.columns if name in {*data, *graph.set_by}}
    else:
        return
    for array in graph.arrays:
        axes = [axis for axis, size in enumerate(array.shape) if size in lengths - {1}]
        if any((array != array.take([0], axis)).any() for axis in axes):
            raise ModelError(
                f"the model uses a plain array of shape {array.shape}, {first_values(array)}, with a value for each "
                "training row, and its new values are unknown. Wrap it in pm.Data, or make it a column of data and "
                "of the table that the model was built from, and pass that as training=."
            )


def check_past_is_kept(graph: ForwardGraph, targets: Sequence[str], setting: Sequence[np.ndarray]) -> None:
    """Refuse a model in which further labels change what the fitted ones were drawn from, as ``z - z.mean()`` does."""
    plan, network = graph.plan, graph.plan.network
    if not any(growth.past for growth in plan.growths):
        return
    if plan.rows is None or not plan.rows.past:
        plan = replace(plan, rows=None, values={k: v for k, v in plan.values.items() if _grows_otherwise(graph, k)})
    else:
        plan = replace(plan, values={k: v for k, v in plan.values.items() if plan.growth(k)})
    actions = {name: value for name, value in zip(graph.set_by, setting, strict=True) if plan.growth(name)}
    longer, named = ForwardGraph(plan, (), list(actions)), set(network.variables.values())
    unfitted = set(network.free) - network.informed
    for name in dict.fromkeys([*targets, *graph.drawn]):
        variable = network.variables[name]
        if not unfitted.isdisjoint(network.above([name])):
            continue
        formulas = _parameters(variable, named) if name in network.random else [symbolic.tensor_of(variable)]
        longer.provide(formulas)
        function = Replicator([*longer.kept.values(), *longer.settings.values()], formulas, longer.aliases, 1)
        values = function(stream(0), *map(network.value, longer.kept), *map(actions.__getitem__, longer.settings))
        for new, old in zip(values, network.evaluate(formulas), strict=True):
            start = new[0, ...][tuple(map(slice, old.shape))]
            if not np.allclose(start, old, rtol=1e-6, atol=1e-6 * np.abs(old[np.isfinite(old)]).max(initial=0)):
                raise ModelError(
                    f"the new labels of {plan.growths[0].dim!r} would change {name!r} for the training rows too, as a "
                    f"sum, a mean or a last value over all rows does. Predict what has a value for each row, or "
                    f"{FORECAST_REMEDY}."
                )


def _grows_otherwise(graph: ForwardGraph, name: str) -> bool:
    return (found := graph.plan.growth(name)) is not None and found[1] is not graph.plan.rows


def _parameters(variable: Any, named: set[Any]) -> list[Any]:
    """The formulas from which a variable is drawn, and those of the unnamed distributions inside it."""
    found = []
    for part in variable.owner.inputs:
        if isinstance(part.type, pt.TensorType) and part.dtype.startswith("float"):
            inner = [other.owner.op for other in ancestors([part], named) if other.owner and other not in named]
            found += _parameters(part, named) if any(hasattr(op, "ndim_supp") for op in inner) else [part]
    return found
