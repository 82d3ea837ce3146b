"""Operations that have no kernel are run by PyTensor's own Python code: slowly, but rightly."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.op import HasInnerGraph
from pytensor.scalar import ScalarType
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor import TensorType, subtensor

from bayes_decisions.errors import InputError
from bayes_decisions.inference.model.symbolic import without_compiling

#: Only the older generation of PyTensor has the second.
_SCATTERS = (subtensor.AdvancedIncSubtensor, getattr(subtensor, "AdvancedIncSubtensor1", None))


class UnsupportedError(Exception):
    """A graph has a part that cannot be evaluated."""


class Performer:
    """One output of a PyTensor node, detached from its graph, as a function of arrays."""

    def __init__(self, variable: Any, fixed: dict[int, Any]) -> None:
        node = variable.owner
        self._op, self._index, self._fixed = node.op, variable.index, fixed
        self._types = [[_any_shape(v.type) for v in side] for side in (node.inputs, node.outputs)]
        self._runners: dict[int, Callable[..., list[Any]]] = {}
        #: The arguments from here on are indices.
        self.first_index = 2 if type(node.op) in _SCATTERS else len(node.inputs)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_runners": {}}

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        rest = iter(arrays)
        args = [
            self._fixed[place] if place in self._fixed else _as_type(next(rest), kind)
            for place, kind in enumerate(self._types[0])
        ]
        if threading.get_ident() not in self._runners:
            self._runners[threading.get_ident()] = self._runner()
        return np.array(self._runners[threading.get_ident()](*args)[self._index])

    def _runner(self) -> Callable[..., list[Any]]:
        inputs, outputs = ([kind() for kind in side] for side in self._types)
        op = self._op.clone() if isinstance(self._op, HasInnerGraph) else self._op
        node = Apply(op, inputs, outputs)
        with without_compiling():
            storage = {variable: [None] for variable in (*inputs, *outputs)}
            thunk = op.make_thunk(node, storage, {v: [True] for v in storage}, [], impl="py")

        def run(*args: Any) -> list[Any]:
            for variable, value in zip(inputs, args, strict=True):
                storage[variable][0] = value
            thunk()
            return [storage[variable][0] for variable in outputs]

        return run


def _any_shape(kind: Any) -> Any:
    if type(kind) is not TensorType:
        return kind
    return kind.clone(shape=[size if size == 1 else None for size in kind.shape])


def _as_type(array: np.ndarray, kind: Any) -> Any:
    if isinstance(kind, SparseTensorType):
        raise UnsupportedError("it uses a sparse matrix; make it dense")
    value = np.array(array, dtype=kind.dtype)
    if value.dtype.kind in "iu" and (value != array).any():
        raise InputError(
            f"data leads to {np.asarray(array)[value != array][0]} where the model takes only {kind.dtype}, as "
            "its pm.Data held whole numbers in training. If that is no code, build the model with it as floats."
        )
    return value[()] if isinstance(kind, ScalarType) else value
