"""Is more data worth it?"""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decisions.analysis.given_result import as_dataset, check_free_names
from bayes_decisions.analysis.information.information_value import (
    information_value,
    paired_parameters,
    read_learner,
    stacked,
)
from bayes_decisions.analysis.information.studies import BinomialStudy, Design, NormalStudy, simulate_design
from bayes_decisions.compute.layout import Layout
from bayes_decisions.decision.result import Decision
from bayes_decisions.errors import InputError, listing
from bayes_decisions.inputs.checks import check_number, read_entropy
from bayes_decisions.inputs.labels import read_labels
from bayes_decisions.inputs.parameters import Parameters, as_rows, on_draws, read_parameters

__all__ = ["BinomialStudy", "NormalStudy", "evsi"]

SIZE = "size"
_NAMES = (SIZE, "value", "se", "evpi", "cost", "net")


def evsi(
    decision: Decision,
    params: Any,
    study: Any,
    sizes: Any,
    *,
    cost: Any = 0,
    population: float | None = None,
    years: float = 1,
    discount: float = 0,
    delay: float = 0,
    random_seed: Any = None,
) -> xr.Dataset:
    """The expected value of sample information: what a planned study is worth at each size, net of its cost.

    For one case it is ``min_a E[L_a] − E[min_a E[L_a | result]]``. The study is simulated once in each draw, and
    the inner mean is `evppi`'s regression of the draws' losses on the summaries of its result, so nothing is
    refitted. All sizes share their random numbers. Rejection is left aside. It needs scikit-learn.

    Parameters
    ----------
    decision : Decision
        With draws of the risk, and no criterion.
    params : DataFrame, Dataset, DataTree or InferenceData
        Draws paired with the decision's, as for `evppi`.
    study : BinomialStudy, NormalStudy or function
        ``study(params, size, rng)`` gets the parameters as a Dataset and a NumPy Generator. It returns a few
        summaries of each draw's simulated data: a DataArray, a Dataset, an array that starts with the shape of
        the draws, or a dict or tuple of these. Summaries that lose information understate the value.
    sizes : list of int
        The sample sizes to value; for the ready designs, in each arm.
    cost : number, function of the size, or one number for each size
        The study's cost, in the units of the loss.
    population : float, optional
        How many cases like the decision's are decided each year. By default, as many as it has.
    years, discount, delay : float
        For how many years the result is used, the yearly discount rate, and the years until it is known. The
        population counts ``sum((1 + discount) ** -(delay + t) for t in range(years))`` times.
    random_seed : int or Generator, optional

    Returns
    -------
    Dataset
        For each case, ``value`` and its standard error ``se`` along ``size``, and their ceiling ``evpi``. For the
        discounted population, ``population_value``, ``population_se`` and ``population_evpi``; the ``cost``; the
        difference ``net``; and the ``best_size`` with its ``best_net``, both 0 where no study pays. Ties go to the
        smaller study. Every variable but ``cost`` keeps the sweep dims.

    Examples
    --------
    A standard normal gain, measured on n subjects with an sd of 5, is worth √(n / (n + 25) / 2π):

    >>> import bayes_decisions as bd
    >>> params = pd.DataFrame({"gain": np.random.default_rng(3).normal(size=20_000)})
    >>> d = bd.decide(utility=pd.DataFrame({"old": 0.0, "new": params.gain}))
    >>> study = bd.NormalStudy("gain", sd=5)
    >>> worth = evsi(d, params, study, [2, 25, 900], cost=lambda n: n, population=1000, random_seed=1)
    >>> worth.value.values.round(1), worth.best_size.item()
    (array([0.1, 0.3, 0.4]), 25)
    """
    record, problem = read_learner(decision, "evsi")
    layout, evpi = problem.layout, record.fields["evpi"].copy()
    check_free_names(layout, _NAMES, "evsi")
    if not problem.joint:
        raise InputError(
            "evsi needs one posterior for all cases, but log_weights varies by case, so no one study informs them "
            "all. Decide without those weights, or on one case at a time."
        )
    _check_study(study)
    sizes = _read_sizes(sizes)
    costs = xr.DataArray(_read_costs(cost, sizes), dims=SIZE)
    cases = layout.n_cases
    reach = (cases if population is None else check_number(population, "population", 0)) * _annuity(
        years, discount, delay
    )
    parameters, seed = paired_parameters(params, problem), read_entropy(random_seed)

    found = [
        information_value(
            record, problem, _summaries(study, parameters, size, np.random.default_rng(seed), layout), "The study"
        )
        for size in sizes
    ]
    value, se, total_se = (stacked([part[name] for part in found], SIZE) for name in ("value", "se", "total_se"))
    total = value.mean(layout.total_dims) * reach
    net = (total - costs).assign_coords({SIZE: sizes})
    fields = {
        "value": value,
        "se": se,
        "evpi": evpi,
        "population_value": total,
        "population_se": total_se * reach / cases,
        "population_evpi": evpi.mean(layout.total_dims) * reach,
        "cost": costs,
        "net": net,
        "best_size": net.sortby(SIZE).idxmax(SIZE).where(net.max(SIZE) > 0, 0).astype(int),
        "best_net": net.max(SIZE).clip(min=0),
    }
    attrs = {"given_as": record.description.given_as, "discounted_population": reach}
    return as_dataset(fields, attrs).assign_coords({SIZE: sizes})


