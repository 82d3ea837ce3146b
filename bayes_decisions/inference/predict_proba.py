"""Class probabilities under each posterior draw, by Bayes' theorem on the model's own log-density."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.errors import InputError, ModelError, listing, warn
from bayes_decisions.inference.adapters.bambi_model import BambiTwin, is_bambi
from bayes_decisions.inference.adapters.bart_model import without_bart
from bayes_decisions.inference.general.class_forecasts import forecast_classes, is_forecast, needs_draws
from bayes_decisions.inference.general.linked_rows import only_forwards
from bayes_decisions.inference.general.network import Network
from bayes_decisions.inference.model.graph import DependentRowsError, ModelGraph
from bayes_decisions.inference.model.interventions import warn_of_stale_values
from bayes_decisions.inference.model.joint_density import Density, joint_density
from bayes_decisions.inference.model.missing import describe_gaps
from bayes_decisions.inference.model.new_rows import Rows, place_of
from bayes_decisions.inference.model.posterior import Posterior
from bayes_decisions.inference.model.preparing import Prepared, prepare
from bayes_decisions.inference.model.single_values import as_one_row, drawn_classes
from bayes_decisions.inference.model.target_values import (
    MASS_TOLERANCE,
    as_candidates,
    has_known_values,
    state_labels,
    target_values,
)
from bayes_decisions.inference.model.tested_features import features_of, read_panels, tested_cells, with_gaps
from bayes_decisions.inference.quadrature.result_nodes import predict_test, read_test_nodes
from bayes_decisions.inference.row_blocks import Block, Output, evaluate_blocks
from bayes_decisions.inputs.labels import label_array
from bayes_decisions.inputs.names import DIVERGENCES, STATE


def predict_proba(
    model: Any,
    idata: Any,
    target: str,
    data: Any = None,
    *,
    training: Any = None,
    same_rows: bool | None = None,
    states: Sequence[Any] | Mapping[int, Any] | None = None,
    coords: Mapping[str, Any] | None = None,
    tests: Mapping[str, Any] | None = None,
    test_nodes: int | Mapping[str, int] | None = None,
    chunks: int | str | Mapping[str, Any] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The probability of each class for new rows, under each posterior draw.

    With x a row's other observed variables and θ a draw::

        probability  = p(y, x | θ) / p(x | θ)
        log_evidence = log p(x | θ) = log Σ_y p(y, x | θ)

    The model may factor p(y, x) in any way: y → x, x → y, or both, with covariates in ``pm.Data``. Neither
    `model` nor `idata` is changed, and nothing is compiled.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The fitted model.
    idata : InferenceData, DataTree, Dataset or dict
        Its posterior, a Dataset of draws, or point values of its free variables.
    target : str
        The name of the label, which has finitely many values. It may be unobserved, as a mixture's cluster is.
    data : DataFrame or mapping, optional
        New rows (NumPy, pandas or xarray) by the name of an observed variable or a ``pm.Data``. A NaN in a
        feature is marginalised. A DataFrame may have further columns. By default, the training rows.
    training : DataFrame or mapping, optional
        What the model was built from. A plain array in the model that equals one of its columns takes that
        column's name and new values. ``attrs["matches"]`` lists these columns.
    same_rows : bool, optional
        True if `data` changes some values of the training rows, in their order: all else stays, and a row's own
        parameters keep their draws. False if the rows are new.
    states : list or mapping, optional
        What the target's values mean, in ascending order or by value. By default, the values themselves.
    coords : mapping, optional
        Labels for the rows; for a group dim, the groups that the codes in `data` refer to. Known groups are
        matched by label, and a new one is drawn from its prior once for each draw.
    tests : mapping, optional
        Tests that a row could take, for `decide_with_tests`. Each is a feature (``"scan"``), several
        (``["scan", "age"]``), or some columns (``{"x": ["crp"]}``), which `data` lacks or has as NaN.
    test_nodes : int or mapping, optional
        The number of results at which a test is worked out: by default 48 for one number, and 1,024 for a panel.
    chunks : int, "auto" or mapping, optional
        Rows in each chunk, or chunk sizes by dim. The result is then lazy, and needs Dask.
    random_seed : int or numpy.random.Generator, optional
        Seeds the effects of new groups, and the replicates of a forecast. Nothing else is random.
    progressbar : bool
        Whether a run of more than two seconds shows its progress.

    Returns
    -------
    xarray.Dataset
        ``probability`` (sample dims, row, ``state``) and, where x has a density, ``log_evidence`` (sample dims,
        row). If any feature is missing, the coordinate ``missing`` (row) names the cells. Where a row is impossible
        under every class, its probabilities are NaN and its evidence is −inf, with a warning. Each test adds
        ``result[name]`` (row, node), which is NaN where the row has the value already, and ``log_likelihood[name]``
        (sample dims, row, ``state``, node). ``attrs["route"]`` is ``"row by row"``, or ``"general"`` for a forecast
        from a series or a Gaussian process.

    Raises
    ------
    ModelError
        If the model does not define the density of a new row; the message says what to change.
    InputError
        If an argument does not fit the model, or the result does not fit in memory.

    Examples
    --------
    Two equally common classes with unit normals at −1 and 1, so that the log-odds are 2x:

    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", shape=2)
    ...     y = pm.Bernoulli("y", 0.5, observed=[0, 0, 1, 1])
    ...     x = pm.Normal("x", mu[y], 1, observed=[-1.2, -0.8, 0.7, 1.3])
    >>> pred = predict_proba(model, {"mu": [-1, 1]}, "y", {"x": [0.0, 1.0]}, states=["low", "high"])
    >>> pred.probability.sel(state="high").values.round(3)
    array([0.5  , 0.881])
    """
    if is_bambi(model):
        twin = BambiTwin(model, idata, [target], data, same_rows=same_rows, coords=coords, random_seed=random_seed)
        model, idata, states, coords = twin.model, twin.posterior, twin.states(states), twin.coords
        data, training, same_rows = None, None, True
    model, posterior = without_bart(model, idata, keeps_rows=data is None)
    call = prepare(model, [target], data, training=training, same_rows=same_rows, coords=coords)
    (target,), network = call.targets, Network(call.model, posterior)
    if target in network.free and np.dtype(network.variables[target].dtype).kind == "f":
        raise InputError(
            f"{target!r} is a continuous unknown, which has no classes. The target must name an observed variable or "
            "an unobserved class. For a number, use predict_outcomes."
        )
    forwards = tests is None and is_forecast(network, target)
    if not (forwards and needs_draws(network, target, call.data, coords)):
        try:
            return _row_by_row(call, posterior, states, tests, test_nodes, coords, chunks, random_seed, progressbar)
        except DependentRowsError as error:
            if not forwards:
                raise only_forwards(network, target, error) from None
    result = forecast_classes(network, target, call.data, coords, chunks, random_seed, progressbar)
    labels = state_labels(call.model, target, np.arange(result.sizes[STATE]), states)
    return result.assign_coords({STATE: label_array(labels)}).assign_attrs(call.attrs, route="general")


