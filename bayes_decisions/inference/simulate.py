"""New rows of every observed variable, drawn together from the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayes_decisions.compute.memory import check_fits
from bayes_decisions.errors import InputError, ModelError, listing, warn
from bayes_decisions.inference.adapters.bambi_model import BambiTwin, is_bambi
from bayes_decisions.inference.adapters.bart_model import without_bart
from bayes_decisions.inference.engine import Program
from bayes_decisions.inference.general.general_route import sample_targets
from bayes_decisions.inference.general.linked_rows import only_forwards
from bayes_decisions.inference.general.network import Network
from bayes_decisions.inference.model import guards
from bayes_decisions.inference.model.graph import DependentRowsError, ModelGraph
from bayes_decisions.inference.model.joint_density import joint_density
from bayes_decisions.inference.model.new_data import NewData
from bayes_decisions.inference.model.new_rows import bind_rows, check_plain_arrays
from bayes_decisions.inference.model.posterior import Posterior
from bayes_decisions.inference.model.preparing import prepare
from bayes_decisions.inference.model.target_values import as_candidates, target_values
from bayes_decisions.inference.predict_outcomes import predict_outcomes
from bayes_decisions.inference.routes import Request
from bayes_decisions.inference.row_blocks import Block, Output, evaluate_blocks
from bayes_decisions.inference.sampling.forward import (
    Inputs,
    Plan,
    Step,
    descendants,
    draw_steps,
    is_whole,
    own_axes,
    read_count,
)
from bayes_decisions.inference.sampling.streams import stream
from bayes_decisions.inputs.checks import read_entropy
from bayes_decisions.inputs.names import ACTION, REPLICATE


def simulate(
    model: Any,
    idata: Any,
    n: int,
    *,
    data: Any = None,
    training: Any = None,
    coords: Mapping[str, Any] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Draw `n` new rows of every observed variable, under each posterior draw.

    A row's variables are drawn parents first, so they are coupled as in p(x, y | θ). That holds also where
    the model reads a variable through its ``pm.Data``, as in ``mu[y_data]``. Latent variables with a value
    for each row are drawn anew. Neither `model` nor `idata` is changed.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The fitted model.
    idata : InferenceData, DataTree, Dataset or dict
        Its posterior, a Dataset of draws, or point values of its free variables.
    n : int
        The number of rows for each draw.
    data : DataFrame or mapping, optional
        The covariates, which have no distribution to be drawn from: `n` rows of each, or one for all.
    training : DataFrame or mapping, optional
        What the model was built from. A plain array in the model that equals one of its columns takes that
        column's name and new values. ``attrs["matches"]`` lists these columns.
    coords : mapping, optional
        Labels for the rows, and for a group dim the groups that the codes in `data` refer to.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool
        Whether a run of more than two seconds shows its progress.

    Returns
    -------
    xarray.Dataset
        Each observed variable that has rows, with dims (sample dims, row, its own dims). Where the model does
        not name the row dim it is ``obs``, or ``obs_dim_0`` if a variable is called that.

    Raises
    ------
    ModelError
        If the model does not say how a new row arises; the message says what to change.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", shape=2)
    ...     y = pm.Bernoulli("y", 0.5, observed=[0, 0, 1, 1])
    ...     x = pm.Normal("x", mu[y], 1, observed=[-9.2, -10.8, 10.7, 9.3])
    >>> rows = simulate(model, {"mu": [-10, 10]}, 100, random_seed=0)
    >>> bool(((rows.x > 0) == rows.y).all())
    True
    """
    n, entropy = read_count(n, "n"), read_entropy(random_seed)
    if is_bambi(model):
        return _simulate_bambi(model, idata, n, {} if data is None else data, coords, random_seed, progressbar)
    model, posterior = without_bart(model, idata, keeps_rows=False)
    call = prepare(model, None, {} if data is None else data, training=training, same_rows=False, coords=coords)
    observed = _observed(call.model)
    pending = sorted((name for name in observed if observed[name]), key=observed.__getitem__)
    if not pending:
        raise ModelError("the model has no observed variable with rows, so there is nothing to simulate.")
    parts: list[xr.Dataset] = []
    # Variables that were observed on different rows are simulated set by set.
    try:
        while pending:
            graph = ModelGraph(call.model, posterior, pending[0], given=observed)
            axes = {graph.target: 0} | {name: graph.row_axis(name) for name in pending[1:]}
            same_rows = {name: axis for name, axis in axes.items() if axis is not None}
            streams = _Streams(entropy, len(parts))
            parts.append(_simulate_rows(graph, same_rows, n, call.data, coords, streams, progressbar))
            pending = [name for name in pending if name not in same_rows]
    except DependentRowsError:
        request = Request(call.data, coords, {}, True, 1, random_seed, entropy)
        parts = [_simulate_linked(Network(call.model, posterior), n, request, progressbar)]
    return xr.merge(parts, join="exact", compat="equals", combine_attrs="override").assign_attrs(call.attrs)


