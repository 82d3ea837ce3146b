"""Runs a kernel over blocks of draws and rows: at once with a progress bar, or lazily with Dask."""

import operator
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.compute.memory import check_fits
from bayes_decisions.compute.threads import count_threads, map_in_order, one_blas_thread
from bayes_decisions.errors import InputError, listing, require
from bayes_decisions.inference.engine import spans, window
from bayes_decisions.inference.model.new_rows import Rows
from bayes_decisions.inputs.labels import index_coords
from bayes_decisions.inputs.names import DIVERGENCES

#: Bytes of results in one call of a kernel, in one that has all the draws, and in an automatic chunk.
_BLOCK_BYTES, _COLUMN_BYTES, _CHUNK_BYTES = 2**23, 2**25, 2**26
#: Seconds after which a run counts as long, and shows its progress.
_PATIENCE = 2.0


@dataclass(frozen=True)
class Output:
    """The dims, shape and dtype of a result for one draw and one row."""

    dims: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    dtype: Any = np.float64


@dataclass(frozen=True)
class Block:
    """The flat numbers of some draws, and a run of rows with their labels."""

    draws: np.ndarray
    rows: slice
    labels: pd.Index


Kernel = Callable[[dict[str, np.ndarray], Block], Mapping[str, np.ndarray]]


