"""The graph that draws the targets under one posterior draw: what is kept, what is given, and what is drawn."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape

from bayes_decisions.errors import InputError, ModelError, listing
from bayes_decisions.inference.general.continuation import kind_of_series, next_values, time_axis
from bayes_decisions.inference.general.linked_rows import FORECAST_REMEDY, Separable, cannot_continue, separate
from bayes_decisions.inference.general.network import Network
from bayes_decisions.inference.general.row_plan import Growth, RowPlan
from bayes_decisions.inference.model import symbolic
from bayes_decisions.inference.model.new_data import NewData
from bayes_decisions.inference.model.variables import is_default_transform


def asked_for(network: Network, targets: Sequence[str]) -> set[str]:
    """The variables that are drawn whatever the rows and actions are.

    These are the observed targets, and the observed variables of which a target is a plain formula. A free variable
    that the data do not inform is drawn if the posterior lacks it, or if it is noise round other variables.
    """
    unfitted = set(network.free) - network.informed
    has_likelihood = bool(network.observed or network.potentials)
    drawn = {name for name in unfitted if not network.is_sampled(name)}
    noise = {name for name in unfitted if not network.above([name]).isdisjoint(network.random)}
    drawn |= noise if has_likelihood else noise.intersection(targets)
    whole = {network.variables[name].owner for name in network.imputed}
    for target in targets:
        reads = {target} if target in network.random else network.above([target], stop=network.random)
        if reads.isdisjoint(drawn - set(network.observed)):
            observed = reads.intersection(network.observed)
            drawn |= {name for name in observed if name == target or network.variables[name].owner not in whole}
    return drawn


def common_rows(network: Network, targets: Sequence[str], data: NewData) -> str | None:
    """An observed variable whose rows all the targets have, if the row-by-row engine can draw them."""
    causes, asked = {*targets, *network.above(targets)}, asked_for(network, targets)
    if not causes.intersection(network.free) <= network.informed - network.imputed:
        return None
    given = {network.slot(name) for name in data}
    options = [name for name in network.observed if name in asked or name not in {*causes, *given}]
    for anchor in sorted(options, key=lambda name: name not in asked):
        size, dims = network.shape(anchor)[:1], (*network.dims(anchor)[:1], None)
        names = [*targets, *asked.intersection(network.observed)]
        if not size or not all(network.shape(name)[:1] == size and network.dims(name)[0] in dims for name in names):
            continue
        # A vector of coefficients may be as long as the rows by chance.
        own = [name for name in causes.intersection(network.free) if size[0] in network.shape(name)]
        rows = separate(network, [anchor]) if own else None
        if not own or (rows and all(rows.reads(name) for name in own) and _has_rows(network, rows, targets)):
            return anchor
    return None


def _has_rows(network: Network, rows: Separable, targets: Sequence[str]) -> bool:
    program = rows.graph.per_row({name: rows.graph.value(name) for name in targets}, latent=True)
    return all(rows.row_axis(name) == axis for name, axis in program.row_axes.items() if name in network.free)


@dataclass
class ForwardGraph:
    """Aliases for the model's variables, which put inputs, constants and new draws in their places.

    Parameters
    ----------
    asked : collection
        The variables that are drawn in any case. So is all that depends on them or on an action.
    set_by : collection
        The slots that actions set.
    """

    plan: RowPlan
    asked: Collection[str] = ()
    set_by: Collection[str] = ()
    aliases: dict[Any, Any] = field(default_factory=dict)
    #: The input for each parameter that keeps its draws, and for each slot that actions set.
    kept: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    #: The random variables that are drawn, in all their places or in the new ones.
    drawn: list[str] = field(default_factory=list)
    #: Whether anything is drawn, named or not; and the arrays without a name that the graph reads.
    has_noise: bool = False
    arrays: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        network = self._network = self.plan.network
        self._names = {variable: name for name, variable in network.variables.items()}
        self._plain = set(ancestors(network.variables.values())).difference(self._names)
        self.effects = network.below(self.set_by, stop=self.set_by)
        rows, given = self.plan.rows, set(self.plan.values)
        #: The parameters that belong to one row each, where the rows are new.
        self.fresh = {name for name in network.free if rows and not rows.past and self._grows(name)}
        anew = {*self.asked, *self.fresh}
        later = network.below(anew, stop=[*self.set_by, *given]) - given
        self._redrawn = anew | self.effects | (later - network.informed if rows and rows.past else later)
        lengths = {growth.dim: growth.past + growth.new for growth in self.plan.growths}
        for dim, length in ({dim: len(own) for dim, own in self.plan.labels.items()} | lengths).items():
            if (old := network.model.dim_lengths.get(dim)) is not None:
                self.aliases[old] = pt.constant(length, dtype=old.dtype)

    def provide(self, outputs: Iterable[Any]) -> None:
        """Add the aliases that `outputs` need."""
        pending, seen = list(outputs), set[Any]()
        while pending:
            if (variable := pending.pop()) in seen:
                continue
            seen.add(variable)
            if variable not in self.aliases and (alias := self._alias(variable)) is not None:
                self.aliases[variable] = alias
            if variable in self.aliases:
                pending.append(self.aliases[variable])
            elif variable.owner is not None:
                pending.extend(variable.owner.inputs)
            elif isinstance(variable.type, RandomType):
                self.has_noise = True
            elif variable in self._plain and (array := symbolic.value_of(variable)) is not None:
                self.arrays += [array] * (array.ndim > 0 and array.dtype.kind in "biuf")

    def _grows(self, name: str) -> bool:
        network = self._network
        if name in network.free and name in network.informed and not network.is_sampled(name):
            return False
        return (found := self.plan.growth(name)) is not None and found[1] is self.plan.rows

    def _alias(self, variable: Any) -> Any:
        network = self._network
        if variable.owner is not None and isinstance(variable.owner.op, Shape):
            name = self._names.get(symbolic.strip_casts(variable.owner.inputs[0]))
            is_fixed = name in network.data or name in network.observed or (name and network.is_sampled(name))
            return pt.constant(np.array(self.plan.shape(str(name)), dtype="int64")) if is_fixed else None
        if (name := self._names.get(variable)) is None:
            return None
        if (slot := network.slot(name)) != name:
            is_plain = slot not in (*self.set_by, *self._redrawn, *self.plan.values) and not self.plan.growth(slot)
            return None if is_plain else symbolic.like(symbolic.tensor_of(network.variables[slot]), variable)
        value = self._value(name) if name in (*network.data, *network.random, *self.set_by) else None
        return None if value is None else symbolic.like(value, variable)

    def _value(self, name: str) -> Any:
        network, plan = self._network, self.plan
        axis, growth = plan.growth(name) or (0, None)
        past = growth.past if growth else 0
        if past and growth is not plan.rows and name in (*self.set_by, *self._redrawn) and name in network.informed:
            raise ModelError(
                f"{name!r} must be set or drawn anew for its known labels, so it cannot get new ones as well. Leave "
                f"{growth and growth.dim!r} out of coords, or let the action enter row by row."
            )
        if name in self.set_by:
            shape = [size - past * (at == axis) for at, size in enumerate(plan.shape(name))]
            new = self.settings[name] = pt.TensorType(self._dtype(name), shape)(name)
        elif name in network.random and name in self._redrawn and not (past and name in network.informed):
            return self._draw(name, axis, growth)
        elif name in plan.values and name not in self._redrawn:
            new = pt.constant(plan.values[name])
        elif growth is None or not growth.new:
            return self._fitted(name)
        elif name in network.data:
            raise InputError(
                f"data lacks {[name]}, which the model needs for each new label of {growth.dim!r}. Add those values."
            )
        elif network.sources.get(name) and network.sources[name] <= set(plan.values) and name not in self._redrawn:
            return symbolic.tensor_of(network.observation(name))
        elif not past:
            return self._draw(name, axis, growth)
        elif time_axis(network.variables[name]) == axis:
            self._check_drawn(name)
            new = next_values(network.variables[name], self._fitted(name), growth.new)
        else:
            new = self._draw(name, axis, growth)[(*[slice(None)] * axis, slice(past, None))]
        return pt.concatenate([self._fitted(name), new], axis) if past else new

    def _dtype(self, name: str) -> str:
        return self._network.variables[name].dtype

    def _fitted(self, name: str) -> Any:
        """The draw of a parameter, or the training values of anything else."""
        network = self._network
        if name not in network.free:
            return pt.constant(np.asarray(network.value(name), self._dtype(name)))
        if name not in self.kept:
            self.kept[name] = pt.TensorType(self._dtype(name), network.draws(name).shape[1:])(name)
        return self.kept[name]

    def _draw(self, name: str, axis: int, growth: Growth | None) -> Any:
        """The variable with its new length along `axis`; None where it stays as it is."""
        self._check_drawn(name)
        variable = self._network.variables[name]
        if growth is None or (symbolic.has_dims(variable) and not growth.past):
            return None  # In pymc.dims, lengths follow from the dims and the data.
        if symbolic.has_dims(variable):
            raise cannot_continue(name, variable)
        batch = self.plan.shape(name)[: variable.ndim - variable.owner.op.ndim_supp]
        if axis >= len(batch) or (kind_of_series(variable) and time_axis(variable) is None):
            raise cannot_continue(name, variable)
        # The parameters still have their fitted lengths, so the new ones stay hidden until those are replaced.
        sizes = {pt.lscalar(): pt.constant(size, dtype="int64") for size in batch}
        self.aliases |= sizes
        return symbolic.tensor_of(change_dist_size(variable, tuple(sizes)))

    def _check_drawn(self, name: str) -> None:
        """Refuse to draw a variable from a distribution that is not the whole of what the model says of it."""
        network, variable = self._network, self._network.variables[name]
        self.drawn += [name] * (name not in self.drawn)
        if isinstance(variable.owner.op, FlatRV | HalfFlatRV):
            raise ModelError(f"{name!r} must be drawn, but it is flat, so it has no density. Give it a proper one.")
        transform = network.model.rvs_to_transforms.get(variable)
        own = {name, *network.sources.get(name, ())}
        potentials = [other for other in network.potentials if own & network.above([other], stop=network.random)]
        if potentials or (transform is not None and not is_default_transform(transform, variable)):
            part = f"the Potential {potentials[0]!r}" if potentials else "a transform"
            raise ModelError(
                f"{name!r} must be drawn anew, but {part} is part of its distribution. Give it a distribution that "
                "says all there is to say, such as pm.Truncated."
            )
        if any(network.variables[other].owner is variable.owner for other in network.imputed - {name}):
            raise ModelError(
                f"{name!r} is the observed part of a variable with gaps. For the values in the gaps, predict "
                f"{listing(other for other in network.imputed if network.variables[other].owner is variable.owner)}."
            )
        if sources := sorted(network.above([name]) & network.sources.get(name, set())):
            raise ModelError(
                f"the distribution of {name!r} reads {listing(sources)}, from which its own observed values come, and "
                "which new rows do not have. Put a lagged value in a pm.Data of its own, or use pm.AR; or "
                f"{FORECAST_REMEDY}."
            )
