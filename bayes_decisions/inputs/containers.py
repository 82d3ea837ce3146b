"""One view of ArviZ's two containers, ``InferenceData`` and ``DataTree``, without importing ArviZ."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.errors import InputError
from bayes_decisions.inputs.names import DIVERGENCES

#: What ArviZ, PyMC's ZarrTrace, Stan, BlackJAX, TensorFlow Probability and Turing call the flag of a divergence.
DIVERGED = re.compile(r"(sampler_\d+__)?diverging|(is_)?divergent(__)?|has_divergence|numerical_error", re.IGNORECASE)
_DIMS = ("chain", "draw")


def is_trace(value: Any) -> bool:
    """Whether `value` is a container of groups."""
    return isinstance(value, xr.DataTree) or any(kind.__name__ == "InferenceData" for kind in type(value).__mro__)


def groups_of(trace: Any) -> dict[str, xr.Dataset]:
    """The groups of a trace by name. Nothing is copied or loaded."""
    if isinstance(trace, xr.DataTree):
        return {name: node.to_dataset() for name, node in trace.children.items()}
    return {name: trace[name] for name in trace.groups()}


def count_divergences(source: Any) -> int:
    """The divergent transitions of a trace, or of the trace that a prediction came from."""
    if not is_trace(source):
        return int(getattr(source, "attrs", {}).get(DIVERGENCES, 0))
    stats = groups_of(source).get("sample_stats", xr.Dataset())
    return sum(int((stats[name] > 0).sum()) for name in stats if DIVERGED.fullmatch(str(name)))


def finished_draws(groups: Mapping[str, xr.Dataset]) -> dict[str, Any]:
    """The positions of the chains and draws to keep of a run that was interrupted; nothing if it finished.

    ZarrTrace and nutpie leave NaN in the floats of draws that they did not reach, and 0 in the integers. Warm-up
    that they had no time to move is flagged. Chains must be equally long, so those are kept that give most draws.
    """
    stats = groups.get("sample_stats", xr.Dataset())
    if not all(stats.sizes.get(dim) for dim in _DIMS):
        return {}
    shape = (stats.sizes["chain"], stats.sizes["draw"])
    floats = [
        values
        for data in (stats, groups.get("posterior", xr.Dataset()))
        for values in data.variables.values()
        if values.dtype.kind == "f" and values.size and (values.dims[:2], values.shape[:2]) == (_DIMS, shape)
    ]
    unreached = np.full(shape, bool(floats))
    for values in floats:
        if not unreached[:, -1].any():
            break
        unreached &= np.isnan(values[:, :, *[0] * (values.ndim - 2)].to_numpy())
    flags = [stats[name] > 0 for name in ("in_warmup", "tuning") if name in stats]
    start = max((int(flag.sum("draw").max()) for flag in flags), default=0)
    ends = shape[1] - np.logical_and.accumulate(unreached[:, ::-1], axis=1).sum(axis=1)
    if not start and ends.min() == shape[1]:
        return {}
    end = int(max(ends, key=lambda end: (end - start) * (ends >= end).sum()))
    if end <= start:
        raise InputError("The trace has no draws after its warm-up. Let the sampler finish.")
    return {"chain": np.flatnonzero(ends >= end).tolist(), "draw": slice(start, end)}


def check_finished(groups: Mapping[str, xr.Dataset], name: str) -> None:
    """Refuse a trace whose posterior holds rows that are no draws."""
    if kept := finished_draws(groups):
        raise InputError(
            f"{name} holds warm-up, or the fill values of a run that was interrupted. Keep the true draws with "
            f".isel(chain={kept['chain']}, draw=slice({kept['draw'].start}, {kept['draw'].stop}))."
        )
