"""Posterior predictive outcomes for new rows, with replicates under each draw."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from bayes_decisions.errors import InputError, ModelError, listing, suggestion
from bayes_decisions.inference.adapters.bambi_model import BambiTwin, is_bambi
from bayes_decisions.inference.adapters.bart_model import without_bart
from bayes_decisions.inference.general.forward_graph import asked_for, common_rows
from bayes_decisions.inference.general.general_route import sample_targets
from bayes_decisions.inference.general.network import Network
from bayes_decisions.inference.general.row_plan import continues_series
from bayes_decisions.inference.model.graph import DependentRowsError, ModelGraph
from bayes_decisions.inference.model.interventions import read_options
from bayes_decisions.inference.model.posterior import Posterior
from bayes_decisions.inference.model.preparing import prepare
from bayes_decisions.inference.model.single_values import as_one_row
from bayes_decisions.inference.model.variables import check_not_bambi
from bayes_decisions.inference.routes import Request, Route, choose_route, read_graph, route_together
from bayes_decisions.inference.row_blocks import Output, evaluate_blocks
from bayes_decisions.inference.sampling.forward import own_axes, read_count
from bayes_decisions.inputs.checks import read_entropy
from bayes_decisions.inputs.labels import label_array
from bayes_decisions.inputs.names import ACTION, NODES, REPLICATE, ROWS, NodeKind

_METHODS = ("quadrature", "random")


def predict_outcomes(
    model: Any,
    idata: Any,
    target: str | Sequence[str],
    data: Any = None,
    *,
    training: Any = None,
    same_rows: bool | None = None,
    method: Literal["quadrature", "random"] = "quadrature",
    replicates: int | None = None,
    actions: Mapping[str, Any] | None = None,
    coords: Mapping[str, Any] | None = None,
    chunks: int | str | Mapping[str, Any] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The distribution of an outcome for new rows, under each posterior draw.

    For a loss L, a row's known values x and a draw θ::

        Σ weight · L(outcome)  ≈  E[L(y) | x, θ]        (the sum is over ``replicate``)

    so the spread of a risk over the draws is a credible interval. Where x depends on y, the model is
    inverted by Bayes' theorem. Neither `model` nor `idata` is changed, and nothing is compiled.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The fitted model.
    idata : InferenceData, DataTree, Dataset or dict
        Its posterior, a Dataset of draws, or point values of its free variables.
    target : str or list of str
        The name of an observed or unobserved variable, or of a Deterministic. Its first axis is the rows, if it
        has any. A list gives a variable for each name, and draws them jointly.
    data : DataFrame or mapping, optional
        New rows (NumPy, pandas or xarray) by the name of an observed variable or a ``pm.Data``. By default,
        the training rows. A model without covariates takes ``{}``, for one row or those in `coords`.
    training : DataFrame or mapping, optional
        What the model was built from. A plain array in the model that equals one of its columns takes that
        column's name and new values. ``attrs["matches"]`` lists these columns.
    same_rows : bool, optional
        True if `data` changes some values of the training rows, in their order: all else stays, and a row's own
        parameters keep their draws. False if the rows are new.
    method : {"quadrature", "random"}
        Weighted nodes without noise, for decisions row by row; or equally weighted joint samples, for a loss
        that joins rows. Quadrature falls back to samples where it has no rule, and says why in
        ``attrs["fallback"]``.
    replicates : int, optional
        The number of nodes or samples. By default 64, and more where there are few draws, where the bulk
        of a count can then be listed, or where Bayes' theorem needs them. Classes are always listed.
    actions : mapping, optional
        ``{name: [values]}`` or ``{name: {label: value}}`` sets a ``pm.Data``, a variable or a Deterministic
        in every row, and redraws all that depends on it, with common random numbers. Several names give
        every combination, labelled by tuples.
    coords : mapping, optional
        Labels for the rows; for a group dim, the groups that the codes in `data` refer to. Known groups are
        matched by label, and a new one is drawn from its prior once for each draw. Labels that follow those of a
        time series, at the same spacing, continue it.
    chunks : int, "auto" or mapping, optional
        Rows in each chunk, or chunk sizes by dim. The result is then lazy, and needs Dask.
    random_seed : int or numpy.random.Generator, optional
        Seeds random replicates and new groups. The result does not depend on `chunks`.
    progressbar : bool
        Whether a run of more than two seconds shows its progress.

    Returns
    -------
    xarray.Dataset
        ``outcome`` (sample dims, ``replicate``, row, the target's other dims, ``action``) and ``weight``,
        which sums to 1 over ``replicate`` and has only the dims along which it can vary. ``attrs["nodes"]``
        is ``"continuous"``, ``"discrete"`` or ``"random"``. ``attrs["route"]`` is ``"row by row"``, or
        ``"general"`` where PyMC's samplers were repeated under each draw, as for rows that depend on one another.

    Raises
    ------
    ModelError
        If the model does not define the outcome of a new row or an action; the message says what to change.
    InputError
        If an argument does not fit the model, or the result does not fit in memory.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     price = pm.Data("price", [8.0, 9.0, 12.0])
    ...     slope = pm.Normal("slope")
    ...     units = pm.Poisson("units", 50 + slope * price, observed=[26, 22, 15])
    >>> pred = predict_outcomes(model, {"slope": -3}, "units", {}, actions={"price": [8, 10]})
    >>> (pred.outcome * pred.weight).sum("replicate").values.round(6)
    array([[26., 20.]])
    """
    if not isinstance(method, str) or method not in _METHODS:
        raise InputError(f"method must be 'quadrature' or 'random'; got {method!r}.{suggestion(method, _METHODS)}")
    replicates = None if replicates is None else read_count(replicates, "replicates")
    is_list = isinstance(target, list | tuple)
    targets, twin = target if is_list else [target], None
    if is_bambi(model):
        twin = BambiTwin(
            model, idata, targets, data, same_rows=same_rows, actions=actions, coords=coords, random_seed=random_seed
        )
        model, idata, actions, coords = twin.model, twin.posterior, twin.actions, twin.coords
        data, training, same_rows = None, None, True
    model, posterior = without_bart(model, idata, keeps_rows=data is None and actions is None)
    call = prepare(model, targets, data, training=training, same_rows=same_rows, actions=actions, coords=coords)
    options, entropy = read_options(call.model, call.actions), read_entropy(random_seed)
    request = Request(call.data, coords, options, method == "random", replicates, random_seed, entropy)
    network = Network(call.model, posterior)
    _check_targets(network, call.targets, is_list)

    try:
        found = _row_by_row(network, call.targets, is_list, request, chunks, progressbar)
    except DependentRowsError:
        found = None
    if found is None:
        result, labels = sample_targets(network, call.targets, request, chunks, progressbar)
        result = _labelled(result, network.posterior, "random", labels).assign_attrs(route="general")
    else:
        result = found.assign_attrs(route="row by row")
    if not is_list:
        result = result if "outcome" in result else result.rename_vars({call.targets[0]: "outcome"})
    if result.attrs[NODES] == "random":
        result["weight"] = REPLICATE, np.full(result.sizes[REPLICATE], 1 / result.sizes[REPLICATE])
    if not request.random and result.attrs[NODES] == "random" and result.sizes[REPLICATE] > 1:
        result.attrs.setdefault("fallback", "random replicates: only one observed, independent row has nodes")
    if twin is not None and twin.response in call.targets:
        result = twin.in_own_units(result, twin.response if is_list else "outcome")
    return result.assign_attrs(call.attrs, target=", ".join(call.targets))


