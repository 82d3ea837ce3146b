"""Naive Bayes by maximum likelihood: class shares and feature tables are the training frequencies.

It shows what the posterior adds. A value that a class has never shown gets the probability zero, and that one feature
then rules the class out. The data are the binary digits of `models.naive_bayes`.

Run with ``python -m models.plug_in``.
"""

import numpy as np
import pandas as pd
import scipy.special

import bayes_decisions as bd
from models import naive_bayes


def log_joint(x, y, x_new, n_classes, n_levels=2):
    """log p(x, class) for each new case and class; -inf where a frequency is zero."""
    member = np.eye(n_classes)[y]
    counts = np.einsum("ik,ifl->flk", member, np.eye(n_levels)[x])
    with np.errstate(divide="ignore"):
        table = np.log(counts / np.maximum(member.sum(axis=0), 1))
        return np.log(member.mean(axis=0)) + table[np.arange(x.shape[1]), x_new].sum(axis=1)


def predict_proba(x, y, x_new, n_classes, n_levels=2):
    """Point probabilities (cases, classes). Where every class is ruled out, they are 0/0, and the shares stand in."""
    joint = log_joint(x, y, x_new, n_classes, n_levels)
    possible = np.isfinite(joint).any(axis=1)
    probabilities = np.tile(np.bincount(y, minlength=n_classes) / len(y), (len(x_new), 1))
    probabilities[possible] = scipy.special.softmax(joint[possible], axis=1)
    return pd.DataFrame(probabilities)


def main(n_train=50):
    pixels, digits = naive_bayes.binary_digits()
    x, y, x_new, truth = pixels[:n_train], digits[:n_train], pixels[-500:], digits[-500:]
    posterior = naive_bayes.exact_posterior(x, y, 10)
    pred = bd.predict_proba(naive_bayes.build_model(x, y, 10), posterior, "y", {"x": x_new})

    ruled_out = np.isinf(log_joint(x, y, x_new, 10))
    of_truth = pred.probability.mean("draw").to_numpy()[np.arange(len(truth)), truth]
    print(f"From {n_train} training digits, on {len(truth)} others:")
    print(f"frequencies rule out the true digit in {ruled_out[np.arange(len(truth)), truth].mean():.0%} of the cases,")
    print(f"and every digit in {ruled_out.all(axis=1).mean():.0%}; the posterior, in {np.mean(of_truth == 0):.0%}.\n")

    loss = bd.LossMatrix.zero_one(range(10))
    policies = {"frequencies": bd.decide(predict_proba(x, y, x_new, 10), loss), "posterior": bd.decide(pred, loss)}
    print(bd.evaluate(policies, truth, loss, random_seed=0).round(3))


if __name__ == "__main__":
    main()
