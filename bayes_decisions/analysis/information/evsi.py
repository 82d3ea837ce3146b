"""Is more data worth it?"""

import inspect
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
from bayes_decisions.analysis.information.population import Population
from bayes_decisions.analysis.information.studies import Design, simulate_design
from bayes_decisions.compute.layout import Layout
from bayes_decisions.decision.result import Decision
from bayes_decisions.errors import InputError, listing
from bayes_decisions.inputs.checks import check_number, read_entropy
from bayes_decisions.inputs.labels import read_labels
from bayes_decisions.inputs.parameters import Parameters, as_rows, on_draws, read_parameters
from bayes_decisions.inputs.polars_tables import from_polars

SIZE = "size"
_NAMES = (SIZE, "value", "se", "evpi", "cost", "net", "years", "delay")


def evsi(
    decision: Decision,
    params: Any,
    study: Any,
    sizes: Any,
    *,
    cost: Any = 0,
    population: float | None = None,
    years: Any = 1,
    discount: float = 0,
    delay: Any = 0,
    random_seed: Any = None,
) -> xr.Dataset:
    """The expected value of sample information: what a planned study is worth at each size, net of its cost.

    For one case it is ``min_a E[L_a] − E[min_a E[L_a | result]]``. The study is simulated once in each draw, and
    the inner mean is `evppi`'s regression of the draws' losses on the summaries of its result, so nothing is
    refitted. All sizes share their random numbers. Rejection is left aside. It needs scikit-learn.

    It values only what the study tells of the parameters. For a test of the case itself, use `decide_with_tests`.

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
        population counts ``sum((1 + discount) ** -(delay + t) for t in range(years))`` times. Like `cost`,
        `years` and `delay` may depend on the size. A delay only discounts: where the result goes out of date on a
        fixed day, shorten `years` too.
    random_seed : int or Generator, optional

    Returns
    -------
    Dataset
        For each case, ``value`` and its standard error ``se`` along ``size``, and their ceiling ``evpi``. For the
        discounted population, ``population_value``, ``population_se`` and ``population_evpi``; the ``cost``; the
        difference ``net``; and the ``best_size`` with its ``best_net``, both 0 where no study pays. Ties go to the
        smaller study. All but ``cost`` keep the sweep dims. Each size also has its ``years``, ``delay`` and
        ``discounted_population``; ``population_evpi`` is for the largest of the last.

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
    people, costs = Population.read(record, population, discount), _read_costs(cost, sizes)
    lasting, waiting = _by_size(years, sizes, "years"), _by_size(delay, sizes, "delay")
    counts = xr.DataArray([people.count(*pair) for pair in zip(lasting, waiting, strict=True)], dims=SIZE)
    most = max((count for count, size in zip(counts.values, sizes, strict=True) if size), default=counts.values[0])
    parameters, seed = paired_parameters(params, problem), read_entropy(random_seed)

    results = (_summaries(study, parameters, size, np.random.default_rng(seed), layout) for size in sizes)
    found = stacked([information_value(record, problem, result, "The study") for result in results], SIZE)

    totals = people.totals(found, counts)
    net = (totals["population_value"] - costs).assign_coords({SIZE: sizes})
    fields = {
        "value": found["value"],
        "se": found["se"],
        "evpi": evpi,
        **totals,
        "population_evpi": people.total(evpi, most),
        "cost": costs,
        "net": net,
        "best_size": net.sortby(SIZE).idxmax(SIZE).where(net.max(SIZE) > 0, 0).astype(int),
        "best_net": net.max(SIZE).clip(min=0),
        "years": counts.copy(data=np.array(lasting, float)),
        "delay": counts.copy(data=np.array(waiting, float)),
        "discounted_population": counts,
    }
    fixed = {name: float(fields[name][0]) for name in ("years", "delay") if np.unique(fields[name]).size == 1}
    design = repr(study) if isinstance(study, Design) else None
    return as_dataset(fields, people.attrs("evsi", float(most), study=design, **fixed)).assign_coords({SIZE: sizes})


def _read_sizes(sizes: Any) -> list[int]:
    found = [
        check_number(size, "Each of sizes", 0)
        for size in read_labels([sizes] if np.ndim(sizes) == 0 else sizes, "sizes")
    ]
    if bad := [size for size in found if not size.is_integer()]:
        raise InputError(f"sizes must be whole numbers, but holds {listing(bad)}. Round them.")
    return [int(size) for size in found]


def _by_size(given: Any, sizes: list[int], name: str) -> list[Any]:
    """A value for each size, from one for all, a function, a mapping or a list. A function gives 0 for no study."""
    if isinstance(given, xr.DataArray) and given.ndim == 1:
        given = given.to_series() if given.indexes else given.to_numpy()
    if isinstance(given, Mapping | pd.Series):
        if missing := [size for size in sizes if size not in given]:
            raise InputError(
                f"{name} has no entry for the sizes {listing(missing)}; it has {listing(given.keys())}.", argument=name
            )
        return [given[size] for size in sizes]
    if callable(given):
        return [given(size) if size else 0 for size in sizes]
    if np.ndim(given) == 0:
        return [given] * len(sizes)
    if len(given) != len(sizes):
        raise InputError(f"{name} has {len(given)} values, but there are {len(sizes)} sizes.", argument=name)
    return list(given)


def _read_costs(cost: Any, sizes: list[int]) -> xr.DataArray:
    """The cost of each size. Unless it is listed, no study costs nothing."""
    fixed = not (callable(cost) or isinstance(cost, Mapping) or np.ndim(cost))
    costs = zip(sizes, _by_size((lambda size: cost) if fixed else cost, sizes, "cost"), strict=True)
    return xr.DataArray([check_number(one, f"The cost of size {size}", 0) for size, one in costs], dims=SIZE)


def _summaries(study: Any, parameters: Parameters, size: int, rng: np.random.Generator, layout: Layout) -> np.ndarray:
    """The summaries (summary, draw) of one simulated study in each draw."""
    if not size:
        return np.zeros((1, layout.n_draws))
    if isinstance(study, Design):
        return simulate_design(study, parameters, size, rng)
    result = from_polars(study(parameters.data.copy(deep=True), size, rng))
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
