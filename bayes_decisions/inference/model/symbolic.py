"""Small operations on PyTensor graphs. None changes a graph that it is given."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.utils import rewrite_graph

#: PyTensor's settings are the whole process's, so threads must take turns to change and restore them.
_settings = threading.RLock()


@contextmanager
def without_compiling() -> Iterator[None]:
    """A context in which PyTensor works in Python, where it would start a compiler."""
    with _settings, pytensor.config.change_flags(cxx="", mode=Mode("py", None)):
        yield


def substitute(variable: Any, replacements: Mapping[Any, Any]) -> Any:
    """A copy of the graph of `variable`, which stops at `replacements`. Its roots are not copied."""
    done, pending = dict(replacements), [variable]
    while pending:
        top = pending[-1]
        if top in done or top.owner is None:
            done.setdefault(pending.pop(), top)
        elif unknown := [arg for arg in top.owner.inputs if arg not in done]:
            pending.extend(unknown)
        else:
            node = top.owner
            copy = Apply(node.op, [done[arg] for arg in node.inputs], [out.clone() for out in node.outputs])
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                done.setdefault(old, new)
    return done[variable]


def roots_read(variables: Iterable[Any], stop: Iterable[Any] = ()) -> set[Any]:
    """The roots whose values, rather than only their shapes, `variables` depend on."""
    seen, pending, roots = set(stop), list(variables), set()
    while pending:
        top = pending.pop()
        if top in seen:
            continue
        seen.add(top)
        if top.owner is None:
            roots.add(top)
        elif _scalar_name(top) == "Second":
            pending.append(top.owner.inputs[1])
        elif type(top.owner.op).__name__ not in ("Shape", "Shape_i"):
            pending.extend(top.owner.inputs)
    return roots


def strip_casts(variable: Any) -> Any:
    """`variable` before any changes of dtype."""
    while variable.owner is not None and _scalar_name(variable) in ("Cast", "Identity"):
        variable = variable.owner.inputs[0]
    return variable


def has_dims(variable: Any) -> bool:
    """Whether `variable` is of the kind that ``pymc.dims`` makes."""
    return type(variable.type).__name__ == "XTensorType"


def placeholder_for(variable: Any, name: str) -> tuple[Any, Any]:
    """A new tensor, and the same as a variable that can stand where `variable` does."""
    tensor = pytensor.tensor.tensor(name, dtype=variable.type.dtype, shape=variable.type.shape)
    if not has_dims(variable):
        return tensor, tensor
    from pytensor.xtensor.basic import xtensor_from_tensor

    return tensor, xtensor_from_tensor(tensor, dims=variable.type.dims)


def as_tensor(variable: Any) -> Any:
    """A copy of `variable` with tensor operations in place of those of ``pymc.dims``."""
    copy = substitute(variable.values if has_dims(variable) else variable, {})
    with without_compiling():
        return rewrite_graph(copy, include=("lower_xtensor",), clone=False)


def _scalar_name(variable: Any) -> str:
    return type(getattr(variable.owner.op, "scalar_op", None)).__name__
