"""Class probabilities by the general route: the mean over replicates of the target's own probabilities."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayes_decisions.errors import ModelError
from bayes_decisions.inference.general.continuation import has_order
from bayes_decisions.inference.general.forward_graph import asked_for
from bayes_decisions.inference.general.general_route import sample_targets
from bayes_decisions.inference.general.linked_rows import separate
from bayes_decisions.inference.general.network import Network
from bayes_decisions.inference.general.row_plan import continues_series
from bayes_decisions.inference.model.copying import copy_model
from bayes_decisions.inference.model.new_data import NewData
from bayes_decisions.inference.routes import Request
from bayes_decisions.inputs.checks import read_entropy
from bayes_decisions.inputs.names import ACTION, REPLICATE, STATE

#: Replicates of what lies between the parameters and the class, for each draw. Fewer draws get more.
_REPLICATES, _IN_ALL, _MOST = 256, 2**18, 2**14


def is_forecast(network: Network, target: str) -> bool:
    """Whether `target` has no observed effect and is no fitted parameter, so that it can be drawn forwards."""
    if target not in network.random or not network.below([target]).isdisjoint((*network.observed, *network.potentials)):
        return False
    return target in network.observed or target not in network.informed


def needs_draws(network: Network, target: str, data: NewData, coords: Any) -> bool:
    """Whether something must be drawn before `target`: the next steps of a series, or a variable added later."""
    added = asked_for(network, [target]).difference(network.informed)
    if not added.isdisjoint(network.above([target])) or continues_series(network, [target], data, coords):
        return True
    has_new_rows = target in network.observed and bool(network.shape(target)) and not data.keeps_parameters
    return has_new_rows and has_order([network.variables[target]]) and separate(network, [target]) is None


def forecast_classes(
    network: Network, target: str, data: NewData, coords: Any, chunks: Any, random_seed: Any, progressbar: bool
) -> xr.Dataset:
    """``probability`` with the dim ``state`` last, which has no labels yet."""
    variable = network.variables[target]
    op = variable.owner.op
    if not isinstance(op, pm.Bernoulli | pm.Categorical):
        raise ModelError(
            f"the rows of {target!r} depend on one another or on what must be drawn first, and it is no Bernoulli, "
            "Categorical or ordered variable. Use predict_outcomes."
        )
    (chances,) = op.dist_params(variable.owner)
    chances = pt.stack([1 - chances, chances], axis=-1) if isinstance(op, pm.Bernoulli) else chances.copy()
    if chances.type.broadcastable[:-1] != variable.type.broadcastable:
        chances = chances + pt.zeros_like(variable)[..., None]
    chances.name = name = f"{target} (probability)"
    model = copy_model(network.model, {})
    model.deterministics.append(chances)
    model.add_named_variable(chances, (*network.dims(target), None))

    count = int(np.clip(_IN_ALL // network.posterior.size, _REPLICATES, _MOST))
    request = Request(data, coords, {}, True, count, random_seed, read_entropy(random_seed))
    found, _ = sample_targets(Network(model, network.posterior), [target, name], request, chunks, progressbar, name)
    probability = found[name].squeeze((ACTION, REPLICATE), drop=True)
    return xr.Dataset({"probability": probability.rename({probability.dims[-1]: STATE})}, attrs=probability.attrs)
