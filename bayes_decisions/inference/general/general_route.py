"""Joint random replicates of any variables of a model, under each posterior draw."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.errors import InputError, ModelError, listing, warn
from bayes_decisions.inference.general.batching import Replicator
from bayes_decisions.inference.general.forward_checks import check_graph, check_past_is_kept
from bayes_decisions.inference.general.forward_graph import ForwardGraph, asked_for
from bayes_decisions.inference.general.network import Network
from bayes_decisions.inference.general.row_plan import RowPlan, plan_rows
from bayes_decisions.inference.model import symbolic
from bayes_decisions.inference.model.new_rows import Rows, warn_of_redrawn
from bayes_decisions.inference.routes import Request, sample_count
from bayes_decisions.inference.row_blocks import Block, Output, evaluate_blocks
from bayes_decisions.inference.sampling.streams import stream
from bayes_decisions.inputs.names import ACTION, OBS, REPLICATE, RESERVED_DIMS

#: The most replicates in one call, which bounds the memory that a draw takes.
_WIDTH = 256
#: The bytes that a draw is said to cost at least, so that a block is short and progress is shown evenly.
_DRAW_COST = 2**18
_NO_ROWS = "<no rows>"


@dataclass(frozen=True)
class _Layout:
    """The labels of each dim of a target, and the places along them that the result holds."""

    labels: dict[str, pd.Index]
    picks: dict[int, np.ndarray]

    @property
    def row_dim(self) -> str:
        return next(iter(self.labels), _NO_ROWS)


@dataclass(frozen=True)
class _Repeater:
    """Runs the model under each draw. Results are (draw, row, *own, action, replicate).

    A draw has a stream of its own, which starts afresh for each action, and always draws all the rows.
    """

    function: Replicator
    targets: list[str]
    parameters: list[str]
    settings: list[list[np.ndarray]]
    count: int
    entropy: int
    layouts: Mapping[str, _Layout]
    #: Whether the mean of the replicates takes their place.
    averages: bool

    def __call__(self, inputs: dict[str, np.ndarray], block: Block) -> dict[str, np.ndarray]:
        results: dict[str, list[np.ndarray]] = {name: [] for name in self.layouts}
        for at, draw in enumerate(block.draws):
            values = [inputs[name][0, at, 0] for name in self.parameters]
            runs = [self.run(int(draw), [*values, *setting], block.rows) for setting in self.settings]
            for name, parts in results.items():
                parts.append(np.stack([run[name] for run in runs], axis=-2))
        return {name: np.stack(parts) for name, parts in results.items()}

    def run(self, draw: int, values: list[np.ndarray], rows: slice) -> dict[str, np.ndarray]:
        parts: dict[str, list[np.ndarray]] = {name: [] for name in self.layouts}
        done = 0
        while done < self.count:
            generator = stream(self.entropy, draw, done, coupled=len(self.settings) > 1)
            with _explained(self.targets):
                drawn = dict(zip(self.targets, self.function(generator, *values), strict=True))
            for name, layout in self.layouts.items():
                value = drawn[name][: self.count - done]
                for axis, places in layout.picks.items():
                    value = value.take(places, axis + 1)
                parts[name].append(np.array(value[:, rows] if layout.labels else value[:, None]))
            done += len(value)
        results = {name: np.moveaxis(np.concatenate(own), 0, -1) for name, own in parts.items()}
        if wrong := [name for name, value in results.items() if not np.isfinite(value).all()]:
            raise ModelError(
                f"{wrong[0]!r} is NaN or infinite under draw {draw}. Look for data or actions that take a parameter "
                "outside its domain, and for a series that explodes."
            )
        return {name: value.mean(-1, keepdims=True) for name, value in results.items()} if self.averages else results


def sample_targets(
    network: Network, targets: Sequence[str], request: Request, chunks: Any, progressbar: bool, mean_of: str = ""
) -> tuple[xr.Dataset, list[Any] | None]:
    """A variable for each target, with the dims ``action`` and ``replicate`` last; and the actions' labels.

    With `mean_of`, the result has only that target, and its mean as the one replicate.
    """
    set_by, shown = _set_slots(network, targets, request.options), [mean_of] if mean_of else list(targets)
    with _explained(targets):
        plan = plan_rows(network, targets, request.data, request.coords, set_by)
        graph = ForwardGraph(plan, asked_for(network, targets), set_by)
        outputs = [symbolic.tensor_of(network.variables[name]) for name in shown]
        graph.provide(outputs)
        count = sample_count(request, network.posterior) if graph.has_noise else 1
        graph.provide(network.variables[name] for name in targets)
        check_graph(graph, targets, request.data)
        inputs = [*graph.kept.values(), *(graph.settings[slot] for slot in set_by)]
        function = Replicator(inputs, outputs, graph.aliases, math.ceil(count / math.ceil(count / _WIDTH)))
        labels, settings = _read_settings(graph, request.options)
        trial = function(stream(0), *map(network.value, graph.kept), *settings[0])
        check_past_is_kept(graph, targets, settings[0])
    layouts: dict[str, _Layout] = {}
    for name, value in zip(shown, trial, strict=True):
        layouts[name] = _layout(plan, name, value.shape[1:], layouts)
    shared = {name: network.draws(name)[None, :, None] for name in graph.kept}
    _warn_of_priors(graph, request, shared)

    kernel = _Repeater(function, shown, list(graph.kept), settings, count, request.entropy, layouts, bool(mean_of))
    dtypes = {name: np.float64 if v.dtype.kind == "f" else np.int64 for name, v in zip(shown, trial, strict=True)}
    parts = []
    for dim in dict.fromkeys(layout.row_dim for layout in layouts.values()):
        own = {name: layout for name, layout in layouts.items() if layout.row_dim == dim}
        rows = Rows(dim, next(iter(own.values())).labels.get(dim, pd.RangeIndex(1)), network.posterior, shared, {})
        others = {layout.row_dim for layout in layouts.values()} - {dim}
        sizes = {k: v for k, v in chunks.items() if k not in others} if isinstance(chunks, Mapping) else chunks
        parts.append(_evaluate(replace(kernel, layouts=own), rows, dtypes, sizes, progressbar))
    return xr.merge(parts, join="exact", compat="override")[shown], labels


def _evaluate(kernel: _Repeater, rows: Rows, dtypes: Mapping[str, Any], chunks: Any, progressbar: bool) -> xr.Dataset:
    """The targets that have these rows. Those with other rows are drawn again, from the same streams."""
    outputs, coords = {}, dict[str, np.ndarray]()
    for name, layout in kernel.layouts.items():
        own = {dim: labels for dim, labels in layout.labels.items() if dim != rows.dim}
        shape = (*map(len, own.values()), len(kernel.settings), 1 if kernel.averages else kernel.count)
        outputs[name] = Output((*own, ACTION, REPLICATE), shape, dtypes[name])
        coords |= {dim: labels.to_numpy() for dim, labels in own.items()}
    result = evaluate_blocks(
        kernel, rows, outputs, chunks=chunks, progressbar=progressbar, cost=_DRAW_COST // rows.size
    )
    return (result.squeeze(_NO_ROWS, drop=True) if rows.dim == _NO_ROWS else result).assign_coords(coords)


@contextmanager
def _explained(targets: Sequence[str]) -> Iterator[None]:
    """Put an error from PyTensor or a sampler in the user's terms."""
    try:
        yield
    except (InputError, ModelError):
        raise
    except NotImplementedError as error:
        raise ModelError(
            f"{listing(targets)} cannot be drawn: {_first_line(error)}. Give a pm.CustomDist dist= or random=."
        ) from error
    except (ValueError, IndexError, AssertionError, TypeError) as error:
        raise ModelError(
            f"{listing(targets)} cannot be drawn: {_first_line(error)}. Look for data or actions that take a parameter "
            "outside its domain. If lengths differ, give coords for each dim that changes, and let the model take "
            "its lengths from dims= or from a pm.Data, not from a number."
        ) from error


