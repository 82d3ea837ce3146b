"""Models that would give a wrong probability are refused, with the remedy."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from bayes_decisions import ModelError, predict_proba
from tests.inference.by_hand import DRAWS, posterior

rng = np.random.default_rng(1)
N = 24
Y = rng.permutation(np.arange(N) % 2)
X, Z = rng.normal(size=N), rng.normal(size=N)
POSTERIOR = posterior(mu=rng.normal(size=(DRAWS, 2)), b=rng.normal(size=DRAWS), u=rng.normal(size=(DRAWS, N)))
ROWS = pytest.mark.parametrize("rows", [3, N, None], ids=["few", "as many", "training"])


def refuses(model, names, rows, match):
    data = None if rows is None else {name: np.resize(Z, rows) for name in names}
    with pytest.raises(ModelError, match=match):
        predict_proba(model, POSTERIOR, "y", data)


HIDDEN = {
    "index": lambda mu, y: (mu[Y], 1),
    "one-hot": lambda mu, y: (np.eye(2)[Y] @ mu, 1),
    "sign": lambda mu, y: ((2 * Y - 1) * mu[0], 1),
    "where": lambda mu, y: (pt.where(Y == 1, mu[1], mu[0]), 1),
    "only in the scale": lambda mu, y: (mu[y], pt.exp(mu)[Y]),
    "numbers only": lambda mu, y: (mu[y], np.array([1.0, 2.0])[Y]),
    "times a covariate": lambda mu, y: (mu[y] + mu[0] * (Y * Z), 1),
    "shared variable": lambda mu, y: (mu[pytensor.shared(Y)], 1),
    "masked assignment": lambda mu, y: (pt.set_subtensor((pt.zeros(N) + mu[0])[Y == 1], mu[1]), 1),
}


@ROWS
@pytest.mark.parametrize("dims", [None, "case"])
@pytest.mark.parametrize("form", HIDDEN)
def test_labels_as_a_numpy_array(form, dims, rows):
    with pm.Model(coords={"case": range(N)}) as model:
        y = pm.Bernoulli("y", 0.5, observed=Y, dims=dims)
        pm.Normal("x", *HIDDEN[form](pm.Normal("mu", shape=2), y), observed=X, dims=dims)
    refuses(model, ["x"], rows, "NumPy array")


@pytest.mark.parametrize("form", ["index", "one-hot", "sign", "masked assignment"])
def test_numpy_labels_in_one_feature_of_two(form):
    with pm.Model() as model:
        mu, y = pm.Normal("mu", shape=2), pm.Bernoulli("y", 0.5, observed=Y)
        pm.Normal("z", mu[y], observed=Z)
        pm.Normal("x", *HIDDEN[form](mu, y), observed=X)
    refuses(model, [], None, "NumPy array")


@ROWS
def test_numpy_labels_inside_a_custom_density(rows):
    with pm.Model() as model:
        pm.Bernoulli("y", 0.5, observed=Y)
        pm.CustomDist("x", pm.Normal("b"), logp=lambda x, b: -((x - b * Y) ** 2), observed=X)
    refuses(model, ["x"], rows, "NumPy array")


@ROWS
@pytest.mark.parametrize("copy", [Y, 2.0 * Y - 1, Y * Z], ids=["same", "sign", "product"])
def test_labels_copied_into_another_data(copy, rows):
    with pm.Model() as model:
        pm.Bernoulli("y", 0.5, observed=pm.Data("labels", Y))
        pm.Normal("x", pm.Normal("b") * pm.Data("copy", copy), observed=X)
    refuses(model, ["x"], rows, "'copy', which repeats the labels")


@ROWS
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside a sound feature"])
def test_a_variable_for_each_class(beside, symbolic, rows):
    with pm.Model() as model:
        mu, labels, x = pm.Normal("mu", shape=2), pm.Data("labels", Y), pm.Data("x", X)
        y = pm.Bernoulli("y", 0.5, observed=labels)
        for k in range(2):
            pm.Normal(f"x{k}", mu[k], observed=x[pt.eq(labels, k)] if symbolic else X[k == Y])
        if beside:
            pm.Normal("z", mu[y], observed=Z)
    refuses(model, ["x" if symbolic else "x0", *["z"] * beside], rows, r"mu\[y\]")


def test_a_plain_covariate_cannot_be_replaced():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * X + pm.Data("z", Z), observed=Y)
    refuses(model, ["z"], N, "Wrap it in pm.Data")


MIXING = {
    "centred": lambda x: x - x.mean(),
    "scaled": lambda x: x / x.std(),
    "largest": lambda x: x / x.max(),
    "running total": lambda x: pt.cumsum(x),
    "lagged": lambda x: pt.concatenate([pt.zeros(1), x[:-1]]),
    "from the first": lambda x: x - x[0],
    "reversed": lambda x: x[::-1],
    "ranked": lambda x: pt.argsort(x),
    "softmax": lambda x: pt.special.softmax(x, axis=0),
    "kernel": lambda x: pt.exp(-((x[:, None] - x) ** 2)).sum(axis=1),
    "scanned": lambda x: pytensor.scan(lambda v, s: v + s / 2, [x], pt.zeros(()), return_updates=False),
}


@pytest.mark.parametrize("rows", [3, len(Y)])
@pytest.mark.parametrize("form", MIXING)
def test_covariates_that_mix_rows(form, rows):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * MIXING[form](pm.Data("x", X)), observed=Y)
    refuses(model, ["x"], rows, "depend on one another")


@ROWS
def test_centring_of_data_that_is_centred_already(rows):
    with pm.Model() as model:
        x = pm.Data("x", X - X.mean())
        pm.Normal("feature", pm.Normal("mu", shape=2)[pm.Bernoulli("y", 0.5, observed=Y)], observed=x - x.mean())
    refuses(model, ["x"], rows, r"X\.mean\(\)")


DEPENDENT = {
    "joint over rows": lambda mu, y: pm.MvNormal("x", mu[y], np.eye(N) + 0.5, observed=X),
    "previous label": lambda mu, y: pm.Normal("x", mu[pt.roll(y, 1)], observed=X),
    "share of labels": lambda mu, y: pm.Normal("x", mu[y] + y.mean(), observed=X),
    "custom": lambda mu, y: pm.CustomDist("x", mu[y], logp=lambda x, m: -((x.cumsum() - m) ** 2), observed=X),
}


@ROWS
@pytest.mark.parametrize("form", DEPENDENT)
def test_features_whose_rows_depend_on_one_another(form, rows):
    with pm.Model() as model:
        DEPENDENT[form](pm.Normal("mu", shape=2), pm.Bernoulli("y", 0.5, observed=Y))
    refuses(model, ["x"], rows, "depend on one another")


@ROWS
@pytest.mark.parametrize("place", ["label", "feature", "between", "between, by NumPy labels"])
def test_a_latent_for_each_row(place, rows):
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=2)
        if place.startswith("between"):
            y = pm.Bernoulli("y", 0.5, observed=Y)
            pm.Normal("x", pm.Normal("u", mu[y if place == "between" else Y]), observed=X)
        else:
            u = pm.Normal("u", shape=N)
            y = pm.Bernoulli("y", logit_p=u if place == "label" else 0, observed=Y)
            pm.Normal("x", mu[y] + (u if place == "feature" else 0), observed=X)
    refuses(model, ["x"], rows, "'u'")


POTENTIALS = {
    "on data": lambda mu, y, x: -((x - mu[0]) ** 2).sum(),
    "on the label": lambda mu, y, x: mu[y],
    "on arrays": lambda mu, y, x: pm.logp(pm.Normal.dist(mu[Y]), Z).sum(),
    "on other data": lambda mu, y, x: (pm.Data("weight", Z) * mu[0]).sum(),
}


@ROWS
@pytest.mark.parametrize("form", POTENTIALS)
def test_a_potential_that_reads_the_rows(form, rows):
    with pm.Model() as model:
        mu, y, x = pm.Normal("mu", shape=2), pm.Bernoulli("y", 0.5, observed=Y), pm.Data("x", X)
        pm.Normal("feature", mu[y], observed=x)
        pm.Potential("extra", POTENTIALS[form](mu, y, x))
    refuses(model, ["x"], rows, "Potential 'extra'.*CustomDist")


@ROWS
def test_the_labels_data_read_in_another_form(rows):
    with pm.Model() as model:
        grade = pm.Data("grade", Y + 1)
        pm.Bernoulli("y", 0.5, observed=grade > 1)
        pm.Normal("x", pm.Normal("b") * grade, observed=X)
    refuses(model, ["x"], rows, "computed from the pm.Data 'grade'")


def test_a_parameter_that_the_trace_lacks():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * pm.Data("x", X) + pm.Normal("a"), observed=Y)
    refuses(model, ["x"], 3, "no draws of the parameter 'a'")


def test_a_trace_of_another_model():
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("mu", shape=3)[pm.Bernoulli("y", 0.5, observed=Y)], observed=X)
    refuses(model, ["x"], 3, "'mu' has length 3")


@pytest.mark.parametrize("family", [pm.Poisson, pm.Normal])
def test_a_target_with_endless_values(family):
    with pm.Model() as model:
        family("y", pt.exp(pm.Normal("b") * pm.Data("x", X) - 5), observed=Y)
    refuses(model, ["x"], 3, "predict_outcomes")


def test_a_custom_label_density_that_is_not_normalised():
    with pm.Model() as model:
        logp = lambda y, eta: pt.switch((y < 0) | (y > 1), -np.inf, y * eta)  # noqa: E731
        pm.CustomDist("y", pm.Normal("b") * pm.Data("x", X), logp=logp, observed=Y)
    refuses(model, ["x"], 3, "must be normalised")


def test_several_labels_in_a_row():
    with pm.Model() as model:
        pm.Multinomial("y", 1, pm.math.softmax(pm.Normal("mu", shape=2)), observed=np.eye(2)[Y])
    refuses(model, [], None, "one label a row")


def test_the_inner_model_of_bambi():
    with pm.Model(coords={"__obs__": range(N)}) as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * (X - X.mean()), observed=Y, dims="__obs__")
    refuses(model, [], None, r"Pass the bambi\.Model itself")


@pytest.mark.parametrize("dim", ["sample", "state"])
def test_a_reserved_row_dim(dim):
    with pm.Model(coords={dim: range(N)}) as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * pm.Data("x", X), observed=Y, dims=dim)
    refuses(model, ["x"], 3, f"row dim is called '{dim}'")
