"""Discriminant functions: a map from x to an action, learned straight from the data and the loss.

There are no probabilities, so there is no reject option, no interval and no correction for other class shares, and
a new loss needs a new fit. The data are real: the Wisconsin breast cancer data (Wolberg, Street and Mangasarian) and
442 diabetes patients (Efron and others), as scikit-learn ships them. The costs are made up.

Run with ``python -m models.discriminant``.
"""

import numpy as np
import scipy.optimize
import scipy.special
from sklearn.datasets import load_breast_cancer, load_diabetes

import bayes_decisions as bd


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


def fit_classes(x, y, loss, ridge=1.0):
    """A function from features to actions: the action of highest linear score. `y` holds states of the matrix.

    The training loss is a staircase in the weights, so a convex stand-in is minimised: the cross-entropy of each
    action, weighted by what it saves over the case's worst. With free scores its optimum is the least-risk action.
    """
    costs = loss.values.sel(state=np.asarray(y)).to_numpy()
    savings = costs.max(axis=1, keepdims=True) - costs
    savings, design = savings / savings.sum(axis=1).mean(), with_ones(x)
    penalty = np.r_[1e-6, np.full(x.shape[1], ridge)][:, None]

    def objective(flat):
        weights = flat.reshape(design.shape[1], -1)
        log_shares = scipy.special.log_softmax(design @ weights, axis=1)
        slope = design.T @ (savings.sum(axis=1, keepdims=True) * np.exp(log_shares) - savings) + penalty * weights
        return np.sum(penalty * weights**2) / 2 - np.sum(savings * log_shares), slope.ravel()

    best = scipy.optimize.minimize(objective, np.zeros(design.shape[1] * costs.shape[1]), jac=True, method="L-BFGS-B")
    weights, actions = best.x.reshape(design.shape[1], -1), np.array(loss.actions)
    return lambda x_new: actions[np.argmax(with_ones(x_new) @ weights, axis=1)]


def fit_numbers(x, y, loss):
    """A function from features to numbers: the linear one of least training loss, for a convex ``loss(y, action)``."""
    design = with_ones(x)
    start = np.linalg.lstsq(design, y)[0]
    steps = np.std(y - design @ start) * np.linalg.pinv(np.linalg.qr(design / np.sqrt(len(y)), mode="r"))

    def objective(move):
        return float(np.mean(loss(y, design @ (start + steps @ move))))

    move = np.zeros(len(start))
    for method in ["BFGS", "Nelder-Mead"] * 3:  # Gradients alone stall at a kink of the loss.
        move = scipy.optimize.minimize(objective, move, method=method).x
    weights = start + steps @ move
    return lambda x_new: with_ones(x_new) @ weights


def main():
    x, benign = load_breast_cancer(return_X_y=True)
    x, y = (x - x[::2].mean(axis=0)) / x[::2].std(axis=0), np.where(benign, "benign", "malignant")
    loss = bd.LossMatrix({"benign": {"discharge": 0, "treat": 1}, "malignant": {"discharge": 20, "treat": 0}})
    policies = {"discriminant": fit_classes(x[::2], y[::2], loss)(x[1::2]), "treat all": "treat"}
    print(bd.evaluate(policies, y[1::2], loss, random_seed=0).round(3), end="\n\n")

    x, y = load_diabetes(return_X_y=True)
    fits = {"fitted to this loss": bd.Pinball(under=3, over=1), "least squares": bd.Minkowski(2)}
    policies = {name: fit_numbers(x[::2], y[::2], own)(x[1::2]) for name, own in fits.items()}
    print(bd.evaluate(policies, y[1::2], fits["fitted to this loss"], random_seed=0).round(3))


if __name__ == "__main__":
    main()