def _first_line(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")


def _set_slots(network: Network, targets: Sequence[str], options: Mapping[str, Any]) -> list[str]:
    slots = [network.slot(name) for name in options]
    if both := [slot for slot in slots if slot in targets]:
        raise InputError(f"actions sets the target {both[0]!r} itself. Set one of its causes.")
    if len(set(slots)) < len(slots):
        raise InputError(f"actions sets one variable twice: {listing(options)} hold the same values. Keep one.")
    return slots


def _read_settings(graph: ForwardGraph, options: Mapping[str, Any]) -> tuple[list[Any] | None, list[list[np.ndarray]]]:
    """The labels of the actions, and the value of each set variable under each."""
    values = [
        [graph.plan.action_value(slot, label, value, graph.settings[slot].type.shape) for label, value in own.items()]
        for slot, own in zip(graph.set_by, options.values(), strict=True)
    ]
    labels = [labels if len(labels) > 1 else labels[0] for labels in itertools.product(*options.values()) if labels]
    return labels or None, [list(setting) for setting in itertools.product(*values)]


def _layout(plan: RowPlan, name: str, shape: tuple[int, ...], others: Mapping[str, _Layout]) -> _Layout:
    """Rows without a dim share that of an earlier target, if they are as many."""
    network, labels, picks = plan.network, dict[str, pd.Index](), {}
    grown = plan.growth(name)
    for axis, (dim, size) in enumerate(zip(network.dims(name), shape, strict=True)):
        if grown and grown[0] == axis and size == grown[1].past + grown[1].new:
            dim, own, picks[axis] = grown[1].dim, grown[1].labels, grown[1].picked
        elif grown and grown[0] == axis and (dim or name in network.informed):
            raise ModelError(
                f"{name!r} has {size} values along {grown[1].dim!r} whatever its labels are. Let the model take that "
                "length from dims= or from a pm.Data, not from a number."
            )
        else:
            if dim is None and not axis:
                fits = [own for own, index in plan.labels.items() if len(index) == size and own == plan.dim]
                taken = {len(layout.labels[OBS]) for layout in others.values() if OBS in layout.labels}
                taken |= {len(plan.rows.labels)} if plan.rows and plan.rows.dim == OBS else set()
                dim = next(iter(fits), OBS if taken <= {size} else None)
            dim = dim or f"{name}_dim_{axis}"
            options = (plan.labels.get(dim), network.labels(dim))
            own = next((own for own in options if own is not None and len(own) == size), pd.RangeIndex(size))
            if dim in plan.labels and len(plan.labels[dim]) != size:
                raise InputError(
                    f"{len(plan.labels[dim])} labels are given along {dim!r}, but {name!r} has {size} values there. "
                    "Give a label for each, and new values for the data that it is computed from."
                )
        if dim in RESERVED_DIMS or dim in labels:
            raise ModelError(
                f"{name!r} has the dim {dim!r} twice or under a name that a decision needs for itself: "
                f"{listing(sorted(RESERVED_DIMS))}. Rename it."
            )
        labels[dim] = own
    return _Layout(labels, picks)


def _warn_of_priors(graph: ForwardGraph, request: Request, shared: dict[str, np.ndarray]) -> None:
    plan, network = graph.plan, graph.plan.network
    if plan.rows is not None and plan.separable is not None:
        names = [name for name in graph.drawn if name in graph.fresh and name in network.informed]
        rows = Rows(plan.rows.dim, plan.rows.labels, network.posterior, shared, {})
        warn_of_redrawn(plan.separable.graph, request.data, rows, names)
    roots = [name for name in graph.drawn if name in network.free and not network.parents[name]]
    if roots and not network.informed:
        warn(
            f"idata has no draws of {listing(roots)}, so they come from their priors. The model has no observed "
            "variable to show whether they were fitted; if they were, give them the names that they have in idata."
        )
