"""Runs a kernel over all cases, a block at a time: at once on threads, or lazily as a Dask graph."""

import contextlib
import itertools
import math
import operator
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.compute.blocks import Block
from bayes_decisions.compute.case_arrays import CaseArray, Holder, arrays_in, loaded, map_arrays
from bayes_decisions.compute.layout import Layout, Window
from bayes_decisions.compute.progress import with_progress
from bayes_decisions.compute.threads import count_threads, map_in_order, one_blas_thread

#: Values in a block's largest array: few enough to stay in cache, enough to make Python's share small.
BLOCK_VALUES = 2**19

Sides = Mapping[Hashable, int]


@dataclass(frozen=True)
class Output:
    """An array that a kernel returns for each block, with the axes (case, *dims).

    The draws may come as one axis. A `total` is summed over all case dims but the sweep dims.
    """

    dims: tuple[Hashable, ...] = ()
    dtype: Any = float
    total: bool = False

    def dims_in(self, layout: Layout) -> tuple[Hashable, ...]:
        """The dims of the finished array."""
        return (*(layout.kept_dims if self.total else layout.case_dims), *self.dims)


@dataclass(frozen=True)
class Job:
    """A kernel, what it returns, and the `sides` of the blocks that it takes.

    The kernel holds the arrays that it reads, where `map_arrays` finds them. Its answer for a case must not depend
    on the block. A long run shows its progress under the title `progress`.
    """

    kernel: Callable[[Block], Mapping[str, np.ndarray]]
    outputs: Mapping[str, Output]
    sides: Sides
    threaded: bool = True
    progress: str | None = None