def _row_by_row(
    call: Prepared,
    posterior: Posterior,
    states: Any,
    tests: Any,
    test_nodes: Any,
    coords: Any,
    chunks: Any,
    random_seed: Any,
    progressbar: bool,
) -> xr.Dataset:
    (target,) = call.targets
    panels = read_panels(tests, call.model, target)
    counts, as_trained = read_test_nodes(test_nodes, list(panels)), call.data.keeps_parameters and not call.data
    drawn = drawn_classes(call.model, posterior, target) if as_trained and not panels else None
    try:
        by_row = call.model if drawn else as_one_row(call.model, target)
        graph = ModelGraph(by_row, posterior, target, [*call.data, *features_of(panels)])
        new = with_gaps(graph, call.data, panels)
        joint = joint_density(graph, new)
        cells = tested_cells(joint, panels)
        rows = joint.bind(new, coords, random_seed=random_seed)
        values = target_values(joint, rows)
    except ModelError:
        if drawn is None:
            raise
        return _from_draws(*drawn, state_labels(call.model, target, drawn[1], states), posterior)
    labels = state_labels(call.model, target, values, states)
    warn_of_stale_values(graph, joint.programs, call.data)

    kernel = _BayesRule(joint.density, graph.target, as_candidates(graph, values), has_known_values(graph))
    outputs = {"probability": Output((STATE,), values.shape)}
    if joint.features:
        outputs["log_evidence"] = Output()
    result = evaluate_blocks(kernel, rows, outputs, chunks=chunks, progressbar=progressbar)

    if chunks is None:
        _warn_of_impossible_rows(result["probability"].values, rows)
    for name, own in cells.items():
        running = {"chunks": chunks, "progressbar": progressbar}
        result = result.assign(predict_test(name, own, counts.get(name), joint, rows, kernel.candidates, **running))
    if joint.features:
        result["log_evidence"].attrs["features"] = ", ".join(joint.features)
    if (gaps := describe_gaps(joint.parts, rows)) is not None:
        result = result.assign_coords(missing=(rows.dim, gaps))
    return result.assign_coords({STATE: label_array(labels)}).assign_attrs(call.attrs, route="row by row")


