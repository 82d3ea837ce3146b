"""Finds a model's variables by name, and refuses those that are not plainly observed."""

from typing import Any

import pymc as pm

from bayes_decisions.errors import InputError, ModelError, listing, suggestion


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
    """Refuse a target that is not an observed variable with rows."""
    observed = [rv.name for rv in model.observed_RVs]
    check_not_imputed(model, name)
    if name not in observed:
        raise InputError(
            f"target must name an observed variable of the model, but is {name!r}; the observed variables are "
            f"{listing(observed)}.{suggestion(name, observed)}"
        )
    check_not_minibatched(model, name)
    if model.named_vars[name].ndim == 0:
        raise ModelError(f"the target {name!r} is a single value. Observe it as a vector, one value a row.")


def check_not_bambi(model: Any) -> None:
    """Refuse the model inside a Bambi model, which is known by its row dim."""
    if "__obs__" in model.dim_lengths:
        raise ModelError(
            "this is Bambi's inner PyMC model (its row dim is '__obs__'). Bambi centres the predictors in it, and "
            "then stores the intercept of the uncentred ones, so its draws do not fit it. Use Bambi's "
            "model.predict, and pass those draws to decide or optimize."
        )


def check_not_imputed(model: Any, name: Any) -> None:
    """Refuse a variable, or either half of it, whose training values PyMC has imputed."""
    stem = str(name).removesuffix("_unobserved").removesuffix("_observed")
    if {f"{stem}_observed", f"{stem}_unobserved"} <= set(model.named_vars):
        raise ModelError(
            f"the training values of {stem!r} have gaps, which PyMC fills with a free variable for each. Build "
            "the same model on the complete rows only, and pass it with these draws; new rows may have gaps."
        )


def check_not_minibatched(model: Any, name: str) -> None:
    """Refuse a variable whose log-density is scaled up from a minibatch."""
    if "Minibatch" in type(model.named_vars[name].owner.op).__name__:
        raise ModelError(
            f"{name!r} is observed in minibatches. Build the same model with pm.Data in place of pm.Minibatch "
            "and without total_size, and pass it with these draws."
        )
