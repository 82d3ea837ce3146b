"""Targets that were never observed are inferred from their effects."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayes_decisions as bd
from tests.inference.by_hand import DRAWS, assert_bayes, flat, means, posterior

rng = np.random.default_rng(9)
N = 20
Y, NEW = rng.normal(size=N), np.array([0.3, 2.5, -1])
SHARE, M, Z = rng.dirichlet([5, 5, 5], DRAWS), rng.normal(size=(DRAWS, 3)), rng.integers(2, size=(DRAWS, N))


def clusters(offset=0):
    with pm.Model() as model:
        cluster = pm.Categorical("cluster", pm.Dirichlet("share", np.ones(3)), shape=N)
        pm.Normal("y", pm.Normal("m", shape=3)[cluster] + offset, 1, observed=Y)
    return model


def log_joint(y):
    return lambda d, k: np.log(SHARE[d, k]) + stats.norm.logpdf(y, M[d, k])


@pytest.mark.parametrize("drawn", [{}, {"cluster": Z}], ids=["summed out", "sampled"])
def test_the_cluster_of_a_point(drawn):
    for data, y in (({"y": NEW}, NEW), (None, Y)):
        assert_bayes(
            bd.predict_proba(clusters(), posterior(share=SHARE, m=M, **drawn), "cluster", data), log_joint(y), range(3)
        )


def test_clusters_with_a_plain_covariate():
    old, new = pd.DataFrame({"y": Y, "x": Y[::-1]}), pd.DataFrame({"y": NEW, "x": 1.0, "cluster": 0})
    drawn = posterior(share=SHARE, m=M)
    assert_bayes(bd.predict_proba(clusters(old.x), drawn, "cluster"), log_joint(Y - Y[::-1]), range(3))
    assert_bayes(bd.predict_proba(clusters(old.x), drawn, "cluster", new, training=old), log_joint(NEW - 1), range(3))


def test_the_true_value_behind_a_reading():
    with pm.Model() as model:
        truth = pm.Normal("truth", pm.Normal("m", shape=3)[0], 2, shape=N)
        pm.Normal("reading", truth, 0.5, observed=Y)
    pred = bd.predict_outcomes(model, posterior(m=M), "truth", {"reading": NEW})
    precision = 1 / 4 + 4
    centre = (M[:, :1] / 4 + 4 * NEW) / precision
    np.testing.assert_allclose(means(pred), centre, atol=1e-3)
    np.testing.assert_allclose(flat((pred.outcome**2 * pred.weight).sum("replicate")), centre**2 + 1 / precision, 5e-3)


def test_the_rate_behind_a_count():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 3, pm.Exponential("b", 1), shape=N)
        pm.Poisson("count", rate * pm.Data("years", np.arange(1, N + 1)), observed=np.arange(N))
    pred = bd.predict_outcomes(model, posterior(b=SHARE[:, 0]), "rate", {"count": [0, 40], "years": [1, 2]})
    np.testing.assert_allclose(means(pred), np.array([3, 43]) / (SHARE[:, :1] + [1, 2]), rtol=2e-3)


def test_a_label_that_was_added_after_sampling():
    with clusters() as model:
        pm.Bernoulli("next", logit_p=model["m"][0] * NEW)
    pred = bd.predict_proba(model, posterior(m=M), "next")
    np.testing.assert_allclose(flat(pred.probability)[..., 1], special.expit(np.outer(M[:, 0], NEW)))


@pytest.mark.parametrize("observed", [None, 1])
def test_a_single_case(observed):
    with pm.Model() as model:
        ill = pm.Bernoulli("ill", pm.Beta("p", 1, 1), observed=observed)
        pm.Bernoulli("test", pt.switch(ill, 0.9, 0.2), observed=1)
    p = SHARE[:, :1]
    pred = bd.predict_proba(model, posterior(p=p[:, 0]), "ill", {"test": [1, 0]})
    np.testing.assert_allclose(flat(pred.probability)[..., 1], p * [0.9, 0.1] / (p * [0.9, 0.1] + (1 - p) * [0.2, 0.8]))
    pred = bd.predict_proba(model, posterior(p=p[:, 0]), "ill")
    np.testing.assert_allclose(flat(pred.probability)[..., 1], 0.9 * p / (0.9 * p + 0.2 * (1 - p)))


def test_a_class_that_all_rows_share_has_its_posterior():
    with pm.Model() as model:
        which = pm.Categorical("which", [0.2, 0.3, 0.5])
        pm.Deterministic("is_first", pt.eq(which, 0))
        pm.Normal("y", which, observed=Y)
    drawn = posterior(which=Z[:, 0], is_first=Z[:, 0] == 0)
    pred = bd.predict_proba(model, drawn, "which", states=list("abc"))
    np.testing.assert_array_equal(flat(pred.probability), np.eye(3)[Z[:, 0]])
    np.testing.assert_array_equal(flat(bd.predict_proba(model, drawn, "is_first").probability)[:, 1], Z[:, 0] == 0)
    with pytest.raises(bd.ModelError, match="leave out data"):
        bd.predict_proba(model, drawn, "which", {"y": NEW})


def test_a_class_that_informs_a_parameter_is_not_inferred_without_it():
    with pm.Model() as model:
        kind = pm.Bernoulli("kind", 0.5, shape=N)
        pm.Normal("y", kind, observed=Y)
        pm.Normal("y2", pm.Normal("total", kind.sum()), observed=Y)
    drawn = posterior(kind=Z, total=M[:, 0])
    np.testing.assert_array_equal(flat(bd.predict_proba(model, drawn, "kind").probability)[..., 1], Z)
    with pytest.raises(bd.ModelError, match="'total' depends on 'kind'"):
        bd.predict_proba(model, drawn, "kind", {"y": NEW, "y2": NEW})


def test_a_continuous_parameter_has_no_classes():
    with pytest.raises(bd.InputError, match="use predict_outcomes"):
        bd.predict_proba(clusters(), posterior(share=SHARE, m=M, cluster=Z), "m")
