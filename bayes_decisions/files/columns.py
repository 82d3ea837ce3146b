"""Flat columns of draws become a trace's variables: ``theta[1,2]`` an element, ``lp__`` a statistic."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.errors import InputError, listing

_BRACKETS = re.compile(r"([^\[\]]+)\[([^\[\]]+)\]")
_DOTS = re.compile(r"(.+?)\.(\d+(?:\.\d+)*)")
#: Stan's names for the sampler's statistics, and ArviZ's.
_STATISTICS = {
    "accept_stat__": "acceptance_rate",
    "divergent__": "diverging",
    "energy__": "energy",
    "log_g__": "log_g",
    "log_p__": "log_p",
    "log_q__": "log_q",
    "lp__": "lp",
    "lp_approx__": "lp_approx",
    "n_leapfrog__": "n_steps",
    "path__": "path",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
}


def groups_from(
    frame: pd.DataFrame, chains: Sequence[Any], draws: Sequence[Any], *, dotted: bool, group: str
) -> dict[str, xr.Dataset]:
    """The groups of a trace from a table whose rows run through the draws of one chain after another.

    With `dotted`, ``beta.1`` is an element of ``beta``, as in Stan. Elsewhere such a name is R's way to
    write a space, and stays a variable of its own.
    """
    shape = (len(chains), len(draws))
    coords = {"chain": list(chains), "draw": list(draws)}
    elements: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
    for column in frame.columns.difference(list(_STATISTICS), sort=False):
        name, index = _split(column, dotted)
        if index in elements[name]:
            raise InputError(f"The columns {elements[name][index]!r} and {column!r} are one. Rename either.")
        elements[name][index] = column
    variables: dict[str, xr.DataArray] = {}
    for name, columns in elements.items():
        variables |= _variables(frame, name, columns, shape)
    if not variables:
        raise InputError(f"There are no draws of any variable, only the columns {listing(frame.columns)}.")
    groups = {group: xr.Dataset(variables, coords)}
    statistics = {
        new: (("chain", "draw"), frame[old].to_numpy(bool if new == "diverging" else None).reshape(shape))
        for old, new in _STATISTICS.items()
        if old in frame
    }
    return groups | {"sample_stats": xr.Dataset(statistics, coords)} if statistics else groups


def _split(column: str, dotted: bool) -> tuple[str, tuple[str, ...]]:
    if (match := _BRACKETS.fullmatch(column)) and not match[1].endswith(" "):  # "cost [EUR]" has a unit
        return match[1], tuple(part.strip() for part in match[2].split(","))
    if dotted and (match := _DOTS.fullmatch(column)):
        return match[1], tuple(match[2].split("."))
    return column, ()


def _variables(
    frame: pd.DataFrame, name: str, columns: Mapping[tuple[str, ...], str], shape: tuple[int, int]
) -> dict[str, xr.DataArray]:
    """One array if the columns fill one; otherwise each column as it is."""
    if name in ("chain", "draw"):
        raise InputError(f"A variable cannot be called {name!r}, which numbers the draws. Rename it.")
    ranks = {len(index) for index in columns}
    axes = [_axis([index[axis] for index in columns]) for axis in range(min(ranks))]
    if len(ranks) > 1 or not axes or math.prod(map(len, axes)) != len(columns):
        return {
            column: xr.DataArray(frame[column].to_numpy().reshape(shape), dims=("chain", "draw"))
            for column in columns.values()
        }
    ordered = [columns[index] for index in pd.MultiIndex.from_product(axes)]
    values = frame[ordered].to_numpy().reshape(*shape, *map(len, axes))
    dims = [f"{name}_dim_{axis}" for axis in range(len(axes))]
    labels = {dim: found for dim, axis in zip(dims, axes, strict=True) if (found := _labels(axis))}
    return {name: xr.DataArray(np.array(values, order="C"), labels, ("chain", "draw", *dims))}


def _axis(indices: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(indices))
    return sorted(distinct, key=int) if all(index.isdecimal() for index in distinct) else distinct


def _labels(axis: list[str]) -> list[Any] | None:
    """An axis's labels. Counting from 1 gives positions only, which must not pass for states 1, 2, 3."""
    if not all(index.isdecimal() and index == str(int(index)) for index in axis):
        return axis
    numbers = [int(index) for index in axis]
    return None if numbers == list(range(1, len(axis) + 1)) else numbers