def _read_sizes(sizes: Any) -> list[int]:
    found = [
        check_number(size, "Each of sizes", 0)
        for size in read_labels([sizes] if np.ndim(sizes) == 0 else sizes, "sizes")
    ]
    if bad := [size for size in found if not size.is_integer()]:
        raise InputError(f"sizes must be whole numbers, but holds {listing(bad)}. Round them.")
    return [int(size) for size in found]


def _read_costs(cost: Any, sizes: list[int]) -> list[float]:
    """The cost of each size. Unless it is listed, no study costs nothing."""
    if isinstance(cost, xr.DataArray) and cost.ndim == 1:
        cost = cost.to_series() if cost.indexes else cost.to_numpy()
    if isinstance(cost, Mapping | pd.Series):
        if missing := [size for size in sizes if size not in cost]:
            raise InputError(f"cost has no entry for the sizes {listing(missing)}; it has {listing(cost.keys())}.")
        costs = [cost[size] for size in sizes]
    elif callable(cost) or np.ndim(cost) == 0:
        costs = [0 if not size else cost(size) if callable(cost) else cost for size in sizes]
    elif len(costs := list(cost)) != len(sizes):
        raise InputError(f"cost has {len(costs)} values, but there are {len(sizes)} sizes.")
    return [check_number(one, f"The cost of size {size}", 0) for size, one in zip(sizes, costs, strict=True)]


def _annuity(years: Any, discount: Any, delay: Any) -> float:
    """The present value of 1 at the start of each year."""
    rate = math.log1p(check_number(discount, "discount (0.035 for 3.5%)", 0, 1))
    forever = rate > 0 and isinstance(years, float) and years == math.inf
    years, delay = years if forever else check_number(years, "years", 0), check_number(delay, "delay", 0)
    return math.exp(-rate * delay) * math.expm1(-rate * years) / math.expm1(-rate) if rate else years


def _summaries(study: Any, parameters: Parameters, size: int, rng: np.random.Generator, layout: Layout) -> np.ndarray:
    """The summaries (summary, draw) of one simulated study in each draw."""
    if not size:
        return np.zeros((1, layout.n_draws))
    if isinstance(study, Design):
        return simulate_design(study, parameters, size, rng)
    result = study(parameters.data.copy(deep=True), size, rng)
    name = f"The study's result for size {size}"
    if isinstance(result, Mapping | pd.DataFrame):
        parts = dict(result.items())
    else:
        several = isinstance(result, tuple) or (
            isinstance(result, list) and all(np.size(one) >= layout.n_draws for one in result)
        )
        parts = dict(enumerate(result)) if several else {"summary": result}
    if not parts:
        raise InputError(f"{name} is empty; return at least one summary.")
    rows = []
    for key, part in parts.items():
        summary = read_parameters(_labelled(part, layout, name).rename(key), layout, name)
        rows.append(as_rows(summary.elements(key), name))
    return np.concatenate(rows)


def _labelled(summary: Any, layout: Layout, name: str) -> xr.DataArray:
    fix = "Simulate one study in each draw, and return several summaries as a dict."
    return summary if isinstance(summary, xr.DataArray) else on_draws(summary, layout, name, "element", fix)


def _check_study(study: Any) -> None:
    if isinstance(study, Design):
        return
    try:
        fits = callable(study) and not isinstance(study, type) and bool(inspect.signature(study).bind(1, 2, 3))
    except TypeError:
        fits = False
    except ValueError:  # A compiled function may not tell its signature.
        fits = True
    if not fits:
        raise InputError(
            f"study must be BinomialStudy(...), NormalStudy(...) or a function of (params, size, rng); got {study!r}."
        )
