"""The way to put a NumPy function into a graph so that the engine runs it on many draws and rows at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op


class MatrixFunction(Op):
    """A function of matrices that broadcasts over all the axes before them, and returns matrices of floats."""

    def __init__(self, function: Callable[..., np.ndarray]) -> None:
        self.function = function

    def make_node(self, *arguments: Any) -> Apply:
        ndim = max(argument.ndim for argument in arguments)
        return Apply(self, list(arguments), [pt.tensor(dtype="float64", shape=(None,) * ndim)])

    def perform(self, node: Any, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0] = self.function(*inputs)
