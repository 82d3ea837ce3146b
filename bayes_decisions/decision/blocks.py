"""Working through the cases a block at a time, so that no array of draws by cases by actions is built."""

import itertools
import math
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.compute.threads import count_threads, map_in_order
from bayes_decisions.inputs.layout import Layout

#: Values in a block's largest array: few enough to stay in cache, enough to make Python's share small.
BLOCK_VALUES = 2**19
#: Draws copied at a time when they are not contiguous, so that each page read is used up while in cache.
_TILE = 512

Window = dict[Hashable, slice]


@dataclass(frozen=True)
class Cases:
    """Every array of a problem, matched to one layout.

    `whole` names the case dims that a block must span, because the loss cannot be had for a part of them.
    """

    layout: Layout
    arrays: Mapping[str, xr.Variable]
    whole: Collection[Hashable] = ()

    @property
    def lazy(self) -> bool:
        """Whether any array is backed by Dask."""
        return any(array.chunks is not None for array in self.arrays.values())

    def adding(self, **arrays: xr.Variable) -> "Cases":
        """The same cases with more arrays, already in the layout's order."""
        return replace(self, arrays={**self.arrays, **arrays})

    def isel(self, window: Window) -> "Cases":
        """A rectangle of the cases."""
        arrays = {name: array.isel(window, missing_dims="ignore") for name, array in self.arrays.items()}
        return Cases(self.layout.isel(window), arrays, self.whole)

    def windows(self, most: int) -> Iterator[Window]:
        """Rectangles of about `most` cases that cover them all."""
        sizes, dims = self.layout.sizes, self.layout.case_dims
        steps = {dim: sizes[dim] for dim in dims if dim in self.whole}
        for dim in reversed(dims):
            steps.setdefault(dim, max(1, most // math.prod(min(steps[d], sizes[d]) for d in steps)))
        spans = [
            [slice(start, min(start + steps[dim], sizes[dim])) for start in range(0, sizes[dim], steps[dim])]
            for dim in dims
        ]
        return (dict(zip(dims, window, strict=True)) for window in itertools.product(*spans))


@dataclass(frozen=True)
class Block:
    """A rectangle of cases in memory. Its arrays have one axis over the cases first, and the draws last."""

    cases: Cases
    window: Window
    #: Buffers that one thread reuses from block to block: fresh memory costs more than the arithmetic.
    buffers: Any = field(default_factory=threading.local)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The rectangle's sides."""
        return tuple(span.stop - span.start for span in self.window.values())

    @cached_property
    def size(self) -> int:
        """The number of cases."""
        return math.prod(self.shape)

    @cached_property
    def layout(self) -> Layout:
        """The labels of these cases alone."""
        return self.cases.layout.isel(self.window)

    def __contains__(self, name: str) -> bool:
        return name in self.cases.arrays

    def buffer(self, name: str, shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
        """Uninitialised memory, which the next request under `name` overwrites."""
        held = vars(self.buffers).get(name)
        if held is None or held.size < math.prod(shape) or held.dtype != dtype:
            held = vars(self.buffers)[name] = np.empty(math.prod(shape), dtype)
        return held[: math.prod(shape)].reshape(shape)

    def take(self, name: str, *own: Hashable, dtype: Any = float) -> np.ndarray:
        """A copy of an array with the axes (case, *own, draw), each of length 1 where it does not vary.

        The copy lives in the buffer `name`.
        """
        array = self.cases.arrays[name]
        cut: Any = (*(self.window.get(dim, slice(None)) for dim in array.dims), ...)
        return self.flatten(array.to_numpy()[cut], array.dims, own, name, dtype)

    def flatten(
        self,
        values: np.ndarray,
        dims: Sequence[Hashable],
        own: Sequence[Hashable],
        name: str,
        dtype: Any = float,
    ) -> np.ndarray:
        """Like `take`, for values along `dims` that are already cut to this block."""
        layout = self.cases.layout
        order = (*layout.case_dims, *own, *layout.sample_dims)
        values = values.transpose([dims.index(dim) for dim in order if dim in dims])
        values = values[(*(slice(None) if dim in dims else None for dim in order), ...)]
        first, last = len(self.shape), len(self.shape) + len(own)
        cases, middle, draws = values.shape[:first], values.shape[first:last], values.shape[last:]
        cases = self.shape if math.prod(cases) > 1 else cases
        draws = layout.shape(layout.sample_dims) if math.prod(draws) > 1 else draws
        out = self.buffer(name, cases + middle + draws, dtype)
        if draws and draws[-1] > 1 and values.strides[-1] > 64:
            values = np.broadcast_to(values, out.shape)
            for outer in np.ndindex(draws[:-1]):
                for start in range(0, draws[-1], _TILE):
                    tile = (..., *outer, slice(start, start + _TILE))
                    out[tile] = values[tile]
        else:
            out[...] = values
        return out.reshape(math.prod(cases), *middle, math.prod(draws))

    def labelled(self, name: str) -> xr.DataArray:
        """An array as the user knows it, cut to these cases, for a loss function or a message."""
        return self.layout.label(self.cases.arrays[name].isel(self.window, missing_dims="ignore"))


@dataclass(frozen=True)
class Output:
    """An array that a kernel returns for each block, with the axes (case, *dims).

    The draws may come as one axis. A `total` is summed over all case dims but the sweep dims.
    """

    dims: tuple[Hashable, ...] = ()
    dtype: Any = float
    total: bool = False


Kernel = Callable[[Block], Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class Job:
    """A kernel, what it returns, and how to feed it.

    `width` is the number of values for one case in its largest array. A kernel that calls the user's code
    is not `threaded`.
    """

    kernel: Kernel
    outputs: Mapping[str, Output]
    width: int
    threaded: bool = True

    def dims(self, name: str, layout: Layout) -> tuple[Hashable, ...]:
        """The dims of a finished output."""
        output = self.outputs[name]
        return (*(layout.kept_dims if output.total else layout.case_dims), *output.dims)


def run_in_memory(job: Job, cases: Cases, threads: int | None = None) -> dict[str, np.ndarray]:
    """Run a job over cases that are in memory. Totals add up in one order, however many threads there are."""
    layout = cases.layout
    cases = replace(cases, arrays={key: xr.Variable(a.dims, a.to_numpy()) for key, a in cases.arrays.items()})
    results = {
        name: np.zeros(layout.shape(job.dims(name, layout)), output.dtype) for name, output in job.outputs.items()
    }
    across = tuple(layout.case_dims.index(dim) for dim in layout.total_dims)
    buffers = threading.local()

    def work(window: Window) -> tuple[Window, dict[str, np.ndarray]]:
        block = Block(cases, window, buffers)
        found, totals = job.kernel(block), {}
        for name, output in job.outputs.items():
            values = found[name].reshape(block.shape + layout.shape(output.dims))
            if output.total:
                totals[name] = values.sum(axis=across)
            else:
                results[name][tuple(window.values())] = values
        return window, totals

    count, most = math.prod(layout.shape(layout.case_dims)), max(1, BLOCK_VALUES // job.width)
    # Fewer, larger blocks leave threads less to wait for, where the input dwarfs them anyway.
    most = min(2 * most, max(most, count // 80))
    if threads is None:
        several = job.threaded and count > 4 * most
        threads = count_threads() if several else 1
    for window, totals in map_in_order(work, cases.windows(most), threads):
        for name, values in totals.items():
            results[name][tuple(window[dim] for dim in layout.kept_dims)] += values
    return results
