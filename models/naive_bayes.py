"""A generative classifier for binary and categorical features, which are independent within a class.

Every table has a flat Dirichlet prior (for two levels, that is a Beta), so a value that a class has never shown keeps
some probability. The prior is conjugate, so `exact_posterior` can stand in for ``pm.sample``. The data are real:
1,797 handwritten digits (Alpaydin and Kaynak), as scikit-learn ships them, with each pixel cut to on or off.

Run with ``python -m models.naive_bayes``.
"""

import numpy as np
import pymc as pm
import xarray as xr
from sklearn.datasets import load_digits

import bayes_decisions as bd


def build_model(x, y, n_classes, n_levels=2):
    """`x` is (cases, features) with the codes 0 to ``n_levels - 1``, and `y` holds the codes 0, 1, ..."""
    with pm.Model(coords={"state": range(n_classes), "feature": range(x.shape[1])}) as model:
        features, label = pm.Data("x_data", x), pm.Data("y_data", y)
        shares = pm.Dirichlet("shares", np.ones(n_classes), dims="state")
        pm.Categorical("y", shares, observed=label)
        if n_levels == 2:
            table = pm.Beta("table", 1, 1, dims=("state", "feature"))
            pm.Bernoulli("x", table[label], observed=features)
        else:
            table = pm.Dirichlet("table", np.ones((n_classes, x.shape[1], n_levels)))
            pm.Categorical("x", table[label], observed=features)
    return model


def exact_posterior(x, y, n_classes, n_levels=2, draws=1000, seed=0):
    """Independent draws from the posterior of `build_model`."""
    rng, member = np.random.default_rng(seed), np.eye(n_classes)[y]
    counts = np.einsum("ik,ifl->kfl", member, np.eye(n_levels)[x])
    table = rng.standard_gamma(1 + counts, (draws, *counts.shape))
    table = xr.DataArray(table / table.sum(axis=-1, keepdims=True), dims=("draw", "state", "feature", "level"))
    shares = (("draw", "state"), rng.dirichlet(1 + member.sum(axis=0), draws))
    table = table.isel(level=1) if n_levels == 2 else table
    return xr.Dataset({"shares": shares, "table": table}, coords={"state": range(n_classes)})


def binary_digits():
    """The pixels as 0 or 1, and the digits."""
    pixels, digits = load_digits(return_X_y=True)
    return (pixels >= 8).astype(int), digits


def main():
    x, y = binary_digits()
    model, posterior = build_model(x[:300], y[:300], 10), exact_posterior(x[:300], y[:300], 10)
    pred = bd.predict_proba(model, posterior, "y", {"x": x[-500:]})
    loss = bd.LossMatrix.zero_one(range(10))
    policies = {"always answer": bd.decide(pred, loss), "may refer": bd.decide(pred, loss, reject=bd.Reject(cost=0.2))}
    print(bd.evaluate(policies, y[-500:], loss, reject_cost=0.2, random_seed=0).round(3), end="\n\n")
    print(bd.confusion(policies["may refer"], y[-500:]))


if __name__ == "__main__":
    main()