def _from_draws(draws: xr.DataArray, values: np.ndarray, labels: list[Any], posterior: Posterior) -> xr.Dataset:
    """Where Bayes' theorem does not apply row by row, a drawn class is certain under its own draw."""
    attrs = {DIVERGENCES: posterior.divergences}
    probability = (draws == xr.DataArray(values, {STATE: label_array(labels)})).astype(float)
    return xr.Dataset({"probability": probability.assign_attrs(attrs)}, attrs={**attrs, "route": "general"})


@dataclass(frozen=True)
class _BayesRule:
    """Normalises the joint density over the target's values, for one block."""

    density: Density
    target: str
    candidates: np.ndarray
    known_values: bool

    def __call__(self, inputs: dict[str, np.ndarray], block: Block) -> dict[str, np.ndarray]:
        shape = (len(block.draws), len(block.labels))
        probability, evidence = np.empty((*shape, len(self.candidates))), np.empty(shape)
        for draws, rows, terms in self.density.tiles(inputs | {self.target: self.candidates}):
            prior, *likelihoods = terms.values()
            with np.errstate(all="ignore"):
                if not self.known_values:
                    self._check_mass(np.exp(prior).sum(axis=0))
                weights = sum(likelihoods, start=prior)
                top = np.maximum(weights.max(axis=0), -np.finfo(float).max)
                weights = weights - top
                total = np.exp(weights, out=weights).sum(axis=0)
                weights /= total
                for state, weight in enumerate(weights):
                    probability[draws, rows, state] = weight
                evidence[draws, rows] = np.log(total) + top
        return {"probability": probability, "log_evidence": evidence}

    def _check_mass(self, mass: np.ndarray) -> None:
        wrong = (np.abs(mass - 1) > MASS_TOLERANCE) & (mass > 0)
        if wrong.any():
            raise ModelError(
                f"the probabilities of {self.target!r} being {listing(self.candidates.ravel())} sum to "
                f"{mass[wrong][0]:.6g}, not 1. Its log-density must be normalised, over the same values in "
                "every draw; for a count without a bound, use predict_outcomes."
            )


def _warn_of_impossible_rows(probability: np.ndarray, rows: Rows) -> None:
    undefined = np.isnan(probability.reshape(-1, *probability.shape[-2:])[..., 0].sum(axis=0))
    if undefined.any():
        warn(
            f"In {place_of(rows.labels, undefined)} the data are impossible under every class, in some draws or "
            "all, so the probabilities there are NaN. Look for values outside a feature's support, and for "
            "covariates that make a parameter invalid. Other rows are not affected."
        )
