"""An A/B test: ship a variant now, or keep testing, and for how long.

The visits are simulated, and the money figures are made up. The newer variant looks better so far, but it costs
something to run, and the test is young.

Run with ``python -m models.ab_test``.
"""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import bayes_decisions as bd

TRUE_RATE = {"current": 0.040, "redesign": 0.044}
#: The margin on one order, and what each variant costs to run for one visitor.
MARGIN, RUNNING_COST = 30.0, {"current": 0.0, "redesign": 0.06}
VISITORS_A_YEAR, YEARS, DISCOUNT = 500_000, 2, 0.1
#: Further visitors in each arm.
SIZES = [1_000, 3_000, 10_000, 30_000, 100_000, 300_000]


def simulate_test(seed=3, visitors=4000):
    """A row for each variant."""
    orders = np.random.default_rng(seed).binomial(visitors, list(TRUE_RATE.values()))
    return pd.DataFrame({"visitors": visitors, "orders": orders}, index=pd.Index(TRUE_RATE, name="variant"))


def build_model(test):
    with pm.Model(coords={"variant": test.index}) as model:
        rate = pm.Beta("rate", 2, 48, dims="variant")
        pm.Binomial("orders", test["visitors"].to_numpy(), rate, observed=test["orders"], dims="variant")
    return model


def profit(rate, variant, margin):
    """The expected profit from one visitor."""
    return margin * rate - RUNNING_COST[variant]


def cost_of_testing(size):
    """A fixed cost, and a cost for each further visitor in the two arms."""
    return 2_000 + 0.1 * 2 * size


def choose(idata, margin=MARGIN, **options):
    return bd.decide(
        idata, utility=profit, loss_args={"margin": margin}, var_name="rate", action_dim="variant", **options
    )


def report(idata):
    """Say what to ship today, what would change that, and whether a longer test pays."""
    decision = choose(idata)
    print(decision.describe(), end="\n\n")

    gain = bd.compare(decision, "redesign", baseline="current")
    low, high = VISITORS_A_YEAR * gain["interval"].values
    print(f"The redesign gains {VISITORS_A_YEAR * gain['gain'].item():,.0f} a year (89%: {low:,.0f} to {high:,.0f}).")

    margins = xr.DataArray([0.0, 50.0, 100.0], coords={"margin": [0, 50, 100]})
    for switch in bd.switch_points(choose(idata, margins, sweep_dims="margin")).itertuples():
        print(f"Above a margin of {switch.at:.2f} an order, {switch.after} beats {switch.before}.")

    worth = bd.evsi(
        decision,
        idata,
        bd.BinomialStudy("rate"),
        SIZES,
        cost=cost_of_testing,
        population=VISITORS_A_YEAR,
        years=YEARS,
        discount=DISCOUNT,
        random_seed=0,
    )
    print("\nWhat a longer test is worth, by further visitors in each arm:")
    print(worth[["population_value", "population_se", "cost", "net"]].to_dataframe().round(-1), end="\n\n")
    size = worth["best_size"].item()
    print(f"Keep testing, with {size:,} more visitors in each arm." if size else f"Ship {decision.choice.item()} now.")
    return decision, worth


def main():
    report(pm.sample(model=build_model(simulate_test()), random_seed=0))


if __name__ == "__main__":
    main()
