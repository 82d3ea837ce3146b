"""Missing features are marginalised exactly, and a bad row spoils no other."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from bayes_decisions import DecisionWarning, InputError, LossMatrix, Reject, decide, is_novel, predict_proba
from tests.inference.by_hand import DRAWS, assert_bayes, flat, posterior

rng = np.random.default_rng(3)
N, F, PRIOR = 10, 3, np.log([0.7, 0.3])
Y, X = np.arange(N) % 2, rng.normal(size=(N, F))
MU, ROOT = rng.normal(size=(DRAWS, 2, F)), rng.normal(size=(DRAWS, 2, F, F))
COV = ROOT @ ROOT.mT + np.eye(F)
TRACE = posterior(mu=MU, cov=COV)
#: Every pattern of gaps, twice.
GAPS = np.array(list(np.ndindex(2, 2, 2)) * 2, bool)
NEW = np.where(GAPS, np.nan, rng.normal(size=GAPS.shape))


def parts():
    return pm.Normal("mu", shape=(2, F)), pm.Bernoulli("y", 0.3, observed=Y)


def independent(x):
    return lambda d, k: PRIOR[k] + np.nansum(stats.norm.logpdf(x, MU[d, k]), axis=1)


@pytest.mark.parametrize("form", ["matrix", "transposed", "columns", "computed", "custom"])
def test_independent_features(form):
    with pm.Model() as model:
        mu, y = parts()
        data = {"x": NEW}
        if form == "matrix":
            pm.Normal("x", mu[y], observed=X)
        elif form == "transposed":
            pm.Normal("x", mu[y].T, observed=X.T)
            data = {"x": NEW.T}
        elif form == "custom":
            pm.CustomDist("x", mu[y], logp=lambda x, m: pm.logp(pm.Normal.dist(m), x), observed=X)
        elif form == "computed":
            pm.Normal("x", mu[y], observed=pt.log(pm.Data("raw", np.exp(X))))
            data = {"raw": np.exp(NEW)}
        else:
            table = pm.Data("x", X)
            for column in range(F):
                pm.Normal(f"x{column}", mu[y, column], observed=table[:, column])
    assert_bayes(predict_proba(model, TRACE, "y", data), independent(NEW), range(2))


@pytest.mark.parametrize("chunks", [None, 1, 5])
@pytest.mark.parametrize("shared", [False, True])
def test_multivariate_normal(shared, chunks):
    with pm.Model() as model:
        mu, y = parts()
        cov = pm.Flat("cov", shape=(2, F, F))
        pm.MvNormal("x", mu[y], cov[0] if shared else cov[y], observed=X)

    def expected(d, k):
        cov = COV[d, 0 if shared else k]
        return PRIOR[k] + np.array([
            stats.multivariate_normal.logpdf(x[at], MU[d, k, at], cov[np.ix_(at, at)]) if at.any() else 0
            for x, at in zip(NEW, ~GAPS, strict=True)
        ])  # fmt: skip

    pred = predict_proba(model, TRACE, "y", {"x": NEW}, chunks=chunks)
    assert_bayes(pred, expected, range(2))
    assert pred.missing.values[:4].tolist() == ["", "x[2]", "x[1]", "x[1] x[2]"]


@pytest.mark.parametrize("chunks", [None, 5])
def test_rows_with_gaps_reach_a_decision(chunks):
    with pm.Model() as model:
        mu, y = parts()
        pm.Normal("x", mu[y], observed=X)
    pred = predict_proba(model, TRACE, "y", {"x": NEW}, chunks=chunks)
    decision = decide(pred, LossMatrix.zero_one([0, 1]), reject=Reject(flagged=is_novel(pred, pred))).compute()
    odds = np.array([independent(NEW)(d, 1) - independent(NEW)(d, 0) for d in range(DRAWS)])
    np.testing.assert_allclose(decision.risk.sel(action=0), stats.logistic.cdf(odds).mean(axis=0))
    assert len(decision.summary()) == len(NEW)


def test_discrete_features_with_pandas_gaps():
    table = rng.dirichlet(np.ones(3), (DRAWS, 2))
    with pm.Model() as model:
        y = pm.Bernoulli("y", 0.3, observed=Y)
        pm.Categorical("c", pm.Dirichlet("table", np.ones((2, 3)))[y], observed=np.arange(N) % 3)
    pred = predict_proba(model, posterior(table=table), "y", {"c": pd.Series([2, None, 0], dtype="Int64")})
    assert_bayes(pred, lambda d, k: PRIOR[k] + np.log([table[d, k, 2], 1, table[d, k, 0]]), range(2))
    with pytest.raises(InputError, match="not a whole number in row 1"):
        predict_proba(model, posterior(table=table), "y", {"c": [2, 0.5]})


@pytest.mark.parametrize("role", ["covariate", "parent", "compared"])
def test_a_gap_that_other_things_are_computed_from(role):
    with pm.Model() as model:
        mu, y = parts()
        z = pm.Data("z", X[:, 0])
        if role == "compared":
            pm.Bernoulli("high", logit_p=mu[y, 0], observed=z > 0)
        else:
            cause = z if role == "covariate" else pm.Normal("first", mu[y, 0], observed=z)
            pm.Normal("x", mu[y, 1] + cause, observed=X[:, 1])
    data = {"z": pd.Series([1.0, np.nan], ["ann", "bob"])} | ({} if role == "compared" else {"x": [0.0, 0.0]})
    with pytest.raises(InputError, match=r"missing .* in row 'bob'"):
        predict_proba(model, TRACE, "y", data)


def chained(x, m):
    return pm.logp(pm.Normal.dist(m + pt.concatenate([pt.zeros_like(x[:, :1]), x[:, :-1]], axis=1)), x)


@pytest.mark.parametrize("form", ["MvStudentT", "custom"])
def test_other_joint_features_are_all_or_nothing(form):
    with pm.Model() as model:
        mu, y = parts()
        if form == "custom":
            pm.CustomDist("x", mu[y], logp=chained, observed=X)
        else:
            pm.MvStudentT("x", nu=5, mu=mu[y], scale=np.eye(F), observed=X)

    def expected(d, k):
        steps = stats.norm.logpdf(np.diff(NEW[0], prepend=0), MU[d, k]).sum()
        whole = steps if form == "custom" else stats.multivariate_t.logpdf(NEW[0], MU[d, k], df=5)
        return PRIOR[k] + np.array([whole, 0])

    assert_bayes(predict_proba(model, TRACE, "y", {"x": NEW[[0, 7]]}), expected, range(2))
    with pytest.raises(InputError, match=r"partly missing .* in row 1"):
        predict_proba(model, TRACE, "y", {"x": NEW[:2]})


@pytest.mark.parametrize("bad", [{"x": [1.0, -1.0, 2.0]}, {"scale": [1.0, -1.0, 3.0]}])
def test_an_impossible_row_spoils_no_other(bad):
    with pm.Model() as model:
        mu, y = parts()
        pm.LogNormal("x", mu[y, 0], pm.Data("scale", np.ones(N)), observed=np.exp(X[:, 0]))
    with pytest.warns(DecisionWarning, match="row 1 the data are impossible"):
        pred = predict_proba(model, TRACE, "y", {"x": [1.0, 1.0, 2.0], "scale": [1.0, 1.0, 3.0]} | bad)
    assert np.isnan(flat(pred.probability)[:, 1]).all()
    assert (flat(pred.log_evidence)[:, 1] == -np.inf).all()
    assert_bayes(
        pred.isel(obs=[0, 2]),
        lambda d, k: PRIOR[k] + stats.lognorm.logpdf([1, 2], [1, 3], scale=np.exp(MU[d, k, 0])),
        range(2),
    )
