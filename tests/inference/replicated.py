"""Helpers for the tests of predict_outcomes, simulate and bayes_risk."""

import numpy as np

from bayes_decisions import predict_outcomes
from tests.inference.by_hand import posterior


def predict(*args, **options):
    return predict_outcomes(*args, **{"random_seed": 0, "progressbar": False, **options})


def expect(pred, f=lambda y: y):
    """E[f(outcome) | θ] for each draw and row."""
    return (f(pred.outcome) * pred.weight).sum("replicate")


def variance(pred):
    return expect(pred, lambda y: (y - expect(pred)) ** 2)


def around(draws=40, spread=0.05, **centres):
    """A made-up posterior, with each parameter scattered round its centre by this share."""
    rng = np.random.default_rng(0)
    return posterior(
        **{
            name: centre * (1 + spread * rng.normal(size=(draws, *np.shape(centre))))
            for name, centre in centres.items()
        }
    )


def assert_close(actual, expected, **tolerance):
    """Compare labelled arrays, after broadcasting the expected one."""
    expected = expected.broadcast_like(actual).transpose(*actual.dims)
    np.testing.assert_allclose(actual, expected, **tolerance)
