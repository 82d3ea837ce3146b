"""From a PyTensor graph to terms. PyTensor's two generations spell their operations differently only here."""

import importlib
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import SortOp
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.type_other import MakeSlice
from scipy import special

from bayes_decisions.inference.engine import kernels, linalg
from bayes_decisions.inference.engine.audit import IF_ELSE, contradicts
from bayes_decisions.inference.engine.fallback import Performer, UnsupportedError
from bayes_decisions.inference.engine.logspace import LogSpace
from bayes_decisions.inference.engine.matrix_function import MatrixFunction
from bayes_decisions.inference.engine.terms import Term, Tracer

_SCALAR_FUNCTIONS: dict[type, Callable[..., Any]] = {
    ps.Mul: np.multiply,
    ps.Clip: kernels.clip,
    ps.Softplus: kernels.softplus,
}
_REDUCTIONS: dict[type, Callable[..., Any]] = {ps.Add: np.sum, ps.Mul: np.prod, ps.AND: np.all, ps.OR: np.any}
_REDUCTIONS |= {ps.Maximum: np.max, ps.Minimum: np.min}
_SAME_VALUE = (ViewOp, DeepCopyOp, SpecifyShape, basic.ScalarFromTensor, basic.TensorFromScalar)
#: Stands for a random generator; a program is given its own.
_RNG = object()


class _NoKernelError(Exception):
    """This use of an operation has no kernel, so PyTensor must run it."""


