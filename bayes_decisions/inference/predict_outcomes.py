"""Posterior predictive outcomes for new rows, with replicates under each draw."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from bayes_decisions.errors import InputError, suggestion
from bayes_decisions.inference.model.interventions import read_options
from bayes_decisions.inference.model.posterior import read_posterior
from bayes_decisions.inference.model.preparing import prepare
from bayes_decisions.inference.routes import Request, Route, choose_route, read_graph
from bayes_decisions.inference.row_blocks import Output, evaluate_blocks
from bayes_decisions.inference.sampling.forward import own_axes, read_count
from bayes_decisions.inputs.checks import read_entropy
from bayes_decisions.inputs.labels import label_array
from bayes_decisions.inputs.names import ACTION, NODES, REPLICATE

_METHODS = ("quadrature", "random")


def predict_outcomes(
    model: Any,
    idata: Any,
    target: str,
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
    model : pymc.Model
        The fitted model.
    idata : InferenceData, DataTree, Dataset or dict
        Its posterior, a Dataset of draws, or point values of its free variables.
    target : str
        The name of the observed outcome. Its first axis is the rows.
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
        matched by label, and a new one is drawn from its prior once for each draw.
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
        is ``"continuous"``, ``"discrete"`` or ``"random"``.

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
    call = prepare(model, [target], data, training=training, same_rows=same_rows, actions=actions)
    options, entropy = read_options(call.model, call.actions), read_entropy(random_seed)
    request = Request(call.data, coords, options, method == "random", replicates, random_seed, entropy)
    graph = read_graph(call.model, read_posterior(idata), call.targets[0], request)
    sizes, labels = own_axes(graph, graph.target, 0)
    route = choose_route(graph, request)

    sizes |= {ACTION: len(route.action_labels or [None]), REPLICATE: route.count}
    dims, shape = tuple(sizes), tuple(sizes.values())
    outputs = {"outcome": Output(dims, shape, np.int64 if route.whole_numbers else np.float64)}
    if route.kind != "random" and route.weight is None:
        outputs["weight"] = Output(dims, shape)
    result = evaluate_blocks(
        route.kernel, route.rows, outputs, chunks=chunks, progressbar=progressbar, whole_draws=True, cost=route.cost
    )
    return _labelled(result.assign_coords(labels), route, graph.target).assign_attrs(call.attrs)


def _labelled(result: xr.Dataset, route: Route, target: str) -> xr.Dataset:
    posterior = route.rows.posterior
    if route.kind == "random":
        result["weight"] = REPLICATE, np.full(route.count, 1 / route.count)
    elif route.weight is not None:
        result["weight"] = (*posterior.dims, REPLICATE), route.weight.reshape(*posterior.shape, route.count)
    if route.action_labels is None:
        result = result.squeeze(ACTION)
    else:
        result = result.assign_coords({ACTION: label_array(route.action_labels)})
    result = result.assign_coords({REPLICATE: (REPLICATE, np.arange(route.count), {NODES: route.kind})})
    result = result.assign_attrs({NODES: route.kind, "target": target, **(route.attrs or {})})
    return result.transpose(*posterior.dims, REPLICATE, ...)
