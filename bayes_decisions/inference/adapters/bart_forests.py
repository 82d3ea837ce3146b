"""The sums of trees that pymc-bart keeps from sampling, evaluated at any rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

#: The most (forest, tree, row) triples that descend their trees at once.
_PATHS = 2**19


class Forests:
    """One sum of trees for each draw that was kept. `at` gives arrays of shape (forest, row, output)."""

    count: int

    def at(self, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Forests (..., 1, 1) at rows (..., 1, column), as (..., 1, output)."""
        distinct, which = np.unique(numbers, return_inverse=True)
        flat = np.ascontiguousarray(rows, dtype=np.float64).reshape(-1, rows.shape[-1])
        places = np.arange(len(flat)).reshape(rows.shape[:-1])
        return self.at(distinct.astype(np.int64), flat)[which.reshape(numbers.shape[:-1]), places]


def read_forests(op: Any, outputs: int) -> Forests | None:
    """The forests of a BART variable; None if it has not been sampled in this process."""
    if not (stored := list(op.all_trees)):
        return None
    return _Histories(stored, op.m, outputs) if isinstance(stored[0], tuple) else _NodeArrays(stored, outputs)


class _Histories(Forests):
    """Since pymc-bart 0.12: for each chain, a first forest and its changes, which pymc-bart replays."""

    def __init__(self, chains: Sequence[tuple[Any, Any]], trees: int, outputs: int) -> None:
        self._chains, self._trees, self._outputs = chains, trees, outputs
        self._starts = np.cumsum([0, *(sampler.n_draws for sampler in self._samplers)])
        self.count = int(self._starts[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_samplers"}

    @cached_property
    def _samplers(self) -> list[Any]:
        from pymc_bart.pymc_bart import PosteriorSampler

        return [PosteriorSampler.from_history(rest, first, self._trees, self._outputs) for first, rest in self._chains]

    def at(self, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(numbers), self._outputs, len(rows)))
        for sampler, start in zip(self._samplers, self._starts, strict=False):
            if (own := (numbers >= start) & (numbers < start + sampler.n_draws)).any():
                values[own] = sampler.sample_posterior(rows, (numbers[own] - start).tolist(), None)
        return values.transpose(0, 2, 1)


class _NodeArrays(Forests):
    """Before that: Python trees, whose own ``predict`` would be called for each tree in each block of rows."""

    def __init__(self, forests: Sequence[np.ndarray], outputs: int) -> None:
        self.count, self._outputs = len(forests), outputs
        trees = np.stack(forests)  # (forest, set of trees, tree); a set has all the outputs, or one
        # A split sends to the left either all smaller values, or a set of categories.
        self._is_ordered = np.array([bool(rule.divide(np.zeros(1), 1.0)[0]) for rule in trees.flat[0].split_rules])
        width, roots, nodes = outputs // trees.shape[1], [], list[Any]()
        links: list[tuple[int, int, int, int]] = []
        for tree in trees.flat:
            own = tree.tree_structure
            place = {index: len(nodes) + at for at, index in enumerate(own)}
            roots.append(place[0])
            for index, node in own.items():
                # A linear leaf reads the column that its parent splits on.
                column = own[(index - 1) // 2].idx_split_variable if index else 0
                links.append(
                    (place[2 * index + 1], place[2 * index + 2], node.idx_split_variable, column)
                    if node.is_split_node()
                    else (place[index], place[index], -1, column)
                )
            nodes += own.values()
        self._roots = np.reshape(roots, trees.shape)
        self._left, self._right, self._splits_on, self._slopes_on = np.array(links).T
        self._leaves, self._cuts = np.zeros((2, len(nodes), width)), np.full(len(nodes), np.nan)
        self._subsets = {}
        for at, node in enumerate(nodes):
            if not node.is_split_node():
                self._leaves[0, at], self._leaves[1, at] = node.linear_params or (node.value, 0)
            elif np.size(node.value) == 1:
                self._cuts[at] = np.ravel(node.value)[0]
            else:
                self._subsets[at] = node.value

    def at(self, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        step = max(1, _PATHS // (self._roots[0].size * len(rows)))
        return np.concatenate([self._sums(numbers[at : at + step], rows) for at in range(0, len(numbers), step)])

    def _sums(self, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        shaped = np.broadcast_arrays(self._roots[numbers][:, None], np.arange(len(rows))[:, None, None])
        nodes, row = (array.flatten() for array in shaped)
        moving = np.arange(len(nodes))
        while len(moving := moving[self._splits_on[nodes[moving]] >= 0]):
            now = nodes[moving]
            goes_left = self._goes_left(now, rows[row[moving], self._splits_on[now]])
            nodes[moving] = np.where(goes_left, self._left[now], self._right[now])
        values = self._leaves[0, nodes]
        if (linear := self._leaves[1, nodes].any(axis=1)).any():
            values[linear] += self._leaves[1, nodes[linear]] * rows[row, self._slopes_on[nodes]][linear, None]
        return values.reshape(*shaped[0].shape, -1).sum(axis=3).reshape(len(numbers), len(rows), self._outputs)

    def _goes_left(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        cuts = self._cuts[nodes]
        left = np.where(self._is_ordered[self._splits_on[nodes]], values <= cuts, values == cuts)
        for at in np.flatnonzero(np.isnan(cuts)):
            left[at] = values[at] in self._subsets.get(nodes[at], ())
        return left
