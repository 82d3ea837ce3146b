"""A generative classifier for breast tumours: the diagnosis y causes the measurements x.

The data are the Wisconsin Diagnostic Breast Cancer set (Wolberg, Street and Mangasarian), as scikit-learn ships it.
"""

import numpy as np
import pymc as pm
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

STATES = ["benign", "malignant"]
FEATURES = ["worst area", "worst texture", "worst smoothness", "worst compactness", "radius error"]


def load(features=FEATURES, seed=0):
    """Training and held-out patients: log measurements, standardised on the training rows, and 1 for malignant."""
    data = load_breast_cancer(as_frame=True)
    x, y = np.log(data.data[features]).rename_axis("patient"), (1 - data.target).rename_axis("patient")
    x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.4, stratify=y, random_state=seed)
    centre, scale = x_train.mean(), x_train.std()
    return (x_train - centre) / scale, (x_test - centre) / scale, y_train, y_test


def build(x, y):
    """p(x, y) = p(y) p(x | y), with a normal for each diagnosis and one covariance for both."""
    with pm.Model(coords={"patient": x.index, "feature": x.columns, "kind": STATES}) as model:
        prevalence = pm.Beta("prevalence", 2, 2)
        mu = pm.Normal("mu", 0, 2, dims=("kind", "feature"))
        chol, _, _ = pm.LKJCholeskyCov("cov", n=x.shape[1], eta=2, sd_dist=pm.HalfNormal.dist(1), store_in_trace=False)
        diagnosis = pm.Bernoulli("diagnosis", prevalence, observed=y.to_numpy(), dims="patient")
        pm.MvNormal("x", mu[diagnosis], chol=chol, observed=x.to_numpy(), dims=("patient", "feature"))
    return model
