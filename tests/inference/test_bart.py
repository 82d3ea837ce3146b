"""BART: new rows that repeat training rows must get the draws of those rows, whatever the trees are."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pymc_bart as pmb
import pytest

import bayes_decisions as bd
from bayes_decisions.inference.adapters.bart_forests import read_forests
from tests.inference.replicated import expect, predict

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(30, 2))
Y = RNG.normal(10 * X[:, 0], 0.3)


def sample(**options):
    return pm.sample(20, tune=40, chains=1, progressbar=False, compute_convergence_checks=False, **options)


def curve_model(x=X):
    with pm.Model() as model:
        curve = pmb.BART("curve", pm.Data("x", x), Y, m=5)
        pm.Normal("y", curve + pm.Normal("shift"), 0.3, observed=Y, shape=curve.shape)
    return model


@pytest.fixture(scope="module")
def fitted():
    with curve_model() as model:
        idata = sample(step=pm.Metropolis([model["shift"]]))
    return model, idata, (idata.posterior["curve"] + idata.posterior["shift"]).to_numpy()


def assert_mean(pred, exact):
    np.testing.assert_allclose(expect(pred).transpose("chain", "draw", ...), exact, atol=1e-3)


def test_new_rows_keep_each_draw_with_its_other_parameters(fitted):
    model, idata, mean = fitted
    pred = predict(model, idata, "y", {"x": X[[25, 3]]})
    assert pred.attrs["nodes"] == "continuous"
    assert_mean(pred, mean[..., [25, 3]])
    some = [7, 2, 2, 19]
    assert_mean(predict(model, idata.isel(draw=some), "y", {"x": X[:3]}, chunks=2), mean[:, some, :3])
    both = predict(model, idata, ["curve", "shift"], {"x": X[:3]})
    np.testing.assert_allclose((both["curve"] + both["shift"]).squeeze("replicate"), mean[..., :3], atol=1e-6)
    rows = bd.simulate(model, idata, 2, data={"x": X[[25, 3]]}, random_seed=0)
    assert np.abs(rows.y - mean[..., [25, 3]]).max() < 1.5


def test_actions(fitted):
    model, idata, mean = fitted
    assert_mean(predict(model, idata, "y", {}, actions={"x": {"a": X[4], "b": X[9]}}), mean[..., None, [4, 9]])


@pytest.mark.parametrize("rows", [slice(None, None, -1), slice(4)])
def test_after_set_data_the_rows_are_the_new_ones(fitted, rows):
    model, idata, mean = fitted
    pm.set_data({"x": X[rows]}, model=model)
    try:
        assert_mean(predict(model, idata, "y"), mean[..., rows])
        with pytest.warns(bd.DecisionWarning, match=r"paired only roughly.*'shift'"):
            pred = predict(model, idata.posterior, "y")
        np.testing.assert_allclose(expect(pred).mean(["chain", "draw"]), mean.mean((0, 1))[rows], atol=1e-3)
    finally:
        pm.set_data({"x": X}, model=model)


def test_a_model_without_trees_knows_only_its_training_rows(fitted):
    _, idata, mean = fitted
    assert_mean(predict(curve_model(), idata, "y"), mean)
    for model, data in ((curve_model(), {"x": X[:2]}), (curve_model(X[::-1]), None)):
        with pytest.raises(bd.ModelError, match=r"'curve' has no trees.*pm\.sample ran on"):
            predict(model, idata, "y", data)


def test_forests_can_be_sent_to_other_processes(fitted):
    model, idata, _ = fitted
    forests = pickle.loads(pickle.dumps(read_forests(model["curve"].owner.op, 1)))
    np.testing.assert_allclose(forests.at(np.arange(20), X)[..., 0], idata.posterior["curve"][0], atol=1e-6)


def test_classes_from_a_table_with_a_category():
    table = pd.DataFrame({"u": X[:, 0], "kind": np.arange(30) % 4 + 0.5, "label": np.digitize(Y, [3, 7])})
    rules = ["ContinuousSplit", "OneHotSplit"]
    if hasattr(pmb, "SubsetSplitRule"):
        rules = [pmb.ContinuousSplitRule, pmb.SubsetSplitRule]
    with pm.Model() as model:
        scores = pmb.BART("scores", table[["u", "kind"]], table.label, m=5, shape=(3, 30), split_rules=rules)
        pm.Categorical("label", pm.math.softmax(scores, axis=0).T, observed=table.label)
        idata = sample()
    pred = bd.predict_proba(model, idata, "label", table.iloc[[8, 1, 2]], training=table)
    odds = np.exp(idata.posterior["scores"].to_numpy()[..., [8, 1, 2]]).swapaxes(2, 3)
    np.testing.assert_allclose(pred.probability, odds / odds.sum(-1, keepdims=True), atol=1e-6)
