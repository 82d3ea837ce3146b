"""The joint log-density of one row's target and features, with the target as an input."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_decisions.errors import InputError, ModelError
from bayes_decisions.inference.engine import Program, Term, input_names, window
from bayes_decisions.inference.model import guards
from bayes_decisions.inference.model.graph import DependentRowsError, ModelGraph
from bayes_decisions.inference.model.missing import (
    Feature,
    mask_gaps,
    mask_name,
    may_be_missing,
    read_feature,
    unique_rows,
)
from bayes_decisions.inference.model.new_data import read_data
from bayes_decisions.inference.model.new_rows import Rows, bind_rows


@dataclass(frozen=True)
class Density:
    """log p(target, features | θ), as a picklable function of a program's inputs."""

    program: Program
    #: The masks for rows with nothing missing, and those masks of which a run can take only one value.
    no_gaps: dict[str, np.ndarray]
    patterns: tuple[str, ...]

    def run(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """The log-density, with shape (candidate, draw, row)."""
        names = {*self.program.inputs, *(name for name in inputs if name.startswith("<"))}
        out = np.empty(np.broadcast_shapes(*(inputs[name].shape[:3] for name in names if name in inputs)))
        for draws, rows, terms in self.tiles(inputs):
            out[:, draws, rows] = sum(terms.values())
        return out

    def tiles(self, inputs: Mapping[str, np.ndarray]) -> Iterator[tuple[slice, Any, dict[str, np.ndarray]]]:
        """Draws, rows, and each variable's term for them. An axis along which nothing varies is whole."""
        inputs = self.no_gaps | dict(inputs)
        masks = [inputs[name][0, 0] for name in self.patterns if inputs[name].shape[2] > 1]
        if not masks:
            yield from self._tiles(inputs, None)
            return
        patterns, which = unique_rows([mask.reshape(len(mask), -1) for mask in masks])
        for number in range(len(patterns)):
            chosen = np.flatnonzero(which == number)
            some = {name: window(value, slice(None), chosen) for name, value in inputs.items()}
            yield from self._tiles(some | {name: some[name][:, :, :1] for name in self.patterns}, chosen)

    def _tiles(self, inputs: dict[str, np.ndarray], chosen: np.ndarray | None) -> Iterator[Any]:
        try:
            for draws, rows, terms in self.program.tiles(inputs):
                yield draws, rows if chosen is None else chosen[rows], terms
        except IndexError as error:
            raise InputError(
                f"data has a value from which the model computes an index that does not exist: {error}."
            ) from error


@dataclass(frozen=True)
class Joint:
    """The variables of a row that Bayes' theorem takes in, and their density."""

    graph: ModelGraph
    parts: list[Feature]
    density: Density
    #: The target's own term.
    prior: Term

    @property
    def features(self) -> list[str]:
        return [part.name for part in self.parts]

    @property
    def informative(self) -> bool:
        """Whether the density of any feature depends on the target."""
        return self.graph.target in input_names(part.density for part in self.parts)

    @property
    def programs(self) -> list[Program]:
        return [self.density.program]

    def bind(
        self,
        data: Any,
        coords: Mapping[str, Any] | None = None,
        *,
        random_seed: Any = None,
        programs: Sequence[Program] = (),
        supplied: Iterable[str] = (),
        n: int | None = None,
    ) -> Rows:
        """`bind_rows` for the density and any other `programs`, with masks for missing features."""
        rows = bind_rows(
            self.graph,
            [*self.programs, *programs],
            data,
            coords,
            supplied=[self.graph.target, *self.density.no_gaps, *supplied],
            may_be_missing=may_be_missing(self.graph, self.parts).difference(*(other.inputs for other in programs)),
            n=n,
            random_seed=random_seed,
        )
        return mask_gaps(self.graph, self.parts, rows)


def joint_density(graph: ModelGraph, data: Any) -> Joint:
    """The density of the target and of all that depends on it, that it depends on, or that `data` gives."""
    data = read_data(graph.model, data)
    given = {graph.slot(name) for name in data}
    others = [name for name in graph.observed if name != graph.target]
    guards.check_latents(graph)
    prior = _density_term(graph, graph.target, 0)
    labels = guards.label_inputs(graph)
    names = [n for n in others if labels & (graph.reads(n) | _sources(graph, n)) or _is_given(graph, n, given)]
    if data.keeps_values:
        names += [name for name in others if name not in names and _shares_rows(graph, name)]
    parts: dict[str, Feature] = {}
    while True:
        parts |= {name: _feature(graph, name) for name in names if name not in parts}
        program = _program(graph, prior, parts.values(), data.same_rows is True)
        read = set(program.row_axes).union(*map(graph.reads, [graph.target, *parts]))
        names = [name for name in others if name not in parts and _is_parent(graph, name, read, program)]
        if not names:
            break
    if program.is_random:
        raise ModelError(
            "the model's log-density draws random numbers, as that of pm.Simulator does, so a row has no one "
            "density. Use distributions whose log-density is a formula."
        )
    masks = {mask_name(name): part for name, part in parts.items() if mask_name(name) in program.inputs}
    no_gaps = {name: value for name, value in graph.training_inputs(program, slice(1)).items() if name in masks}
    density = Density(program, no_gaps, tuple(name for name, part in masks.items() if part.by_pattern))
    joint = Joint(graph, [parts[name] for name in others if name in parts], density, prior)

    if graph.is_latent:  # No array can hold a copy of values that were never seen.
        guards.check_potentials(graph, [program])
        return joint
    guards.check_not_circular(graph)
    guards.check_features(graph, program, parts, given)
    guards.check_potentials(graph, [program])
    if data.keeps_values:
        guards.check_bystanders(graph, [name for name in others if name not in parts])
    if not joint.informative and input_names([program.terms[graph.target]]) & set(program.row_axes) == {graph.target}:
        guards.check_something_informs(graph, joint.features)
    return joint


def _sources(graph: ModelGraph, name: str) -> set[str]:
    """The inputs that give the value of an observed variable."""
    return graph.inputs_of([graph.formulas[name]]) if graph.is_computed(name) else {graph.slot(name)}


def _is_given(graph: ModelGraph, name: str, given: set[str]) -> bool:
    return not _sources(graph, name).isdisjoint(given) and (name in given or graph.row_axis(name) is not None)


def _is_parent(graph: ModelGraph, name: str, read: set[str], program: Program) -> bool:
    """Whether the densities read the observed variable `name` row by row."""
    return graph.slot(name) in read and not _sources(graph, name).isdisjoint(program.row_axes)


def _shares_rows(graph: ModelGraph, name: str) -> bool:
    """Whether a variable that is not linked to the target has its row dim, and a density for each row."""
    dim = graph.dims(graph.target)[0]
    if dim is None or dim not in graph.dims(name):
        return False
    try:
        part = _feature(graph, name)
        return not graph.per_row({name: (part.density, part.axis)}).constants
    except ModelError:
        return False


def _feature(graph: ModelGraph, name: str) -> Feature:
    shape, axis = graph.training(name).shape, graph.row_axis(name)
    if axis is None and graph.n_rows not in shape:
        raise ModelError(
            f"{name!r} has shape {shape}, so it has no value for each of the {graph.n_rows} rows of "
            f"{graph.target!r}. Observe a feature for all rows at once, with its parameters indexed by the "
            f"label, as in mu[{graph.target}]; after pm.set_data, give all data the same rows."
        )
    axis = shape.index(graph.n_rows) if axis is None else axis
    return read_feature(graph, name, axis, _density_term(graph, name, axis))


def _density_term(graph: ModelGraph, name: str, axis: int) -> Term:
    term = graph.term(graph.log_density(name))
    if term.ndim == 0 and term.op == "reduce" and term.spec[0] is np.sum:
        term = term.args[0]
    if term.ndim <= axis or term.shape[axis] != graph.n_rows:
        raise DependentRowsError(
            f"the rows of {name!r} depend on one another: its distribution has one density for all of them, as "
            "a time series or a Gaussian process does. Model each row given covariates of its own, such as "
            "lagged values in a pm.Data; a custom logp must return a term for each row."
        )
    return term


def _program(graph: ModelGraph, prior: Term, parts: Iterable[Feature], latent: bool) -> Program:
    terms = {graph.target: (prior, 0)} | {part.name: (part.density, part.axis) for part in parts}
    return graph.per_row(
        {
            name: graph.tracer.reduce(np.sum, term, [other for other in range(term.ndim) if other != axis])
            for name, (term, axis) in terms.items()
        },
        latent,
    )