def sides_for(layout: Layout, width: int) -> Sides:
    """Blocks for a kernel whose largest array has `width` values a case."""
    most = max(1, BLOCK_VALUES // width)
    # Fewer, larger blocks leave threads less to wait for, where the input dwarfs them anyway.
    return fit_sides(layout, layout.case_dims, min(2 * most, max(most, layout.count(layout.case_dims) // 80)))


def fit_sides(layout: Layout, dims: Sequence[Hashable], most: int) -> Sides:
    """The sides of a rectangle of at most `most` positions along `dims`, the last of which is filled first."""
    sides: dict[Hashable, int] = {}
    for dim in reversed(dims):
        sides[dim] = min(layout.sizes[dim], max(1, most // math.prod(sides.values())))
    return sides


def spans(size: int, step: int) -> list[slice]:
    """Slices of at most `step` that cover ``range(size)``."""
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def run(job: Job, layout: Layout, chunks: Sides | None = None) -> dict[str, xr.DataArray]:
    """The job's outputs, labelled. They are lazy if any array is, or if `chunks` gives the sides of Dask's tasks."""
    lazy = [array for array in arrays_in(job.kernel) if array.lazy]
    if lazy or chunks is not None:
        results = _graph(job, layout, lazy, _chunks_like(lazy, layout) if chunks is None else _even(chunks, layout))
    else:
        windows = _windows(layout, job.sides)
        threads = min(count_threads(), len(windows)) if job.threaded and len(windows) > 1 else 1
        with one_blas_thread if len(windows) > 1 else contextlib.nullcontext():
            results = _run_blocks(replace(job, kernel=loaded(job.kernel)), layout, threads)
    return {name: layout.label(results[name], output.dims_in(layout), name) for name, output in job.outputs.items()}


def after(holder: Holder, first: xr.DataArray) -> Holder:
    """`holder` with its lazy arrays read anew once `first` is done, so that Dask does not keep them until then."""
    if not (lazy := [array for array in arrays_in(holder) if array.lazy]):
        return holder
    from dask.graph_manipulation import bind

    bound = dict(zip(lazy, bind([array.variable.data for array in lazy], first.data, assume_layers=True), strict=True))
    return map_arrays(holder, lambda array: array.holding(bound[array]) if array in bound else array)


def _windows(layout: Layout, sides: Sides) -> list[Window]:
    cuts = (spans(layout.sizes[dim], sides[dim]) for dim in layout.case_dims)
    return [dict(zip(layout.case_dims, window, strict=True)) for window in itertools.product(*cuts)]


def _run_blocks(job: Job, layout: Layout, threads: int) -> dict[str, np.ndarray]:
    """Totals add up in one order, however many threads there are."""
    results = {name: np.zeros(layout.shape(out.dims_in(layout)), out.dtype) for name, out in job.outputs.items()}
    across = tuple(layout.case_dims.index(dim) for dim in layout.total_dims)
    buffers, windows = threading.local(), _windows(layout, job.sides)

    def work(window: Window) -> dict[str, np.ndarray]:
        block = Block(layout, window, buffers)
        found, totals = job.kernel(block), {}
        for name, output in job.outputs.items():
            values = found[name].reshape(block.shape + layout.shape(output.dims))
            if output.total:
                totals[name] = values.sum(axis=across)
            else:
                results[name][tuple(window.values())] = values
        return totals

    done = with_progress(map_in_order(work, windows, threads), len(windows), job.progress)
    for window, totals in zip(windows, done, strict=True):
        for name, values in totals.items():
            results[name][tuple(window[dim] for dim in layout.kept_dims)] += values
    return results


def _graph(job: Job, layout: Layout, lazy: list[CaseArray], chunks: Mapping[Hashable, Any]) -> dict[str, Any]:
    """Dask arrays in which each task takes one chunk of cases, with all their draws."""
    import dask
    import dask.array as da
    from dask.layers import ArraySliceDep

    dims, axes = layout.case_dims, {dim: i for i, dim in enumerate(layout.sizes)}
    index = tuple(axes[dim] for dim in dims)
    empty = {array: array.holding(np.empty((0,) * len(array.dims))) for array in lazy}
    kernel = map_arrays(job.kernel, lambda array: empty.get(array, array))
    task = _Task(replace(job, kernel=kernel, progress=None), layout, list(empty.values()))
    # A cluster holds back only tasks without inputs of their own. So the windows are no array, or predictions pile up.
    windows = ArraySliceDep(tuple(chunks[dim] for dim in dims))
    arguments: list[Any] = [dask.delayed(task, traverse=False), None, windows, index]
    for array in lazy:
        data = array.variable.data.rechunk(tuple(chunks.get(dim, -1) for dim in array.dims))
        arguments += [data, tuple(axes.setdefault(dim, len(axes)) for dim in array.dims)]
    meta = np.empty((0,) * len(dims), object)
    parts = da.blockwise(_Task.run, index, *arguments, meta=meta, concatenate=True, align_arrays=False)

    results = {}
    for name, output in job.outputs.items():
        new = {len(axes) + i: size for i, size in enumerate(layout.shape(output.dims))}
        across = [dim for dim in layout.total_dims if output.total]
        values = da.blockwise(
            operator.getitem,
            (*index, *new),
            *(parts, index, name, None),
            new_axes=new,
            adjust_chunks={axes[dim]: 1 for dim in across},
            meta=np.empty((0,) * (len(dims) + len(new)), output.dtype),
        )
        results[name] = values.sum(axis=tuple(dims.index(dim) for dim in across)) if across else values
    return results


class _Task:
    """What all chunks have in common. Dask ships it to each worker once, with `empty` in place of the lazy arrays."""

    def __init__(self, job: Job, layout: Layout, empty: list[CaseArray]) -> None:
        self.job, self.layout, self.empty = job, layout, empty

    def run(self, place: tuple[slice, ...], *pieces: np.ndarray) -> dict[str, np.ndarray]:
        """The outputs of a chunk, from its `place` along the case dims and its part of each lazy array."""
        job, dims = self.job, self.layout.case_dims
        window = dict(zip(dims, place, strict=True))
        parts = dict(zip(self.empty, pieces, strict=True))
        kernel = map_arrays(job.kernel, lambda a: a.holding(parts[a]) if a in parts else a.isel(window))
        results = _run_blocks(replace(job, kernel=kernel), self.layout.isel(window), threads=1)
        across = tuple(dims.index(dim) for dim in self.layout.total_dims)
        return {name: np.expand_dims(a, across) if job.outputs[name].total else a for name, a in results.items()}


def _even(sides: Sides, layout: Layout) -> dict[Hashable, tuple[int, ...]]:
    return {dim: tuple(s.stop - s.start for s in spans(layout.sizes[dim], sides[dim])) for dim in layout.case_dims}


def _chunks_like(lazy: list[CaseArray], layout: Layout) -> dict[Hashable, tuple[int, ...]]:
    """The chunks of the largest lazy array, cut finer where gathering all draws would make them too large."""
    import dask.config
    from dask.array.core import normalize_chunks
    from dask.utils import parse_bytes

    arrays = sorted((array.variable for array in lazy), key=lambda variable: variable.nbytes)
    chunks = {dim: sizes for array in arrays for dim, sizes in array.chunksizes.items()}
    chunks = {dim: tuple(size for size in chunks.get(dim, (layout.sizes[dim],)) if size) for dim in layout.case_dims}
    largest = arrays[-1]
    limit = max(parse_bytes(dask.config.get("array.chunk-size")), largest.data.blocks[(0,) * largest.ndim].nbytes)
    for dim in (dim for dim in largest.dims if dim in chunks):
        sides = [max(chunks[other]) if other in chunks else size for other, size in largest.sizes.items()]
        pieces = math.ceil(largest.dtype.itemsize * math.prod(sides) / limit)
        if pieces > 1:
            step = math.ceil(max(chunks[dim]) / pieces)
            chunks[dim] = tuple(part for size in chunks[dim] for part in normalize_chunks(step, (size,))[0])
    return chunks
