"""Mixed, truncated and censored distributions as weighted pieces of those that have a quadrature rule."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm

from bayes_decisions.inference.quadrature.densities import Array, Limits, Rule
from bayes_decisions.inference.quadrature.families import FAMILIES, Family, are_shares

Parameters = Mapping[str, Array]
#: Less probability than this has lost its digits.
_NOTHING = 1e-290
_ENDLESS = np.full(1, np.inf)


@dataclass(frozen=True)
class Piece:
    """A distribution, truncated to `limits` if any, with its `share` of the whole: NaN where that is undefined."""

    distribution: Any
    params: tuple[Array, ...]
    share: Array | None = None
    limits: Limits | None = None

    @property
    def family(self) -> Family:
        return FAMILIES[self.distribution]

    def within(self, lower: Array, upper: Array) -> "Piece":
        """The part from `lower` to `upper`, with the share that it holds."""
        if self.distribution is pm.DiracDelta:
            return self.times((lower <= self.params[0]) & (self.params[0] <= upper))
        assert self.family.mass is not None
        if self.limits is not None:
            lower, upper = np.maximum(lower, self.limits[0]), np.minimum(upper, self.limits[1])
        kept = self.family.mass(lower, upper, *self.params)
        kept = np.where(kept < _NOTHING, 0, kept)
        if self.limits is not None:
            kept = np.where(kept == 0, 0, kept / self.family.mass(*self.limits, *self.params))
        return replace(self, limits=(lower, upper)).times(kept)

    def times(self, factor: np.ndarray) -> "Piece":
        return replace(self, share=factor * (1.0 if self.share is None else self.share))

    def rows(self, chosen: np.ndarray) -> "Piece":
        """The piece for those of a row's values, or of the rows, that are `chosen`."""

        def pick(array: Array) -> Array:
            draws = len(array) if array.ndim > 1 else 1
            return np.broadcast_to(array, (draws, *chosen.shape, 1))[:, chosen]

        limits = self.limits and (pick(self.limits[0]), pick(self.limits[1]))
        share = None if self.share is None else pick(self.share)
        return Piece(self.distribution, tuple(map(pick, self.params)), share, limits)

    def sizes(self) -> Rule:
        assert self.family.sizes is not None
        return self.family.sizes(self._open_limits(), *self.params)

    def nodes(self, offset: Array, count: int) -> Rule:
        """Values, and weights that sum to the share."""
        limits = self._open_limits()
        values, weight = self.family.rule(offset, count, limits, *self.params)
        if self.limits is not None and limits is not self.limits:
            values = np.clip(values, *self.limits)
        return values, weight if self.share is None else weight * self.share

    def _open_limits(self) -> Limits | None:
        """The limits, lifted where nothing lies between them. Nodes without weight must still be numbers."""
        if self.limits is None or self.share is None or self.share.all():
            return self.limits
        return np.where(self.share == 0, -np.inf, self.limits[0]), np.where(self.share == 0, np.inf, self.limits[1])


@dataclass(frozen=True)
class Plain:
    """A distribution of `FAMILIES`, with the names of its parameters."""

    distribution: Any
    params: tuple[str, ...]

    @property
    def parts(self) -> list[Any]:
        """The distribution of each piece."""
        return [self.distribution]

    def pieces(self, values: Parameters) -> list[Piece]:
        piece = Piece(self.distribution, tuple(values[name] for name in self.params))
        finite = (np.isfinite(param).all(-1, keepdims=True) for param in piece.params)
        valid = reduce(np.logical_and, finite, piece.family.valid(*piece.params))
        return [piece if valid.all() else piece.times(np.where(valid, 1, np.nan))]


@dataclass(frozen=True)
class Mixed:
    """A mixture, with the name of its weights. Zero-inflated and hurdle distributions are mixtures with a point."""

    weights: str
    components: tuple["Law", ...]

    @property
    def parts(self) -> list[Any]:
        return [part for component in self.components for part in component.parts]

    def pieces(self, values: Parameters) -> list[Piece]:
        weights = values[self.weights]
        weights = np.where(are_shares(weights), weights / weights.sum(-1, keepdims=True), np.nan)
        return [
            piece.times(weights[..., place, None])
            for place, component in enumerate(self.components)
            for piece in component.pieces(values)
        ]


@dataclass(frozen=True)
class Limited:
    """A distribution that is truncated or `censored`, with the names of its limits. None is no limit in any row."""

    base: "Law"
    lower: str | None
    upper: str | None
    censored: bool

    @property
    def parts(self) -> list[Any]:
        below, above = ([pm.DiracDelta] * (self.censored and end is not None) for end in (self.lower, self.upper))
        return [*below, *self.base.parts, *above]

    def pieces(self, values: Parameters) -> list[Piece]:
        lower, upper = values.get(self.lower or "", -_ENDLESS), values.get(self.upper or "", _ENDLESS)
        whole = self.base.pieces(values)
        valid = np.where((lower <= upper) & (lower < np.inf) & (upper > -np.inf), 1, np.nan)
        if not self.censored and len(whole) == 1 and not whole[0].family.discrete and whole[0].limits is None:
            # No share is needed, so the limits may lie further out than a probability can be told from zero.
            return [replace(whole[0], limits=(lower, upper)).times(valid)]
        inside = [piece.within(lower, upper).times(valid) for piece in whole]
        if not self.censored:
            total = _total(inside)
            return [piece.times(1 / total) for piece in inside]

        def point(at: Array, start: Array, end: Array) -> Piece:
            share = _total([piece.within(start, end) for piece in whole])
            return Piece(pm.DiracDelta, (at,), np.where(np.isinf(at), 0, share))

        below = [] if self.lower is None else [point(lower, -_ENDLESS, np.nextafter(lower, -np.inf))]
        above = [] if self.upper is None else [point(upper, np.nextafter(upper, np.inf), _ENDLESS)]
        return [*below, *inside, *above]


Law = Plain | Mixed | Limited


def _total(pieces: list[Piece]) -> Array:
    return reduce(np.add, (piece.share for piece in pieces if piece.share is not None))