class Lowering:
    """Turns the variables of PyTensor graphs into terms; `leaf` gives the term of a placeholder."""

    def __init__(self, tracer: Tracer, leaf: Callable[[Any], Term | None]) -> None:
        self.new, self.logs, self._leaf = tracer, LogSpace(tracer), leaf
        self._done: dict[Any, Any] = {}

    def __call__(self, variable: Any) -> Term:
        return self._lower(variable, self._done)

    def _lower(self, variable: Any, done: dict[Any, Any]) -> Any:
        pending = [variable]
        while pending:
            top = pending[-1]
            if top in done:
                pending.pop()
            elif isinstance(top.type, RandomType):
                done[top] = _RNG
            elif top.owner is None:
                done[top] = self._root(top)
            elif unknown := [arg for arg in top.owner.inputs if arg not in done]:
                pending.extend(unknown)
            else:
                done[top] = self._apply(top, [done[arg] for arg in top.owner.inputs])
        return done[variable]

    def _root(self, variable: Any) -> Any:
        if (term := self._leaf(variable)) is not None:
            return term
        value = variable.data if isinstance(variable, Constant) else variable.get_value()
        if value is None or isinstance(value, slice):
            return value
        return self.new.constant(value.toarray() if hasattr(value, "toarray") else value)

    def _apply(self, variable: Any, args: list[Any]) -> Any:
        op = variable.owner.op
        core = op.core_op if type(op) is Blockwise else op
        if isinstance(core, _SAME_VALUE):
            return args[0]
        rules = _RULES if core is op else _MATRIX_RULES
        try:
            for kind in type(core).__mro__:
                if kind in rules:
                    term = rules[kind](self, core, variable, *args)
                    if not contradicts(self.new, variable, args, term):
                        return term
                    break
        except _NoKernelError:
            pass
        return self._opaque(variable, args)

    def _opaque(self, variable: Any, args: list[Any]) -> Term:
        if any(arg is _RNG for arg in args):
            raise UnsupportedError("it draws random numbers in a loop, as a time series does")
        if any(isinstance(arg, slice) and _terms_in(arg) for arg in args):
            raise UnsupportedError("it takes a slice whose bounds are data or parameters")
        fixed = {place: arg for place, arg in enumerate(args) if not isinstance(arg, Term)}
        terms = [arg for arg in args if isinstance(arg, Term)]
        return self.new.make("opaque", Performer(variable, fixed), *terms)

    def _inline(self, op: Any, variable: Any, *args: Any) -> Any:
        # Outputs of one node share their inner terms, and so their random draws.
        inner = self._done.setdefault((variable.owner, *map(id, args)), {})
        inner.update(zip(op.inner_inputs, args, strict=True))
        return self._lower(op.inner_outputs[variable.index], inner)

    def _elementwise(self, op: Any, variable: Any, *args: Term) -> Term:
        new, scalar = self.new, getattr(op, "scalar_op", op)
        operation, kind = type(scalar), np.dtype(variable.dtype).kind.replace("u", "i")
        if len(variable.owner.outputs) > 1 or kind == "c":
            raise _NoKernelError
        if operation in (ps.Cast, ps.Identity):
            return new.cast(args[0], kind)
        if operation is ps.Second:
            return new.broadcast(args[1], np.broadcast_shapes(args[0].shape, args[1].shape))
        if operation is ps.Switch:
            return new.map(kernels.switch, new.cast(args[0], "b"), *(self._promote(x, kind) for x in args[1:]))
        args = tuple(self._promote(arg, kind) for arg in args)
        if operation in (ps.Log, ps.Log1p):
            return self.logs.log(*args) if operation is ps.Log else self.logs.log1p(*args)
        if operation is ps.Log1mexp:
            return self.logs.log1mexp(*args)
        if operation is ps.Sub:
            return self.logs.subtract(*args)
        if operation is ps.Pow and args[1].equals(2):
            return new.broadcast(new.map(np.square, args[0]), np.broadcast_shapes(*(a.shape for a in args)))
        function = _scalar_function(scalar, variable.dtype)
        if operation is ps.Add:
            return reduce(self.logs.add, args)
        if operation is ps.Mul:
            return reduce(lambda a, b: new.map(function, a, b), args)
        return new.map(function, *args)

    def _promote(self, term: Term, kind: str) -> Term:
        return self.new.cast(term, kind) if "bif".index(self.new.kind(term)) < "bif".index(kind) else term

    def _reduce(self, op: Any, _: Any, x: Term) -> Term:
        function = _REDUCTIONS.get(type(op.scalar_op))
        if function is None or not all(x.shape):
            raise _NoKernelError
        return self.new.reduce(function, x, _axes(op.axis, x))

    def _argmax(self, op: Any, _: Any, x: Term) -> Term:
        if len(_axes(op.axis, x)) != 1:
            raise _NoKernelError
        return self.new.reduce(np.argmax, x, _axes(op.axis, x))

    def _along(self, function: Callable[..., Any], x: Term, axis: Any) -> Term:
        if axis is None and function in (np.cumsum, np.cumprod):
            x = self.new.make("reshape", (int(np.prod(x.shape)),), x)
        return self.new.make("along", (function, _axes(axis, x)), x)

    def _join(self, op: Any, _: Any, *args: Term) -> Term:
        axis, parts = (op.axis, args) if hasattr(op, "axis") else (_number(args[0]), args[1:])
        return self.new.make("join", axis % parts[0].ndim, *parts)

    def _make_vector(self, _: Any, variable: Any, *args: Term) -> Term:
        if not args:
            return self.new.constant(np.zeros(0, variable.dtype))
        return self.new.make("join", 0, *(self.new.pad(arg, 1) for arg in args))

    def _split(self, op: Any, variable: Any, x: Term, *args: Term) -> Term:
        axis = (op.axis if hasattr(op, "axis") else _number(args[0])) % x.ndim
        ends = np.cumsum([0, *_number(args[-1])]).tolist()
        return self._index_with(x, [*[slice(None)] * axis, slice(*ends[variable.index :][:2])])

    def _reshape(self, _: Any, __: Any, x: Term, shape: Term) -> Term:
        return self.new.make("reshape", np.broadcast_to(0, x.shape).reshape(_number(shape)).shape, x)

    def _diagonal(self, op: Any, _: Any, x: Term) -> Term:
        if op.offset:
            raise _NoKernelError
        pair = [op.axis1, op.axis2]
        moved = self.new.shuffle(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
        return self.new.stacked(linalg.diagonal, moved, core=1)

    def _index(self, op: Any, _: Any, x: Term, *args: Any) -> Term:
        return self._index_with(x, _indices(op, args))

    def _index_with(self, x: Term, indices: list[Any]) -> Term:
        """NumPy's indexing, as a slice, then a gather along the leading axes, then a transposition."""
        new, entries = self.new, list[Any]()
        for index in indices:
            if isinstance(index, Term) and new.kind(index) == "b":
                entries.extend(map(new.constant, np.nonzero(_number(index))))
            else:
                entries.append(_plain(index) if isinstance(index, slice) else index)
        entries += [slice(None)] * (x.ndim - sum(entry is not None for entry in entries))
        old = iter(range(x.ndim))
        x = new.shuffle(x, [None if entry is None else next(old) for entry in entries])
        slices = tuple(entry if isinstance(entry, slice) else slice(None) for entry in entries)
        if any(range(size)[part] != range(size) for size, part in zip(x.shape, slices, strict=True)):
            x = new.make("slice", slices, x)
        gathered = [axis for axis, entry in enumerate(entries) if isinstance(entry, Term)]
        if not gathered:
            return x
        x = new.shuffle(x, [*gathered, *(axis for axis in range(x.ndim) if axis not in gathered)])
        ndim = max(entries[axis].ndim for axis in gathered)
        x = new.make("take", None, x, *(new.pad(entries[axis], ndim) for axis in gathered))
        before = gathered[0] if gathered[-1] - gathered[0] == len(gathered) - 1 else 0
        return new.shuffle(x, [*range(ndim, ndim + before), *range(ndim), *range(ndim + before, x.ndim)])

    def _update(self, op: Any, variable: Any, x: Term, y: Term, *args: Any) -> Term:
        mask = self._row_mask(variable, _indices(op, args))
        if mask is not None and mask.shape == x.shape[:1] and (y.ndim < x.ndim or y.shape[0] == 1):
            mask = self.new.shuffle(mask, [0, *[None] * (x.ndim - 1)])
            y = self.new.cast(y, self.new.kind(x))
            return self.new.map(kernels.switch, mask, y if op.set_instead_of_inc else self.new.map(np.add, x, y), x)
        if getattr(op, "ignore_duplicates", False):
            raise _NoKernelError
        new, index = self.new, tuple(map(_plain, _indices(op, args)))
        if np.ndim(index[0]) == 1 and all(part == slice(None) for part in index[1:]):
            # An array that picks rows stays an array with a value for each row, where it can be seen.
            picked, source = np.arange(x.shape[0])[index[0]], np.full(x.shape[0], -1)
            source[picked] = np.arange(len(picked))
            if 0 < len(picked) == (source >= 0).sum():
                y = new.pad(y, x.ndim)
                y = y if y.shape[0] == 1 else new.make("take", None, y, new.constant(source))
                mask = new.constant((source >= 0).reshape(-1, *[1] * (x.ndim - 1)))
                return new.map(kernels.switch, mask, y if op.set_instead_of_inc else new.map(np.add, x, y), x)
        return new.make("update", (index, op.set_instead_of_inc), x, y)

    def _row_mask(self, variable: Any, indices: list[Any]) -> Term | None:
        """The mask of an update such as ``x[mask]`` or ``x[mask.nonzero()]``, if data or parameters decide it."""
        index, *rest = indices or [None]
        if not isinstance(index, Term) or index.ndim != 1 or any(part != slice(None) for part in rest):
            return None
        source = variable.owner.inputs[2].owner
        if index.op == "opaque" and source and type(source.op) is basic.Nonzero and len(source.outputs) == 1:
            index = self.new.cast(index.args[0], "b")
        return index if index.op != "constant" and self.new.kind(index) == "b" else None

    def _check(self, op: Any, _: Any, x: Term, *conditions: Term) -> Term:
        """A check keeps its conditions element by element, so that one bad row spoils no other."""
        pending, parts = list(conditions), []
        while pending:
            part = pending.pop()
            joined = part.op in ("join", "shuffle") or part.applies(kernels.to_bool)
            if joined or (part.op == "reduce" and part.spec[0] is np.all):
                pending.extend(part.args)
            elif part.op != "constant" or not part.spec.all():
                parts.append(part)
        fill = -np.inf if getattr(op, "can_be_replaced_by_ninf", False) else np.nan
        return self.new.make("check", fill, x, *parts) if parts else x

    def _if_else(self, op: Any, variable: Any, condition: Term, *args: Term) -> Term:
        yes, no = args[variable.index], args[variable.index + op.n_outs]
        if condition.op == "constant":
            return yes if condition.spec else no
        if yes.shape != no.shape:
            raise _NoKernelError
        return self.new.map(kernels.switch, self.new.cast(condition, "b"), yes, no)

    def _random(self, op: Any, _: Any, rng: Any, size: Term | None, *params: Term) -> Term:
        if not params:
            raise UnsupportedError(f"it draws from {op.name}, which has no parameters")
        cores = tuple(op.ndims_params)
        splits = [(p.shape[: p.ndim - n], p.shape[p.ndim - n :]) for p, n in zip(params, cores, strict=True)]
        lead = np.broadcast_shapes(*(part for part, _ in splits), () if size is None else _number(size))
        full = [self.new.broadcast(p, lead + own) for p, (_, own) in zip(params, splits, strict=True)]
        return self.new.random((op, cores, op.ndim_supp), *full)

    def _dot(self, _: Any, variable: Any, a: Term, b: Term) -> Term:
        new = self.new
        if variable.dtype.startswith("float"):
            a, b = new.cast(a, "f"), new.cast(b, "f")
        out = new.stacked(linalg.matmul, new.pad(a, 2), b if b.ndim > 1 else new.shuffle(b, [0, None]))
        dropped = [out.ndim - 2] * (a.ndim == 1) + [out.ndim - 1] * (b.ndim == 1)
        return new.shuffle(out, [axis for axis in range(out.ndim) if axis not in dropped])

    def _cholesky(self, op: Any, _: Any, a: Term) -> Term:
        if op.lower:
            return self.new.stacked(linalg.cholesky, a)
        return self.new.transpose(self.new.stacked(linalg.cholesky, self.new.transpose(a)))

    def _solve(self, op: Any, _: Any, a: Term, b: Term) -> Term:
        """A product with the inverse, which is found once a draw where the matrix is the same for all rows."""
        new = self.new
        if getattr(op, "unit_diagonal", False):
            raise _NoKernelError
        if type(op) is _SOLVE:
            inverse = new.stacked(linalg.inverse, a)
        elif op.lower:
            inverse = new.stacked(linalg.invert_lower, a)
        else:
            inverse = new.transpose(new.stacked(linalg.invert_lower, new.transpose(a)))
        if op.b_ndim == 2:
            return new.stacked(linalg.matmul, inverse, b)
        out = new.stacked(linalg.matmul, inverse, new.shuffle(b, [*range(b.ndim), None]))
        return new.shuffle(out, range(out.ndim - 1))


def _core_type(result: Any) -> type:
    """The type of the operation on matrices behind `result`. The two generations keep these in different modules."""
    return type(result.owner.op.core_op)


_MATRIX = pt.matrix()
_SOLVE = _core_type(pt.linalg.solve(_MATRIX, _MATRIX))
_MATRIX_RULES: dict[Any, Callable[..., Any]] = {
    Dot: Lowering._dot,
    _core_type(pt.linalg.cholesky(_MATRIX)): Lowering._cholesky,
    _SOLVE: Lowering._solve,
    _core_type(pt.linalg.solve_triangular(_MATRIX, _MATRIX)): Lowering._solve,
    _core_type(pt.linalg.inv(_MATRIX)): lambda self, op, _, a: self.new.stacked(linalg.inverse, a),
    _core_type(pt.linalg.det(_MATRIX)): lambda self, op, _, a: self.new.stacked(np.linalg.det, a, core=0),
}
#: An operation that only one generation has is None in the other.
_RULES: dict[Any, Callable[..., Any]] = {
    **_MATRIX_RULES,
    **dict.fromkeys([Elemwise, ps.ScalarOp], Lowering._elementwise),
    **dict.fromkeys(
        [subtensor.Subtensor, subtensor.AdvancedSubtensor, getattr(subtensor, "AdvancedSubtensor1", None)],
        Lowering._index,
    ),
    **dict.fromkeys(
        [subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor, getattr(subtensor, "AdvancedIncSubtensor1", None)],
        Lowering._update,
    ),
    CAReduce: Lowering._reduce,
    Argmax: Lowering._argmax,
    basic.Join: Lowering._join,
    basic.MakeVector: Lowering._make_vector,
    basic.Split: Lowering._split,
    Reshape: Lowering._reshape,
    basic.ExtractDiag: Lowering._diagonal,
    CheckAndRaise: Lowering._check,
    IF_ELSE: Lowering._if_else,
    RandomVariable: Lowering._random,
    OpFromGraph: Lowering._inline,
    MatrixFunction: lambda self, op, _, *args: self.new.stacked(op.function, *args),
    MakeSlice: lambda self, op, _, *bounds: slice(*(_number(b) if _is_fixed(b) else b for b in bounds)),
    Shape: lambda self, op, _, x: self.new.constant(np.array(x.shape, np.int64)),
    Shape_i: lambda self, op, _, x: self.new.constant(x.shape[op.i]),
    basic.Alloc: lambda self, op, _, x, *shape: self.new.broadcast(x, tuple(map(_number, shape))),
    basic.AllocEmpty: lambda self, op, _, *shape: self.new.constant(np.zeros(list(map(_number, shape)), op.dtype)),
    DimShuffle: lambda self, op, _, x: self.new.shuffle(x, [None if a == "x" else a for a in op.new_order]),
    Softmax: lambda self, op, _, x: self._along(special.softmax, x, op.axis),
    LogSoftmax: lambda self, op, _, x: self._along(kernels.log_softmax, x, op.axis),
    getattr(pt.special, "LogSumExp", None): lambda self, op, _, x: self.new.reduce(
        kernels.logsumexp, x, _axes(op.axis, x)
    ),
    getattr(pt.special, "LogAddExp", None): lambda self, op, _, *args: reduce(
        lambda a, b: self.new.map(np.logaddexp, a, b), args
    ),
    CumOp: lambda self, op, _, x: self._along(np.cumsum if op.mode == "add" else np.cumprod, x, op.axis),
    SortOp: lambda self, op, _, x, *axis: self._along(np.sort, x, _number(*axis) if axis else op.axis),
}


def _scalar_function(scalar: Any, dtype: str) -> Callable[..., Any]:
    if type(scalar) in _SCALAR_FUNCTIONS:
        return _SCALAR_FUNCTIONS[type(scalar)]
    if getattr(scalar, "nfunc_spec", None):
        module, _, name = scalar.nfunc_spec[0].rpartition(".")
        return getattr(importlib.import_module(module or "numpy"), name)
    return partial(_one_by_one, scalar, kernels.widen(np.zeros(0, dtype)).dtype)


def _one_by_one(scalar: Any, dtype: np.dtype, *args: np.ndarray) -> np.ndarray:
    return np.vectorize(scalar.impl, otypes=[dtype])(*args)


def _axes(axis: Any, x: Term) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None or not x.ndim else tuple(int(a) % x.ndim for a in np.atleast_1d(axis))


def _indices(op: Any, args: tuple[Any, ...]) -> list[Any]:
    """The index of a subtensor operation as one would write it, with terms for its variables."""
    return list(subtensor.indices_from_subtensor(args, op.idx_list) if getattr(op, "idx_list", None) else args)


def _is_fixed(value: Any) -> bool:
    return isinstance(value, Term) and value.op == "constant"


def _terms_in(part: slice) -> bool:
    return any(isinstance(bound, Term) for bound in (part.start, part.stop, part.step))


def _number(term: Term) -> Any:
    """A constant term as a Python number, or a list of them."""
    if term.op != "constant":
        raise _NoKernelError
    return term.spec.tolist()


def _plain(index: Any) -> Any:
    if isinstance(index, slice):
        return slice(*map(_plain, (index.start, index.stop, index.step)))
    return _number(index) if isinstance(index, Term) else index
