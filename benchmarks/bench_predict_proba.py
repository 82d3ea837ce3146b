"""`predict_proba` against ``set_data`` and ``compute_log_likelihood`` once a class, on simulated data."""

import time

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import softmax

import bayes_decisions as bd

CHAINS, DRAWS, ROWS, CLASSES, FEATURES = 4, 1000, 1000, 3, 4
SPEED_UP = 2


def build_model(x, y):
    """Gaussian classes with a shared covariance."""
    with pm.Model() as model:
        share = pm.Dirichlet("share", np.ones(CLASSES))
        mean = pm.Normal("mean", shape=(CLASSES, FEATURES))
        packed = pm.LKJCholeskyCov("chol", n=FEATURES, eta=2, sd_dist=pm.HalfNormal.dist(), compute_corr=False)
        labels = pm.Data("labels", y)
        pm.Categorical("y", share, observed=labels)
        pm.MvNormal(
            "x", mean[labels], chol=pm.math.expand_packed_triangular(FEATURES, packed), observed=pm.Data("X", x)
        )
    return model


def made_up_trace(rng):
    """Draws in the support of the model's parameters; their values do not affect the time."""
    size = (CHAINS, DRAWS)
    identity = np.eye(FEATURES)[np.tril_indices(FEATURES)]
    draws = {
        "share": (("chain", "draw", "class"), rng.dirichlet(np.full(CLASSES, 50), size)),
        "mean": (("chain", "draw", "class", "feature"), rng.normal(size=(*size, CLASSES, FEATURES))),
        "chol": (("chain", "draw", "entry"), identity + rng.normal(0, 0.1, (*size, len(identity)))),
    }
    posterior = xr.Dataset(draws, {"chain": range(CHAINS), "draw": range(DRAWS)})
    if az.__version__.startswith("0."):
        return az.InferenceData(posterior=posterior)
    return xr.DataTree.from_dict({"posterior": posterior})


def by_hand(model, trace, x):
    terms = []
    for label in range(CLASSES):
        pm.set_data({"X": x, "labels": np.full(len(x), label)}, model)
        likelihood = pm.compute_log_likelihood(trace, model=model, extend_inferencedata=False, progressbar=False)
        terms.append(likelihood["x"].values + likelihood["y"].values)
    return softmax(np.stack(terms, axis=-1), axis=-1)


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def run() -> list[dict]:
    rng = np.random.default_rng(0)
    training = rng.normal(size=(200, FEATURES)), np.arange(200) % CLASSES
    model, baseline_model = build_model(*training), build_model(*training)
    trace, x = made_up_trace(rng), rng.normal(size=(ROWS, FEATURES))

    def ours():
        return bd.predict_proba(model, trace, "y", {"x": x}, progressbar=False).probability.values

    def baseline():
        return by_hand(baseline_model, trace, x)

    first_seconds, _ = timed(ours)
    np.testing.assert_allclose(ours(), baseline(), rtol=1e-9, atol=1e-12)  # and the baseline's compile cache is warm
    seconds, baseline_seconds = (min(timed(function)[0] for _ in range(2)) for function in (ours, baseline))
    return [
        {
            "work": f"predict_proba, MvNormal classes, {CHAINS * DRAWS:,} draws × {ROWS:,} rows × {CLASSES} classes",
            "baseline": "set_data and compute_log_likelihood once a class",
            "baseline_seconds": baseline_seconds,
            "seconds": seconds,
            "target": f"{SPEED_UP}× faster",
            "met": baseline_seconds >= SPEED_UP * seconds,
            "note": f"{baseline_seconds / seconds:.1f}× on PyMC {pm.__version__}, {FEATURES} features; nothing is "
            f"compiled, and the first call took {first_seconds:.2f} s",
        }
    ]


if __name__ == "__main__":
    for row in run():
        print("\n".join(f"{key}: {value}" for key, value in row.items()))
