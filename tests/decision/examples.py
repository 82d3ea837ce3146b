"""One small problem, and its answers by hand. The matrix is not square, so that a transposition fails."""

import numpy as np
import xarray as xr

import bayes_decisions as bd

STATES = ["low", "mid", "high"]
ACTIONS = ["wait", "test", "treat", "operate"]
TABLE = np.array([[0.0, 1.0, 4.0, 9.0], [6.0, 2.5, 1.0, 4.0], [14.0, 8.0, 5.0, 0.5]])
LOSS = bd.LossMatrix(TABLE, states=STATES, actions=ACTIONS)
SAMPLE = ["chain", "draw"]


def probabilities(cases=7, draws=100, chains=2, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.dirichlet([0.7] * 3, cases) * 10 + 0.3
    values = rng.gamma(centres, size=(chains, draws, cases, 3))
    return xr.DataArray(
        values / values.sum(-1, keepdims=True),
        dims=[*SAMPLE, "obs", "state"],
        coords={"obs": [f"p{i}" for i in range(cases)], "state": STATES},
    )


def over_cases(values, like):
    return xr.DataArray(values, coords={"obs": like.obs})


def per_draw(p, table=TABLE):
    """Losses (draw, case, action)."""
    return (p.values @ table).reshape(-1, p.sizes["obs"], table.shape[-1])


def assert_matches(decision, losses, actions=ACTIONS):
    """Every field against NumPy, from losses (draw, case, action) without ties."""
    risk = losses.mean(0)
    best = risk.argmin(-1)
    chosen = losses[:, np.arange(len(best)), best]
    assert decision.choice.values.tolist() == [actions[i] for i in best]
    expected = {
        "risk": risk,
        "interval": np.moveaxis(np.quantile(losses, [0.055, 0.945], axis=0), 0, -1),
        "margin": np.diff(np.sort(risk))[:, 0],
        "overall_risk": chosen.mean(1),
        "mean_risk": chosen.mean(),
        "overall_interval": np.quantile(chosen.mean(1), [0.055, 0.945]),
    }
    if decision.draws_of == "risk":
        expected["prob_best"] = (losses.argmin(-1)[..., None] == np.arange(len(actions))).mean(0)
        expected["evpi"] = risk.min(-1) - losses.min(-1).mean(0)
    for name, values in expected.items():
        found = getattr(decision, name).values
        np.testing.assert_allclose(found.reshape(np.shape(values)), values, rtol=1e-10, atol=1e-11, err_msg=name)


def assert_same(first, second):
    """Two results have the same fields, but for rounding."""
    xr.testing.assert_allclose(first.to_dataset(), second.to_dataset(), rtol=1e-9, atol=1e-12)


def autoregressive(rho, shape, seed=0):
    """Stationary AR(1) series with unit variance along axis 1."""
    values = np.random.default_rng(seed).normal(size=shape)
    for t in range(1, shape[1]):
        values[:, t] = rho * values[:, t - 1] + np.sqrt(1 - rho**2) * values[:, t]
    return values


def trace(**groups):
    return xr.DataTree.from_dict({name: xr.Dataset(variables) for name, variables in groups.items()})
