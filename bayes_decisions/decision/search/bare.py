"""Calling the user's function on plain arrays, in tiles that stay in cache.

Most losses are written so that labels make no difference to them, and then xarray's cost for each call can be saved.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

#: Losses computed in one call.
_TILE = 2**15
Tile = tuple[slice, slice]


@dataclass(frozen=True)
class Bare:
    """The function with its arguments, of which `by_case` are (case, 1, 1). `sign` is -1 for a utility.

    Outcomes are (case, outcome), and actions (case, trial). A function that needs labels makes every method raise.
    """

    function: Callable[..., Any]
    constants: Mapping[str, Any]
    by_case: Mapping[str, np.ndarray]
    sign: float
    dtype: np.dtype

    def losses(self, outcomes: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The losses (case, trial, outcome, 1)."""
        found = np.empty((*actions.shape, outcomes.shape[-1]))
        for tile, part in self._tiles(self._locked(outcomes), actions):
            found[tile] = part if self.sign > 0 else 0.0 - part
        return found[..., None]

    def risks(self, outcomes: np.ndarray, shares: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The means (case, trial) of the losses under `shares`."""
        found, shares = np.empty(actions.shape), np.broadcast_to(shares, outcomes.shape)[:, None]
        for tile, part in self._tiles(self._locked(outcomes), actions):
            found[tile] = np.vecdot(np.ascontiguousarray(part, float), shares[tile[0]])
        return self.sign * found + 0.0

    def _tiles(self, outcomes: np.ndarray, actions: np.ndarray) -> Iterator[tuple[Tile, np.ndarray]]:
        for tile in _cover(actions.shape, outcomes.shape[-1]):
            part, shape = self._call(outcomes[tile[0]], actions, tile), (*actions[tile].shape, outcomes.shape[-1])
            if type(part) is not np.ndarray or part.shape != shape or part.dtype.kind not in "biuf":
                raise TypeError("The function does not take plain arrays to their losses.")
            yield tile, part

    def _call(self, outcomes: Any, actions: np.ndarray, tile: Tile) -> Any:
        arguments = {name: array[tile[0]].copy() for name, array in self.by_case.items()}
        return self.function(outcomes, actions[tile][..., None].copy(), **self.constants, **arguments)

    def _locked(self, outcomes: np.ndarray) -> np.ndarray:
        view = outcomes.astype(self.dtype, copy=False)[:, None]
        view.flags.writeable = False
        return view


def _cover(shape: tuple[int, ...], width: int) -> Iterator[Tile]:
    """Tiles over (case, trial), each place of which stands for `width` values."""
    trials = min(shape[1], max(1, _TILE // width))
    cases = max(1, _TILE // (width * trials))
    for row in range(0, shape[0], cases):
        for column in range(0, shape[1], trials):
            yield slice(row, row + cases), slice(column, column + trials)