def _check_targets(network: Network, targets: Sequence[Any], is_list: bool) -> None:
    check_not_bambi(network.model)
    known = [name for name in network.variables if name not in (*network.data, *network.potentials)]
    for name in targets:
        if name not in known:
            raise InputError(
                f"target must name a random variable or a Deterministic of the model, but is {name!r}; those are "
                f"{listing(known, 20)}.{suggestion(name, known)}"
            )
    if not targets or len(set(targets)) < len(targets):
        raise InputError(f"target must list each variable once, but is {listing(targets)}.")
    if is_list and "weight" in targets:
        raise InputError(
            "target lists 'weight', which is the result's name for the weights of the replicates. Add a "
            "pm.Deterministic that gives the variable another name, and list that."
        )


def _row_by_row(
    network: Network, targets: list[str], is_list: bool, request: Request, chunks: Any, progressbar: bool
) -> xr.Dataset | None:
    """The result from the row-by-row engine, or None where the targets are not for it."""
    if continues_series(network, targets, request.data, request.coords):
        return None
    model, posterior = network.model, network.posterior
    if not is_list and (single := _single_route(network, targets[0], request)):
        graph, route = single
        axes = {"outcome": own_axes(graph, graph.target, 0)}
        dtypes = {"outcome": np.int64 if route.whole_numbers else np.float64}
        if route.kind != "random" and route.weight is None:
            axes["weight"], dtypes["weight"] = axes["outcome"], np.float64
    elif anchor := common_rows(network, targets, request.data):
        graph = read_graph(model, posterior, anchor, request)
        axes = {name: own_axes(graph, name, 0) for name in targets}
        route = route_together(graph, targets, asked_for(network, targets), request)
        dtypes = {name: np.float64 if network.variables[name].dtype[0] == "f" else np.int64 for name in targets}
    else:
        return None

    last = {ACTION: len(route.action_labels or [None]), REPLICATE: route.count}
    outputs = {
        name: Output((*own, *last), (*own.values(), *last.values()), dtypes[name]) for name, (own, _) in axes.items()
    }
    result = evaluate_blocks(
        route.kernel, route.rows, outputs, chunks=chunks, progressbar=progressbar, whole_draws=True, cost=route.cost
    )
    result = result.assign_coords({dim: own for _, labels in axes.values() for dim, own in labels.items()})
    if route.weight is not None:
        result["weight"] = (*posterior.dims, REPLICATE), route.weight.reshape(*posterior.shape, route.count)
    return _labelled(result, posterior, route.kind, route.action_labels).assign_attrs(route.attrs or {})


