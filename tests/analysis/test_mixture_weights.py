import numpy as np
import pytest

from bayes_decisions.analysis.class_priors.mixture_weights import posterior_draw


def test_a_small_concentration_reaches_the_corners_among_many_classes():
    classes, concentration = 10, 0.1
    # Cases that tell nothing leave the Dirichlet prior, whose squared shares sum to (a + 1) / (K a + 1).
    shares = posterior_draw(np.ones((300, classes, 60)), np.full(classes, concentration), np.random.default_rng(0))
    assert (shares**2).sum(axis=-1).mean() == pytest.approx(1.1 / 2, rel=0.15)
