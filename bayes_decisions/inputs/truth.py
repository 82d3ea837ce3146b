"""Reading what turned out true in each case."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.compute.layout import Layout
from bayes_decisions.errors import InputError, about, listing, suggestion, warn
from bayes_decisions.inputs.alignment import Aligner
from bayes_decisions.inputs.by_case import as_cases, match_cases
from bayes_decisions.inputs.classes import check_labels, read_classes, state_positions
from bayes_decisions.inputs.draws import Source
from bayes_decisions.inputs.states import may_count_from_one, read_states


def read_truth(truth: Any, layout: Layout) -> xr.DataArray:
    """One truth for every case of `layout`: by label where both have labels, else by position."""
    with about("truth"):
        return match_truth(as_cases(truth, "truth", layout), Aligner(layout))


@about("truth")
def match_truth(truth: Any, aligner: Aligner, own: Sequence[Hashable] = ()) -> Any:
    """A DataArray or a Dataset in the order of the cases. It may also run along the dims `own`."""
    if isinstance(truth, xr.Dataset):
        truth = xr.Dataset({key: match_cases(values.compute(), "truth", aligner, own) for key, values in truth.items()})
    else:
        truth = match_cases(truth, "truth", aligner, own)
    for dim in aligner.layout.total_dims:
        if dim not in truth.dims and (size := aligner.layout.sizes[dim]) > 1:
            raise InputError(f"truth has no dim {dim!r}, along which there are {size:,} cases. Give each one's.")
    return truth


@about("truth")
def state_codes(truth: xr.DataArray, known: Sequence[Any], states: Any) -> xr.DataArray:
    """Each true state's position in `known`. `states` is the user's argument, which says what codes mean.

    Codes that a list of states makes count from 0, but of which none is 0, are warned of.
    """
    values, named = truth.to_numpy(), read_states(states)
    codes: Any = {state: i for i, state in enumerate(known)}
    doubt = ""
    if named is not None and (not named.listed or (state_positions(values, codes) < 0).any()):
        flat = Source(xr.DataArray(values.ravel(), dims="draw"), "truth", ("draw",))
        classes = read_classes(flat, known, states=states, drawn=True)
        for state in classes.states:
            if state not in codes:
                raise InputError(
                    f"states has {state!r}, which is not among {listing(known)}.{suggestion(state, known)}"
                )
        codes = {code: codes[classes.states[position]] for code, position in classes.codes.items()}
        if classes.from_zero and np.isin(values, range(1, len(codes) + 1)).all():
            doubt = may_count_from_one(classes.states, "The codes in truth")
    positions = state_positions(values, codes)
    if doubt and positions.min() < 0:
        from_one = dict(enumerate(classes.states, 1))
        raise InputError(
            f"The codes in truth count from 1, but a list of states counts from 0. Give states={from_one}."
        )
    check_labels(truth, codes, "truth")
    if doubt:
        warn(doubt)
    return truth.copy(data=positions)