def _simulate_linked(network: Network, n: int, request: Request, progressbar: bool) -> xr.Dataset:
    """Rows that depend on one another can only be the next ones of a series."""
    names = [name for name in network.observed if network.variables[name].ndim]
    rows = sample_targets(network, names, request, None, progressbar)[0].squeeze((ACTION, REPLICATE), drop=True)
    if n not in (sizes := rows[names[0]].shape[len(network.posterior.dims) :]):
        raise InputError(f"n is {n}, but data or coords has {sizes[0]} rows. Give n rows.")
    return rows


def _simulate_bambi(
    model: Any, idata: Any, n: int, data: Any, coords: Any, random_seed: Any, progressbar: bool
) -> xr.Dataset:
    """A Bambi model has one observed variable, so a simulated row is one random replicate of it."""
    twin = BambiTwin(model, idata, None, data, coords=coords, random_seed=random_seed, n=n)
    options: dict[str, Any] = {"coords": twin.coords, "random_seed": random_seed, "progressbar": progressbar}
    found = predict_outcomes(twin.model, twin.posterior, twin.response, method="random", replicates=1, **options)
    rows = twin.in_own_units(found, "outcome")["outcome"].squeeze(REPLICATE, drop=True)
    return rows.to_dataset(name=twin.response).assign_attrs(rows.attrs)


@dataclass(frozen=True)
class _Streams:
    """A stream for each block of a set of rows. Blocks are the same in every run, as nothing here is lazy."""

    entropy: int
    part: int = 0

    def for_block(self, block: Block) -> Callable[[Step], np.random.Generator]:
        rng = stream(self.entropy, self.part, int(block.draws[0]), block.rows.start)
        return lambda _: rng


def _simulate_rows(
    graph: ModelGraph,
    axes: dict[str, int],
    n: int,
    data: NewData,
    coords: Mapping[str, Any] | None,
    streams: _Streams,
    progressbar: bool,
) -> xr.Dataset:
    given = [graph.slot(name) for name in data]
    if drawn := [name for name in given if name in graph.observed]:
        raise InputError(f"data gives {listing(drawn)}, which is to be simulated. Give only covariates.")
    plan = _plan(graph, axes)
    if lacking := [name for name in _covariates(graph, plan.programs, data) if name not in given]:
        raise ModelError(
            f"{listing(lacking)} has a value for each row but no distribution, so new rows cannot be drawn. Give "
            f"{n} rows of it in data=, or model it as an observed variable, with this pm.Data as its observed=."
        )
    own = {name: own_axes(graph, name, axis) for name, axis in axes.items()}
    outputs = {
        name: Output(tuple(sizes), tuple(sizes.values()), np.int64 if is_whole(graph, name) else float)
        for name, (sizes, _) in own.items()
    }
    size = 8 * graph.posterior.size * n * sum(int(np.prod(out.shape)) for out in outputs.values())
    check_fits(size, f"{n:,} rows for each of {graph.posterior.size:,} draws", "Lower n, or pass fewer draws.")
    rows = bind_rows(graph, plan.programs, data, coords, supplied=plan.drawn, n=n, random_seed=streams.entropy)
    if rows.size == 1 < n and rows.dim not in (coords or {}):
        rows = replace(rows, labels=pd.RangeIndex(n))
    if rows.size != n:
        raise InputError(f"n is {n}, but data or coords has {rows.size} rows. Give n rows, or one for all.")

    latents = [name for name in plan.drawn if name in graph.free and not graph.reads(name)]
    if latents and set(graph.free).isdisjoint(rows.shared):
        warn(
            f"no posterior draw is used: the rows are new, so {listing(latents)} come from the prior. For the "
            "training rows, use predict_outcomes with same_rows=True and method='random'."
        )
    if rows.dim in graph.observed:
        rows = replace(rows, dim=f"{rows.dim}_dim_0")

    def kernel(inputs: Inputs, block: Block) -> Inputs:
        batch = (1, len(block.draws), len(block.labels))
        values = draw_steps(plan.steps, inputs, streams.for_block(block), batch)
        return {name: values[name][0] for name in axes}

    result = evaluate_blocks(kernel, rows, outputs, progressbar=progressbar, cost=plan.cost)
    return result.assign_coords({dim: values for _, labels in own.values() for dim, values in labels.items()})


