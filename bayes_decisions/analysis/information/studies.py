"""Ready designs of a planned study: each simulates its result in every draw of the parameters."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from bayes_decisions.errors import InputError, listing
from bayes_decisions.inputs.checks import check_number, check_probabilities
from bayes_decisions.inputs.parameters import Parameters, as_rows


class Design:
    """A study that `evsi` knows how to simulate."""

    def _simulate(self, parameters: Parameters, size: int, rng: np.random.Generator) -> np.ndarray:
        """The summaries (summary, draw) of its result. One seed gives results that change little with `size`."""
        raise NotImplementedError


def simulate_design(design: Design, parameters: Parameters, size: int, rng: np.random.Generator) -> np.ndarray:
    """The summaries (summary, draw) of one simulated study in each draw."""
    return design._simulate(parameters, size, rng)


@dataclass(frozen=True)
class BinomialStudy(Design):
    """A study that counts events among `size` subjects in each arm, for `evsi`.

    Parameters
    ----------
    rates : str or list
        The parameters that are each arm's probability of the event. A vector gives an arm for each element.

    Examples
    --------
    >>> BinomialStudy(["rate_a", "rate_b"])
    BinomialStudy(rates=['rate_a', 'rate_b'])
    """

    rates: Any

    def _simulate(self, parameters: Parameters, size: int, rng: np.random.Generator) -> np.ndarray:
        from scipy.stats import binom

        arms = parameters.find(self.rates, "BinomialStudy")
        rates = as_rows(arms, "params")
        for name, array in arms.items():
            check_probabilities(array.compute(), None, f"BinomialStudy's rate {name!r}")
        return binom.ppf(_uniforms(rng, rates.shape), size, rates.clip(0, 1)) / size


@dataclass(frozen=True)
class NormalStudy(Design):
    """A study that measures `size` subjects in each arm, with normal noise, for `evsi`.

    Parameters
    ----------
    means : str or list
        The parameters that are each arm's mean. A vector gives an arm for each element.
    sd : number, str, list or mapping
        The standard deviation of one subject's measurement: a number, the name of a parameter, or either of
        them for each arm, by name or in order. A study also learns about an `sd` that is a parameter.

    Examples
    --------
    >>> NormalStudy("effect", sd=2.0)
    NormalStudy(means='effect', sd=2.0)
    """

    means: Any
    sd: Any = field(kw_only=True)

    def _simulate(self, parameters: Parameters, size: int, rng: np.random.Generator) -> np.ndarray:
        arms = parameters.find(self.means, "NormalStudy")
        given = _by_arm(self.sd, list(arms))
        if set(given) != set(arms):
            raise InputError(f"NormalStudy's sd has the keys {listing(given)}, but the arms are {listing(arms)}.")
        sds = {sd: _read_sd(sd, parameters) for sd in (_hashable(given[arm]) for arm in arms)}
        means = as_rows(arms, "params")
        noise = rng.standard_normal(means.shape) / np.sqrt(size)
        summaries = [mean + sds[_hashable(given[arm])] * z for arm, mean, z in zip(arms, means, noise, strict=True)]
        for sd in (sd for sd in sds if isinstance(sd, str) and size > 1):
            freedom = (size - 1) * sum(given[arm] == sd for arm in arms)
            summaries.append(
                sds[sd] * np.sqrt(scipy.special.chdtri(freedom, _uniforms(rng, means.shape[1:])) / freedom)
            )
        return np.array(summaries)


def _by_arm(sd: Any, arms: list[Hashable]) -> Mapping[Hashable, Any]:
    if isinstance(sd, Mapping | pd.Series):
        return dict(sd.items())
    if not isinstance(sd, list | tuple | np.ndarray) or getattr(sd, "ndim", 1) == 0:
        return dict.fromkeys(arms, sd)
    if len(sd) != len(arms):
        raise InputError(f"NormalStudy's sd has {len(sd)} values, but the arms are {listing(arms)}.")
    return dict(zip(arms, sd, strict=True))


def _uniforms(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.uniform(np.finfo(float).tiny, 1, shape)


def _hashable(sd: Any) -> Hashable:
    return sd if isinstance(sd, str) else check_number(sd, "NormalStudy's sd", 0)


def _read_sd(sd: Any, parameters: Parameters) -> np.ndarray | float:
    if not isinstance(sd, str):
        return sd
    elements = parameters.find(sd, "NormalStudy's sd")
    if len(elements) > 1:
        raise InputError(f"NormalStudy's sd stands for {listing(elements)}. Map each arm to one of them.")
    values = as_rows(elements, "params")[0]
    if values.min() < 0:
        raise InputError(f"NormalStudy's sd {sd!r} is negative in some draws, down to {values.min():g}. Is it a log?")
    return values
