"""Discriminative classifiers: logistic and softmax regression model p(class | x), and say nothing about x.

The priors are set for features of about unit scale. The data are real: the Wisconsin breast cancer data (Wolberg,
Street and Mangasarian) and 178 wines (Forina and others), as scikit-learn ships them. The costs are made up.

Run with ``python -m models.discriminative``.
"""

import numpy as np
import pymc as pm
from sklearn.datasets import load_breast_cancer, load_wine

import bayes_decisions as bd


def logistic(x, y):
    """`x` is (cases, features), and `y` holds 0 or 1."""
    with pm.Model() as model:
        features = pm.Data("x", x)
        intercept = pm.Normal("intercept", 0, 2.5)
        slope = pm.Normal("slope", 0, 1, shape=x.shape[1])
        pm.Bernoulli("y", logit_p=intercept + features @ slope, observed=pm.Data("y_data", y))
    return model


def softmax(x, y, n_classes):
    """`y` holds the codes 0, 1, ... Only differences between classes matter, so the weights sum to zero over them."""
    with pm.Model() as model:
        features = pm.Data("x", x)
        intercept = pm.ZeroSumNormal("intercept", 2.5, shape=n_classes)
        slope = pm.ZeroSumNormal("slope", 1, shape=(x.shape[1], n_classes))
        pm.Categorical("y", logit_p=intercept + features @ slope, observed=pm.Data("y_data", y))
    return model


def report(build, x, y, loss):
    """Fit to every other case, and decide the rest."""
    train = np.arange(len(y)) % 2 == 0
    x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    model = build(x[train], y[train])
    pred = bd.predict_proba(model, pm.sample(model=model, random_seed=0), "y", {"x": x[~train]})
    decision = bd.decide(pred, loss)
    print(bd.evaluate({"least risk": decision}, y[~train], loss, random_seed=0).round(3), end="\n\n")
    print(bd.confusion(decision, y[~train]), end="\n\n")


def main():
    x, benign = load_breast_cancer(return_X_y=True)
    report(logistic, x, 1 - benign, {0: {"discharge": 0, "treat": 1}, 1: {"discharge": 20, "treat": 0}})
    report(lambda x, y: softmax(x, y, 3), *load_wine(return_X_y=True), bd.LossMatrix.zero_one([0, 1, 2]))


if __name__ == "__main__":
    main()