def evaluate_blocks(
    kernel: Kernel,
    rows: Rows,
    outputs: Mapping[str, Output],
    *,
    chunks: Any = None,
    progressbar: bool = True,
    whole_draws: bool = False,
    cost: int = 0,
) -> xr.Dataset:
    """The results of `kernel`, with dims (sample dims, row, their own).

    `kernel` returns arrays of shape (draw, row, *own). With `whole_draws` every block has all the draws.
    `cost` is the bytes that it needs for each draw and row, if more than its results take.
    """
    posterior = rows.posterior
    pair = sum(prod(out.shape) * np.dtype(out.dtype).itemsize for out in outputs.values())
    job = _Job(kernel, dict(outputs), rows.shared, max(pair, cost), whole_draws)
    automatic = _round_down(_CHUNK_BYTES // (pair * posterior.size))
    numbers = np.arange(posterior.size).reshape(posterior.shape)
    if chunks is None:
        check_fits(
            pair * posterior.size * rows.size,
            f"The result for {posterior.size:,} draws and {rows.size:,} rows",
            f"Pass chunks={automatic} to get lazy draws, which are computed that many rows at a time.",
        )
        arrays = job.run(_Part(numbers, 0, rows.labels, rows.per_row), count_threads(), progressbar)
    else:
        arrays = _lazy(job, rows, numbers, _read_chunks(chunks, rows, automatic))
    attrs = {DIVERGENCES: posterior.divergences}
    variables = {name: ((*posterior.dims, rows.dim, *out.dims), arrays[name], attrs) for name, out in outputs.items()}
    return xr.Dataset(variables, posterior.coords, attrs).assign_coords(index_coords(rows.labels, rows.dim))


@dataclass(frozen=True)
class _Part:
    """Some draws, in the shape of the sample dims, and the data of a run of rows."""

    draws: np.ndarray
    start: int
    labels: pd.Index
    per_row: dict[str, np.ndarray]


@dataclass(frozen=True)
class _Job:
    """What all parts have in common. Dask sends it to each worker once."""

    kernel: Kernel
    outputs: dict[str, Output]
    shared: dict[str, np.ndarray]
    pair_bytes: int
    whole_draws: bool

    def run(self, part: _Part, threads: int = 1, progressbar: bool = False) -> dict[str, np.ndarray]:
        draws, size = part.draws.ravel(), len(part.labels)
        pairs = max(1, (_COLUMN_BYTES if self.whole_draws else _BLOCK_BYTES) // self.pair_bytes)
        row_step = max(1, pairs // len(draws), 0 if self.whole_draws else min(size, 4096, pairs))
        draw_step = len(draws) if self.whole_draws else max(1, pairs // row_step)
        blocks = [(some, run) for run in spans(size, row_step) for some in spans(len(draws), draw_step)]
        arrays = {n: np.empty((len(draws), size, *out.shape), out.dtype) for n, out in self.outputs.items()}

        def fill(place: tuple[slice, slice]) -> None:
            some, run = place
            chosen = _as_slice(draws[some])
            inputs = {name: window(value, chosen, run) for name, value in (self.shared | part.per_row).items()}
            block = Block(draws[some], slice(part.start + run.start, part.start + run.stop), part.labels[run])
            results = self.kernel(inputs, block)
            for name, array in arrays.items():
                array[some, run] = results[name]

        with one_blas_thread:
            _finish(map_in_order(fill, blocks, min(threads, len(blocks))), len(blocks), progressbar)
        return {name: array.reshape(part.draws.shape + array.shape[1:]) for name, array in arrays.items()}


def _as_slice(numbers: np.ndarray) -> Any:
    """Ascending `numbers` as a slice where they have no gaps, so that indexing copies nothing."""
    return slice(numbers[0], numbers[-1] + 1) if numbers[-1] - numbers[0] == len(numbers) - 1 else numbers


def _finish(steps: Iterator[None], total: int, progressbar: bool) -> None:
    """Run all the steps; once that has taken long, with a progress bar."""
    start, done = time.monotonic(), 0
    while not progressbar or time.monotonic() - start < _PATIENCE:
        if next(steps, "finished"):
            return
        done += 1
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("Predicting", total=total, completed=done)
        for _ in steps:
            bar.advance(task)


def _round_down(count: int) -> int:
    """`count` with one significant figure, and at least 1."""
    unit = 10 ** (len(str(count)) - 1)
    return max(1, count // unit * unit)


def _read_chunks(chunks: Any, rows: Rows, automatic: int) -> dict[str, int]:
    """The chunk size along each sample dim and the row dim."""
    sizes = dict(zip(rows.posterior.dims, rows.posterior.shape, strict=True)) | {rows.dim: rows.size}
    asked = {rows.dim: "auto", **chunks} if isinstance(chunks, Mapping) else {rows.dim: chunks}
    for dim, size in asked.items():
        if dim not in sizes:
            raise InputError(f"chunks names the dim {dim!r}, but only {listing(sizes)} can be chunked.")
        whole = isinstance(size, int | np.integer) and not isinstance(size, bool)
        if whole and size > 0:
            sizes[dim] = min(int(size), sizes[dim])
        elif isinstance(size, str) and size == "auto":
            sizes[dim] = automatic if dim == rows.dim else sizes[dim]
        elif not (size is None or (whole and size == -1)):
            raise InputError(
                f"chunks must be a positive number of rows, 'auto', or a dict of those by dim, but has {size!r}."
            )
    return sizes


def _lazy(job: _Job, rows: Rows, numbers: np.ndarray, steps: dict[str, int]) -> dict[str, Any]:
    dask_array = require("dask.array", "dask", "chunks=")
    asked = [steps[dim] for dim in (*rows.posterior.dims, rows.dim)]
    lengths = (*numbers.shape, rows.size)
    cuts = [*numbers.shape, asked[-1]] if job.whole_draws else asked
    grid = [spans(length, step) for length, step in zip(lengths, cuts, strict=True)]
    token = uuid.uuid4().hex
    tasks: dict[Any, Any] = {f"model-{token}": job}
    places = list(np.ndindex(*map(len, grid)))
    for place in places:
        *some, run = (axis[at] for axis, at in zip(grid, place, strict=True))
        per_row = {name: window(value, slice(None), run) for name, value in rows.per_row.items()}
        part = _Part(np.asarray(numbers[tuple(some)]), run.start, rows.labels[run], per_row)
        tasks[f"predict-{token}", *place] = (_Job.run, f"model-{token}", part)
    sizes = [tuple(span.stop - span.start for span in axis) for axis in grid]
    arrays = {}
    for name, out in job.outputs.items():
        key, zeros, pick = f"{name}-{token}", (0,) * len(out.shape), operator.itemgetter(name)
        picks = {(key, *place, *zeros): (pick, (f"predict-{token}", *place)) for place in places}
        meta = np.empty((0,) * (len(sizes) + len(zeros)), out.dtype)
        array = dask_array.Array(tasks | picks, key, (*sizes, *((size,) for size in out.shape)), meta=meta)
        arrays[name] = array.rechunk((*asked, *out.shape)) if cuts != asked else array
    return arrays
