"""Correcting class probabilities for other class shares."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.compute.memory import check_fits
from bayes_decisions.decision.blocks import Block, Output
from bayes_decisions.decision.matrix_losses import MatrixLosses
from bayes_decisions.decision.probabilities import Probabilities, read_probabilities, take
from bayes_decisions.errors import InputError
from bayes_decisions.inputs.checks import check_number, first_bad
from bayes_decisions.inputs.layout import Layout
from bayes_decisions.inputs.names import ACTION, DIVERGENCES, SAMPLE_DIMS, STATE
from bayes_decisions.inputs.shares import named_states, read_shares


def shift_prior(
    probabilities: Any,
    source: Any,
    target: Any,
    *,
    sweep_dims: str | Sequence[Hashable] = (),
    var_name: str | None = None,
    group: str | None = None,
    states: Any = None,
    state_dim: Hashable = None,
    sample_dims: str | Sequence[Hashable] | None = None,
) -> xr.DataArray:
    """Correct class probabilities for a population with other class shares.

    In each draw, ``p'(k | x)`` is proportional to ``p(k | x) * target[k] / source[k]``. This is exact where only
    the shares differ between the populations, and p(x | k) does not.

    Parameters
    ----------
    probabilities
        Class probabilities in any form that `decide` takes. Dask-backed ones give a lazy result.
    source, target
        The shares that the probabilities assume, and those where they will be used. Each is ``{state: share}``,
        a Series, or a DataArray along the states; or, beside ``states=[no_event, event]``, the event's share alone.
        Whole numbers are counts. Shares may vary by case, along `sweep_dims`, and by draw; draws pair one to one
        with those of the probabilities. For a generative model, `source` is its own draws of the class prior.
    sweep_dims : str or list, optional
        What-if dims that the shares bring, such as a grid of prevalences.
    var_name, group, states, state_dim, sample_dims : optional
        How to read the probabilities, as in `decide`.

    Returns
    -------
    DataArray
        With the dims (sample dims, case dims, ``state``), ready for `decide`. Replicates are averaged out first.

    Examples
    --------
    >>> import pandas as pd
    >>> balanced = pd.DataFrame({"well": [0.1], "ill": [0.9]})
    >>> shift_prior(balanced, {"well": 0.5, "ill": 0.5}, {"well": 0.99, "ill": 0.01}).values.round(3).tolist()
    [[0.917, 0.083]]
    """
    how: dict[str, Any] = {"var_name": var_name, "group": group, "sample_dims": sample_dims, "state_dim": state_dim}
    known = named_states(source) or named_states(target)
    found = read_probabilities(probabilities, known, states=states, sweep_dims=sweep_dims, by_action=True, **how)
    layout = found.layout
    found = found.adding(
        source=read_source_shares(source, layout, states), target=read_shares(target, "target", layout, states)
    )
    layout.check_sweeps()
    if not found.cases.lazy:
        check_room(found, "The shifted probabilities", "Pass lazy draws: predict_proba(..., chunks=) or .chunk().")

    output = Output((*found.own_dims, *layout.sample_dims), found.dtype)
    shifted = found.run(functools.partial(_shift, found.reader, found.dtype), {"probability": output})["probability"]
    return with_divergences(shifted.transpose(*layout.sample_dims, ...), found)


def read_source_shares(source: Any, layout: Layout, states: Any) -> xr.Variable:
    """The shares that the probabilities assume, none of which may be zero."""
    shares = read_shares(source, "source", layout, states)
    if (bad := shares.to_numpy() == 0).any():
        raise InputError(
            f"source has a share of zero{first_bad(layout.label(shares), bad)[1]}. Probabilities that assume a class "
            "never occurs say nothing about what it looks like, and the correction would divide by zero. Fit the "
            "model with cases of that class, or leave the class out everywhere."
        )
    return shares


def read_count(n_draws: Any) -> int:
    """The number of draws that the user asked for."""
    if not (count := check_number(n_draws, "n_draws", 1)).is_integer():
        raise InputError(f"n_draws must be a whole number; got {n_draws!r}.")
    return int(count)


def check_room(found: Probabilities, what: str, remedy: str) -> None:
    """Refuse probabilities that would not fit in memory."""
    layout = found.layout
    check_fits(
        found.dtype.itemsize * layout.n_draws * math.prod(layout.shape((*layout.case_dims, *found.own_dims))),
        what,
        remedy,
    )


def with_divergences(result: xr.DataArray, found: Probabilities) -> xr.DataArray:
    """The attribute passes the count on, and also tells `decide` that a result without draws holds point values."""
    if set(found.layout.sample_dims) <= set(SAMPLE_DIMS):
        return result.assign_attrs({DIVERGENCES: found.divergences})
    found.warn_of_divergences()
    return result


def reweighted(reader: MatrixLosses, block: Block, log_factor: np.ndarray) -> np.ndarray:
    """The probabilities times factors (case, state, draw), not yet summing to 1: (case, action, state, draw)."""
    values, layout = take(reader, block), block.cases.layout
    factor = np.exp(log_factor - log_factor.max(axis=1, keepdims=True))[:, None]
    shape = (block.size, layout.sizes.get(ACTION, 1), layout.sizes[STATE], layout.n_draws)
    return np.multiply(values, factor, out=block.buffer("reweighted", shape))


def _shift(reader: MatrixLosses, dtype: np.dtype, block: Block) -> dict[str, np.ndarray]:
    with np.errstate(divide="ignore"):
        values = reweighted(reader, block, np.log(block.take("target", STATE)) - np.log(block.take("source", STATE)))
    total = values.sum(axis=2, keepdims=True)
    if not total.all():
        layout = block.layout
        empty = layout.label((total == 0).any(axis=(1, 2, 3)).reshape(block.shape), layout.case_dims)
        raise InputError(
            f"target gives the share zero to every state that is possible{first_bad(empty, empty, layout.offsets)[1]}, "
            "so that case cannot occur in the target population. Give those states a small share."
        )
    return {"probability": np.divide(values, total, out=values).astype(dtype, copy=False)}
