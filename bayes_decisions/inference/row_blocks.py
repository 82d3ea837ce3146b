"""Predictions as a job for the block runner, whose cases are here the pairs of a draw and a row."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.compute import blocks, runner
from bayes_decisions.compute.layout import Layout
from bayes_decisions.compute.memory import check_fits
from bayes_decisions.errors import InputError, listing, require
from bayes_decisions.inference.engine import window
from bayes_decisions.inference.model.new_rows import Rows
from bayes_decisions.inputs.labels import index_coords
from bayes_decisions.inputs.names import DIVERGENCES

#: Bytes of results in one call of a kernel, in one that has all the draws, and in an automatic chunk.
_BLOCK_BYTES, _COLUMN_BYTES, _CHUNK_BYTES = 2**23, 2**25, 2**26
#: Rows in a block that may leave out draws, so that what depends on the draws alone is shared by many rows.
_ROWS = 4096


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

    `kernel` returns arrays of shape (draw, row, *own), or that broadcast to it. With `whole_draws` every block
    has all the draws. `cost` is the bytes that it needs for each draw and row, if more than its results take.
    """
    posterior = rows.posterior
    sizes: dict[Hashable, int] = {**dict(zip(posterior.dims, posterior.shape, strict=True)), rows.dim: rows.size}
    own = dict[Hashable, int](pair for out in outputs.values() for pair in zip(out.dims, out.shape, strict=True))
    layout = Layout(sizes=sizes | own, case_dims=tuple(sizes))
    pair = sum(prod(out.shape) * np.dtype(out.dtype).itemsize for out in outputs.values())
    pairs = max(1, (_COLUMN_BYTES if whole_draws else _BLOCK_BYTES) // max(pair, cost))
    row_side = max(1, pairs // posterior.size, 0 if whole_draws else min(rows.size, _ROWS, pairs))
    draw_sides = runner.fit_sides(layout, posterior.dims, posterior.size if whole_draws else pairs // row_side)
    job = runner.Job(
        _OnRows(kernel, rows, outputs),
        {name: runner.Output(out.dims, out.dtype) for name, out in outputs.items()},
        {**draw_sides, rows.dim: row_side},
        progress="Predicting" if progressbar else None,
    )
    automatic = _round_down(_CHUNK_BYTES // (pair * posterior.size))
    if chunks is None:
        check_fits(
            pair * posterior.size * rows.size,
            f"The result for {posterior.size:,} draws and {rows.size:,} rows",
            f"Pass chunks={automatic} to get lazy draws, which are computed that many rows at a time.",
        )
        found = xr.Dataset(runner.run(job, layout))
    else:
        require("dask.array", "dask", "chunks=")
        asked = _read_chunks(chunks, rows, automatic)
        tasks = {**sizes, rows.dim: asked[rows.dim]} if whole_draws else asked
        found = xr.Dataset(runner.run(job, layout, tasks)).chunk(asked)
    attrs = {DIVERGENCES: posterior.divergences}
    variables = {name: (array.dims, array.data, attrs) for name, array in found.items()}
    return xr.Dataset(variables, posterior.coords, attrs).assign_coords(index_coords(rows.labels, rows.dim))


class _OnRows:
    """A kernel with the rows' values, which gives it the part of them that a block of the runner covers."""

    def __init__(self, kernel: Kernel, rows: Rows, outputs: Mapping[str, Output]) -> None:
        self.shapes = {name: out.shape for name, out in outputs.items()}
        self.kernel, self.values, self.labels = kernel, rows.shared | rows.per_row, rows.labels
        self.numbers = np.arange(rows.posterior.size).reshape(rows.posterior.shape)

    def __call__(self, block: blocks.Block) -> dict[str, np.ndarray]:
        *some, run = block.place.values()
        draws = self.numbers[tuple(some)].ravel()
        inputs = {name: window(value, _as_slice(draws), run) for name, value in self.values.items()}
        results = self.kernel(inputs, Block(draws, run, self.labels[run]))
        cases = len(draws), run.stop - run.start
        return {name: np.broadcast_to(results[name], (*cases, *shape)) for name, shape in self.shapes.items()}


def _as_slice(numbers: np.ndarray) -> Any:
    """Ascending `numbers` as a slice where they have no gaps, so that indexing copies nothing."""
    return slice(numbers[0], numbers[-1] + 1) if numbers[-1] - numbers[0] == len(numbers) - 1 else numbers


def _round_down(count: int) -> int:
    """`count` with one significant figure, and at least 1."""
    unit = 10 ** (len(str(count)) - 1)
    return max(1, count // unit * unit)


def _read_chunks(chunks: Any, rows: Rows, automatic: int) -> dict[Hashable, int]:
    """The chunk size along each sample dim and the row dim."""
    sizes: dict[Hashable, int] = {
        **dict(zip(rows.posterior.dims, rows.posterior.shape, strict=True)),
        rows.dim: rows.size,
    }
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
