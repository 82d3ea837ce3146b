"""Reading the probabilities of an event, and the cases in which it occurred."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.truth import read_truth, state_codes
from bayes_decisions.decision.probabilities import NAME, Probabilities, read_probabilities
from bayes_decisions.draws.checks import check_numeric, check_probabilities
from bayes_decisions.draws.classes import _summing_dims
from bayes_decisions.draws.labels import read_labels
from bayes_decisions.draws.names import REPLICATE, STATE
from bayes_decisions.draws.source import Source
from bayes_decisions.errors import InputError, listing, suggestion


def read_unnamed_classes(source: Source, states: Any, state_dim: Hashable) -> Probabilities:
    """Read probabilities that may come with no names for their states, which are then 0, 1, ..."""
    values = source.array
    if values.dtype.kind in "biu" and not source.sample_dims:  # A test's result is a probability of 0 or 1.
        values = values.astype(float)
    if values.ndim == 1 and not source.sample_dims and state_dim is None and STATE not in values.dims:
        check_numeric(values, NAME)
        check_probabilities(values, None, NAME)
        values = xr.concat([1 - values, values], STATE)
    if states is None:
        state_dim = state_dim or _summing_dim(values, source.sample_dims)
        if state_dim not in values.indexes:
            states = list(range(values.sizes.get(state_dim, 2)))
    found = read_probabilities(replace(source, values=values), states=states, state_dim=state_dim)
    return found


def _summing_dim(values: xr.DataArray, sample_dims: tuple[Hashable, ...]) -> Hashable:
    """The dim that holds classes, not cases, if there is one."""
    if STATE in values.dims:
        return STATE
    dims = [dim for dim in values.dims if dim not in (*sample_dims, REPLICATE) and 1 < values.sizes[dim] <= 1000]
    return next(iter(_summing_dims(values, dims)), None) if values.dtype.kind == "f" else None


def event_position(known: list[Any], event: Any, states: Any) -> int:
    """Which of two states is the event. `event` and `states` are the user's arguments."""
    if event is None and states is not None:
        event = (
            states.get(1, list(states.values())[-1])
            if isinstance(states, Mapping)
            else read_labels(states, "states")[1]
        )
    if event is None:
        event = 1 if set(known) == {0, 1} else known[1]
    if event not in known:
        raise InputError(
            f"event is {event!r}, but the states are {listing(known)}.{suggestion(event, known)} For the probability "
            "of the event alone, give states=[no_event, event]."
        )
    return known.index(event)


def read_events(truth: Any, found: Probabilities, position: int) -> np.ndarray:
    """1 in the cases where the event occurred, else 0."""
    layout = found.layout
    values = read_truth(truth, layout)
    values = layout.label(
        values.variable.set_dims(dict(zip(layout.case_dims, layout.shape(layout.case_dims), strict=True)))
    )
    known, seen = [found.states[1 - position], found.states[position]], set(pd.unique(values.to_numpy().ravel()))
    coded = seen <= {0, 1} and not seen <= set(known)
    return state_codes(values, [0, 1] if coded else known, None).to_numpy().ravel()
