"""Finds a model's variables by name, and says what kind each is."""

from typing import Any

import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.util import UNSET

from bayes_decisions.errors import InputError, ModelError, listing, suggestion
from bayes_decisions.inference.model import symbolic


def check_is_model(model: Any) -> None:
    if not isinstance(model, pm.Model):
        raise InputError(f"model must be a pm.Model, not {type(model).__name__}.")


def full_name(model: Any, name: Any) -> Any:
    """The model's name for a variable, which in a nested model has a prefix that users may leave out."""
    check_is_model(model)
    known = model.root.named_vars
    name = name if isinstance(name, str) else getattr(name, "name", name)
    if not isinstance(name, str):
        return name
    matches = [full for full in (model.name_for(name), name) if full in known]
    matches = matches[:1] or [full for full in known if full.endswith(f"::{name}")]
    return matches[0] if len(matches) == 1 else name


def check_target(model: Any, name: Any) -> None:
    """Refuse a target that is not a random variable with rows."""
    known = [rv.name for rv in (*model.observed_RVs, *model.free_RVs)]
    if name in [variable.name for variable in model.deterministics]:
        raise ModelError(
            f"the target {name!r} is a Deterministic, so it has no density of its own. For its values in new rows, "
            "use predict_outcomes; for class probabilities, name a random variable that is computed from it."
        )
    if name in [variable.name for variable in model.potentials]:
        raise ModelError(
            f"the target {name!r} is a Potential, which has no values to predict. Add a variable with the "
            "distribution that it stands for, such as pm.Bernoulli('label', p), after sampling, and name that."
        )
    if name not in known:
        raise InputError(
            f"target must name a variable of the model, but is {name!r}; the observed variables are "
            f"{listing(rv.name for rv in model.observed_RVs)}.{suggestion(name, known)}"
        )
    if model.named_vars[name].ndim == 0:
        raise ModelError(f"the target {name!r} is a single value. Observe it as a vector, one value a row.")


def check_not_bambi(model: Any) -> None:
    """Refuse the model inside a Bambi model, which is known by its row dim."""
    if "__obs__" in model.dim_lengths:
        raise ModelError(
            "this is Bambi's inner PyMC model (its row dim is '__obs__'). Bambi centres the predictors in it, and "
            "then stores the intercept of the uncentred ones, so its draws do not fit it. Pass the bambi.Model "
            "itself, with a DataFrame as data."
        )


def is_custom(variable: Any) -> bool:
    """Whether a random variable is a ``pm.CustomDist``, whose density may be any formula."""
    return isinstance(variable.owner.op, CustomDistRV | CustomSymbolicDistRV)


def default_transform(variable: Any) -> Any:
    """The transform that PyMC gives a random variable unasked, which says what its support is."""
    model = pm.Model(model=None)
    model.create_value_var(variable, transform=UNSET, default_transform=UNSET, value_var=variable.type())
    return model.rvs_to_transforms[variable]


def is_default_transform(transform: Any, variable: Any) -> bool:
    """Whether `transform` only maps the support, which every draw from the prior is in."""
    if symbolic.has_dims(variable):
        from pymc.dims.distributions.transforms import LogOddsTransform, LogTransform

        if isinstance(transform, LogTransform | LogOddsTransform):
            return True
    return type(transform) is type(default_transform(variable))
