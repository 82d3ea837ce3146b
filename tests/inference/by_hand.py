"""Made-up posteriors, and Bayes' theorem with SciPy, for the tests of predict_proba."""

import numpy as np
import xarray as xr
from scipy import special

DRAWS = 6


def posterior(**draws):
    """A Dataset of two chains from arrays whose first axis is the draws."""
    return xr.Dataset(
        {
            name: (
                ("chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 1))),
                values.reshape(2, -1, *values.shape[1:]),
            )
            for name, values in draws.items()
        }
    )


def flat(array):
    """The values of a result, with chains and draws as one axis."""
    return array.values.reshape(-1, *array.shape[2:])


def assert_bayes(pred, log_joint, classes, draws=DRAWS):
    """`log_joint(draw, k)` is log p(y = k, x | θ) for all rows."""
    expected = np.array([np.stack([log_joint(d, k) for k in classes], axis=-1) for d in range(draws)])
    np.testing.assert_allclose(flat(pred.probability), special.softmax(expected, -1), rtol=1e-9, atol=1e-300)
    if "log_evidence" in pred:
        evidence = special.logsumexp(expected, axis=-1)
        np.testing.assert_allclose(flat(pred.log_evidence), evidence, rtol=1e-9, atol=1e-9)


def means(pred):
    """The mean of predicted outcomes, as (draw, row, ...)."""
    return flat((pred.outcome * pred.weight).sum("replicate"))
