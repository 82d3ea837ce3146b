"""Runs a model forwards: which variables of a row must be drawn, in what order, and drawing them."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayes_decisions.errors import InputError, ModelError, listing, plain, warn
from bayes_decisions.inference.engine import Cut, Program, ancestry
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.new_rows import Rows
from bayes_decisions.inference.model.posterior import is_unlabelled
from bayes_decisions.inference.model.variables import is_default_transform
from bayes_decisions.inference.sampling.samplers import sampler
from bayes_decisions.inputs.names import RESERVED_DIMS

Inputs = dict[str, np.ndarray]
#: The input that is true for rows whose latent variables the posterior holds.
_KNOWN = "<known row>"


@dataclass(frozen=True)
class Step:
    """How to draw one variable from its parents."""

    name: str
    program: Program
    #: If not, it is drawn once a draw, and shared by all rows and replicates.
    per_row: bool = True
    #: Whether it depends on the action.
    changes: bool = False
    #: Whether the rows give it, and it is drawn only where they have NaN.
    fills_gaps: bool = False
    #: Draws it given its known effects, in the place of `program`.
    given_effects: Callable[..., Inputs] | None = None


@dataclass
class Plan:
    """The variables that are drawn before a program can run, parents first.

    Parameters
    ----------
    known : collection
        The observed variables whose values come with the rows.
    actions : collection
        The inputs that an action sets. All that depends on them is drawn.
    training : bool
        Whether the rows are the training rows, whose latent variables the posterior holds.
    gaps : collection
        The known variables that are NaN in some rows, and are drawn there.
    """

    graph: ModelGraph
    known: Collection[str] = ()
    actions: Collection[str] = ()
    training: bool = False
    gaps: Collection[str] = ()
    steps: list[Step] = field(default_factory=list)
    #: The row axis of each per-row latent variable that is read from the posterior.
    kept: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.changed = {*self.actions, *descendants(self.graph, self.actions)}
        self._latent_axes: dict[str, int] = {}

    @property
    def drawn(self) -> list[str]:
        return [step.name for step in self.steps]

    @property
    def programs(self) -> list[Program]:
        return [step.program for step in self.steps]

    @property
    def cost(self) -> int:
        """About the bytes that drawing takes for each draw and row."""
        terms = ancestry(term for program in self.programs for term in program.terms.values())
        return 8 * sum(math.prod(term.shape) for term in terms if term.op in ("take", "random", "stacked", "map"))

    def provide(self, program: Program) -> None:
        """Add the steps for the inputs of `program` that neither the rows nor the posterior hold."""
        graph = self.graph
        for name in program.inputs:
            axis = program.row_axes.get(name)
            if name in self.actions or name in self.drawn or name not in (*graph.free, *graph.observed):
                continue
            if name in self.changed and name != graph.target:
                self.draw(name, axis)
            elif axis is not None and name in graph.free:
                self._latent_axes[name] = axis
                if self.training:
                    self.kept[name] = axis
                else:
                    self.draw(name, axis)
            elif axis is not None and (name in self.gaps or (name not in self.known and self._is_mediator(name, axis))):
                self.draw(name, axis)

    def draw(self, name: str, axis: int | None) -> None:
        """Add the step for `name`, which has rows along `axis` if at all, after those that it needs."""
        if name in self.drawn:
            return
        program = self._program(name, axis)
        check_not_own_parent(name, program)
        self.provide(program)
        changes = name in self.changed
        self.steps.append(Step(name, program, axis is not None, changes, name in self.gaps and not changes))

    def keep_known_rows(self, rows: Rows, same_rows: bool | None) -> list[str]:
        """Give `rows` the posterior draws of the latent variables of those that were trained on.

        Returns the latent variables that are drawn anew in every row.
        """
        if not self._latent_axes or same_rows is False:
            return list(self._latent_axes)
        places = np.arange(rows.size) if self.training else self._training_places(rows)
        if (places < 0).all():
            return list(self._latent_axes)
        for name, axis in self._latent_axes.items():
            values = np.moveaxis(self.graph.draws(name), axis + 1, 1)[None, :, places]
            rows.per_row[name if (places >= 0).all() else _kept_name(name)] = values
        if (places >= 0).all():
            self.steps = [step for step in self.steps if step.name not in self._latent_axes]
        else:
            rows.per_row[_KNOWN] = (places >= 0)[None, None]
        return []

    def known_effects(self, name: str) -> list[str]:
        """The known values of a row that say something about `name`, unless it comes after the action."""
        effects = set() if name in self.changed else descendants(self.graph, [name], [*self.known, *self.actions])
        return sorted(effects.intersection(self.known) - self.changed)

    def check_evidence(self) -> None:
        """Refuse to draw from its prior a variable that the row's known values say something about."""
        for name in (step.name for step in self.steps if step.given_effects is None):
            if effects := self.known_effects(name):
                raise ModelError(
                    f"{effects[0]!r} is given, and says something about {listing([name])}, which "
                    f"{self.graph.target!r} depends on and new rows do not have. That can be inferred only if it is "
                    "one unobserved number a row, the only one behind its effects, and coords has no groups. Give "
                    f"{listing([name])} if it is observed, or integrate it out of the model."
                )

    def _is_mediator(self, name: str, axis: int) -> bool:
        """Whether an observed variable follows from other inputs of the row, rather than being one."""
        return name != self.graph.target and bool(self.graph.reads(name) and self._program(name, axis).row_axes)

    def _program(self, name: str, axis: int | None) -> Program:
        graph = self.graph
        if name in graph.free and _restricts_prior(graph, name):
            raise ModelError(
                f"{name!r} must be drawn anew, but a transform or a Potential is part of its prior. Give it a "
                "distribution that says all there is to say, such as pm.Truncated."
            )
        if getattr(graph.random(name).owner.op, "name", None) in ("flat", "half_flat"):
            raise ModelError(f"{name!r} must be drawn, but it is flat, so it has no density. Give it a proper one.")
        if axis is None:
            return Program(Cut([graph.term(sampler(graph, name))]), {"value": None})
        return graph.per_row({"value": (sampler(graph, name), axis)}, latent=True)

    def _training_places(self, rows: Rows) -> np.ndarray:
        """For each row, the training row with the same label, or −1. Row numbers are not labels."""
        labels = self.graph.labels(rows.dim)
        if labels is None or is_unlabelled(labels) or not labels.is_unique or len(labels) != self.graph.n_rows:
            return np.full(rows.size, -1)
        places = labels.get_indexer(rows.labels)
        if labels.dtype.kind in "iu" and is_unlabelled(rows.labels):
            return np.full(rows.size, -1)
        if labels.dtype.kind in "iu" and (places >= 0).any():
            warn(
                f"the rows {listing(rows.labels[places >= 0])} have the numbers of training rows, so they keep those "
                f"rows' draws of {listing(self._latent_axes)}. If they are other cases, relabel them with coords=."
            )
        return places


