"""Class probabilities in any form that `decide` takes, for the functions that need no loss."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import xarray as xr

from bayes_decisions.decision.blocks import Block, Cases, Job, Kernel, Output
from bayes_decisions.decision.diagnostics import trace_doubts
from bayes_decisions.decision.losses import draw_weights
from bayes_decisions.decision.matrix_losses import MatrixLosses
from bayes_decisions.decision.running import run
from bayes_decisions.errors import InputError, warn
from bayes_decisions.inputs.checks import check_numeric
from bayes_decisions.inputs.classes import Classes, _summing_dims, read_class_source, read_classes
from bayes_decisions.inputs.draws import Source
from bayes_decisions.inputs.labels import as_dims
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import ACTION, REPLICATE, STATE
from bayes_decisions.inputs.weights import average, given_or_own, read_log_weights

NAME = "probabilities"


@dataclass(frozen=True)
class Probabilities:
    """Class probabilities laid out over cases. Their values are checked block by block, as they are read.

    `dtype` is float32 where they were given so, else float64.
    """

    cases: Cases
    states: list[Any]
    reader: MatrixLosses
    dtype: np.dtype
    divergences: int

    @property
    def layout(self) -> Layout:
        """The dims and labels, which other inputs are matched to."""
        return self.cases.layout

    @property
    def own_dims(self) -> tuple[Hashable, ...]:
        """The dims of the probabilities of one case in one draw."""
        return (ACTION, STATE) if ACTION in self.layout.sizes else (STATE,)

    def adding(self, **arrays: xr.Variable) -> "Probabilities":
        """The same with more arrays for a kernel, already in the layout's order."""
        return replace(self, cases=self.cases.adding(**arrays))

    def weighted(self, log_weights: Any) -> "Probabilities":
        """The same with weights of the draws, if there are any."""
        log_weights = given_or_own(log_weights, self.layout)
        return self if log_weights is None else self.adding(log_weights=read_log_weights(log_weights, self.layout))

    def warn_of_divergences(self) -> None:
        """For a result that does not go on to `decide`, which would warn."""
        for message in trace_doubts(cast(Any, self)):
            warn(message)

    def run(self, kernel: Kernel, outputs: Mapping[str, Output]) -> dict[str, xr.DataArray]:
        """Run a kernel that calls `take`. The outputs are lazy if any input is."""
        sizes = self.layout.sizes
        width = self.layout.n_draws * sizes[STATE] * sizes.get(REPLICATE, 1) * sizes.get(ACTION, 1)
        return run(Job(kernel, outputs, width), self.cases)

    def each_draw(self) -> xr.DataArray:
        """The probabilities (case dims, any action dim, sample dims, state), lazy if the input is."""
        output = Output((*self.own_dims, *self.layout.sample_dims))
        return self.run(functools.partial(_each_draw, self.reader), {"p": output})["p"].transpose(..., STATE)

    def mean(self) -> xr.DataArray:
        """The posterior mean (case dims, state), in memory."""
        return self.run(functools.partial(_mean, self.reader), {"mean": Output((STATE,))})["mean"].compute()


def take(reader: MatrixLosses, block: Block) -> np.ndarray:
    """The checked probabilities (case, action, state, draw) of a block, averaged over replicates."""
    try:
        values = reader.probabilities(block)
    except InputError as error:
        message = str(error)
        raise InputError(NAME + message.removeprefix("draws") if message.startswith("draws") else message) from None
    return np.clip(values, 0, 1, out=block.buffer("clipped", values.shape))


def read_probabilities(
    probabilities: Any,
    known: Sequence[Any] | None = None,
    *,
    states: Any = None,
    state_dim: Hashable = None,
    sweep_dims: Any = (),
    by_action: bool = False,
    **where: Any,
) -> Probabilities:
    """Read class probabilities. `where` holds ``var_name``, ``group`` and ``sample_dims``.

    `known` are the states that the caller has from elsewhere, which help to find the state dim. Only with
    `by_action` may the probabilities depend on the action.
    """
    source = (
        probabilities if isinstance(probabilities, Source) else read_class_source(probabilities, **where, name=NAME)
    )
    if states is None and state_dim is None and not any(isinstance(state, str) for state in known or ()):
        dim = summing_dim(source.array, source.sample_dims)
        known = source.array.indexes[dim].tolist() if dim in source.array.indexes else known
    classes = read_classes(source, known, states=states, state_dim=state_dim)
    if classes.form == "labels" and source.nodes != "discrete":
        raise InputError(
            f"{NAME} holds labels (dtype {classes.values.dtype}), not class probabilities. Pass floats, such as the "
            "result of predict_proba."
        )
    if len(classes.states) < 2:
        raise InputError(f"{NAME} has one state, {classes.states[0]!r}. Give the probabilities of every state.")
    return from_classes(source, classes, sweep_dims, by_action)


def summing_dim(values: xr.DataArray, sample_dims: tuple[Hashable, ...]) -> Hashable:
    """The dim that holds classes, not cases, if there is one."""
    if STATE in values.dims:
        return STATE
    dims = [dim for dim in values.dims if dim not in (*sample_dims, REPLICATE) and 1 < values.sizes[dim] <= 1000]
    return next(iter(_summing_dims(values, dims)), None) if values.dtype.kind == "f" else None


def from_classes(source: Source, classes: Classes, sweep_dims: Any = (), by_action: bool = False) -> Probabilities:
    """Draws about a class whose form is known. A drawn label has the probability 1."""
    if ACTION in classes.values.dims and not by_action:
        raise InputError(f"{NAME} has a dim {ACTION!r}. Select the action that was taken, with .sel({ACTION}=...).")
    sweeps = () if sweep_dims is None else as_dims(sweep_dims, "sweep_dims")
    layout = Layout(classes.values, source.sample_dims, (STATE, ACTION, REPLICATE), sweeps, NAME)
    layout.set_labels(STATE, classes.states)
    arrays = {"draws": classes.values.variable}
    if source.weight is not None:
        check_numeric(source.weight, "weight")
        arrays["weight"] = layout.align(source.weight, "weight", own=(ACTION, REPLICATE), sampled=True)
    reader = MatrixLosses(name=NAME, nodes=source.nodes, form=classes.form, codes=classes.codes)
    dtype = np.dtype(np.float32 if classes.values.dtype == np.float32 else float)
    return Probabilities(Cases(layout, arrays), classes.states, reader, dtype, source.divergences)


def _each_draw(reader: MatrixLosses, block: Block) -> dict[str, np.ndarray]:
    return {"p": take(reader, block)}


def _mean(reader: MatrixLosses, block: Block) -> dict[str, np.ndarray]:
    weights = draw_weights(block)
    mean = average(take(reader, block)[:, 0], None if weights is None else weights[:, None])
    return {"mean": np.broadcast_to(mean, (block.size, mean.shape[-1]))}
