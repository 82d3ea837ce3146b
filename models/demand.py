"""Hierarchical demand: how much of each product to stock for a day, one of them never sold before.

The sales are simulated. Products with few days of sales borrow strength from the rest, and the new product's
level is drawn from the population, so its order allows for how much products differ.

Run with ``python -m models.demand``.
"""

import numpy as np
import pandas as pd
import pymc as pm

import bayes_decisions as bd

DAYS_ON_SALE = {
    "baguette": 60,
    "rye": 60,
    "croissant": 45,
    "bagel": 30,
    "brioche": 20,
    "scone": 10,
    "pretzel": 4,
}
NEW_PRODUCT = "focaccia"
# A lost sale forgoes a margin of 2.0; an unsold item wastes its cost of 0.5.
LOSS = bd.Pinball(under=2.0, over=0.5)


def simulate_sales(seed=0):
    """A row for each product and day. The shelves never ran empty, so sales are demand."""
    rng = np.random.default_rng(seed)
    days = list(DAYS_ON_SALE.values())
    level = np.repeat(rng.normal(3, 0.6, len(days)), days)
    weekend = np.concatenate([np.arange(n) % 7 >= 5 for n in days]).astype(int)
    mean = np.exp(level + 0.4 * weekend)
    sold = rng.negative_binomial(8, 8 / (8 + mean))
    return pd.DataFrame({"product": np.repeat(list(DAYS_ON_SALE), days), "weekend": weekend, "sold": sold})


def build_model(sales):
    codes, products = pd.factorize(sales["product"])
    with pm.Model(coords={"product": products, "order": sales.index}) as model:
        product = pm.Data("product_code", codes, dims="order")
        weekend = pm.Data("weekend", sales["weekend"], dims="order")
        typical = pm.Normal("typical", 3, 1.5)
        spread = pm.Gamma("spread", 2, 3)
        level = pm.Normal("level", typical, spread, dims="product")
        uplift = pm.Normal("uplift", 0, 0.5)
        alpha = pm.Gamma("alpha", 2, 0.1)
        mean = pm.math.exp(level[product] + uplift * weekend)
        pm.NegativeBinomial("sold", mu=mean, alpha=alpha, observed=sales["sold"], dims="order")
    return model


def report(model, idata):
    """Order for a Saturday: the known products, and the new one."""
    products = [*model.coords["product"], NEW_PRODUCT]
    saturday = {"product_code": np.arange(len(products)), "weekend": np.ones(len(products), dtype=int)}
    coords = {"product": products, "order": products}
    pred = bd.predict_outcomes(model, idata, "sold", saturday, coords=coords, random_seed=0, progressbar=False)
    order = bd.optimize(pred, LOSS, integer=True)
    print(order.summary()[["choice", "risk", "lower", "upper"]].round(1))
    return order


def main():
    model = build_model(simulate_sales())
    report(model, pm.sample(model=model, chains=4, target_accept=0.9, random_seed=0))


if __name__ == "__main__":
    main()
