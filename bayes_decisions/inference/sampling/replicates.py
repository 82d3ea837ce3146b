"""The replicates of a target that no known value depends on: weighted nodes, or random samples."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayes_decisions.errors import InputError, ModelError
from bayes_decisions.inference.engine import Program, window
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.interventions import Setting
from bayes_decisions.inference.model.new_rows import Rows, place_of
from bayes_decisions.inference.quadrature.counts import LARGEST_COUNT, TRIAL_DRAWS, spread
from bayes_decisions.inference.quadrature.densities import Array, Rule, offsets
from bayes_decisions.inference.quadrature.families import FAMILIES, Family
from bayes_decisions.inference.row_blocks import Block
from bayes_decisions.inference.sampling.forward import Inputs, Step, draw_steps
from bayes_decisions.inference.sampling.streams import stream


def parameter_program(graph: ModelGraph, family: str, only: Collection[int] | None = None) -> Program:
    """The parameters of the target's distribution, with its shape and one more axis: of length 1, or classes."""
    node, shape = graph.random(graph.target).owner, graph.training(graph.target).shape
    formulas = {}
    for place, param in enumerate(node.op.dist_params(node)):
        if family == "CategoricalRV":
            formulas[str(place)] = pt.broadcast_to(param, (*shape, graph.example(param).shape[-1]))
        elif only is None or place in only:
            formulas[str(place)] = pt.broadcast_to(param, shape)[..., None]
    return graph.per_row(formulas, latent=True)


def pilot(rows: Rows, most_draws: int, most_rows: int) -> tuple[Inputs, Block]:
    """Evenly spread draws and rows, on which to choose settings that must hold for every block."""
    draws, some = spread(rows.posterior.size, most_draws), spread(rows.size, most_rows)
    return rows.inputs(draws, some), Block(draws, slice(0, len(some)), rows.labels[some])


def draw_offsets(block: Block, ndim: int) -> Array:
    """The grid's offset in each of the block's draws, on the first of `ndim` axes."""
    return offsets(0, block.draws[-1] + 1)[block.draws].reshape(-1, *[1] * (ndim - 1))


