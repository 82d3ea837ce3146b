"""Masks, imputation and minibatches change how a model is fitted, and not what it predicts."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayes_decisions as bd
from tests.inference.by_hand import DRAWS, assert_bayes, flat, means, posterior

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
rng = np.random.default_rng(8)
N = 18
X, NEW, TIME = rng.normal(size=(N, 2)), rng.normal(size=(3, 2)), rng.weibull(2, N)
B, U = rng.normal(size=(DRAWS, 2)) / 2, rng.normal(size=(DRAWS, N))
THIRD, HALF = np.arange(N) % 3 == 0, np.arange(N) % 2 == 0


def life(x, frailty=0):
    return np.exp(B @ x.T + frailty) * special.gamma(1.5)


SPLITS = {
    "NumPy mask": lambda c: (~c, c),
    "data mask": lambda c: (~(mask := pm.Data("censored", c)), mask),
    "data flag": lambda c: (pt.eq(flag := pm.Data("censored", c * 1), 0), pt.eq(flag, 1)),
    "positions": lambda c: (np.flatnonzero(~c), np.flatnonzero(c)),
    "nonzero": lambda c: ((~(mask := pm.Data("censored", c))).nonzero(), mask.nonzero()),
}


def survival(split, censored=THIRD, wrap=pm.Data, frailty=False):
    with pm.Model() as model:
        event, rest = SPLITS[split](censored)
        x, b = wrap("x", X), pm.Normal("b", shape=2)
        scale = pm.Deterministic("scale", pt.exp(x @ b + (pm.Normal("u", shape=N) if frailty else 0)))
        pm.Weibull("time", 2, scale[event], observed=TIME[~censored])
        pm.Potential("survived", -((TIME[censored] / scale[rest]) ** 2))
    return model


@pytest.mark.parametrize("censored", [THIRD, HALF], ids=["a third", "half"])
@pytest.mark.parametrize("split", SPLITS)
def test_survival_times_of_new_rows(split, censored):
    for x in (NEW, X[::-1]):
        pred = bd.predict_outcomes(survival(split, censored), posterior(b=B), "time", {"x": x})
        np.testing.assert_allclose(means(pred), life(x), rtol=1e-3)


def test_a_mask_in_data_drops_no_row():
    pred = bd.predict_outcomes(survival("data mask"), posterior(b=B), "time", {"x": NEW, "censored": [1, 0, 1]})
    np.testing.assert_allclose(means(pred), life(NEW), rtol=1e-3)


@pytest.mark.parametrize("split", ["NumPy mask", "data mask"])
def test_the_training_rows_of_a_survival_model(split):
    pred = bd.predict_outcomes(survival(split, frailty=True), posterior(b=B, u=U), "time", same_rows=True)
    np.testing.assert_allclose(means(pred), life(X, U), rtol=1e-3)
    pred = bd.predict_outcomes(survival(split), posterior(b=B), "time")
    np.testing.assert_allclose(means(pred), life(X[~THIRD] if split == "NumPy mask" else X), rtol=1e-3)


@pytest.mark.parametrize("censored", [THIRD, HALF], ids=["a third", "half"])
@pytest.mark.parametrize("beforehand", [False, True])
def test_survival_from_a_table(beforehand, censored):
    old = pd.DataFrame({"p": X[:, 0], "q": X[:, 1], "time": TIME, "event": 1 - censored})
    model = survival("NumPy mask", censored, lambda _, values: values)
    if beforehand:
        with pm.Model() as model:
            b = pm.Normal("b", shape=2)
            pm.Weibull("time", 2, pt.exp(X[~censored] @ b), observed=TIME[~censored])
            pm.Potential("survived", -((TIME[censored] / pt.exp(X[censored] @ b)) ** 2))
    pred = bd.predict_outcomes(model, posterior(b=B), "time", pd.DataFrame(NEW, columns=["p", "q"]), training=old)
    np.testing.assert_allclose(means(pred), life(NEW), rtol=1e-3)


@pytest.mark.parametrize("covariates", [False, True])
def test_times_that_are_data_too(covariates):
    with pm.Model() as model:
        time, mask, b = pm.Data("seen", TIME), pm.Data("censored", THIRD), pm.Normal("b", shape=2)
        x = pm.Data("x", X)
        event, rest = (pt.exp(x[rows, :] @ b if covariates else b[0]) for rows in (~mask, mask))
        pm.Exponential("time", scale=event, observed=time[~mask])
        pm.Potential("survived", -time[mask] / rest)
    pred = bd.predict_outcomes(model, posterior(b=B), "time", {"x": NEW})
    np.testing.assert_allclose(means(pred), np.exp(B @ NEW.T if covariates else B[:, [0, 0, 0]]), rtol=1e-3)
    assert bd.simulate(model, posterior(b=B), 3, data={"x": NEW})["time"].shape == (2, DRAWS // 2, 3)


@pytest.mark.parametrize("rows", [~THIRD, slice(None)], ids=["the events", "all"])
def test_a_potential_on_the_targets_own_rows_is_refused(rows):
    with survival("NumPy mask") as model:
        pm.Potential("entered", (0.1 / model["scale"][rows]) ** 2)
    with pytest.raises(bd.ModelError, match="Potential 'entered'"):
        bd.predict_outcomes(model, posterior(b=B), "time", {"x": NEW})


GAPPY = np.where(THIRD, np.nan, X[:, 0])


def imputed(x):
    with pm.Model() as model:
        b = pm.Normal("b", shape=2)
        filled = pm.Normal("x", b[0] + pm.Data("z", X[:, 1]), 2, observed=x)
        pm.Normal("y", b[1] * filled, 1, observed=np.where(HALF, np.nan, TIME))
    return model


def test_an_imputed_covariate():
    drawn = posterior(b=B, x_unobserved=U[:, THIRD])
    pred = bd.predict_outcomes(imputed(GAPPY), drawn, "y", {"x": NEW[:, 0]})
    np.testing.assert_allclose(means(pred), np.outer(B[:, 1], NEW[:, 0]), atol=1e-4)
    pred = bd.predict_outcomes(imputed(GAPPY), drawn, "y")
    np.testing.assert_allclose(means(pred), B[:, 1:] * np.where(THIRD, U, GAPPY), atol=1e-4)
    pred = bd.predict_outcomes(imputed(GAPPY), drawn, "y", {"x": [np.nan], "z": [3]}, replicates=4000, random_seed=0)
    np.testing.assert_allclose(means(pred)[:, 0], B[:, 1] * (B[:, 0] + 3), atol=0.15)


def test_an_imputed_column_of_a_table():
    old = pd.DataFrame({"dose": GAPPY, "z": X[:, 1]})
    new = pd.DataFrame({"dose": NEW[:, 0], "z": NEW[:, 1]})
    pred = bd.predict_outcomes(imputed(old.dose), posterior(b=B), "y", new, training=old)
    np.testing.assert_allclose(means(pred), np.outer(B[:, 1], NEW[:, 0]), atol=1e-4)


def test_an_imputed_class():
    with pm.Model() as model:
        kind = pm.Categorical("kind", [0.2, 0.8], observed=np.ma.masked_array(HALF * 1, THIRD))
        pm.Normal("y", pm.Normal("b", shape=2)[kind], 1, observed=TIME)
    drawn = posterior(b=B, kind_unobserved=(U[:, THIRD] > 0) * 1)
    np.testing.assert_allclose(means(bd.predict_outcomes(model, drawn, "y", {"kind": [1, 0]})), B[:, ::-1], atol=1e-4)
    kinds = np.where(THIRD, U > 0, HALF) * 1
    np.testing.assert_allclose(
        means(bd.predict_outcomes(model, drawn, "y")), np.take_along_axis(B, kinds, 1), atol=1e-4
    )
    pred = bd.predict_proba(model, drawn, "kind")
    assert_bayes(pred, lambda d, k: np.log([0.2, 0.8][k]) + stats.norm.logpdf(TIME, B[d, k]), range(2))


@pytest.mark.parametrize("family", ["Normal", "MvNormal"])
def test_imputed_features(family):
    gappy = np.where(np.c_[THIRD, np.arange(N) == 1], np.nan, X)
    with pm.Model() as model:
        y = pm.Bernoulli("y", 0.5, observed=HALF)
        mean = pm.Normal("b", shape=2) * y[:, None]
        getattr(pm, family)("x", mean, np.eye(2) if family == "MvNormal" else 1, observed=gappy)
    for data, x in (({"x": NEW}, NEW), (None, gappy)):
        assert_bayes(
            bd.predict_proba(model, posterior(b=B), "y", data),
            lambda d, k, x=x: np.log(0.5) + np.nansum(stats.norm.logpdf(x, k * B[d]), axis=1),
            range(2),
        )


@pytest.mark.parametrize("form", ["arrays", "data", "total_size alone"])
def test_minibatches(form):
    with pm.Model() as model:
        x, y = X if form == "arrays" else pm.Data("x", X), HALF * 1.0
        if form != "total_size alone":
            x, y = pm.Minibatch(x, y, batch_size=5)
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=2), observed=y, total_size=10 * N)
    for data, rows in (({"x": NEW}, NEW), (None, X)):
        pred = bd.predict_proba(model, posterior(b=B), "y", data, training={"x": X} if form == "arrays" else None)
        np.testing.assert_allclose(flat(pred.probability)[..., 1], special.expit(B @ rows.T))


def test_minibatches_of_a_distribution_with_a_graph_inside():
    with pm.Model() as model:
        x, time = pm.Minibatch(X, TIME, batch_size=5)
        pm.Weibull("time", 2, pt.exp(x @ pm.Normal("b", shape=2)), observed=time, total_size=N)
    pred = bd.predict_outcomes(model, posterior(b=B), "time", {"x": NEW}, training={"x": X})
    np.testing.assert_allclose(means(pred), life(NEW), rtol=1e-3)


def test_gaps_that_the_model_fills_in_itself():
    with pm.Model() as model:
        filled = pt.set_subtensor(pt.as_tensor(GAPPY)[np.flatnonzero(THIRD)], pm.Normal("lost", shape=6))
        pm.Normal("y", pm.Normal("b", shape=2)[0] * filled, observed=TIME)
    drawn, training = posterior(b=B, lost=U[:, THIRD]), {"x": GAPPY}
    for new in (NEW[:, 0], X[:, 1]):
        pred = bd.predict_outcomes(model, drawn, "y", {"x": new}, training=training)
        np.testing.assert_allclose(means(pred), np.outer(B[:, 0], new), atol=1e-4)
    pred = bd.predict_outcomes(model, drawn, "y", training=training)
    np.testing.assert_allclose(means(pred), B[:, :1] * np.where(THIRD, U, GAPPY), atol=1e-4)


def test_a_likelihood_that_is_a_potential():
    with pm.Model() as model:
        chance = pm.Deterministic("chance", pm.math.invlogit(pm.Data("x", X) @ pm.Normal("b", shape=2)))
        pm.Potential("weighted", TIME * pm.logp(pm.Bernoulli.dist(chance), HALF))
    expected = special.expit(B @ NEW.T)
    np.testing.assert_allclose(means(bd.predict_outcomes(model, posterior(b=B), "chance", {"x": NEW})), expected)
    with pytest.raises(bd.ModelError, match="no draws of the parameter 'b'"):
        bd.predict_outcomes(model, posterior(u=U), "chance", {"x": NEW})
    with pytest.raises(bd.ModelError, match=r"is a Potential.*pm\.Bernoulli"):
        bd.predict_proba(model, posterior(b=B), "weighted", {"x": NEW})
    with model:
        pm.Bernoulli("label", chance)
    pred = bd.predict_proba(model, posterior(b=B), "label", {"x": NEW})
    np.testing.assert_allclose(flat(pred.probability)[..., 1], expected)