class ClassSimulation:
    """Simulated features of a joint model with a label, and the class probabilities that they imply.

    The label is not drawn: each simulated row takes every class in turn, weighted by its probability. So a
    rare class is simulated as well as a common one.
    """

    def __init__(self, model: Any, posterior: Posterior, target: str, training: Any = None) -> None:
        model, posterior = without_bart(model, posterior, keeps_rows=False)
        call = prepare(model, [target], {}, training=training)
        self.graph = graph = ModelGraph(call.model, posterior, call.targets[0], given=_observed(call.model))
        try:
            self._joint = joint = joint_density(graph, replace(call.data, is_given=False))
        except DependentRowsError as error:
            raise only_forwards(Network(call.model, posterior), graph.target, error) from None
        self.attrs = call.attrs
        if covariates := _covariates(graph, joint.programs, call.data):
            raise ModelError(
                f"{listing(covariates)} has no density, so the model does not say which rows may come. Use a "
                f"joint model, in which every input is an observed variable; for the risk on given rows, "
                "decide on predict_proba's result."
            )
        self.values = target_values(joint)
        self._plan = _plan(graph, {graph.target: 0} | {part.name: part.axis for part in joint.parts})

    def average(
        self, score: Callable[[np.ndarray, np.ndarray], np.ndarray], n: int, random_seed: Any, progressbar: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean over x of ``score(probabilities, draw numbers)`` for each draw, and its standard error.

        `score` turns probabilities (class, draw, row) into values (draw, row). `n` counts all classes' rows.
        """
        graph, density, streams = self.graph, self._joint.density, _Streams(read_entropy(random_seed))
        size, candidates = max(2, -(-n // len(self.values))), as_candidates(graph, self.values)
        check_fits(8 * graph.posterior.size * size, f"Simulating {n:,} rows a draw", "Lower n, or pass fewer draws.")
        rows = self._joint.bind({}, programs=self._plan.programs, supplied=self._plan.drawn, n=size)
        prior = graph.per_row({"prior": self._joint.prior})
        later = descendants(graph, [graph.target])
        before = [step for step in self._plan.steps if step.name not in (graph.target, *later)]
        after = [step for step in self._plan.steps if step.name in later]

        def kernel(inputs: Inputs, block: Block) -> Inputs:
            batch, generator = (1, len(block.draws), len(block.labels)), streams.for_block(block)
            inputs = draw_steps(before, inputs, generator, batch)
            shares = np.exp(prior.run(inputs | {graph.target: candidates})["prior"])
            total = np.zeros(batch[1:])
            for share, value in zip(shares, candidates, strict=True):
                row = draw_steps(after, inputs | {graph.target: value[None]}, generator, batch)
                with np.errstate(invalid="ignore"):
                    probabilities = special.softmax(density.run(row | {graph.target: candidates}), axis=0)
                total += np.where(share == 0, 0, share * score(probabilities, block.draws))
            if not np.isfinite(total).all():
                raise ModelError(
                    f"some simulated rows have no finite density under any class of {graph.target!r}. Check that "
                    "the draws are of this model, and that each custom sampler agrees with its log-density."
                )
            return {"score": total}

        cost = 64 * len(self.values) + 16 * sum(graph.training(name).size for name in self._plan.drawn) // graph.n_rows
        scores = evaluate_blocks(kernel, rows, {"score": Output()}, progressbar=progressbar, cost=4 * cost)
        values = scores["score"].to_numpy()
        return values.mean(axis=-1), values.std(axis=-1, ddof=1) / np.sqrt(size)


def _observed(model: Any) -> dict[str, int]:
    """The model's observed variables, with the number of axes of each."""
    return {variable.name: variable.ndim for variable in model.root.observed_RVs}


def _plan(graph: ModelGraph, axes: Mapping[str, int]) -> Plan:
    plan = Plan(graph, known=graph.observed)
    for name in (name for name in graph.observed if name in axes):
        plan.draw(name, axes[name])
    for step in plan.steps:
        if whole := [name for name in step.program.inputs if name in axes and name not in step.program.row_axes]:
            raise ModelError(
                f"{step.name!r} reads all the rows of {listing(whole)} at once, so a new row cannot be drawn on "
                "its own. Compute summaries of the data outside the model."
            )
    guards.check_potentials(graph, plan.programs)
    return plan


def _covariates(graph: ModelGraph, programs: Sequence[Program], data: NewData) -> Sequence[str]:
    """The per-row inputs that are not random variables."""
    check_plain_arrays(data, programs)
    names = [n for p in programs for n in p.row_axes if n in graph.data]
    return list(dict.fromkeys(names))