def descendants(graph: ModelGraph, names: Iterable[str], stop: Collection[str] = ()) -> set[str]:
    """The random variables that depend on `names`, by a path that passes through none of `stop`."""
    pending, found = list(names), set[str]()
    parents = {name: _parents(graph, name) for name in (*graph.free, *graph.observed)} if pending else {}
    while pending:
        parent = pending.pop()
        children = {name for name, reads in parents.items() if parent in reads} - found - {parent}
        found |= children
        pending += [name for name in children if name not in stop]
    return found


def _parents(graph: ModelGraph, name: str) -> set[str]:
    """What `name` reads, with the inputs whose ``observed=`` is a formula of that, which it may repeat."""
    reads = graph.reads(name)
    inputs = [other for other in graph.formulas if other != name and not graph.is_computed(other)]
    return reads | {other for other in inputs if reads & graph.inputs_of([graph.formulas[other]])}


def check_not_own_parent(name: str, program: Program) -> None:
    if name in program.row_axes:
        raise ModelError(
            f"the distribution of {name!r} reads its own observed values, which new rows do not have. Put "
            "what it needs in a pm.Data of its own."
        )


def draw_steps(
    steps: Sequence[Step],
    inputs: Inputs,
    generator: Callable[[Step], np.random.Generator],
    batch: tuple[int, int, int],
    labels: pd.Index | None = None,
) -> Inputs:
    """`inputs` with a value for each step, in the shape `batch` = (replicates, draws, rows)."""
    inputs = dict(inputs)
    place = "" if labels is None else f" in row {plain(labels[0])!r}"
    for step in steps:
        try:
            run = step.given_effects or step.program.run
            value = run(inputs, generator(step), batch if step.per_row else (1, batch[1], 1))["value"]
            if not np.isfinite(value).all():
                raise ValueError("the values are not finite")
        except ModelError:
            raise
        except NotImplementedError as error:
            raise ModelError(
                f"{step.name!r} must be drawn, but its distribution has no sampler. Give a pm.CustomDist "
                "dist= or random=, and a latent variable a proper prior."
            ) from error
        except (ValueError, IndexError) as error:
            raise ModelError(
                f"{step.name!r} cannot be drawn{place}: {str(error).splitlines()[0].rstrip('.')}. Look for data "
                "or actions that take a parameter of its distribution outside its domain."
            ) from error
        if _kept_name(step.name) in inputs:
            known = inputs[_KNOWN].reshape(inputs[_KNOWN].shape + (1,) * (value.ndim - 3))
            value = np.where(known, inputs[_kept_name(step.name)], value)
        if step.fills_gaps:
            value = np.where(np.isnan(inputs[step.name]), value, inputs[step.name]).astype(value.dtype)
        inputs[step.name] = value
    return inputs


def _restricts_prior(graph: ModelGraph, name: str) -> bool:
    variable = graph.model.named_vars[name]
    transform = graph.model.rvs_to_transforms.get(variable)
    potentials = [graph.value(potential.name) for potential in graph.model.potentials]
    return (transform is not None and not is_default_transform(transform, variable)) or name in graph.inputs_of(
        potentials
    )


def _kept_name(name: str) -> str:
    return f"<kept {name}>"


def own_axes(graph: ModelGraph, name: str, row_axis: int) -> tuple[dict[str, int], dict[str, pd.Index]]:
    """The size of each dim of a variable but its rows, and the labels of those that have any."""
    sizes, labels = {}, {}
    for place, axis in enumerate(graph.data_axes(name)):
        dim = axis.dim or f"{name}_dim_{place}"
        if place == row_axis:
            continue
        if dim in RESERVED_DIMS or dim in sizes:
            raise ModelError(
                f"{name!r} has the dim {dim!r} twice or under a name that a decision needs for itself: "
                f"{listing(sorted(RESERVED_DIMS))}. Rename it."
            )
        sizes[dim] = axis.size or 0
        if axis.labels is not None:
            labels[dim] = axis.labels.to_numpy()
    return sizes, labels


def is_whole(graph: ModelGraph, name: str) -> bool:
    """Whether `name` is a discrete random variable."""
    return name in (*graph.observed, *graph.free) and np.dtype(graph.model.named_vars[name].dtype).kind != "f"


def read_count(value: Any, name: str) -> int:
    """A positive whole number."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} must be a positive whole number; got {value!r}.")
    return int(value)
