"""The distributions that have a quadrature rule, with their parameters in the order of PyTensor's ops."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from bayes_decisions.compute.runner import spans
from bayes_decisions.inference.quadrature import counts, densities
from bayes_decisions.inference.quadrature.densities import Array, Limits, Rule, Shape


@dataclass(frozen=True)
class Family:
    """How to lay nodes for one distribution. Each function takes the parameters last.

    Nodes run along the last axis, on which the parameters have length 1 (or the classes).
    """

    #: Values and weights from the draws' offsets, a number of nodes, and any limits of a truncation.
    rule: Callable[..., Rule]
    #: Where the parameters are in their domain, finiteness aside.
    valid: Callable[..., Any]
    #: The positions of the parameters on which the weights depend.
    shapes: tuple[int, ...] = ()
    discrete: bool = True
    #: The probability from one value to another. A family without it cannot be truncated or censored.
    mass: Callable[..., Array] | None = None
    #: For counts, the nodes that each row needs and that would list it. Classes have none: they are always listed.
    sizes: Callable[..., Rule] | None = None


def _continuous(
    shape: Callable[..., Shape],
    valid: Callable[..., Any],
    shapes: tuple[int, ...] = (),
    truncated: Callable[..., Shape] | None = None,
) -> Family:
    cut = truncated or shape

    def nodes(ticks: Array, limits: Limits | None, *params: Array) -> Rule:
        return shape(*params).nodes(ticks) if limits is None else cut(*params).truncated(ticks, limits)

    def mass(lower: Array, upper: Array, *params: Array) -> Array:
        return cut(*params).mass((lower, upper))

    return Family(partial(_on_ticks, nodes), valid, shapes, False, mass)


def _on_ticks(nodes: Callable[..., Rule], offset: Array, count: int, limits: Limits | None, *params: Array) -> Rule:
    """The `nodes` of an even grid, for a few draws at a time."""

    def some(draws: slice) -> Rule:
        own = [array[draws] if len(array) > 1 else array for array in (*params, *(limits or ()))]
        return nodes(densities.even_ticks(offset[draws], count), limits and (own[-2], own[-1]), *own[: len(params)])

    cells = np.broadcast(offset[..., None], *params, *(limits or ())).size // len(offset)
    values, weight = zip(*map(some, spans(len(offset), max(1, densities.CACHED // (cells * count)))), strict=True)
    return np.concatenate(values), np.concatenate(weight)


def _count(count: counts.Count, valid: Callable[..., Any]) -> Family:
    return Family(count.nodes, valid, mass=count.mass, sizes=count.sizes)


def point_count(total: int) -> int:
    """The nodes that a value with a probability of its own takes, beside `total` continuous ones."""
    return 2 * max(2, total // 32)


def point_weights(count: int) -> Array:
    """The weights of one value's nodes: one; or an even number, for a place among continuous nodes.

    Those at the ends have no weight, so that reading between nodes moves none of it off the value. Those inside
    give the even and the odd nodes the same share.
    """
    return np.ones(1) if count == 1 else np.pad(np.full(count - 2, 1 / (count - 2)), 1)


def _point(offset: Array, count: int, limits: None, value: Array) -> Rule:
    return value, point_weights(count)


def _bernoulli(offset: Array, count: int, limits: None, p: Array) -> Rule:
    return np.arange(2.0), np.concatenate([1 - p, p], axis=-1)


def _categorical(offset: Array, count: int, limits: None, p: Array) -> Rule:
    return np.arange(float(p.shape[-1])), p / p.sum(-1, keepdims=True)


def are_shares(p: Array) -> Any:
    """Where the last axis holds probabilities that sum to 1, as nearly as float32 draws do."""
    return (p >= 0).all(-1, keepdims=True) & (np.abs(p.sum(-1, keepdims=True) - 1) < 1e-5)


def _is_probability(p: Array) -> Any:
    return (p >= 0) & (p <= 1)


def _has_scale(*params: Array) -> Any:
    return params[-1] > 0


def _both_positive(a: Array, b: Array) -> Any:
    return (a > 0) & (b > 0)


#: By PyMC's class. A kernel holds that and not the family, since it can be pickled.
FAMILIES: dict[Any, Family] = {
    pm.Normal: _continuous(densities.normal, _has_scale),
    pm.StudentT: _continuous(densities.student_t, lambda nu, _, scale: _both_positive(nu, scale), (0,)),
    pm.LogNormal: _continuous(densities.lognormal, _has_scale, (1,)),
    pm.Gamma: _continuous(densities.gamma, _both_positive, (0,)),
    pm.Beta: _continuous(densities.beta, _both_positive, (0, 1)),
    pm.Exponential: _continuous(
        densities.exponential, _has_scale, truncated=partial(densities.weibull_in_logs, np.ones(1))
    ),
    pm.Weibull: _continuous(densities.weibull, _both_positive, truncated=densities.weibull_in_logs),
    pm.HalfNormal: _continuous(densities.half_normal, _has_scale),
    pm.Laplace: _continuous(densities.laplace, _has_scale),
    pm.Logistic: _continuous(densities.logistic, _has_scale),
    pm.Gumbel: _continuous(densities.gumbel, _has_scale),
    pm.Uniform: _continuous(densities.uniform, np.less),
    pm.VonMises: Family(partial(_on_ticks, densities.von_mises_nodes), _has_scale, (0, 1), discrete=False),
    pm.DiracDelta: Family(_point, np.isfinite),
    pm.Bernoulli: Family(_bernoulli, _is_probability),
    pm.Categorical: Family(_categorical, are_shares),
    pm.Binomial: Family(
        counts.binomial_nodes,
        lambda n, p: (n >= 0) & (n % 1 == 0) & _is_probability(p),
        mass=counts.BINOMIAL.mass,
        sizes=counts.binomial_sizes,
    ),
    pm.Poisson: _count(counts.POISSON, lambda rate: rate >= 0),
    pm.NegativeBinomial: _count(counts.NEGATIVE_BINOMIAL, lambda n, p: _both_positive(n, p) & (p <= 1)),
}
_BY_OP = {distribution.rv_type: distribution for distribution in FAMILIES}


def distribution_of(op: Any) -> Any:
    """The key of a random variable's op in `FAMILIES`, or None. A user's subclass has none."""
    return _BY_OP.get(type(op))
