"""Draws an unobserved cause of the target given its known effects, as a true value is given a noisy reading."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_decisions.errors import ModelError, suggestion, warn
from bayes_decisions.inference.engine import Program
from bayes_decisions.inference.model.copying import only_with
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.joint_density import Joint, joint_density
from bayes_decisions.inference.model.new_data import NewData
from bayes_decisions.inference.model.new_rows import Rows
from bayes_decisions.inference.quadrature.conditioning import Conditional, conditional, support_program
from bayes_decisions.inference.row_blocks import Block
from bayes_decisions.inference.sampling.forward import Inputs, Plan, descendants

_NODES = 256
_ROW = "<row number>"


@dataclass(frozen=True)
class HiddenCause:
    """A row's own parameter, in the part of the model that has just it, its known effects, and their other causes."""

    joint: Joint
    support: Program | None
    data: NewData
    effects: list[str]
    #: The densities of the effects in the whole model, so that their data are among its rows.
    program: Program

    def draw_in(self, plan: Plan, rows: Rows) -> None:
        """Let `plan` draw this by Bayes' theorem, and give `rows` the inputs for that."""
        name, programs = self.joint.graph.target, [self.support] if self.support else []
        if name not in plan.drawn:
            return
        own = self.joint.bind(self.data, {rows.dim: rows.labels}, programs=programs)
        keys = {key: f"<{key}, for {name}>" for key in (*own.shared, *own.per_row)}
        rows.shared.update({keys[key]: value for key, value in own.shared.items()})
        rows.per_row.update({keys[key]: value for key, value in own.per_row.items()})
        rows.per_row[_ROW] = np.arange(rows.size)[None, None]
        sampler = _GridSampler(conditional(self.joint, self.support, own).refined(own, _NODES), keys, rows.labels)
        plan.steps = [replace(step, given_effects=sampler) if step.name == name else step for step in plan.steps]


@dataclass(frozen=True)
class _GridSampler:
    kernel: Conditional
    #: The name of each of the kernel's inputs among those of the whole model.
    keys: Mapping[str, str]
    labels: pd.Index

    def __call__(self, inputs: Inputs, rng: np.random.Generator, batch: tuple[int, int, int]) -> Inputs:
        count, draws, rows = batch
        block = Block(np.arange(draws), slice(0, rows), self.labels[inputs[_ROW][0, 0]])
        kernel = replace(self.kernel, samples=(count, int(rng.integers(2**63))))
        values = kernel({key: inputs[outer] for key, outer in self.keys.items()}, block)["outcome"]
        return {"value": np.moveaxis(values[..., 0, :], -1, 0)}


def find_hidden_causes(plan: Plan, data: NewData, coords: Any) -> list[HiddenCause]:
    """The variables of `plan` that have known effects and can each be inferred alone. Any other is refused later."""
    graph, found = plan.graph, []
    if isinstance(coords, Mapping) and set(coords) - {graph.row_dim}:
        return []  # A new group would be drawn twice, once for each part of the model.
    for name in plan.drawn:
        effects = plan.known_effects(name) if name in graph.free else []
        if not effects:
            continue
        model = only_with(graph.model, _with_causes(graph, [name, *effects]))
        own = replace(data, entries={key: value for key, value in data.items() if key in model.named_vars})
        try:
            joint = joint_density(ModelGraph(model, graph.posterior, name, own), own)
            densities = {effect: (graph.log_density(effect), graph.row_axis(effect) or 0) for effect in effects}
            program = graph.per_row(densities, latent=[name])
            found.append(HiddenCause(joint, support_program(joint.graph), own, effects, program))
        except ModelError:
            continue
    return found


def warn_of_unused_columns(plan: Plan, data: NewData) -> None:
    """Warn where a table's ignored column is named much like an observed variable that would inform the target."""
    graph = plan.graph
    linked = {*plan.drawn, *descendants(graph, plan.drawn)} - {graph.target, *plan.known, *plan.changed}
    columns = [column for column in data.ignored if column not in graph.model.named_vars and data.columns is None]
    for name in sorted(linked.intersection(graph.observed)):
        words = re.split(r"[\W_]+", name.casefold())
        if near := [column for column in columns if str(column).casefold() in words or suggestion(name, [column])]:
            warn(
                f"data has no column {name!r}, so that is taken as unknown, and its column {near[0]!r} is ignored. "
                f"If that holds the values of {name!r}, rename it, or pass the training table as training=."
            )


def _with_causes(graph: ModelGraph, names: list[str]) -> set[str]:
    pending, found = list(names), set(names)
    while pending:
        parents = graph.reads(pending.pop()).intersection([*graph.free, *graph.observed]) - found
        found |= parents
        pending += parents
    return found
