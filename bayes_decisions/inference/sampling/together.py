"""Several targets, or one that is not observed, drawn together row by row."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayes_decisions.inference.row_blocks import Block
from bayes_decisions.inference.sampling.forward import Inputs, Plan, Step
from bayes_decisions.inference.sampling.replicates import Sampler


@dataclass(frozen=True)
class Together:
    """A sampler for each target. They share their steps and streams, so their replicates belong together."""

    samplers: Mapping[str, Sampler]

    def __call__(self, inputs: Inputs, block: Block) -> dict[str, np.ndarray]:
        return {name: sampler(inputs, block)["outcome"] for name, sampler in self.samplers.items()}


def last_steps(plan: Plan, targets: Sequence[str], drawn: Collection[str]) -> dict[str, Step]:
    """For each target, the step that computes it once those of `plan`, which draws `drawn`, have run."""
    graph = plan.graph
    for name in graph.observed:
        if name in drawn:
            plan.draw(name, 0)
    programs = {name: graph.per_row({"value": graph.value(name)}, latent=True) for name in targets}
    for program in programs.values():
        plan.provide(program)
    return {name: Step(name + " (target)", program, changes=True) for name, program in programs.items()}
