"""A marketing-mix model: how to split a weekly budget among four channels.

The sales and the spending are simulated, in thousands. Each week's spending was varied at random, which is what makes
the fitted returns causal: where spending followed demand, the model would need the reason why.

Run with ``python -m models.marketing_mix``.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayes_decisions as bd

#: The most sales that a channel can add in a week, the spending that brings half of it, and the share of an
#: advertisement's effect that carries over to the next week.
TRUTH = pd.DataFrame(
    {"top": [260, 150, 140, 30], "half": [90, 20, 40, 30], "carry": [0.6, 0.1, 0.3, 0.4]},
    pd.Index(["tv", "search", "social", "print"], name="channel"),
)
TODAY = pd.Series([50.0, 12.0, 13.0, 25.0], TRUTH.index)
MARGIN = 0.8
LAGS = np.arange(6)[:, None]


def added_sales(top, half, spend):
    return top * spend / (spend + half)


def adstock(spend, carry):
    """A weighted mean of the last weeks' spending (week, channel). Steady spending is its own adstock."""
    weights = carry**LAGS
    lagged = np.stack([spend.shift(lag).fillna(TODAY) for lag in LAGS.ravel()], axis=1)
    return (weights * lagged).sum(axis=1) / weights.sum(axis=0)


def simulate_weeks(seed=0, weeks=156):
    """The spending (week, channel), and the sales."""
    rng = np.random.default_rng(seed)
    spend = pd.DataFrame(TODAY.to_numpy() * rng.gamma(1.5, 1 / 1.5, (weeks, len(TODAY))), columns=TODAY.index)
    top, half, carry = TRUTH.to_numpy().T
    return spend, rng.normal(400 + added_sales(top, half, adstock(spend, carry)).sum(axis=1), 15)


def build_model(spend, sales):
    with pm.Model(coords={"channel": spend.columns, "week": spend.index}) as model:
        top = pm.LogNormal("top", np.log(100), 1, dims="channel")
        half = pm.LogNormal("half", np.log(40), 0.7, dims="channel")
        carry = pm.Beta("carry", 2, 3, dims="channel")
        mean = pm.Normal("base", 400, 100) + added_sales(top, half, adstock(spend, carry)).sum(axis=1)
        pm.Normal("sales", mean, pm.HalfNormal("sigma", 30), observed=sales, dims="week")
    return model


def profit(p, spend):
    """What each channel adds to a week's profit, once its spending is steady."""
    return MARGIN * added_sales(p.top, p.half, spend) - spend


def report(idata):
    """Split today's budget anew, with no channel at more than three times its spending, beyond which data are few."""
    plan = bd.optimize_plan(
        idata,
        utility=profit,
        var_name=["top", "half"],
        over="channel",
        bounds=(0, 3 * TODAY),
        total=TODAY.sum(),
        baseline=TODAY,
        random_seed=0,
    )
    print(plan)
    return plan


def main():
    report(pm.sample(model=build_model(*simulate_weeks()), chains=4, target_accept=0.9, random_seed=0))


if __name__ == "__main__":
    main()
