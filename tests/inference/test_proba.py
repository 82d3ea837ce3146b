"""Sound models of many forms agree with SciPy."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

from bayes_decisions import predict_proba
from tests.inference.by_hand import DRAWS, assert_bayes, flat, posterior

rng = np.random.default_rng(0)
N, K, F = 14, 3, 2
Y = np.arange(N) % K
B = Y % 2
X, Z = rng.normal(size=(N, F)), rng.normal(size=N)
NEW, NEW_Z = rng.normal(size=(5, F)), rng.normal(size=5)
P = rng.dirichlet(np.ones(K), DRAWS)
MU, SIGMA = rng.normal(size=(DRAWS, K, F)), rng.uniform(0.5, 2, (DRAWS, K, F))
BETA = rng.normal(size=(DRAWS, F))
GAUSSIAN = posterior(p=P, mu=MU, sigma=SIGMA, beta=BETA)


def gaussian_parameters():
    return pm.Dirichlet("p", np.ones(K)), pm.Normal("mu", shape=(K, F)), pm.HalfNormal("sigma", shape=(K, F))


def gaussian_joint(x):
    return lambda d, k: np.log(P[d, k]) + stats.norm.logpdf(x, MU[d, k], SIGMA[d, k]).sum(axis=1)


def logistic_joint(eta):
    return lambda d, k: special.log_expit(eta(d) * (2 * k - 1))


@pytest.mark.parametrize("dims", [False, True])
@pytest.mark.parametrize("form", ["array", "data, variable", "data, data", "floats"])
@pytest.mark.parametrize("x", [NEW, NEW[:1], X[::-1], None], ids=["few", "one", "as many", "training"])
def test_generative(form, dims, x):
    with pm.Model(coords={"case": range(N), "feature": ["a", "b"]}) as model:
        p, mu, sigma = gaussian_parameters()
        rows, cells = ("case", ("case", "feature")) if dims else (None, None)
        labels = Y if form == "array" else pm.Data("labels", Y * 1.0 if form == "floats" else Y, dims=rows)
        y = pm.Categorical("y", p, observed=labels, dims=rows)
        index = labels if form == "data, data" else labels.astype(int) if form == "floats" else y
        pm.Normal("x", mu[index], sigma[index], observed=X if form == "array" else pm.Data("X", X), dims=cells)
    pred = predict_proba(model, GAUSSIAN, "y", None if x is None else {"x": x})
    assert pred.probability.dims == ("chain", "draw", "case" if dims else "obs", "state")
    assert_bayes(pred, gaussian_joint(X if x is None else x), range(K))


def test_generative_far_in_the_tails():
    with pm.Model() as model:
        p, mu, sigma = gaussian_parameters()
        y = pm.Categorical("y", p, observed=Y)
        pm.Normal("x", mu[y], sigma[y], observed=X)
    x = np.array([[15.0, -12.0], [300.0, 500.0]])
    assert_bayes(predict_proba(model, GAUSSIAN, "y", {"x": x}), gaussian_joint(x), range(K))


LINKS = {
    "logit_p": (lambda eta: {"logit_p": eta}, special.log_expit),
    "sigmoid": (lambda eta: {"p": pm.Deterministic("q", pm.math.sigmoid(eta))}, special.log_expit),
    "written out": (lambda eta: {"p": 1 / (1 + pt.exp(-eta))}, special.log_expit),
    "probit": (lambda eta: {"p": pm.math.invprobit(eta)}, special.log_ndtr),
}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("labels", [B, B.astype(bool), B.astype(float)], ids=["int", "bool", "float"])
def test_binary_regression_is_exact_in_both_tails(link, labels):
    with pm.Model() as model:
        eta = pm.Data("X", X) @ pm.Normal("beta", shape=F)
        pm.Bernoulli("y", **LINKS[link][0](eta), observed=pm.Data("labels", labels))
    x = np.vstack([NEW, NEW * (8 if link == "probit" else 100)])
    pred = predict_proba(model, GAUSSIAN, "y", {"X": x})
    assert "log_evidence" not in pred
    assert_bayes(pred, lambda d, k: LINKS[link][1]((2 * k - 1) * x @ BETA[d]), range(2))


@pytest.mark.parametrize("form", ["logit_p", "softmax", "reference class", "set_subtensor", "einsum"])
def test_softmax_regression(form):
    with pm.Model() as model:
        mu, x = pm.Normal("mu", shape=(K, F)), pm.Data("X", X)
        eta = pt.einsum("nf,kf->nk", x, mu) if form == "einsum" else x @ mu.T
        if form == "reference class":
            eta = pt.concatenate([pt.zeros((N, 1)), eta[:, 1:] - eta[:, :1]], axis=1)
        if form == "set_subtensor":
            eta = pt.set_subtensor(pt.zeros((x.shape[0], K))[:, 1:], eta[:, 1:] - eta[:, :1])
        kind = {"p": pm.math.softmax(eta, axis=-1)} if form == "softmax" else {"logit_p": eta}
        pm.Categorical("y", **kind, observed=Y)
    x = np.vstack([NEW, NEW * 60])
    assert_bayes(predict_proba(model, GAUSSIAN, "y", {"X": x}), lambda d, k: x @ MU[d, k], range(K))


@pytest.mark.parametrize(("family", "law"), [(pm.OrderedLogistic, stats.logistic), (pm.OrderedProbit, stats.norm)])
def test_ordered_labels(family, law):
    cuts = np.sort(rng.normal(size=(DRAWS, 2)))
    with pm.Model() as model:
        c = pm.Normal("c", [-1, 1], transform=pm.distributions.transforms.ordered)
        family("y", eta=pm.Data("X", X) @ pm.Normal("beta", shape=F), cutpoints=c, observed=Y)
    x = np.vstack([NEW, NEW * (40 if law is stats.logistic else 6)])

    def expected(d, k):
        low, high = (np.r_[-np.inf, cuts[d], np.inf][at] - x @ BETA[d] for at in (k, k + 1))
        return np.log(np.where(low > 0, law.sf(low) - law.sf(high), law.cdf(high) - law.cdf(low)))

    assert_bayes(predict_proba(model, posterior(c=cuts, beta=BETA), "y", {"X": x}), expected, range(K))


@pytest.mark.parametrize("form", ["shared", "by class", "precision"])
def test_multivariate_normal(form):
    packed = rng.uniform(0.5, 1.5, (K, DRAWS, 3))
    lower = np.zeros((K, DRAWS, F, F))
    lower[..., *np.tril_indices(F)] = packed
    with pm.Model() as model:
        p, mu, _ = gaussian_parameters()
        chols = [pm.LKJCholeskyCov(f"c{k}", n=F, eta=2, sd_dist=pm.HalfNormal.dist())[0] for k in range(K)]
        y = pm.Categorical("y", p, observed=Y)
        spread = {"shared": {"chol": chols[0]}, "by class": {"chol": pt.stack(chols)[y]}}
        pm.MvNormal("x", mu[y], **spread.get(form, {"tau": chols[0] @ chols[0].T}), observed=X)

    def expected(d, k):
        chol = lower[k if form == "by class" else 0, d]
        cov = np.linalg.inv(chol @ chol.T) if form == "precision" else chol @ chol.T
        return np.log(P[d, k]) + stats.multivariate_normal.logpdf(NEW, MU[d, k], cov)

    draws = posterior(p=P, mu=MU, **{f"c{k}": packed[k] for k in range(K)})
    assert_bayes(predict_proba(model, draws, "y", {"x": NEW}), expected, range(K))


def normal_logp(value, m, s):
    return -0.5 * ((value - m) / s) ** 2 - pt.log(s) - np.log(2 * np.pi) / 2


def censored(x, m, s):
    return np.where(x >= 1, stats.norm.logsf(1, m, s), stats.norm.logpdf(x, m, s))


def zero_inflated(x, m, s):
    return np.log(0.3 * (x == 0) + 0.7 * stats.poisson.pmf(x, s))


REAL, POSITIVE, COUNTS = [-1.0, 0.3, 40.0], [0.1, 0.6, 1.0], [0, 1, 3]
WEIGHTS = np.array([0.3, 0.7])
FAMILIES = {
    "StudentT": (
        lambda m, s, **o: pm.StudentT("x", nu=4, mu=m, sigma=s, **o),
        lambda x, m, s: stats.t.logpdf(x, 4, m, s),
        REAL,
    ),
    "Gamma": (
        lambda m, s, **o: pm.Gamma("x", s, pt.exp(m), **o),
        lambda x, m, s: stats.gamma.logpdf(x, s, scale=np.exp(-m)),
        POSITIVE,
    ),
    "support by class": (
        lambda m, s, **o: pm.Uniform("x", m - 3 * s, m + 3 * s, **o),
        lambda x, m, s: stats.uniform.logpdf(x, m - 3 * s, 6 * s),
        [-1.5, 0.0, 1.5],
    ),
    "Poisson": (lambda m, s, **o: pm.Poisson("x", s, **o), lambda x, m, s: stats.poisson.logpmf(x, s), COUNTS),
    "NegativeBinomial": (
        lambda m, s, **o: pm.NegativeBinomial("x", mu=pt.exp(m), alpha=s, **o),
        lambda x, m, s: stats.nbinom.logpmf(x, s, s / (s + np.exp(m))),
        COUNTS,
    ),
    "ZeroInflatedPoisson": (lambda m, s, **o: pm.ZeroInflatedPoisson("x", 0.7, s, **o), zero_inflated, COUNTS),
    "NormalMixture": (
        lambda m, s, **o: pm.NormalMixture("x", WEIGHTS, mu=pt.stack([m, -m], axis=-1), sigma=s[:, None], **o),
        lambda x, m, s: special.logsumexp(stats.norm.logpdf(x[:, None], [m, -m], s), b=WEIGHTS, axis=1),
        REAL,
    ),
    "Mixture": (
        lambda m, s, **o: pm.Mixture("x", WEIGHTS, [pm.Normal.dist(m, s), pm.Laplace.dist(0, s)], **o),
        lambda x, m, s: np.log(0.3 * stats.norm.pdf(x, m, s) + 0.7 * stats.laplace.pdf(x, 0, s)),
        REAL,
    ),
    "Censored": (lambda m, s, **o: pm.Censored("x", pm.Normal.dist(m, s), None, 1, **o), censored, POSITIVE),
    "Truncated": (
        lambda m, s, **o: pm.Truncated("x", pm.Gamma.dist(s, 1), upper=2, **o),
        lambda x, m, s: stats.gamma.logpdf(x, s) - stats.gamma.logcdf(2, s),
        POSITIVE,
    ),
    "TruncatedNormal": (
        lambda m, s, **o: pm.TruncatedNormal("x", m, s, lower=0, **o),
        lambda x, m, s: stats.truncnorm.logpdf(x, -m / s, np.inf, m, s),
        POSITIVE,
    ),
    "HurdleGamma": (
        lambda m, s, **o: pm.HurdleGamma("x", 0.7, alpha=s, beta=1, **o),
        lambda x, m, s: np.where(x == 0, np.log(0.3), np.log(0.7) + stats.gamma.logpdf(x, s)),
        [0.0, 0.5, 2.0],
    ),
    "CustomDist logp": (lambda m, s, **o: pm.CustomDist("x", m, s, logp=normal_logp, **o), stats.norm.logpdf, REAL),
    "CustomDist summed": (
        lambda m, s, **o: pm.CustomDist("x", m, s, logp=lambda *a: normal_logp(*a).sum(), **o),
        stats.norm.logpdf,
        REAL,
    ),
    "CustomDist dist": (
        lambda m, s, **o: pm.CustomDist(
            "x", m, s, dist=lambda m, s, size: pt.exp(pm.Normal.dist(m, s, size=size)), **o
        ),
        lambda x, m, s: stats.lognorm.logpdf(x, s, scale=np.exp(m)),
        POSITIVE,
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_feature_distributions(family):
    build, logpdf, x = FAMILIES[family]
    with pm.Model() as model:
        p, mu, sigma = gaussian_parameters()
        y = pm.Categorical("y", p, observed=Y)
        build(mu[y, 0], sigma[y, 0], observed=np.resize(x, N))
    pred = predict_proba(model, GAUSSIAN, "y", {"x": x})
    assert_bayes(pred, lambda d, k: np.log(P[d, k]) + logpdf(np.array(x), MU[d, k, 0], SIGMA[d, k, 0]), range(K))


def test_naive_bayes_with_categorical_binary_and_multinomial_features():
    table, words = rng.dirichlet(np.ones(4), (DRAWS, K, F)), rng.dirichlet(np.ones(4), (DRAWS, K))
    on = special.expit(MU)
    with pm.Model() as model:
        y = pm.Categorical("y", pm.Dirichlet("p", np.ones(K)), observed=Y)
        pm.Categorical("c", pm.Dirichlet("table", np.ones((K, F, 4)))[y], observed=rng.integers(4, size=(N, F)))
        pm.Bernoulli("b", pm.Beta("on", 1, 1, shape=(K, F))[y], observed=X > 0)
        counts = pm.Data("counts", rng.integers(3, size=(N, 4)))
        pm.Multinomial("w", counts.sum(axis=1), pm.Dirichlet("words", np.ones((K, 4)))[y], observed=counts)
    c, b, w = rng.integers(4, size=(5, F)), NEW > 0, rng.integers(1, 5, size=(5, 4))

    def expected(d, k):
        cells = np.log(table[d, k, np.arange(F), c]) + stats.bernoulli.logpmf(b, on[d, k])
        return np.log(P[d, k]) + cells.sum(axis=1) + stats.multinomial.logpmf(w, w.sum(axis=1), words[d, k])

    draws = posterior(p=P, table=table, on=on, words=words)
    assert_bayes(predict_proba(model, draws, "y", {"c": c, "b": b, "w": w}), expected, range(K))


@pytest.mark.parametrize("parent", ["variable", "data"])
def test_a_cause_and_an_effect_of_the_label(parent):
    with pm.Model() as model:
        beta, mu = pm.Normal("beta", shape=F), pm.Normal("mu", shape=(K, F))
        ages = pm.Data("ages", Z)
        age = pm.Normal("age", beta[0], 2, observed=ages)
        age = age if parent == "variable" else ages
        y = pm.Bernoulli("y", logit_p=beta[1] * age, observed=B)
        pm.Normal("x", mu[y] + age[:, None], observed=X)

    def expected(d, k):
        effect = stats.norm.logpdf(NEW, MU[d, k] + NEW_Z[:, None]).sum(axis=1)
        return stats.norm.logpdf(NEW_Z, BETA[d, 0], 2) + special.log_expit((2 * k - 1) * BETA[d, 1] * NEW_Z) + effect

    pred = predict_proba(model, GAUSSIAN, "y", {"x": NEW, "ages": NEW_Z})
    assert pred.log_evidence.attrs["features"] == "age, x"
    assert_bayes(pred, expected, range(2))


SELECTIONS = {
    "one-hot": lambda mu, y: pt.eye(K)[y] @ mu,
    "to_one_hot": lambda mu, y: pt.extra_ops.to_one_hot(y, K) @ mu,
    "switch": lambda mu, y: pt.where(pt.eq(y, 0)[:, None], mu[0], pt.where(pt.eq(y, 1)[:, None], mu[1], mu[2])),
    "row numbers": lambda mu, y: (pt.ones((N, 1, 1)) * mu)[np.arange(N), y],
    "transposed": lambda mu, y: mu.T[:, y].T,
    "reshaped": lambda mu, y: mu[y].reshape((N * F,)).reshape((N, F)),
    "stacked": lambda mu, y: pt.stack([mu[y, f] for f in range(F)], axis=1),
    "tensordot": lambda mu, y: pt.tensordot(pt.eq(y[:, None], np.arange(K)), mu, axes=1),
}


@pytest.mark.parametrize("form", SELECTIONS)
def test_ways_to_pick_a_class_mean(form):
    with pm.Model() as model:
        p, mu, sigma = gaussian_parameters()
        y = pm.Categorical("y", p, observed=Y)
        pm.Normal("x", SELECTIONS[form](mu, y), sigma[y], observed=X)
    assert_bayes(predict_proba(model, GAUSSIAN, "y", {"x": NEW}), gaussian_joint(NEW), range(K))


def test_rows_on_the_second_axis():
    with pm.Model() as model:
        p, mu, sigma = gaussian_parameters()
        y = pm.Categorical("y", p, observed=Y)
        pm.Normal("x", mu[y].T, sigma[y].T, observed=X.T)
    assert_bayes(predict_proba(model, GAUSSIAN, "y", {"x": NEW.T}), gaussian_joint(NEW), range(K))


@pytest.mark.parametrize("x", [rng.normal(size=(2, 4)), rng.normal(size=(4, 4))])
def test_other_dims_have_the_training_length_by_chance(x):
    mu_draws, p_draws = rng.normal(size=(DRAWS, 4, 4)), rng.dirichlet(np.ones(4), DRAWS)
    offsets, scales = np.array([0.1, 0.2, 0.3, 0.4]), np.array([1.0, 2.0, 3.0, 4.0])
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=(4, 4))
        pm.Potential("shrink", -((mu - offsets) ** 2).sum())
        y = pm.Categorical("y", pm.Dirichlet("p", np.ones(4)), observed=[0, 1, 2, 3])
        pm.Normal("x", mu[y] + offsets, pm.Data("scales", scales), observed=rng.normal(size=(4, 4)))
    assert_bayes(
        predict_proba(model, posterior(mu=mu_draws, p=p_draws), "y", {"x": x}),
        lambda d, k: np.log(p_draws[d, k]) + stats.norm.logpdf(x, mu_draws[d, k] + offsets, scales).sum(axis=1),
        range(4),
    )


@pytest.mark.parametrize("data", [{"x": NEW}, None])
@pytest.mark.parametrize("size", [5, N])
def test_parts_of_the_model_that_do_not_concern_the_rows(data, size):
    with pm.Model() as model:
        p, mu, sigma = gaussian_parameters()
        pm.Potential("ordered", pt.switch(mu[0, 0] < pm.Data("limit", 9.0), 0, -np.inf))
        pm.Normal("survey", pm.Normal("slope") * np.linspace(0, 1, size) + mu[0, 0], observed=Z[:size])
        pm.Normal("scaled by the data", sigma=(rows := pm.Data("X", X)).std())
        y = pm.Categorical("y", p, observed=Y)
        pm.Normal("x", mu[y], sigma[y], observed=rows)
    assert_bayes(predict_proba(model, GAUSSIAN, "y", data), gaussian_joint(NEW if data else X), range(K))


def test_data_that_is_not_per_row_can_be_set():
    with pm.Model() as model:
        eta = (pm.Data("X", X) - pm.Data("centre", X.mean(axis=0))) @ pm.Normal("beta", shape=F)
        pm.Bernoulli("y", logit_p=eta, observed=B)
    for extra, centre in (({}, X.mean(axis=0)), ({"centre": [1, 2]}, np.array([1, 2]))):
        pred = predict_proba(model, GAUSSIAN, "y", {"X": NEW} | extra)
        assert_bayes(pred, logistic_joint(lambda d, centre=centre: (NEW - centre) @ BETA[d]), range(2))


def test_plain_covariates_serve_for_the_training_rows():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Normal("beta", shape=F), observed=B)
    assert_bayes(predict_proba(model, GAUSSIAN, "y"), logistic_joint(lambda d: X @ BETA[d]), range(2))


@pytest.mark.parametrize("data", [{"raw": np.exp(NEW)}, {"x": NEW}])
def test_observed_values_computed_from_data(data):
    with pm.Model() as model:
        p, mu, sigma = gaussian_parameters()
        grade = pm.Data("grade", Y + 1)
        y = pm.Categorical("y", p, observed=grade - 1)
        pm.Normal("x", mu[grade - 1], sigma[y], observed=pt.log(pm.Data("raw", np.exp(X))))
    assert_bayes(predict_proba(model, GAUSSIAN, "y", data), gaussian_joint(NEW), range(K))


def test_a_computed_feature_that_another_reads():
    with pm.Model() as model:
        mu, raw = pm.Normal("mu", shape=(K, F)), pm.Data("raw", np.exp(Z))
        y = pm.Categorical("y", np.ones(K) / K, observed=Y)
        pm.Normal("z", mu[y, 0], observed=pt.log(raw))
        pm.Normal("x", mu[y, 1] + pt.log(raw), observed=X[:, 0])
    assert_bayes(
        predict_proba(model, GAUSSIAN, "y", {"z": NEW_Z, "x": NEW[:, 0]}),
        lambda d, k: stats.norm.logpdf([NEW_Z, NEW[:, 0] - NEW_Z], MU[d, k, :, None]).sum(axis=0) - np.log(K),
        range(K),
    )


def test_a_given_covariate_that_matched_the_labels_in_training():
    with pm.Model() as model:
        p, mu, sigma = gaussian_parameters()
        y = pm.Categorical("y", p, observed=Y)
        pm.Normal("x", mu[y] + pm.Data("dose", Y / 2)[:, None], sigma[y], observed=X)
    pred = predict_proba(model, GAUSSIAN, "y", {"x": NEW, "dose": NEW_Z})
    assert_bayes(pred, gaussian_joint(NEW - NEW_Z[:, None]), range(K))


def test_labels_and_covariates_in_one_table():
    with pm.Model() as model:
        table = pm.Data("table", np.c_[B, X])
        pm.Bernoulli("y", logit_p=table[:, 1:] @ pm.Normal("beta", shape=F), observed=table[:, 0])
    pred = predict_proba(model, GAUSSIAN, "y", {"table": np.c_[np.zeros(5), NEW]})
    assert_bayes(pred, logistic_joint(lambda d: NEW @ BETA[d]), range(2))


def test_boolean_labels_can_be_negated():
    with pm.Model() as model:
        mu, sick = pm.Normal("mu", shape=(K, F)), pm.Data("sick", B.astype(bool))
        pm.Bernoulli("y", 0.2, observed=sick)
        pm.Normal("x", pt.where(~sick.astype(bool)[:, None], mu[0], mu[1]), observed=X)
    pred = predict_proba(model, GAUSSIAN, "y", {"x": NEW})
    assert_bayes(pred, lambda d, k: np.log([0.8, 0.2][k]) + stats.norm.logpdf(NEW, MU[d, k]).sum(axis=1), range(2))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_narrow_training_data_does_not_round_new_rows(dtype):
    with pm.Model() as model:
        x = pm.Data("X", (X * 10).astype(dtype))
        pm.Bernoulli("y", logit_p=(x * x) @ pm.Normal("beta", shape=F), observed=B)
    for x in (NEW, np.full((1, F), 12, "int8")):
        pred = predict_proba(model, GAUSSIAN, "y", {"X": x})
        assert_bayes(pred, logistic_joint(lambda d, x=x: (x * 1.0) ** 2 @ BETA[d]), range(2))


def test_float32_model_and_draws():
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        p, mu, sigma = gaussian_parameters()
        y = pm.Categorical("y", p, observed=Y)
        pm.Normal("x", mu[y], sigma[y], observed=X)
    pred = predict_proba(model, GAUSSIAN.astype("float32"), "y", {"x": NEW})
    exact = [[gaussian_joint(NEW)(d, k) for k in range(K)] for d in range(DRAWS)]
    np.testing.assert_allclose(flat(pred.probability), special.softmax(exact, 1).swapaxes(1, 2), atol=1e-5)


def test_zero_sum_effects_in_a_nested_model():
    effects = MU - MU.mean(axis=1, keepdims=True)
    with pm.Model("clinic") as model:
        with pm.Model("effects"):
            mu = pm.ZeroSumNormal("mu", shape=(F, K))
        pm.Categorical("y", logit_p=pm.Data("X", X) @ mu, observed=Y)
    draws = posterior(**{"clinic::effects::mu": effects.swapaxes(1, 2)})
    for prefix in ("", "clinic::"):
        pred = predict_proba(model, draws, f"{prefix}y", {f"{prefix}X": NEW})
        assert_bayes(pred, lambda d, k: NEW @ effects[d, k], range(K))


@pytest.mark.parametrize("index", ["variable", "data"])
def test_pymc_dims(index):
    with pm.Model(coords={"case": range(N), "feature": ["a", "b"], "class": range(K)}) as model:
        p = pmd.Dirichlet("p", pmd.as_xtensor(np.ones(K), dims=("class",)), core_dims="class")
        mu, sigma = pmd.Normal("mu", dims=("class", "feature")), pmd.HalfNormal("sigma", dims=("class", "feature"))
        labels = pmd.Data("labels", Y, dims="case")
        y = pmd.Categorical("y", p=p, core_dims="class", observed=labels, dims="case")
        pick = {"class": y if index == "variable" else labels}
        observed = xr.DataArray(X, dims=("case", "feature"))
        pmd.Normal("x", mu.isel(pick), sigma.isel(pick), observed=observed, dims=("case", "feature"))
    pred = predict_proba(model, GAUSSIAN, "y", {"x": xr.DataArray(NEW.T, dims=("feature", "case"))})
    assert pred.probability.dims == ("chain", "draw", "case", "state")
    assert_bayes(pred, gaussian_joint(NEW), range(K))


def test_binomial_label_whose_range_comes_from_the_new_rows():
    with pm.Model() as model:
        rate = pm.math.sigmoid(pm.Normal("beta", shape=F)[0])
        y = pm.Binomial("y", pm.Data("n", np.full(N, 2)), rate, observed=Y)
        pm.Normal("x", y, observed=Z)
    n = np.array([1, 2, 3, 4, 4])
    pred = predict_proba(model, GAUSSIAN, "y", {"x": NEW_Z, "n": n})
    assert pred.state.values.tolist() == [0, 1, 2, 3, 4]
    rates = special.expit(BETA[:, 0])
    assert_bayes(pred, lambda d, k: stats.binom.logpmf(k, n, rates[d]) + stats.norm.logpdf(NEW_Z, k), range(5))


@pytest.mark.parametrize("x", [NEW_Z, np.full(2, np.nan)])
def test_a_label_whose_values_are_all_equally_likely(x):
    with pm.Model() as model:
        y = pm.DiscreteUniform("y", 0, K - 1, observed=Y)
        pm.Normal("x", pm.Normal("mu", shape=(K, F))[y, 0], observed=Z)
    pred = predict_proba(model, GAUSSIAN, "y", {"x": x})
    assert_bayes(pred, lambda d, k: np.nan_to_num(stats.norm.logpdf(x, MU[d, k, 0])) - np.log(K), range(K))


def test_custom_label_of_plus_and_minus_one():
    with pm.Model() as model:
        eta = pm.Data("X", X) @ pm.Normal("beta", shape=F)
        pm.CustomDist("y", eta, logp=lambda y, eta: -pt.softplus(-y * eta), observed=2 * B - 1)
    pred = predict_proba(model, GAUSSIAN, "y", {"X": NEW})
    assert pred.state.values.tolist() == [-1, 1]
    assert_bayes(pred, logistic_joint(lambda d: NEW @ BETA[d]), range(2))


def test_labels_in_a_column():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Data("X", X) @ pm.Normal("beta", shape=F)[:, None], observed=B[:, None])
    assert_bayes(predict_proba(model, GAUSSIAN, "y", {"X": NEW}), logistic_joint(lambda d: NEW @ BETA[d]), range(2))


def test_operations_that_only_pytensor_can_run():
    with pm.Model() as model:
        x, beta = pm.Data("X", X), pm.Normal("beta", shape=F)
        total = pytensor.scan(lambda col, b, s: s + col * b, [x.T, beta], pt.zeros(x.shape[0]), return_updates=False)
        pm.Bernoulli("y", logit_p=total[-1] + pt.argsort(x, axis=1)[:, 0], observed=B)
    pred = predict_proba(model, GAUSSIAN, "y", {"X": NEW})
    assert_bayes(pred, logistic_joint(lambda d: NEW @ BETA[d] + NEW.argmin(axis=1)), range(2))
