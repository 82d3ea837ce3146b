"""A generative classifier: each class is a multivariate normal, with one shared covariance or one of its own.

The prior is the conjugate normal-inverse-Wishart, set for standardised features, so `exact_posterior` can stand in
for ``pm.sample``. The data are real: 178 wines of three cultivars (Forina and others), as scikit-learn ships them.

Run with ``python -m models.gaussian_classes``.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy.stats
import xarray as xr
from sklearn.datasets import load_wine

import bayes_decisions as bd

#: How many cases the prior of a class mean is worth.
MEAN_WEIGHT = 0.5


def build_model(x, y, n_classes, shared=True):
    """`x` is (cases, features), and `y` holds the codes 0, 1, ..."""
    size, groups = x.shape[1], 1 if shared else n_classes
    with pm.Model(coords={"state": range(n_classes)}) as model:
        features, label = pm.Data("x_data", x), pm.Data("y_data", y)
        shares = pm.Dirichlet("shares", np.ones(n_classes), dims="state")
        pm.Categorical("y", shares, observed=label)

        # Bartlett's factor of the precision, for an inverse-Wishart covariance whose prior mean is the identity.
        diagonal = pm.ChiSquared("diagonal", 3 + np.arange(size), shape=(groups, size))
        below = pm.Normal("below", shape=(groups, size * (size - 1) // 2))
        factor = pt.sqrt(diagonal)[:, None] * np.eye(size)
        factor = pt.set_subtensor(factor[:, *np.tril_indices(size, -1)], below)
        chol = pt.linalg.solve_triangular(factor, np.eye(size), lower=True, b_ndim=2)

        mean = pm.MvNormal("mean", np.zeros(size), chol=chol / np.sqrt(MEAN_WEIGHT), shape=(n_classes, size))
        pm.MvNormal("x", mean[label], chol=chol[0] if shared else chol[label], observed=features)
    return model


def exact_posterior(x, y, n_classes, shared=True, draws=1000, seed=0):
    """Independent draws from the posterior of `build_model`."""
    rng, size, member = np.random.default_rng(seed), x.shape[1], np.eye(n_classes)[y]
    counts = member.sum(axis=0)
    weight = counts + MEAN_WEIGHT
    centre = member.T @ x / weight[:, None]
    scatter = np.stack([x[y == k].T @ x[y == k] - weight[k] * np.outer(c, c) for k, c in enumerate(centre)])
    groups = [(len(y), scatter.sum(axis=0))] if shared else zip(counts, scatter, strict=True)
    covariance = [scipy.stats.invwishart(size + 2 + n, np.eye(size) + s).rvs(draws, rng) for n, s in groups]
    chol = np.linalg.cholesky(np.stack(covariance, axis=1))
    factor, noise = np.linalg.inv(chol), rng.normal(size=(draws, n_classes, size, 1))
    return xr.Dataset(
        {
            "shares": (("draw", "state"), rng.dirichlet(1 + counts, draws)),
            "diagonal": (("draw", "group", "feature"), np.diagonal(factor, axis1=-2, axis2=-1) ** 2),
            "below": (("draw", "group", "pair"), factor[..., *np.tril_indices(size, -1)]),
            "mean": (("draw", "state", "feature"), centre + (chol @ noise)[..., 0] / np.sqrt(weight)[:, None]),
        },
        coords={"state": range(n_classes)},
    )


def main():
    x, y = load_wine(return_X_y=True)
    x, train = x[:, [0, 6, 9]], np.arange(len(y)) % 2 == 0  # alcohol, flavanoids and colour
    x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    loss, policies = bd.LossMatrix.zero_one([0, 1, 2]), {}
    for name, shared in {"shared": True, "separate": False}.items():
        model = build_model(x[train], y[train], 3, shared)
        posterior = exact_posterior(x[train], y[train], 3, shared)  # With another prior: pm.sample(model=model)
        policies[name] = bd.decide(bd.predict_proba(model, posterior, "y", {"x": x[~train]}), loss)
    print(bd.evaluate(policies, y[~train], loss, random_seed=0).round(3))


if __name__ == "__main__":
    main()
