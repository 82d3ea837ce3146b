"""The distributions that have a quadrature rule, with their parameters in the order of PyTensor's ops."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_decisions.inference.quadrature import counts, densities
from bayes_decisions.inference.quadrature.densities import Array, Rule


@dataclass(frozen=True)
class Family:
    """How to lay nodes for one distribution.

    A continuous `rule` takes ticks, and a discrete one offsets and a number of nodes; then the parameters.
    """

    rule: Callable[..., Rule]
    #: Where the parameters are in their domain, finiteness aside.
    valid: Callable[..., Any]
    #: The positions of the parameters on which the weights depend.
    shapes: tuple[int, ...] = ()
    discrete: bool = False
    #: For counts, the nodes that each row needs and that would list it. Classes have none: they are always listed.
    sizes: Callable[..., Rule] | None = None

    def nodes(self, offset: Array, count: int, params: list[Array]) -> Rule:
        """Values and weights along the last axis, on which the parameters have length 1 (or the classes)."""
        with np.errstate(over="ignore", divide="ignore"):
            if self.discrete:
                return self.rule(offset, count, *params)
            return self.rule(densities.even_ticks(offset, count), *params)


def _bernoulli(offset: Array, count: int, p: Array) -> Rule:
    return np.arange(2.0), np.concatenate([1 - p, p], axis=-1)


def _categorical(offset: Array, count: int, p: Array) -> Rule:
    return np.arange(float(p.shape[-1])), p / p.sum(-1, keepdims=True)


def _is_probability(p: Array) -> Any:
    return (p >= 0) & (p <= 1)


def _has_scale(*params: Array) -> Any:
    return params[-1] > 0


def _both_positive(a: Array, b: Array) -> Any:
    return (a > 0) & (b > 0)


FAMILIES = {
    "NormalRV": Family(densities.normal, _has_scale),
    "StudentTRV": Family(densities.student_t, lambda nu, _, scale: _both_positive(nu, scale), (0,)),
    "LogNormalRV": Family(densities.lognormal, _has_scale, (1,)),
    "GammaRV": Family(densities.gamma, _both_positive, (0,)),
    "BetaRV": Family(densities.beta, _both_positive, (0, 1)),
    "ExponentialRV": Family(densities.exponential, _has_scale),
    "WeibullBetaRV": Family(densities.weibull, _both_positive),
    "HalfNormalRV": Family(densities.half_normal, _has_scale),
    "LaplaceRV": Family(densities.laplace, _has_scale),
    "LogisticRV": Family(densities.logistic, _has_scale),
    "GumbelRV": Family(densities.gumbel, _has_scale),
    "UniformRV": Family(densities.uniform, np.less),
    "BernoulliRV": Family(_bernoulli, _is_probability, (0,), discrete=True),
    "CategoricalRV": Family(
        _categorical, lambda p: (p >= 0) & (np.abs(p.sum(-1, keepdims=True) - 1) < 1e-5), (0,), discrete=True
    ),
    "BinomialRV": Family(
        counts.binomial_nodes, lambda n, p: (n >= 0) & _is_probability(p), (0, 1), True, counts.binomial_sizes
    ),
    "PoissonRV": Family(counts.POISSON.nodes, lambda rate: rate >= 0, (0,), True, counts.POISSON.sizes),
    "NegBinomialRV": Family(
        counts.NEGATIVE_BINOMIAL.nodes,
        lambda n, p: _both_positive(n, p) & (p <= 1),
        (0, 1),
        True,
        counts.NEGATIVE_BINOMIAL.sizes,
    ),
}


def family_name(op: Any) -> str | None:
    """The key of a random variable's op in `FAMILIES`, if it has one. A user's subclass has none."""
    kind = type(op)
    known = kind.__module__.partition(".")[0] in ("pymc", "pytensor") and kind.__name__ in FAMILIES
    return kind.__name__ if known else None
