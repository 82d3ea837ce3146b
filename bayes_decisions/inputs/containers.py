"""One view of ArviZ's two containers, ``InferenceData`` and ``DataTree``, without importing ArviZ."""

from typing import Any

import xarray as xr

from bayes_decisions.inputs.names import DIVERGENCES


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
    stats = groups_of(source).get("sample_stats")
    return int(stats["diverging"].sum()) if stats is not None and "diverging" in stats else 0
