"""The replicates of a ``pm.CustomDist`` that has a log-density and no sampler, from a grid over that density.

A custom log-density need not be −inf outside its support, and may be a likelihood that is no density at all, as that
of a censored time is. Only its integral tells. So the support is the one over which that is 1, or else the same in
all draws and rows, as when a constant was left out. Every draw and row is then held to it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pymc.distributions.custom import CustomDistRV

from bayes_decisions.errors import InputError, ModelError
from bayes_decisions.inference.engine import Program
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.interventions import Setting
from bayes_decisions.inference.model.joint_density import Density
from bayes_decisions.inference.model.new_rows import Rows, place_of
from bayes_decisions.inference.quadrature.conditioning import Conditional, bounds_program
from bayes_decisions.inference.quadrature.grid import Grid
from bayes_decisions.inference.quadrature.lattices import spread
from bayes_decisions.inference.row_blocks import Block
from bayes_decisions.inference.sampling.forward import Inputs, is_whole
from bayes_decisions.inference.sampling.replicates import pilot

#: The error allowed in the log of an integral, beyond that of the grid.
_SLACK = 1e-3
#: The draws and rows on which the support is chosen, and the nodes for that.
_TRIED, _TRIAL_NODES = 16, 256
_MOST_VALUES = 1024
_DISTANCES = np.geomspace(1e-6, 1e6, 25)[None, None]
_REMEDY = (
    "Make logp a whole log-density that is -inf outside its support, or give the pm.CustomDist dist= or random=. "
    "Where it reads a flag for censoring, give data that says that the new rows are not censored."
)


@dataclass(frozen=True)
class Integrated:
    """A grid for each action, on a density with a known integral. Results are as those of a `Conditional`."""

    conditional: Conditional
    settings: list[Setting]
    log_mass: float

    def __call__(self, inputs: Inputs, block: Block) -> Inputs:
        results = []
        for setting in self.settings:
            grid = self.conditional.grid(inputs | setting, block)
            if (wrong := ~_has_mass(grid, self.log_mass).all(axis=0)).any():
                raise ModelError(
                    f"{self.conditional.target!r} has no sampler, and in {place_of(block.labels, wrong)} its density "
                    f"does not have the integral that it has in other rows and draws. Check the data there. {_REMEDY}"
                )
            results.append(self.conditional.replicates(grid, block))
        return {name: np.concatenate([result[name] for result in results], axis=-2) for name in results[0]}


def density_program(graph: ModelGraph) -> Program | None:
    """The target's log-density, if it is one number a row from a ``pm.CustomDist`` without a sampler."""
    name, op = graph.target, graph.random(graph.target).owner.op
    if not isinstance(op, CustomDistRV) or op.ndim_supp or graph.training(name).size != graph.n_rows:
        return None
    try:
        op.rng_fn(np.random.default_rng(0), *map(graph.example, graph.parameters(name)), graph.training(name).shape)
    except NotImplementedError:
        return graph.per_row({name: graph.log_density(name)}, latent=True)
    return None


def integrated(graph: ModelGraph, program: Program, rows: Rows, settings: list[Setting]) -> Integrated:
    """The kernel for the density in `program`, with its number of nodes still to be set."""
    seen = graph.training(graph.target)
    kernel = Conditional(graph.target, Density(program, {}, ()), seen.shape[1:], count=_TRIAL_NODES)
    inputs, block = pilot(rows, _TRIED, _TRIED)
    inputs |= settings[0]
    trained = spread(graph.n_rows, 8 * _TRIED)
    training = graph.training_inputs(program, trained), Block(np.arange(1), slice(0, len(trained)), pd.Index(trained))
    unscaled = []
    for candidate in _supports(graph, kernel, inputs, block):
        try:
            grid = candidate.grid(inputs, block)
        except InputError:  # a table of probabilities has no entry for most counts
            continue
        # One bad row must not change the support; it is named when its turn comes.
        if _has_mass(grid, 0.0).all(axis=0).mean() >= 0.5:
            return Integrated(candidate, settings, 0.0)
        log_mass = float(np.median(grid.log_mass))
        if _has_mass(grid, log_mass).all() and _has_mass(candidate.grid(*training), log_mass).all():
            unscaled.append(Integrated(candidate, settings, log_mass))
    if unscaled and np.ptp([found.log_mass for found in unscaled]) < _SLACK:
        return unscaled[0]
    raise ModelError(
        f"{graph.target!r} has no sampler, and its log-density does not integrate to 1 over the counts, the real "
        f"line, the positive numbers or (0, 1), so it does not say how new values are distributed. {_REMEDY}"
    )


def _supports(graph: ModelGraph, kernel: Conditional, inputs: Inputs, block: Block) -> Iterator[Conditional]:
    """The kernel on each support that holds the training values: whole numbers first, then the widest first."""
    seen = graph.training(graph.target)
    least, most = seen.min(), seen.max()
    if not (seen % 1).any():
        if least >= 0:
            yield kernel
        for first in dict.fromkeys((least, min(least, 0))):
            if most - first < _MOST_VALUES:
                yield replace(kernel, values=np.arange(int(first), int(most) + 1))
    if is_whole(graph, graph.target):
        return
    kernel = replace(kernel, typical=tuple(np.quantile(seen, [0.1, 0.5, 0.9])))
    # Each with whether the next holds the training values too, and points that lie outside the next.
    for ends, narrower, outside in (
        ((None, None), least >= 0, -_DISTANCES),
        ((0, None), most <= 1, 1 + _DISTANCES),
        ((0, 1), False, _DISTANCES),
    ):
        candidate = replace(kernel, support=bounds_program(graph, *ends))
        cells = (len(block.draws), len(block.labels))
        if not narrower or np.isfinite(candidate.log_density(inputs, cells, outside)).any():
            yield candidate
        if not narrower:
            return


def _has_mass(grid: Grid, log_mass: float) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.isfinite(grid.error) & (np.abs(grid.log_mass - log_mass) <= _SLACK + 2 * np.minimum(grid.error, 0.1))