def _single_route(network: Network, target: str, request: Request) -> tuple[ModelGraph, Route] | None:
    """The engine's route to an observed target with rows, or to any that is to be inferred from its effects."""
    data, has_rows = request.data, network.variables[target].ndim > 0
    effects = network.below([target]).intersection(network.observed) if target in network.random else set()
    are_given = not request.options and not effects.isdisjoint(map(network.slot, data))
    are_fitted = bool(effects) and has_rows and not data.is_given and not request.options
    if not (are_given or are_fitted or (has_rows and target in network.observed)):
        return None
    try:
        graph = read_graph(as_one_row(network.model, target), network.posterior, target, request)
        return graph, choose_route(graph, request)
    except ModelError:
        if are_fitted and network.is_sampled(target):
            return None  # Its own draws are conditioned on the training rows already.
        raise


def _labelled(result: xr.Dataset, posterior: Posterior, kind: NodeKind, actions: list[Any] | None) -> xr.Dataset:
    count = result.sizes[REPLICATE]
    result = result.squeeze(ACTION) if actions is None else result.assign_coords({ACTION: label_array(actions)})
    rows = {str(dim): size for dim, size in result.sizes.items() if dim not in (*posterior.dims, REPLICATE, ACTION)}
    marks = {NODES: kind} if kind == "random" else {NODES: kind, ROWS: json.dumps(rows)}
    result = result.assign_coords({REPLICATE: (REPLICATE, np.arange(count), marks)})
    return result.assign_attrs({NODES: kind}).transpose(*posterior.dims, REPLICATE, ...)
