"""Refuses models in which the target reaches a row's density by a way that cannot be followed."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bayes_decisions.errors import ModelError, listing
from bayes_decisions.inference.engine import Cut, Program, Term, ancestry, input_names
from bayes_decisions.inference.model.data_values import first_values
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.variables import is_default_transform

#: Rows, beyond one for each class, that must agree before a likeness to the target is not put down to chance.
_BEYOND_CHANCE = 8


def label_inputs(graph: ModelGraph) -> set[str]:
    """The target, and the ``pm.Data`` that its ``observed=`` is computed from."""
    formula = graph.formulas.get(graph.target)
    return {graph.target} | (set() if formula is None else graph.inputs_of([formula]))


def check_potentials(graph: ModelGraph, programs: Sequence[Program]) -> None:
    """Refuse a Potential that reads the rows; one on parameters alone is already in the posterior."""
    per_row = label_inputs(graph).union(*(program.row_axes for program in programs))
    for name in (potential.name for potential in graph.model.potentials):
        reads = graph.inputs_of([graph.value(name)])
        if (found := sorted(reads & per_row)) or _has_rows_of_data(graph, name, reads):
            raise ModelError(
                f"the Potential {name!r} reads {listing(found) if found else 'data with a value for each row'}, "
                "and a Potential is not known to be a density of one row. If it is the likelihood of censored rows, "
                "pass training= a table of all the rows, with the flag and the times as the model has them. Otherwise "
                "write it as an observed variable, pm.CustomDist(name, ..., logp=..., observed=...); the draws hold."
            )


def check_not_circular(graph: ModelGraph) -> None:
    """Refuse a target whose distribution is computed from its own value."""
    if graph.target in graph.reads(graph.target):
        raise ModelError(
            f"the distribution of {graph.target!r} is computed from the pm.Data in its own observed=, so it gives "
            "no probabilities for an unknown label. Leave the labels out of its parameters, and compute any "
            "summary of them outside the model."
        )


def check_latents(graph: ModelGraph) -> None:
    """Refuse a free variable that has rows and depends on the target, which would carry it to the features."""
    for name in graph.free:
        if graph.reads(name).isdisjoint(label_inputs(graph)):
            continue
        if graph.is_latent and name not in graph.posterior.variables and not _is_read(graph, name):
            continue
        if graph.is_latent or graph.row_axis(name) is not None:
            raise ModelError(
                f"the free variable {name!r} depends on {graph.target!r} and has a value for each training row, "
                "but none for a new one. Integrate it out of the model, so that the features depend on "
                f"{graph.target!r} directly."
            )
    variable = graph.model.named_vars[graph.target]
    transform = graph.model.rvs_to_transforms.get(variable)
    if graph.is_latent and transform is not None and not is_default_transform(transform, variable):
        raise ModelError(
            f"the transform of {graph.target!r} restricts its prior, which its distribution does not say. Give it "
            "a distribution that does, such as pm.Truncated."
        )


def _is_read(graph: ModelGraph, name: str) -> bool:
    return any(name in graph.reads(other) for other in (*graph.free, *graph.observed))


def check_features(graph: ModelGraph, program: Program, features: Iterable[str], given: set[str]) -> None:
    """Refuse features that read a plain array with rows, or a copy of the target.

    A plain array cannot be told from one computed from the labels, unless the target's own density reads it.
    Data that was like the labels in training is taken at its word if it is `given` and the target is read too.
    """
    covariates = input_names([program.terms[graph.target]])
    arrays = [program.constants[name] for name in covariates if name in program.constants]
    for feature in features:
        reads = input_names([program.terms[feature]])
        for name in reads - covariates - (given if graph.target in reads else set()):
            if name in program.constants:
                if not any(np.array_equal(program.constants[name], array) for array in arrays):
                    raise _plain_array(graph, feature, program.constants[name])
            elif name in graph.data and name in program.row_axes:
                _check_copy(graph, feature, name, program.row_axes[name])
    for name in label_inputs(graph).intersection(program.row_axes) - {graph.target}:
        _check_source(graph, program, name)


def check_bystanders(graph: ModelGraph, names: Sequence[str]) -> None:
    """Refuse variables that seem unrelated only because the labels reach them from outside the graph."""
    counts = Counter(np.unique(graph.training(graph.target), return_counts=True)[1].tolist())
    lengths = [(name, len(graph.training(name))) for name in names if graph.training(name).ndim]
    for name in (potential.name for potential in graph.model.potentials):
        lengths += [(name, shape[0]) for shape in _array_shapes(graph, name) if shape[0] > _BEYOND_CHANCE]
    if counts.total() > 1 and counts <= Counter(size for _, size in lengths):
        raise _unlinked(graph, sorted({name for name, size in lengths if size in counts}))
    pending, seen = [name for name in names if graph.row_axis(name) is not None], set(names)
    while pending:
        name = pending.pop()
        for term in _terms(graph, graph.log_density, name):
            if graph.n_rows not in term.shape:
                continue
            axis = term.shape.index(graph.n_rows)
            if term.op == "constant" and _follows_labels(graph, np.moveaxis(term.spec, axis, 0)):
                raise _plain_array(graph, name, term.spec)
            # Rows sorted by class can be given their parameters by position, as in pt.repeat(mu, counts).
            laid_out = term.op in ("join", "reshape", "opaque") and input_names([term]) <= set(graph.free)
            if laid_out and _follows_labels(graph, np.moveaxis(graph.tracer.value(term), axis, 0)):
                raise _unlinked(graph, [name])
            if term.op == "input" and term.spec in graph.data:
                _check_copy(graph, name, term.spec, axis)
            if term.op == "input" and term.spec in graph.free and term.spec not in seen:
                seen.add(term.spec)
                pending.append(term.spec)


def check_something_informs(graph: ModelGraph, features: Sequence[str]) -> None:
    """Given that the target is the same for all rows, refuse if other variables seem meant to tell them apart."""
    sizes = {graph.n_rows, *np.unique(graph.training(graph.target), return_counts=True)[1]} - {1}
    others = [name for name in graph.observed if name != graph.target]
    suspects = [name for name in others if name in features or sizes.intersection(graph.training(name).shape)]
    for name in (potential.name for potential in graph.model.potentials):
        if any(sizes.intersection(shape) for shape in _array_shapes(graph, name)):
            suspects.append(name)
    if suspects:
        raise _unlinked(graph, suspects)


def _unlinked(graph: ModelGraph, names: list[str]) -> ModelError:
    return ModelError(
        f"nothing in the model links {graph.target!r} to {listing(names)}, so they would not inform it. If "
        "the link is a NumPy array of labels, as in mu[y] or X[y == 0], use the observed variable in its "
        f"place: mu[{graph.target}], for all rows at once."
    )


def _plain_array(graph: ModelGraph, feature: str, values: np.ndarray) -> ModelError:
    return ModelError(
        f"the density of {feature!r} uses a plain NumPy array, {first_values(values)}, with a value for each "
        f"training row. It could be computed from the labels, as in mu[y], and so hide how {feature!r} depends on "
        f"{graph.target!r}. Pass training= a table that has it as a column. If it is computed from the labels, "
        "compute it from the observed variable or its pm.Data instead."
    )


def _check_copy(graph: ModelGraph, feature: str, name: str, axis: int) -> None:
    if name not in label_inputs(graph) and _follows_labels(graph, np.moveaxis(graph.training(name), axis, 0)):
        raise ModelError(
            f"the density of {feature!r} reads the pm.Data {name!r}, which repeats the labels of "
            f"{graph.target!r} or is computed from them, so the dependence is hidden. Compute it from the "
            f"observed variable in the model, or make the same pm.Data the observed= of {graph.target!r}."
        )


def _follows_labels(graph: ModelGraph, values: np.ndarray) -> bool:
    """Whether a column of `values` is a function of the training labels, or a measurement times one."""
    labels = graph.training(graph.target).reshape(graph.n_rows, -1)[:, 0]
    columns = values.reshape(len(values), -1)
    columns = columns[:, (columns != columns[0]).any(axis=0)]
    classes, first, codes, counts = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    if len(labels) > 3 and (columns == labels[:, None]).all(axis=0).any():
        return True
    if len(labels) - len(classes) < _BEYOND_CHANCE:
        return False
    if (columns == columns[first[codes]]).all(axis=0).any():
        return True
    for code in np.flatnonzero(counts >= _BEYOND_CHANCE):
        others = columns[codes != code][:, (columns[codes == code] == 0).all(axis=0)]
        if len(others) >= _BEYOND_CHANCE and any(len(np.unique(col)) > 0.9 * len(col) for col in others.T):
            return True
    return False


def _check_source(graph: ModelGraph, program: Program, name: str) -> None:
    """The data behind the target may be a table of which the densities read only other columns."""
    label = Program(Cut([graph.formula_terms[graph.target]]), {"label": None})
    table = np.moveaxis(graph.training(name), program.row_axes[name], 0)

    def results(which: Program, column: tuple[int, ...] | None) -> list[np.ndarray]:
        inputs = graph.training_inputs(which)
        values = inputs[name] = inputs[name].copy()
        if column is not None:
            rows = values[0, 0] if which is program else np.moveaxis(values[0, 0, 0], program.row_axes[name], 0)
            rows[(slice(None), *column)] = np.roll(rows[(slice(None), *column)], 1)
        return list(which.run(inputs).values())

    def matters(which: Program, column: tuple[int, ...]) -> bool:
        pairs = zip(results(which, None), results(which, column), strict=True)
        return not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)

    columns = [column for column in np.ndindex(table.shape[1:]) if matters(label, column)]
    if not columns or any(matters(program, column) for column in columns):
        raise ModelError(
            f"the observed= of {graph.target!r} is computed from the pm.Data {name!r}, which the model also "
            f"reads in another form, so a value of {graph.target!r} does not say what that is. Use the "
            f"observed variable there, as in mu[{graph.target}]."
        )


def _terms(graph: ModelGraph, expression: Callable[[str], Any], name: str) -> list[Term]:
    """The terms of a part of the model that is not needed, and so may be one that cannot be evaluated."""
    try:
        return ancestry([graph.term(expression(name))])
    except ModelError:
        return []


def _array_shapes(graph: ModelGraph, name: str) -> list[tuple[int, ...]]:
    """The shapes of the plain arrays in a Potential that hold more than one value."""
    terms = _terms(graph, graph.value, name)
    return [term.shape for term in terms if term.op == "constant" and len(np.unique(term.spec)) > 1]


def _has_rows_of_data(graph: ModelGraph, name: str, reads: set[str]) -> bool:
    """Whether a Potential has data of the rows' length, which no parameter's length explains."""
    known = [other for other in reads if other in graph.free and other in graph.posterior.variables]
    if any(graph.n_rows in graph.training(other).shape for other in known):
        return False
    data = [other for other in reads if other not in graph.free]
    return any(graph.row_axis(other) is not None for other in data) or any(
        graph.n_rows in shape for shape in _array_shapes(graph, name)
    )
