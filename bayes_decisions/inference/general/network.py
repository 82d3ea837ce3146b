"""A model as a network of its named variables, with their values as it was fitted."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.traversal import ancestors

from bayes_decisions.inference.general.batching import Replicator
from bayes_decisions.inference.model import symbolic
from bayes_decisions.inference.model.posterior import Axis, Posterior


class Network:
    """Which variable reads which, and which of them the data inform. The model is only read."""

    def __init__(self, model: Any, posterior: Posterior) -> None:
        self.model, self.posterior = model.root, posterior
        self.variables: dict[str, Any] = dict(self.model.named_vars)
        self.free, self.observed, self.data, self.potentials = (
            [variable.name for variable in variables]
            for variables in (self.model.free_RVs, self.model.observed_RVs, self.model.data_vars, self.model.potentials)
        )
        self.random = [*self.free, *self.observed]
        pairs = {name: symbolic.placeholder_for(old, name) for name, old in self.variables.items()}
        self._stand_ins = {self.variables[name]: stand_in for name, (_, stand_in) in pairs.items()}
        self._names = {tensor: name for name, (tensor, _) in pairs.items()}
        self._draws: dict[str, np.ndarray] = {}
        self._values: dict[str, np.ndarray] = {}
        #: The ``pm.Data`` that each ``observed=`` is computed from, and the variable whose values each one holds.
        self.sources = {name: self.read_by([self.observation(name)]) for name in self.observed}
        self.holders = {
            source.name: name
            for name in reversed(self.observed)
            if (source := symbolic.strip_casts(self.observation(name))) in self.model.data_vars
        }
        self.parents = {name: self._parents(name) for name in self.variables}
        nodes = {self.variables[name].owner for name in self.observed}
        #: The unobserved parts of variables that were observed in part.
        self.imputed = {name for name in self.free if self.variables[name].owner in nodes}
        evidence = {*self.observed, *self.potentials, *self.imputed}
        #: All that the posterior depends on. Any other variable was left as its prior says.
        self.informed = evidence | self.above(evidence) | set[str]().union(*self.sources.values())

    def observation(self, name: str) -> Any:
        return self.model.rvs_to_values[self.variables[name]]

    def slot(self, name: str) -> str:
        """The observed variable whose values the ``pm.Data`` `name` holds; for any other, `name`."""
        return self.holders.get(name, name)

    def read_by(self, expressions: Iterable[Any]) -> set[str]:
        """The named variables whose values, rather than only their shapes, `expressions` read directly."""
        roots = symbolic.roots_read(symbolic.substitute(expression, self._stand_ins) for expression in expressions)
        return {self._names[root] for root in roots if root in self._names}

    def above(self, names: Iterable[str], stop: Collection[str] = ()) -> set[str]:
        """What `names` depend on, by paths that may end at a variable in `stop` but do not pass it."""
        pending, found = list(names), set[str]()
        while pending:
            parents = self.parents[pending.pop()] - found
            found |= parents
            pending += parents.difference(stop)
        return found

    def below(self, names: Iterable[str], stop: Collection[str] = ()) -> set[str]:
        """What depends on `names`, or on the ``pm.Data`` that holds them, with `stop` as in `above`."""
        pending, found = list(names), set[str]()
        while pending:
            name = pending.pop()
            same = {name, *(data for data, holder in self.holders.items() if holder == name)}
            children = {child for child, parents in self.parents.items() if parents & same} - found
            found |= children
            pending += children.difference(stop)
        return found

    def dims(self, name: str) -> tuple[str | None, ...]:
        """The dims of a variable, None where neither it nor its ``pm.Data`` names one."""
        same = [name, *(other for other in self.variables if self.slot(other) == self.slot(name))]
        named = [self.model.named_vars_to_dims.get(other) or (None,) * self.variables[name].ndim for other in same]
        return tuple(next(filter(None, options), None) for options in zip(*named, strict=True))

    def labels(self, dim: str | None) -> pd.Index | None:
        values = self.model.coords.get(dim)
        return None if values is None else pd.Index(list(values))

    def axes(self, name: str) -> list[Axis]:
        """The dim, the length and any labels of each axis of a variable."""
        pairs = [(dim, size, self.labels(dim)) for dim, size in zip(self.dims(name), self.shape(name), strict=True)]
        return [Axis(dim, size, own if own is not None and len(own) == size else None) for dim, size, own in pairs]

    def shape(self, name: str) -> tuple[int, ...]:
        return self.value(name).shape

    def is_sampled(self, name: str) -> bool:
        return name in self.free and name in self.posterior.variables

    def draws(self, name: str) -> np.ndarray:
        """The posterior draws of a free variable, with shape (draw, *its axes)."""
        if name not in self._draws:
            labels = list(map(self.labels, self.dims(name)))
            described = zip(self.dims(name), self.variables[name].type.shape, labels, strict=True)
            axes = [Axis(dim, size if own is None else len(own), own) for dim, size, own in described]
            self._draws[name] = self.posterior.values(name, axes)
        return self._draws[name]

    def value(self, name: str) -> np.ndarray:
        """A variable as it was fitted, under one posterior draw."""
        if name in self.free and (name in self.informed or self.is_sampled(name)):
            return self.draws(name)[self.posterior.size // 2]
        if name not in self._values:
            variable = self.observation(name) if name in self.observed else self.variables[name]
            value = symbolic.value_of(variable)
            self._values[name] = self.evaluate([variable])[0] if value is None else value
        return self._values[name]

    def as_fitted(self, name: str) -> np.ndarray | None:
        """The values of a ``pm.Data`` in fitting, if the trace records them."""
        found = self.posterior.fitted_data.get(name) if name in self.data else None
        return None if found is None or found.ndim != self.variables[name].ndim else found.to_numpy()

    def was_set(self, name: str) -> bool:
        """Whether the trace shows that ``pm.set_data`` has changed a ``pm.Data`` since fitting."""
        old = self.as_fitted(name)
        return old is not None and not np.array_equal(old, self.value(name), equal_nan=True)

    def evaluate(self, expressions: Sequence[Any]) -> list[np.ndarray]:
        """The values of `expressions` as the model was fitted, under one posterior draw."""
        fixed = {self.variables[name]: name for name in self.random if name in self.informed or self.is_sampled(name)}
        reached = [variable for variable in ancestors(expressions, fixed) if variable in fixed]
        pairs = [symbolic.placeholder_for(variable, fixed[variable]) for variable in reached]
        aliases = {variable: stand_in for variable, (_, stand_in) in zip(reached, pairs, strict=True)}
        function = Replicator([tensor for tensor, _ in pairs], expressions, aliases, 1)
        values = function(np.random.default_rng(0), *(self.value(fixed[variable]) for variable in reached))
        return [value[0] for value in values]

    def _parents(self, name: str) -> set[str]:
        variable = self.variables[name]
        if variable.owner is None:
            return set()
        formulas = list(variable.owner.inputs)
        if name in self.random and isinstance(variable.owner.op, CustomDistRV):
            # A custom log-density may refer to the model's variables directly.
            with suppress(NotImplementedError, RuntimeError), symbolic.without_compiling():
                formulas.append(pm.logp(variable, variable.type(), warn_rvs=False))
        return self.read_by(formulas) - {name}
