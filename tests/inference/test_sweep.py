"""From the model to the CDF of its nodes, against SciPy, for random parameters of every family and random limits."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import bayes_decisions as bd
from bayes_decisions.inference.quadrature.families import FAMILIES
from tests.inference.replicated import predict

ROWS, DRAWS, SEED = 40, 233, 0
LEVELS = np.array([0.001, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.999])


def between(low, high):
    return lambda rng: np.exp(rng.uniform(np.log(low), np.log(high), ROWS))


def place(rng):
    return rng.normal(0, 30, ROWS)


def chance(rng):
    return special.expit(rng.normal(0, 3, ROWS))


def trials(rng):
    return between(1, 5000)(rng).astype(int)


class Angle:
    """SciPy's von Mises distribution, wrapped to (−π, π)."""

    dist = stats.vonmises

    def __init__(self, mu, kappa):
        self.mu, self.unwrapped = mu, stats.vonmises(kappa, mu)

    def cdf(self, y):
        return self.unwrapped.cdf(y) - self.unwrapped.cdf(-np.pi)

    def ppf(self, level):
        """Not the quantiles, but as good a set of angles at which to compare."""
        return np.angle(np.exp(1j * (self.mu + stats.norm.ppf(level) / np.sqrt(self.unwrapped.args[0]))))


SCALE, SHAPE = between(1e-3, 1e3), between(0.3, 300)

# How each of PyMC's parameters is drawn, and SciPy's distribution for them.
SWEEPS = {
    pm.Normal: ({"mu": place, "sigma": SCALE}, stats.norm),
    pm.StudentT: ({"nu": between(1, 300), "mu": place, "sigma": SCALE}, stats.t),
    pm.LogNormal: ({"mu": place, "sigma": between(0.01, 3)}, lambda mu, s: stats.lognorm(s, scale=np.exp(mu))),
    pm.Gamma: ({"alpha": SHAPE, "beta": SCALE}, lambda a, rate: stats.gamma(a, scale=1 / rate)),
    pm.Beta: ({"alpha": SHAPE, "beta": SHAPE}, stats.beta),
    pm.Exponential: ({"lam": SCALE}, lambda rate: stats.expon(scale=1 / rate)),
    pm.Weibull: ({"alpha": SHAPE, "beta": SCALE}, lambda k, scale: stats.weibull_min(k, scale=scale)),
    pm.HalfNormal: ({"sigma": SCALE}, lambda scale: stats.halfnorm(scale=scale)),
    pm.Laplace: ({"mu": place, "b": SCALE}, stats.laplace),
    pm.Logistic: ({"mu": place, "s": SCALE}, stats.logistic),
    pm.Gumbel: ({"mu": place, "beta": SCALE}, stats.gumbel_r),
    pm.Uniform: ({"lower": lambda rng: -SCALE(rng), "upper": SCALE}, lambda low, high: stats.uniform(low, high - low)),
    pm.VonMises: ({"mu": lambda rng: rng.uniform(-np.pi, np.pi, ROWS), "kappa": SCALE}, Angle),
    pm.Bernoulli: ({"p": chance}, stats.bernoulli),
    pm.Binomial: ({"n": trials, "p": chance}, stats.binom),
    pm.Poisson: ({"mu": between(1e-3, 1e5)}, stats.poisson),
    pm.NegativeBinomial: (
        {"mu": between(0.01, 1e4), "alpha": between(0.05, 1e3)},
        lambda mean, alpha: stats.nbinom(alpha, alpha / (alpha + mean)),
    ),
}
FORMS = [(kind, "plain") for kind in SWEEPS]
FORMS += [(kind, form) for kind in SWEEPS if FAMILIES[kind].mass for form in ("truncated", "censored")]


def test_the_sweep_leaves_out_no_family_with_numeric_parameters():
    assert set(FAMILIES) - set(SWEEPS) == {pm.Categorical, pm.DiracDelta}


@pytest.mark.parametrize(("kind", "form"), FORMS)
def test_the_nodes_have_scipys_cdf(kind, form):
    rng, (makers, law) = np.random.default_rng(SEED), SWEEPS[kind]
    params = {name: make(rng) for name, make in makers.items()}
    exact = law(*params.values())
    whole = hasattr(exact.dist, "pmf")
    lower, upper = exact.ppf(rng.uniform(0.001, 0.45, ROWS)), exact.ppf(rng.uniform(0.55, 0.999, ROWS))
    lower[::3], upper[1::3] = -np.inf, np.inf
    with pm.Model() as model:
        data, seen = {name: pm.Data(name, value) for name, value in params.items()}, exact.ppf(0.5)
        if form == "plain":
            kind("y", **data, observed=seen)
        else:
            limited = pm.Truncated if form == "truncated" else pm.Censored
            limited("y", kind.dist(**data), pm.Data("least", lower), pm.Data("most", upper), observed=seen)
    pred = predict(model, xr.Dataset({"unused": ("draw", np.zeros(DRAWS))}), "y")
    assert pred.attrs["nodes"] == ("discrete" if whole else "continuous")

    for level in LEVELS:
        cut = exact.ppf(level)
        expected = exact.cdf(cut)
        if form == "truncated":
            before = exact.cdf(lower - whole)
            expected = np.clip((expected - before) / (exact.cdf(upper) - before), 0, 1)
        if form == "censored":
            expected = np.where(cut < lower, 0, np.where(cut >= upper, 1, expected))
        found = (pred.weight * (pred.outcome <= xr.DataArray(cut, dims="obs"))).sum("replicate").mean("draw")
        # A draw's CDF is off by up to a node's weight, of which these draws' offsets leave about a hundredth.
        np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("draws", [1, 50])
def test_angles_that_wrap_give_the_exact_quantiles(draws):
    mu, kappa = np.array([0.0, 3.0, -2.5]), np.array([0.5, 40.0, 4.0])
    with pm.Model() as model:
        pm.VonMises("y", pm.Data("mu", mu), pm.Data("kappa", kappa), observed=mu)
    pred = predict(model, xr.Dataset({"unused": ("draw", np.zeros(draws))}), "y")
    for level in (0.1, 0.5, 0.9):
        choice = bd.optimize(pred, bd.Pinball(under=level, over=1 - level)).choice.values
        np.testing.assert_allclose(Angle(mu, kappa).cdf(choice), level, atol=2e-3)
