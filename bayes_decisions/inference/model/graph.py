"""A PyMC model as formulas of its parameters and data, and those formulas for one row."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.tensor.random.op import RandomVariable

from bayes_decisions.errors import InputError, ModelError, listing
from bayes_decisions.inference.engine import (
    Lowering,
    MixedRowsError,
    Program,
    Term,
    Tracer,
    UnsupportedError,
    cut_to_one_row,
    widen,
)
from bayes_decisions.inference.model import symbolic
from bayes_decisions.inference.model.posterior import Axis, Posterior
from bayes_decisions.inference.model.variables import check_not_bambi, check_target, full_name, is_custom
from bayes_decisions.inputs.names import OBS

#: Training rows on which each one-row formula is compared with the whole model's.
_VERIFIED_ROWS = 16


class DependentRowsError(ModelError):
    """The model cannot be cut into single rows, so only the general route can run it."""


class ModelGraph:
    """The variables of a model, each cut off from its parents by placeholders. The model is only read.

    An observed variable and the ``pm.Data`` behind its ``observed=`` are one input, named as the variable.
    Where ``observed=`` is a formula of ``pm.Data``, the variable is an input if it is the `target` or in
    `given`, and is computed otherwise. Deterministics are computed, unless they are in `cut`.
    """

    def __init__(
        self, model: Any, posterior: Posterior, target: str, given: Iterable[str] = (), cut: Iterable[str] = ()
    ) -> None:
        self.target: str = full_name(model, target)
        self.model, self.posterior = model.root, posterior
        self.observed: list[str] = [rv.name for rv in self.model.observed_RVs]
        self.free: list[str] = [rv.name for rv in self.model.free_RVs]
        self.data: list[str] = [variable.name for variable in self.model.data_vars]
        check_not_bambi(self.model)
        check_target(self.model, self.target)
        self.tracer = Tracer()
        self._lowering = Lowering(self.tracer, self._leaf)
        self._cut = list(cut)
        self._placeholders: dict[str, Any] = {}
        self._stand_ins: dict[Any, Any] = {}
        self._examples: dict[str, np.ndarray] = {}
        self._draws: dict[str, np.ndarray] = {}
        self._densities: dict[str, tuple[Any, Any]] = {}
        for name in (*self.observed, *self.free, *self.data, *self._cut):
            variable = self.model.named_vars[name]
            self._placeholders[name], self._stand_ins[variable] = symbolic.placeholder_for(variable, name)
        self._names = {tensor: name for name, tensor in self._placeholders.items()}
        self._uses_dims = any(map(symbolic.has_dims, self._stand_ins))
        self._slots: dict[str, str] = {}
        #: For each variable whose ``observed=`` is a formula of ``pm.Data``: that formula.
        self.formulas: dict[str, Any] = {}
        self.formula_terms: dict[str, Term] = {}
        self._given = {self.target, *given}
        self._read_observations()
        #: Whether the target has no observed values. It then counts as observed, with those of one draw.
        self.is_latent: bool = self.target in self.free
        if self.is_latent:
            self._observe_target()
        self._examples[self.target] = filled(self.training(self.target))
        self.row_dim: str = self.dims(self.target)[0] or OBS
        self._follow_set_data()
        self.n_rows: int = len(self.training(self.target))

    def slot(self, name: str) -> str:
        """The name of the input that holds the variable `name`."""
        return self._slots.get(name, name)

    def is_computed(self, name: str) -> bool:
        """Whether the observed variable `name` is computed from ``pm.Data``, and is no input itself."""
        return name in self.formulas and name not in self._given

    def dims(self, name: str) -> tuple[str | None, ...]:
        """The dims of a variable, None where neither it nor its ``pm.Data`` names one."""
        if name not in self.model.named_vars:
            return (None,) * self._examples[name].ndim
        ndim = self.model.named_vars[name].ndim
        same = [name, *(other for other in (*self.observed, *self.data) if self.slot(other) == self.slot(name))]
        named = [self.model.named_vars_to_dims.get(other) or (None,) * ndim for other in same]
        return tuple(next(filter(None, options), None) for options in zip(*named, strict=True))

    def labels(self, dim: str | None) -> pd.Index | None:
        """The model's labels along `dim`, if it has any."""
        values = self.model.coords.get(dim)
        return None if values is None else pd.Index(list(values))

    def axes(self, name: str) -> list[Axis]:
        """What the model says of each axis of a parameter."""
        axes = []
        for dim, size in zip(self.dims(name), self.model.named_vars[name].type.shape, strict=True):
            labels = self.labels(dim)
            axes.append(Axis(dim, size if labels is None else len(labels), labels))
        return axes

    def data_axes(self, name: str) -> list[Axis]:
        """The axes of data or of an observed variable."""
        axes = []
        for dim, size in zip(self.dims(name), self.training(name).shape, strict=True):
            labels = self.labels(dim)
            axes.append(Axis(dim, size, labels if labels is not None and len(labels) == size else None))
        return axes

    def draws(self, name: str) -> np.ndarray:
        """The posterior draws of a parameter, with shape (draw, *its axes)."""
        if name not in self._draws:
            self._draws[name] = widen(self.posterior.values(name, self.axes(name)))
        return self._draws[name]

    def training(self, name: str) -> np.ndarray:
        """The current value of data or of an observed variable; one posterior draw of a parameter."""
        if name in self.free:
            return self.draws(name)[self.posterior.size // 2]
        if name not in self._examples and name in self.model.named_vars:
            variable = self.model.named_vars[name]
            if name in self.data:
                value = variable.get_value(borrow=True) if hasattr(variable, "get_value") else variable.data
            elif name in self.observed:
                value = self.example(self._expression(self.model.rvs_to_values[variable]))
            else:
                value = self.example(self._expression(variable, keep=variable))
            value = widen(value.toarray() if hasattr(value, "toarray") else value)
            self._examples[name] = value.astype(np.int64) if value.dtype.kind == "b" else value
        return self._examples[name]

    def row_axis(self, name: str) -> int | None:
        """The axis of a variable that may be the rows: by its dim, else the first of their length."""
        dims, own = self.dims(name), self.dims(self.target)[0]
        if own is not None and own in dims:
            return dims.index(own)
        shape = self.training(name).shape
        fits = (axis for axis, dim in enumerate(dims) if shape[axis] == self.n_rows and None in (dim, own))
        return next(fits, None)

    def value(self, name: str) -> Any:
        """The placeholder of a variable, or the formula of a Deterministic or Potential."""
        if name in self._placeholders:
            return self._placeholders[name]
        return self._expression(self.model.named_vars[name])

    def placeholder(self, name: str, like: str | np.ndarray) -> Any:
        """A further input, with the shape of the variable `like`, or with this example value."""
        if isinstance(like, str):
            like = np.full(self.training(like).shape, 0.5)
        if name not in self._placeholders:
            self._examples[name] = like
            self._placeholders[name] = pt.TensorType(like.dtype, (None,) * like.ndim)(name)
            self._names[self._placeholders[name]] = name
        return self._placeholders[name]

    def random(self, name: str) -> Any:
        """The random variable `name`, with placeholders for its parents."""
        variable = self.model.named_vars[name]
        return self._expression(variable, keep=variable)

    def parameters(self, name: str) -> list[Any]:
        """The parameters of a variable's distribution; those of a scalar one have the variable's shape."""
        node = self.random(name).owner
        parameters = list(node.op.dist_params(node))
        if isinstance(node.op, RandomVariable) and node.op.ndim_supp == 0:
            shape = self.training(name).shape
            return [
                pt.broadcast_to(parameter, shape) if ndim == 0 else parameter
                for parameter, ndim in zip(parameters, node.op.ndims_params, strict=True)
            ]
        return parameters

    def log_density(self, name: str) -> Any:
        """The log-density of each element of a variable, given its parents."""
        if name not in self._densities:
            value = pt.tensor_copy(self.value(name))
            try:
                with symbolic.without_compiling():
                    density = pm.logp(self._with_own_total(name, value), value, warn_rvs=False)
            except (NotImplementedError, RuntimeError) as error:
                raise ModelError(f"PyMC cannot derive the log-density of {name!r}: {error}") from error
            # A custom log-density may refer to the model's variables directly.
            self._densities[name] = symbolic.substitute(density, self._stand_ins | {value: value}), value
        return self._densities[name][0]

    def reads(self, name: str) -> set[str]:
        """The inputs whose values the distribution of `name` depends on."""
        variable = self.model.named_vars[name]
        if name in self.observed and is_custom(variable):
            try:
                return self.inputs_of([self.log_density(name)], stop=[self._densities[name][1]])
            except ModelError:
                pass
        return self.inputs_of([self.random(name)])

    def inputs_of(self, expressions: Iterable[Any], stop: Iterable[Any] = ()) -> set[str]:
        """The inputs whose values `expressions` depend on; a computed variable comes with its data."""
        names = {self._names[root] for root in symbolic.roots_read(expressions, stop) if root in self._names}
        computed = [self.formulas[name] for name in names if self.is_computed(name)]
        return {self.slot(name) for name in names} | (self.inputs_of(computed) if computed else set())

    def term(self, expression: Any) -> Term:
        """`expression` as a term, evaluated on the training data."""
        if isinstance(expression, Term):
            return expression
        with self._tracing():
            return self._lowering(symbolic.as_tensor(expression) if self._uses_dims else expression)

    def example(self, expression: Any) -> np.ndarray:
        """The value of `expression` on the training data, under one posterior draw."""
        return self.tracer.value(self.term(expression))

    def per_row(self, outputs: Mapping[str, Any], latent: Iterable[str] | bool = ()) -> Program:
        """A program for `outputs`, each an expression with rows on its first axis, or (expression, axis).

        A free variable with a value for each row is refused, unless it is in `latent` or that is True.
        """
        pairs = {name: value if isinstance(value, tuple) else (value, 0) for name, value in outputs.items()}
        roots = [(self._with_rows(self.term(value), axis), axis) for value, axis in pairs.values()]
        latents_allowed = self.free if latent is True else list(latent or ())
        try:
            cut = cut_to_one_row(roots, self.n_rows, shared=set(self.free).difference(latents_allowed))
        except MixedRowsError as error:
            raise self._mixed_rows(error.names) from None
        if latents := [name for name in cut.row_axes if name in self.free and name not in latents_allowed]:
            raise ModelError(
                f"the free variables {listing(latents)} have a value for each training row, and none for a "
                "new one. For the training rows, pass same_rows=True. For new rows, integrate them out of the "
                "model: use pm.Mixture for a latent class, pm.StudentT or pm.NegativeBinomial for extra noise, "
                "pm.MvNormal for latent factors."
            )
        program = Program(cut, {name: axis for name, (_, axis) in pairs.items()})
        if not program.is_random and not self._agrees(program, roots):
            raise self._mixed_rows([name for name in cut.row_axes if name not in cut.constants])
        return program

    def training_inputs(self, program: Program, rows: Any = slice(None)) -> dict[str, np.ndarray]:
        """Inputs for `program`: some training rows, and one posterior draw."""
        inputs = {}
        for name in program.inputs:
            value = program.constants[name] if name in program.constants else filled(self.training(name))
            axis = program.row_axes.get(name)
            inputs[name] = (value[None] if axis is None else np.moveaxis(value, axis, 0)[rows])[None, None]
        return inputs

    def _read_observations(self) -> None:
        for name in sorted(self.observed, key=lambda name: name != self.target):
            observed = self.model.rvs_to_values[self.model.named_vars[name]]
            source = symbolic.strip_casts(observed)
            if source.name in self.data and source is self.model.named_vars[source.name]:
                values = self.training(source.name)
                kept = np.dtype(observed.dtype).kind == "f" or not (values % 1 > 0).any()
                if kept:
                    self._slots[name] = self._slots.setdefault(source.name, name)
                    self._examples[name] = values
                    continue
            if self.inputs_of([self._expression(observed)]):
                self.formulas[name] = self._expression(observed)
        for name in self._given.intersection(self.formulas):
            # Wherever the model repeats the formula, as in mu[y - 1], it means this variable.
            self.training(name)
            formula = self.term(symbolic.strip_casts(self.formulas[name]))
            self.formula_terms[name] = formula
            self.tracer.aliases[formula] = self.tracer.cast(self._input(name), self.tracer.kind(formula))
            self._lowering = Lowering(self.tracer, self._leaf)

    def _observe_target(self) -> None:
        is_drawn = self.target in self.posterior.variables
        self._examples[self.target] = self.training(self.target) if is_drawn else self.example(self.random(self.target))
        self.free.remove(self.target)
        self.observed.append(self.target)

    def _with_own_total(self, name: str, value: Any) -> Any:
        """The random variable, where a multinomial's ``n=counts.sum(axis=1)`` in NumPy becomes each row's own sum."""
        variable = self.random(name)
        node = variable.owner
        if name not in self.observed or not isinstance(node.op, pm.Multinomial | pm.DirichletMultinomial):
            return variable
        n = node.op.dist_params(node)[0]
        fixed, totals = self.term(n), self.training(name).sum(axis=-1)
        if fixed.op != "constant" or totals.size < 2 or not np.array_equal(fixed.spec, totals):
            return variable
        return symbolic.substitute(variable, {n: value.sum(axis=-1).astype(n.dtype), value: value})

    def _follow_set_data(self) -> None:
        """After ``pm.set_data`` with new rows, the target often still has its old ones: give it the new count."""
        labels, dim = self.training(self.target), self.dims(self.target)[0]
        if self.target in self.formulas:
            return
        if dim is not None:
            size = int(self.example(self.model.dim_lengths[dim]))
        else:
            linked = [name for name in self.observed if name == self.target or self.target in self.reads(name)]
            names = set(linked).union(*map(self.reads, linked)).intersection(map(self.slot, self.data))
            shapes = [self.training(name).shape for name in sorted(names - {self.target})]
            if not shapes or any(len(labels) in shape for shape in shapes):
                return
            sizes = [self._declared_rows(), len(labels), *(shape[0] for shape in shapes if shape)]
            size = next((size for size in sizes if size and self._has_rows(linked, size)), len(labels))
        if size != len(labels):
            self._examples[self.target] = np.resize(labels, (size, *labels.shape[1:]))

    def _declared_rows(self) -> int | None:
        """The first entry of the target's ``shape=``."""
        node = self.random(self.target).owner
        if not isinstance(node.op, RandomVariable) or not hasattr(node.op.size_param(node), "ndim"):
            return None
        with self._scratch_tracer():
            return next(iter(self.example(node.op.size_param(node)).tolist()), None)

    def _has_rows(self, names: list[str], size: int) -> bool:
        """Whether the variables `names` have densities for `size` rows, if the target has as many."""
        labels = self.training(self.target)
        with self._scratch_tracer():
            self._examples[self.target] = np.resize(labels, (size, *labels.shape[1:]))
            try:
                return all(size in self.example(self.log_density(name)).shape for name in names)
            except ModelError:
                return False

    @contextmanager
    def _scratch_tracer(self) -> Iterator[None]:
        kept = self.tracer, self._lowering, self._examples
        self.tracer, self._examples = Tracer(), dict(self._examples)
        self._lowering = Lowering(self.tracer, self._leaf)
        try:
            yield
        finally:
            self.tracer, self._lowering, self._examples = kept

    def _expression(self, variable: Any, keep: Any = None) -> Any:
        stand_ins = {old: new for old, new in self._stand_ins.items() if old is not keep}
        expression = symbolic.substitute(variable, stand_ins)
        return symbolic.as_tensor(expression) if self._uses_dims else expression

    def _leaf(self, variable: Any) -> Term | None:
        name = self._names.get(variable)
        if name is None:
            if isinstance(variable, Constant | SharedVariable):
                return None
            raise UnsupportedError(f"it depends on {variable}, which is no variable of this model")
        if self.is_computed(name):
            return self._lowering(self.formulas[name])
        term = self._input(self.slot(name))
        return self.tracer.cast(term, "b") if variable.dtype == "bool" else term

    def _input(self, name: str) -> Term:
        return self.tracer.input(name, lambda: filled(self.training(name)))

    def _with_rows(self, term: Term, axis: int) -> Term:
        """`term`, repeated for each row if it is the same for all."""
        term = self.tracer.pad(term, max(term.ndim, axis + 1))
        with self._tracing():
            return self.tracer.broadcast(term, (*term.shape[:axis], self.n_rows, *term.shape[axis + 1 :]))

    @contextmanager
    def _tracing(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            raise DependentRowsError(f"the model cannot be evaluated row by row: {error}.") from None
        except (InputError, ModelError):
            raise
        except (ValueError, IndexError) as error:
            raise ModelError(
                f"the model cannot be evaluated on its own data with these draws: {error}. Pass the posterior "
                "of this model, and after pm.set_data give all its data the same rows, the target's too."
            ) from error

    def _agrees(self, program: Program, roots: list[tuple[Term, int]]) -> bool:
        """Whether training rows, each on its own, give what they give together."""
        rows = np.linspace(0, self.n_rows - 1, min(self.n_rows, _VERIFIED_ROWS)).astype(int)
        try:
            results = program.run(self.training_inputs(program, rows))
        except (ValueError, IndexError, TypeError, AssertionError):
            return False
        for alone, (term, axis) in zip(results.values(), roots, strict=True):
            together = np.moveaxis(self.tracer.value(term), axis, 0)[rows]
            if not (np.isclose(alone[0, 0], together, rtol=1e-6, atol=1e-8) | ~np.isfinite(together)).all():
                return False
        return True

    def _mixed_rows(self, names: list[str]) -> ModelError:
        names = [name for name in names if name not in self.free] or names
        return DependentRowsError(
            f"the rows of the model depend on one another{f' through {listing(names)}' if names else ''}: "
            "a row on its own does not have the density that it has among the others. Centre and scale the "
            "data with fixed numbers outside the model, not with X.mean() inside it, and put a lagged or "
            "summed value in a pm.Data column of its own."
        )


def filled(values: np.ndarray) -> np.ndarray:
    """`values` with each NaN replaced by a known value of the same column."""
    if values.dtype.kind != "f" or not values.ndim or not np.isnan(values).any():
        return values
    known = np.take_along_axis(values, np.isnan(values).argmin(axis=0)[None], axis=0)
    return np.where(np.isnan(values), np.nan_to_num(known, nan=1.0), values)
