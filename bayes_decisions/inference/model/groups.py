"""Groups of a hierarchical model: known ones are matched by label, new ones are drawn once a draw.

The parameters always keep their training order, and it is the rows' group codes that are translated. A new
group gets the next code, and each table that codes are looked up in gets a further entry for it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_decisions.errors import InputError, ModelError, listing, plain, suggestion, warn
from bayes_decisions.inference.engine import (
    Cut,
    MixedRowsError,
    Program,
    Term,
    ancestry,
    cut_to_one_row,
    input_names,
    key_of,
)
from bayes_decisions.inference.model.data_values import as_numbers, borrow_labels, read_whole
from bayes_decisions.inference.model.graph import ModelGraph
from bayes_decisions.inference.model.lookups import Lookup, find_lookups
from bayes_decisions.inference.model.variables import is_default_transform

_AS_LABELS = "To name the groups by their labels, give those as a pd.Categorical."


@dataclass(frozen=True)
class _Levels:
    """The groups along one dim: those of the training data, and those that `coords` lists."""

    known: pd.Index
    asked: pd.Index

    @property
    def new(self) -> pd.Index:
        return self.asked[~self.asked.isin(self.known)]

    @property
    def codes(self) -> np.ndarray:
        """Where each listed group is among the known ones followed by the new."""
        return self.known.append(self.new).get_indexer(self.asked)


class Groups:
    """Translates group codes, and gives the inputs that are not per row."""

    def __init__(
        self,
        graph: ModelGraph,
        programs: Sequence[Program],
        coords: Mapping[str, pd.Index],
        given: Mapping[str, Any],
        random_seed: Any,
        columns: Collection[str] | None = None,
    ) -> None:
        self._columns = set(map(graph.slot, columns or ()))
        self._graph, self._programs, self._given, self._seed = graph, programs, given, random_seed
        self._levels = {dim: self._read_levels(dim, labels) for dim, labels in coords.items()}
        self._levels = {dim: own for dim, own in self._levels.items() if not own.asked.equals(own.known)}
        self._lookups = [lookup for program in programs for lookup in find_lookups(graph, program)]
        self._drawn: dict[str, np.ndarray] = {}
        self._rng: np.random.Generator | None = None
        for dim in self._levels:
            self._check_dim(dim)

    def encode(self, name: str, values: np.ndarray, rows: pd.Index) -> np.ndarray:
        """Group codes or labels as positions in the model's tables; other data, and any gaps, as they are."""
        lookups = [lookup for lookup in self._lookups if lookup.codes == name]
        if not lookups:
            return values
        gaps = pd.isna(values)
        if gaps.all():
            return np.full(values.shape, np.nan)
        if gaps.any():
            return np.where(gaps, np.nan, self.encode(name, np.where(gaps, values[~gaps][0], values), rows))
        dim, labels = self._labels(name)
        levels = self._levels.get(dim or "")
        if labels is not None and (self._are_labels(name, values, labels) or self._held_labels(name, levels)):
            return self._find_labels(name, values, rows, str(dim), labels)
        values = as_numbers(name, values)
        size = len(levels.asked) if levels else min(lookup.size for lookup in lookups)
        lowest = -size if np.nanmin(self._graph.training(name)) < 0 and not levels else 0
        wrong = (values < lowest) | (values >= size) | (values % 1 != 0)
        if wrong.any():
            place = np.argwhere(wrong)[0]
            value = plain(values[tuple(place)])
            example = f"coords={{{dim or 'group'!r}: [...]}}"
            remedy = f"For a new group, list all the groups that the codes refer to: {example}."
            remedy = _AS_LABELS if labels is not None and value in labels else remedy
            raise InputError(
                f"data[{name!r}] is {value} in row {plain(rows[place[0]])!r}, but it must be a code from 0 to "
                f"{size - 1}{'' if labels is None else f', for {listing(labels)}'}. {remedy}"
            )
        return levels.codes[values.astype(int)] if levels else values.astype(np.int64)

    def warn_of_labels(self, name: str, values: np.ndarray, argument: str = "data") -> None:
        """Warn where whole numbers, which are read as positions, are also labels of other groups."""
        dim, labels = self._labels(name)
        values = values[~pd.isna(values)]
        if labels is None or labels.dtype.kind not in "iuf" or self._are_labels(name, values, labels):
            return
        codes = np.unique(as_numbers(name, values))
        places = labels.get_indexer(codes)
        if (places >= 0).all() and (places != codes).any():
            code = int(codes[places != codes][0])
            warn(
                f"{argument}[{name!r}] is read as positions among the groups {listing(labels)} of {dim!r}, so {code} "
                f"means the group {plain(labels[code])!r}, not the group {code}. {_AS_LABELS}"
            )

    def _labels(self, name: str) -> tuple[str | None, pd.Index | None]:
        """The dim that `name` holds codes for, and the labels that they refer to."""
        dim = next((lookup.dim for lookup in self._lookups if lookup.codes == name and lookup.dim), None)
        return dim, self._levels[dim].asked if dim in self._levels else self._graph.labels(dim)

    def shared(self, name: str) -> np.ndarray:
        """A parameter, or data that is not per row, for the known groups."""
        graph = self._graph
        if name in graph.free:
            return graph.draws(name)[None, :, None]
        if name not in self._given:
            return np.array(graph.training(name))[None, None, None]
        values, merged = self._given_values(name), np.array(graph.training(name), dtype=float)
        for axis, dim in enumerate(graph.dims(name)):
            if dim in self._levels:
                codes, size = self._levels[dim].codes, merged.shape[axis]
                np.moveaxis(merged, axis, 0)[codes[codes < size]] = np.moveaxis(values, axis, 0)[codes < size]
                return merged[None, None, None]
        return values[None, None, None]

    def extensions(self) -> dict[str, np.ndarray]:
        """Inputs that take the place of the tables in which new groups are looked up."""
        return self._extend(self._programs) if self._levels else {}

    def _are_labels(self, name: str, values: np.ndarray, labels: pd.Index) -> bool:
        """Text is never a code, and nor are pandas categories that the model has as labels."""
        dtype = getattr(self._given.get(name), "dtype", None)
        if isinstance(dtype, pd.CategoricalDtype) and pd.Index(values.ravel().tolist()).isin(labels).all():
            return True
        return values.dtype.kind in "OUST" and _has_text(values)

    def _held_labels(self, name: str, levels: _Levels | None) -> bool:
        """Whether `name` is a column of ``training`` whose codes were the labels too, as 0, 1, 2, ... are."""
        if levels is None or name not in self._columns or levels.asked.dtype.kind not in "iuf":
            return False
        codes = self._graph.training(name).ravel()
        return np.array_equal(levels.known.get_indexer(codes), codes)

    def _read_levels(self, dim: str, asked: pd.Index) -> _Levels:
        if not asked.is_unique:
            raise InputError(f"coords[{dim!r}] repeats {listing(asked[asked.duplicated()])}.")
        known = self._graph.labels(dim)
        if known is None:
            known = pd.RangeIndex(int(self._graph.example(self._graph.model.dim_lengths[dim])))
        levels = _Levels(known, asked)
        as_text = {str(label).strip().casefold(): label for label in known}
        for label in levels.new:
            if (twin := as_text.get(str(label).strip().casefold())) is not None:
                warn(f"coords[{dim!r}] has {plain(label)!r}, which is drawn as a new group. Did you mean "
                     f"the known group {plain(twin)!r}?")  # fmt: skip
        return levels

    def _check_dim(self, dim: str) -> None:
        graph, levels = self._graph, self._levels[dim]
        names = [name for program in self._programs for name in program.inputs if name in graph.model.named_vars]
        lookups = [lookup for lookup in self._lookups if lookup.dim == dim]
        if not lookups and any(dim in graph.dims(name) for name in names):
            raise ModelError(
                f"coords changes the labels of {dim!r}, but the rows are not assigned to them by a pm.Data of "
                f"codes, as in effect[group]. Leave {dim!r} out of coords; its labels are {listing(levels.known)}."
            )
        unnamed = [lookup for lookup in self._lookups if lookup.dim is None and lookup.size == len(levels.known)]
        if not lookups and unnamed:
            raise ModelError(
                f"coords changes the labels of {dim!r}, but the model looks rows up in a table without that dim, "
                f"from {listing(sorted(input_names([unnamed[0].table]))) or 'constants'}. Give the table "
                f"dims={dim!r}, or leave {dim!r} out of coords and code the groups as in training."
            )
        moved = (levels.codes != np.arange(len(levels.asked))).any()
        if moved and any(lookup.codes not in (*graph.data, *self._given) for lookup in lookups):
            raise ModelError(
                f"the model computes its codes for {dim!r}, so they cannot be matched to other labels. Index "
                f"with the pm.Data itself, or list the training labels first, in their order, in coords[{dim!r}]."
            )

    def _find_labels(self, name: str, values: np.ndarray, rows: pd.Index, dim: str, labels: pd.Index) -> np.ndarray:
        places = labels.get_indexer(pd.Index(values.ravel())).reshape(values.shape)
        if (places < 0).any():
            place = np.argwhere(places < 0)[0]
            label = plain(values[tuple(place)])
            raise InputError(
                f"data[{name!r}] is {label!r} in row {plain(rows[place[0]])!r}, but the groups are "
                f"{listing(labels)}.{suggestion(label, labels)} A new group must be listed in coords[{dim!r}]."
            )
        return self._levels[dim].codes[places] if dim in self._levels else places

    def _given_values(self, name: str) -> np.ndarray:
        """Data that is not per row, with the groups of `coords` along any group dim."""
        axes = self._graph.data_axes(name)
        for place, axis in enumerate(axes):
            if axis.dim in self._levels:
                asked = self._levels[axis.dim].asked
                axes[place] = replace(axis, size=len(asked), labels=asked)
        axes = borrow_labels(name, self._given[name], axes, self._graph.model.coords)
        values = read_whole(name, self._given[name], axes)
        if values.ndim:
            labels = pd.RangeIndex(len(values)) if axes[0].labels is None else axes[0].labels
            given, values = values, self.encode(name, values, labels)
            self.warn_of_labels(name, given)
        values = as_numbers(name, values)
        if np.isnan(values).any():
            raise InputError(f"data[{name!r}] is NaN at position {np.argwhere(np.isnan(values))[0].tolist()}.")
        return values

    def _extend(self, programs: Sequence[Program]) -> dict[str, np.ndarray]:
        growing = [dim for dim, levels in self._levels.items() if not levels.new.empty]
        lookups = [one for program in programs for one in find_lookups(self._graph, program) if one.dim in growing]
        tables: dict[Term, Lookup] = {}
        for lookup in lookups:
            if tables.setdefault(lookup.table, lookup).axis != lookup.axis:
                raise self._refusal(str(lookup.dim), "a table has new groups along two of its dims")
        for term in _used_otherwise(programs, lookups):
            # The rest of the formula would either miss the new groups, or change with them for known rows.
            per_group = term.op == "input" and not any(term.spec in program.row_axes for program in programs)
            named = per_group and term.spec in self._graph.model.named_vars
            dims = [tables[term].dim] if term in tables else self._graph.dims(term.spec) if named else ()
            if dim := next((dim for dim in dims if dim in growing), None):
                names = listing(sorted(input_names([term])))
                raise self._refusal(dim, f"{names} is also used for all groups at once, not by a row's code")
        return {key_of(table): self._extended(lookup, str(lookup.dim)) for table, lookup in tables.items()}

    def _extended(self, lookup: Lookup, dim: str) -> np.ndarray:
        table, names = lookup.table, input_names([lookup.table])
        if lookup.varies_by_row or self._graph.target in names:
            raise self._refusal(dim, "the rows are combined with all groups before their own is picked")
        known = Program(Cut([table]), {"table": None}).run({name: self.shared(name) for name in names})
        new = np.moveaxis(self._for_new_groups(table, lookup.axis, dim), 2, 2 + lookup.axis)[:, :, None]
        draws = max(known["table"].shape[1], new.shape[1])
        parts = [np.broadcast_to(part, (1, draws, *part.shape[2:])) for part in (known["table"], new)]
        return np.concatenate(parts, axis=3 + lookup.axis)

    def _for_new_groups(self, term: Term, axis: int, dim: str) -> np.ndarray:
        """`term` with the new groups in the place of rows."""
        names = listing(sorted(input_names([term])))
        try:
            cut = cut_to_one_row([(term, axis)], term.shape[axis])
        except MixedRowsError:
            raise self._refusal(dim, f"the groups depend on one another, given {names}") from None
        if cut.constants:
            raise self._refusal(dim, "a plain array holds a value for each group; make it a pm.Data with dims")
        program = Program(cut, {"new": axis})
        self._lookups += find_lookups(self._graph, program)
        inputs = {
            name: self._new_values(name, cut.row_axes[name], dim) if name in cut.row_axes else self.shared(name)
            for name in program.inputs
        }
        batch = (1, self._graph.posterior.size, len(self._levels[dim].new))
        if self._rng is None:
            self._rng = np.random.default_rng(np.random.default_rng(self._seed).integers(2**63, size=2))
        values = program.run(inputs | self._extend([program]), self._rng, batch)["new"]
        return np.broadcast_to(values, batch + values.shape[3:])

    def _new_values(self, name: str, axis: int, dim: str) -> np.ndarray:
        levels = self._levels[dim]
        if name in self._graph.free:
            if name not in self._drawn:
                self._drawn[name] = self._draw(name, axis, dim)
            return self._drawn[name]
        if self._graph.dims(name)[axis] != dim:
            raise self._refusal(dim, f"{name!r} has a value for each group, but lacks dims={dim!r}")
        if name not in self._given:
            raise InputError(
                f"data lacks {name!r}, which the model needs for the new groups {listing(levels.new)}. Give "
                f"it for all the groups in coords[{dim!r}]."
            )
        return np.moveaxis(self._given_values(name), axis, 0)[None, None, levels.codes >= len(levels.known)]

    def _draw(self, name: str, axis: int, dim: str) -> np.ndarray:
        graph = self._graph
        variable = graph.model.named_vars[name]
        transform = graph.model.rvs_to_transforms.get(variable)
        if transform is not None and not is_default_transform(transform, variable):
            raise self._refusal(dim, f"the transform of {name!r} restricts its prior")
        for potential in graph.model.potentials:
            if name in graph.inputs_of([graph.value(potential.name)]):
                raise self._refusal(dim, f"the Potential {potential.name!r} is part of the prior of {name!r}")
        try:
            prior = graph.term(graph.random(name))
        except ModelError as error:
            if graph.reads(name).intersection(graph.free).difference(graph.posterior.variables):
                raise
            raise self._refusal(dim, f"the prior of {name!r} cannot be drawn for one group") from error
        try:
            values = self._for_new_groups(prior, axis, dim)
        except NotImplementedError as error:
            raise self._refusal(dim, f"the prior of {name!r} cannot be drawn from") from error
        if not input_names([prior]).intersection(graph.free) and not self._is_scaled(name):
            warn(
                f"the prior of {name!r} has no hyperparameters, so the new groups "
                f"{listing(self._levels[dim].new)} are drawn from it alone and learn nothing from the others."
            )
        return values

    def _is_scaled(self, name: str) -> bool:
        """Whether `name` is multiplied by another parameter, as in a non-centred model."""
        graph = self._graph
        for term in ancestry(term for program in self._programs for term in program.terms.values()):
            if term.op == "stacked" or term.applies(np.multiply) or term.applies(np.divide):
                sides = [input_names([arg]).intersection(graph.free) for arg in term.args]
                if all(sides) and any(name in side for side in sides) and len(set().union(*sides)) > 1:
                    return True
        return False

    def _refusal(self, dim: str, reason: str) -> ModelError:
        return ModelError(
            f"the new groups {listing(self._levels[dim].new)} of {dim!r} cannot be drawn: {reason}. A new group "
            "needs effects that are independent across groups given hyperparameters, as in "
            f"pm.Normal('effect', mu, sigma, dims={dim!r})."
        )


def _used_otherwise(programs: Sequence[Program], lookups: list[Lookup]) -> list[Term]:
    """The terms that `programs` need other than as the tables of `lookups`."""
    needed = {term for program in programs for term in program.terms.values()}
    terms, looking = ancestry(needed), {lookup.term for lookup in lookups}
    for term in reversed(terms):
        if term in needed:
            needed.update(term.args[1:] if term in looking else term.args)
    return [term for term in terms if term in needed]


def _has_text(values: np.ndarray) -> bool:
    return any(isinstance(value, str) for value in values.flat)