@dataclass(frozen=True)
class Quadrature:
    """Nodes from the parameters of a known distribution. Results are (draw, row, *own, action, replicate)."""

    target: str
    family_name: str
    program: Program
    settings: list[Setting]
    count: int = 0
    #: If not 0, a row of counts uses this many nodes, or as many more of `count` as it needs.
    fewest: int = 0

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name]

    def __call__(self, inputs: Inputs, block: Block) -> Inputs:
        rules = [self._nodes(inputs | setting, block) for setting in self.settings]
        outcome, weight = (_by_action(parts) for parts in zip(*rules, strict=True))
        return {"outcome": outcome, "weight": weight}

    def nodes_needed(self, rows: Rows, own: int) -> int:
        """The most nodes that any row of a discrete outcome needs, with `own` values in a row."""
        draws, step, needed = spread(rows.posterior.size, TRIAL_DRAWS), max(1, 2**13 // own), 2
        for start in range(0, rows.size, step):
            for setting in self.settings:
                params, valid = self._parameters(rows.inputs(draws, slice(start, start + step)) | setting)
                if self.family.sizes is None:
                    return 2 if self.family_name == "BernoulliRV" else params[0].shape[-1]
                with np.errstate(all="ignore"):
                    wanted, whole = self.family.sizes(*params)
                sizes = np.fmin(np.maximum(wanted, self.fewest), whole)
                needed = max(needed, int(np.max(sizes, where=valid.all(axis=0), initial=0)))
        return needed

    def _rule(self, offset: Array, params: list[Array]) -> Rule:
        """Each row of counts takes the nodes that it would take alone, and leaves the rest without weight."""
        if not self.fewest or self.family.sizes is None:
            return self.family.nodes(offset, self.count, params)
        used = np.minimum(np.maximum(self.family.sizes(*params)[0][..., 0], self.fewest), self.count)
        if (used == self.count).all():
            return self.family.nodes(offset, self.count, params)
        values, weight = np.zeros((2, len(offset), *used.shape, self.count))
        for count in np.unique(used):
            chosen = used == count
            some = [param[:, chosen] for param in np.broadcast_arrays(*params)]
            nodes, weight[:, chosen, :count] = self.family.nodes(offset.reshape(-1, 1), int(count), some)
            values[:, chosen, :count], values[:, chosen, count:] = nodes, nodes[..., -1:]
        return values, weight

    def _parameters(self, inputs: Inputs) -> tuple[list[Array], np.ndarray]:
        try:
            params = [np.ascontiguousarray(value[0], dtype=float) for value in self.program.run(inputs).values()]
        except IndexError as error:
            raise InputError(
                f"data or actions has a value from which the model computes an index that does not exist: {error}."
            ) from error
        valid = self.family.valid(*params)
        for param in params:
            valid = valid & np.isfinite(param)
        return params, valid

    def _nodes(self, inputs: Inputs, block: Block) -> Rule:
        params, valid = self._parameters(inputs)
        if not valid.all():
            raise ModelError(
                f"the distribution of {self.target!r} has a parameter outside its domain in "
                f"{_rows_where(~valid, block.labels)}, such as a negative scale or rate. Check the data and the "
                "actions there, or give the model a link that keeps the parameter valid."
            )
        with np.errstate(all="ignore"):
            values, weight = self._rule(draw_offsets(block, valid.ndim - 1), params)
        values = np.broadcast_to(values, np.broadcast_shapes(values.shape, (*valid.shape[:-1], 1)))
        ends = np.abs(values[..., [0, -1]])
        if not (fit := ends < (LARGEST_COUNT if self.family.discrete else np.inf)).all():
            raise ModelError(
                f"the outcomes of {self.target!r} overflow in {_rows_where(~fit, block.labels)}. Check that the "
                "data there are on the scale of the training data."
            )
        return values, weight


@dataclass(frozen=True)
class Sampler:
    """Random replicates of the last step. Results are (draw, row, *own, action, replicate).

    Each variable of each row has a stream of its own, which starts afresh for each action.
    """

    steps: list[Step]
    settings: list[Setting]
    count: int
    entropy: int

    def __call__(self, inputs: Inputs, block: Block) -> Inputs:
        rows = [self._row(inputs, block, row) for row in range(len(block.labels))]
        return {"outcome": np.concatenate(rows, axis=1) if len(rows) > 1 else rows[0]}

    def _row(self, inputs: Inputs, block: Block, row: int) -> np.ndarray:
        numbers = {step.name: number for number, step in enumerate(self.steps)}

        def generator(step: Step) -> np.random.Generator:
            key = (numbers[step.name], block.rows.start + row) if step.per_row else (numbers[step.name],)
            return stream(self.entropy, *key, coupled=step.changes and len(self.settings) > 1)

        def run(inputs: Inputs, changes: bool) -> Inputs:
            steps = [step for step in self.steps if step.changes == changes]
            return draw_steps(steps, inputs, generator, (self.count, len(block.draws), 1), block.labels[row:])

        common = run({name: window(value, slice(None), slice(row, row + 1)) for name, value in inputs.items()}, False)
        drawn = [run(common | setting, True)[self.steps[-1].name] for setting in self.settings]
        return _by_action([np.moveaxis(value, 0, -1) for value in drawn])


def _by_action(parts: Any) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*parts), axis=-2) if len(parts) > 1 else parts[0][..., None, :]


def _rows_where(wrong: np.ndarray, labels: pd.Index) -> str:
    """The first row where a (draw, row, ...) array is true: the same one whatever the blocks."""
    rows = np.broadcast_to(np.moveaxis(wrong, 1, 0).reshape(wrong.shape[1], -1).any(axis=1), len(labels))
    return place_of(labels, np.arange(len(labels)) == rows.argmax())
