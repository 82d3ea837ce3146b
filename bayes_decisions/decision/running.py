"""Running a job over the cases: at once where they are in memory, as a Dask graph where any are not."""

import math
import operator
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_decisions.compute.threads import one_blas_thread
from bayes_decisions.decision.blocks import Cases, Job, run_in_memory

#: Seconds of work before a progress bar appears.
_PATIENCE = 2.0


def run(job: Job, cases: Cases) -> dict[str, xr.DataArray]:
    """The job's outputs, labelled. They are lazy if any array is; each task then takes one chunk of cases."""
    results = _graph(job, cases) if cases.lazy else run_in_memory(job, cases)
    layout = cases.layout
    return {name: layout.label(values, job.dims(name, layout), name) for name, values in results.items()}


def after(cases: Cases, first: xr.DataArray) -> Cases:
    """The same cases, read anew once `first` is done, so that Dask does not hold them all until then."""
    if not cases.lazy:
        return cases
    from dask.graph_manipulation import bind

    lazy = {name: array for name, array in cases.arrays.items() if array.chunks is not None}
    bound = bind([array.data for array in lazy.values()], first.data, assume_layers=True)
    return cases.adding(**{name: a.copy(data=data) for (name, a), data in zip(lazy.items(), bound, strict=True)})


def compute(arrays: Mapping[str, xr.DataArray], progressbar: bool, **options: Any) -> dict[str, xr.DataArray]:
    """Compute lazy arrays together, on the default scheduler or cluster."""
    import dask
    from dask.base import get_scheduler
    from dask.diagnostics import ProgressBar

    lazy = {name: array.data for name, array in arrays.items() if array.chunks is not None}
    client = getattr(get_scheduler(scheduler=options.get("scheduler")), "__self__", None)
    if not progressbar:
        values = dask.compute(*lazy.values(), **options)
    elif hasattr(client, "gather"):
        values = _on_cluster(client, list(lazy.values()))
    else:
        with ProgressBar(minimum=_PATIENCE, dt=0.2):
            values = dask.compute(*lazy.values(), **options)
    done = {name: arrays[name].copy(data=data) for name, data in zip(lazy, values, strict=True)}
    return {**arrays, **done}


def _on_cluster(client: Any, arrays: list[Any]) -> Any:
    import distributed

    futures = client.compute(arrays)
    try:
        distributed.wait(futures, timeout=_PATIENCE)
    except TimeoutError:
        distributed.progress(futures, notebook=False)
    return client.gather(futures)


def _graph(job: Job, cases: Cases) -> dict[str, Any]:
    import dask
    import dask.array as da

    layout = cases.layout
    dims, chunks = layout.case_dims, _case_chunks(cases)
    lazy = {name: array for name, array in cases.arrays.items() if array.chunks is not None}
    eager = {name: array for name, array in cases.arrays.items() if name not in lazy}
    axes = {dim: i for i, dim in enumerate(layout.sizes)}
    index = tuple(axes[dim] for dim in dims)
    shared = (job, replace(cases, arrays=eager), {name: array.dims for name, array in lazy.items()})
    arguments: list[Any] = [dask.delayed(_Opaque(shared), traverse=False), None]
    for dim in dims:
        arguments += [da.arange(layout.sizes[dim], chunks=(chunks[dim],)), (axes[dim],)]
    for array in lazy.values():
        data = array.data.rechunk(tuple(chunks.get(dim, -1) for dim in array.dims))
        arguments += [data, tuple(axes[dim] for dim in array.dims)]
    meta = np.empty((0,) * len(dims), object)
    parts = da.blockwise(_run_chunk, index, *arguments, meta=meta, concatenate=True, align_arrays=False)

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


class _Opaque:
    """A value that Dask ships to each worker once, without looking inside."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run_chunk(shared: _Opaque, *pieces: np.ndarray) -> dict[str, np.ndarray]:
    job, cases, lazy_dims = shared.value
    dims = cases.layout.case_dims
    window = {dim: slice(int(at[0]), int(at[-1]) + 1) for dim, at in zip(dims, pieces, strict=False)}
    arrays = zip(lazy_dims.items(), pieces[len(dims) :], strict=True)
    part = cases.isel(window).adding(**{name: xr.Variable(own, values) for (name, own), values in arrays})
    with one_blas_thread:
        results = run_in_memory(job, part, threads=1)
    across = tuple(dims.index(dim) for dim in cases.layout.total_dims)
    return {
        name: np.expand_dims(values, across) if job.outputs[name].total else values for name, values in results.items()
    }


def _case_chunks(cases: Cases) -> dict[Hashable, tuple[int, ...]]:
    """The chunks of the largest lazy array, cut finer where gathering all draws would make them too large."""
    import dask.config
    from dask.array.core import normalize_chunks
    from dask.utils import parse_bytes

    layout = cases.layout
    lazy = sorted((array for array in cases.arrays.values() if array.chunks is not None), key=lambda a: a.nbytes)
    chunks = {dim: sizes for array in lazy for dim, sizes in array.chunksizes.items() if dim not in cases.whole}
    chunks = {dim: tuple(size for size in chunks.get(dim, (layout.sizes[dim],)) if size) for dim in layout.case_dims}
    largest = lazy[-1]
    limit = max(parse_bytes(dask.config.get("array.chunk-size")), largest.data.blocks[(0,) * largest.ndim].nbytes)
    for dim in (dim for dim in largest.dims if dim in chunks and dim not in cases.whole):
        sides = [max(chunks[other]) if other in chunks else size for other, size in largest.sizes.items()]
        pieces = math.ceil(largest.dtype.itemsize * math.prod(sides) / limit)
        if pieces > 1:
            step = math.ceil(max(chunks[dim]) / pieces)
            chunks[dim] = tuple(part for size in chunks[dim] for part in normalize_chunks(step, (size,))[0])
    return chunks
