"""Finding the draws, seen through decide."""

import numpy as np
import pytest
import xarray as xr

import bayes_decisions as bd
from tests.decision.examples import LOSS, SAMPLE, assert_matches, per_draw, probabilities, trace

P = probabilities()


def constant(value):
    return xr.DataArray(np.full((2, 5), float(value)), dims=SAMPLE)


def identity(outcome, action):
    return outcome


@pytest.mark.parametrize(
    ("draws", "options"),
    [
        (P.to_dataset(name="p"), {}),
        (xr.Dataset({"p": P, "other": P * 2}), {"var_name": "p"}),
        (xr.Dataset({"probability": P, "log_evidence": P.sum("state")}), {}),
        (trace(posterior={"p": P}), {}),
        (trace(posterior={"p": P})["posterior"], {}),
        (trace(prior={"p": P}), {"group": "prior"}),
        (P.stack(sample=SAMPLE), {}),
        (P.stack(sample=SAMPLE).drop_vars(["sample", *SAMPLE]).rename(sample="draw"), {}),
        (P.rename(chain="walker", draw="step"), {"sample_dims": ["walker", "step"]}),
    ],
)
def test_containers(draws, options):
    assert_matches(bd.decide(draws, LOSS, **options), per_draw(P))


def test_the_first_group_with_the_variable_is_used_and_named():
    draws = trace(
        posterior={"y": constant(1), "mu": constant(5)},
        posterior_predictive={"y": constant(2), "z": constant(7)},
        predictions={"y": constant(3)},
    )
    expected = {
        "y": (3, "predictions", "loss"),
        "z": (7, "posterior_predictive", "loss"),
        "mu": (5, "posterior", "risk"),
    }
    for name, wanted in expected.items():
        d = bd.decide(draws, identity, actions=["a"], var_name=name)
        assert (d.risk.item(), d.group, d.draws_of) == wanted
        assert f"{d.group}.{name}" in repr(d)
    assert bd.decide(draws, identity, actions=["a"], var_name="y", group="posterior").risk == 1
    both = bd.decide(draws, lambda data, a: data.z - data.mu, actions=["a"], var_name=["z", "mu"])
    assert (both.risk.item(), both.draws_of) == (2, "loss")


@pytest.mark.parametrize("part", [lambda tree: tree, lambda tree: tree["posterior"]])
def test_divergences_warn(part):
    draws = trace(posterior={"p": P}, sample_stats={"diverging": (SAMPLE, np.arange(200).reshape(2, 100) < 3)})
    with pytest.warns(bd.DecisionWarning, match="3 divergent") as caught:
        d = bd.decide(part(draws), LOSS)
    assert caught[0].filename == __file__
    assert "3 divergent" in repr(d)


def test_a_prediction_carries_its_divergences():
    with pytest.warns(bd.DecisionWarning, match="2 divergent"):
        bd.decide(P.assign_attrs(divergences=2), LOSS)


def test_nodes_without_their_weights_are_refused():
    replicate = xr.DataArray([0, 1], dims="replicate", attrs={"nodes": "discrete"})
    outcome = xr.DataArray([[0, 10]] * 3, dims=["draw", "replicate"], coords={"replicate": replicate})
    pred = xr.Dataset({"outcome": outcome, "weight": ("replicate", [0.9, 0.1])})
    assert bd.decide(pred, identity, actions=["a"]).risk.item() == pytest.approx(1)
    for draws, message in [
        (pred.outcome * 2, "without their weights"),
        (pred.isel(replicate=[1]), "sum to 1"),
        (pred.isel(replicate=1), "not draws"),
    ]:
        with pytest.raises(bd.InputError, match=message):
            bd.decide(draws, identity, actions=["a"])


@pytest.mark.parametrize(
    ("draws", "options", "message"),
    [
        (trace(posterior={"prob": P, "mu": P}), {"var_name": "probs"}, r"\['prob', 'mu'\].*Did you mean 'prob'"),
        (xr.Dataset({"a": P, "b": P}), {}, r"\['a', 'b'\].*var_name="),
        (xr.Dataset({"a": P, "b": P}), {"var_name": ["a", "b"]}, "one variable"),
        (trace(posterior={"p": P}), {"group": "posteror"}, "Did you mean 'posterior'"),
        (trace(prior={"p": P}), {}, "group="),
        (P, {"group": "posterior"}, "no groups"),
        (P.isel(draw=slice(0)), {}, "no draws"),
        (P.isel(obs=slice(0)), {}, "no cases"),
        (P.mean(SAMPLE), {}, r"sample_dims=\(\)"),
        (P.isel(draw=0), {}, "no draws"),
        (P.rename(obs="sample"), {}, "either kind"),
        (P, {"sample_dims": "draws"}, "Did you mean 'draw'"),
        (P.assign_coords(obs=list("abcdefa")), {}, "duplicate label 'a'"),
        (P.rename(obs="ci_bound"), {}, "Rename"),
        (P.values, {}, "Label draws"),
        (None, {}, "No draws were given"),
        (P, {"utility": LOSS}, "exactly one"),
        (P, {"ci_prob": 89}, "ci_prob"),
        (P, {"ci_kind": "hpd"}, "ci_kind"),
        (P, {"draws_of": "both"}, "draws_of"),
        (P, {"draws_of": "loss"}, "simulate_loss"),
        (P, {"reject": 0.4}, "Reject"),
        (P, {"loss_args": {"k": 1}}, "does not apply"),
    ],
)
def test_bad_draws(draws, options, message):
    with pytest.raises(bd.InputError, match=message):
        bd.decide(draws, LOSS, **options)
