"""A Bambi model as a PyMC model of the rows of one call, whose parameters Bambi has predicted."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayes_decisions.errors import InputError, listing, suggestion
from bayes_decisions.inference.adapters.bambi_parameters import (
    formulas_of,
    name_in_trace,
    parameters_of,
    predict_parameters,
)
from bayes_decisions.inference.adapters.bambi_rows import read_frame
from bayes_decisions.inference.model.posterior import read_posterior
from bayes_decisions.inputs.names import OBS

_ACTION, _CHOICES = "<action>", "<choices>"


def is_bambi(model: Any) -> bool:
    return isinstance(model, getattr(sys.modules.get("bambi"), "Model", ()))


class BambiTwin:
    """The arguments that give a Bambi model's predictions for `data` as those of a PyMC model for its own rows.

    Attributes
    ----------
    model, posterior, actions, coords
        For ``predict_proba`` or ``predict_outcomes``, with the same targets, no data and ``same_rows=True``.
    classes : list or None
        What the response's codes 0, 1, ... stand for, if it has classes.
    """

    def __init__(
        self,
        model: Any,
        idata: Any,
        targets: Sequence[Any] | None,
        data: Any,
        *,
        same_rows: Any = None,
        actions: Any = None,
        coords: Any = None,
        random_seed: Any = None,
        n: int | None = None,
    ) -> None:
        self._bambi, posterior = model, read_posterior(idata)
        self._term = model.response_term if hasattr(model, "response_term") else model.response_component.term
        (self._response,) = self._term.term.components
        self._family = sys.modules["bambi.families.univariate"]
        self._is_table = isinstance(model.family, sys.modules["bambi.families.multivariate"].MultivariateFamily)
        self.response, self.classes = self._response_name(targets), self._classes()

        terms = [term.term for part in formulas_of(model).values() for term in part.terms.values()]
        read = set[str]().union(*(term.var_names for term in terms))
        fitted = model.data.dropna(subset=[name for name in model.data if name in read | self._response.var_names])
        if self._is_table:
            read |= self._response.var_names
        elif self._response.kind == "proportion":
            read.add(getattr(self._response.call.args[1], "name", ""))
        needed = [name for name in model.data if name in read]
        self._frame = frame = read_frame(fitted, needed, data, actions, coords, same_rows, n)
        predicted = predict_parameters(model, posterior, frame, random_seed)

        self._row_dim = OBS if self.response != OBS else f"{OBS}_dim_0"
        self.coords = {self._row_dim: frame.labels}
        self.actions = {_ACTION: {label: at for at, label in enumerate(frame.actions)}} if frame.actions else None
        self._draws = dict[Any, xr.DataArray]()
        with pm.Model(model=None) as self.model:
            self.model.add_coord(self._row_dim, length=len(frame.labels))
            self.model.add_coord(_CHOICES, length=len(frame.actions or [None]))
            self._choice = pm.Data(_ACTION, 0).astype("int64")
            self._observe({name: self._parameter(name, predicted, posterior) for name in parameters_of(model)})
        self.posterior = replace(posterior, variables={**posterior.variables, **self._draws})

    def states(self, states: Any) -> Any:
        """``states=`` for the twin. The response's own classes are in Bambi's order, however the call lists them."""
        is_own = isinstance(states, list | tuple | np.ndarray | pd.Index) and set(states) == set(self.classes or ())
        return self.classes if states is None or is_own else states

    def in_own_units(self, result: xr.Dataset, variable: str) -> xr.Dataset:
        """`result`, where classes that are numbers, such as ratings from 1 to 5, replace their codes."""
        values = np.asarray(self.classes or ())
        if not len(values) or values.dtype.kind not in "iuf":
            return result
        found = xr.apply_ufunc(
            values.take, result[variable], dask="parallelized", output_dtypes=[values.dtype], keep_attrs=True
        )
        return result.assign({variable: found})

    def _response_name(self, targets: Sequence[Any] | None) -> str:
        """The name by which `targets` know the response. That of ``np.log(y)`` is not ``y``."""
        term, names = self._term, [name_in_trace(self._term), self._term.name]
        if self._response.kind == "proportion" or self._is_wrapped():
            first = self._response.call.args[0]
            names = [first.name, *names] if getattr(first, "name", None) in self._bambi.data else names
        names = list(dict.fromkeys(names))
        parts = [name_in_trace(part) for part in parameters_of(self._bambi).values()]
        for target in targets or ():
            if not isinstance(target, str) or target not in (*names, *parts):
                raise InputError(
                    f"target must be the model's response, {names[0]!r}, or one of its parameters, {listing(parts)}, "
                    f"but is {target!r}.{suggestion(target, [*names, *parts])}"
                )
        return next((name for name in names if name in (targets or ())), term.alias or names[0])

    def _is_wrapped(self) -> bool:
        term = self._term
        return term.is_censored or term.is_truncated or term.is_constrained or term.is_weighted

    def _classes(self) -> list[Any] | None:
        if self._response.kind != "categoric":
            return None
        levels = list(self._response.levels)
        if not isinstance(self._bambi.family, self._family.Bernoulli):
            return levels
        success = self._term.success
        others = [level for level in levels if level != success]
        return [others[0] if len(others) == 1 else f"not {success}", success]

    def _parameter(self, name: str, predicted: Mapping[str, np.ndarray], posterior: Any) -> Any:
        part = parameters_of(self._bambi)[name]
        label = name_in_trace(part)
        if name not in predicted:
            if isinstance(part.prior, int | float):
                return pt.constant(float(part.prior))
            return pm.Flat(label, shape=(len(self.classes or ()) - 1,) if name == "threshold" else ())
        values = self._frame.by_row(predicted[name], 1)
        if own := [f"{self.response}_dim"] * (values.ndim == 4):
            self.model.add_coord(own[0], self._term.levels)
        dims = (self._row_dim, _CHOICES, *own)
        self._draws[key := f"<{label}>"] = xr.DataArray(
            values.reshape(posterior.shape + values.shape[1:]), dims=(*posterior.dims, *dims)
        )
        return pm.Deterministic(label, pm.Flat(key, dims=dims)[:, self._choice], dims=(self._row_dim, *own))

    def _observe(self, parameters: dict[str, Any]) -> None:
        """The response as Bambi predicts it: before any censoring, truncation or weighting, but within constraints."""
        family, size, dims = self._bambi.family, len(self._frame.labels), [self._row_dim]
        seen = np.asarray(self._term.data)[np.arange(size) % len(self._term.data)]
        if isinstance(family, self._family.Cumulative | self._family.StoppingRatio):
            distribution, parameters = pm.Categorical, {"p": parameters["p"]}
        else:
            distribution = family.likelihood.dist or getattr(pm, family.likelihood.name)
            if hasattr(family, "transform_backend_kwargs"):
                parameters = family.transform_backend_kwargs({**parameters, "observed": seen})
                del parameters["observed"]
        if self._is_table or self._response.kind == "proportion":
            trials = self._trials()
            parameters["n"] = pm.Data("<trials>", trials, dims=(*dims, _CHOICES))[:, self._choice]
            seen = np.zeros(seen.shape if self._is_table else size, np.int64)
        if self._is_table:
            seen[:, 0], dims = trials[:, 0], [*dims, f"{self.response}_dim"]
        elif self._term.is_constrained:
            lower, upper = (None if np.isinf(end) else end for end in seen[0, 1:])
            distribution, parameters = (
                pm.Truncated,
                {"dist": distribution.dist(**parameters), "lower": lower, "upper": upper},
            )
        distribution(self.response, **parameters, observed=seen[:, 0] if self._is_wrapped() else seen, dims=dims)

    def _trials(self) -> np.ndarray:
        """For a table of counts, the trials are those of the counts in data, as in Bambi."""
        found = np.asarray(self._response.eval_new_data(self._frame.table), float)
        trials = found.sum(axis=1) if self._is_table else found
        if (wrong := (trials < 0) | (trials % 1 != 0)).any():
            raise InputError(f"the number of trials is negative or a fraction in {self._frame.place_of(wrong)}.")
        return self._frame.by_row(trials.astype(np.int64))
