"""Linear regression: forecast the course of diabetes when too low a forecast costs more than too high a one.

The data are real: 442 patients with ten baseline measurements and a score of disease progression a year later
(Efron, Hastie, Johnstone and Tibshirani, 2004), as scikit-learn ships them. The costs are made up.

Run with ``python -m models.regression``.
"""

import pymc as pm
from sklearn.datasets import load_diabetes

import bayes_decisions as bd

# Care is planned from the forecast: a point too little costs three times a point too much.
LOSS = bd.Pinball(under=3, over=1)


def load_data(seed=0):
    """Training features and scores, then held-out ones. Features are standardised by the training rows."""
    features, score = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    train = features.sample(300, random_state=seed)
    test = features.drop(train.index)
    centre, spread = train.mean(), train.std()
    return (train - centre) / spread, score[train.index], (test - centre) / spread, score[test.index]


def build_model(features, score):
    with pm.Model(coords={"patient": features.index, "feature": features.columns}) as model:
        x = pm.Data("x", features, dims=("patient", "feature"))
        intercept = pm.Normal("intercept", 150, 50)
        slope = pm.Normal("slope", 0, 20, dims="feature")
        sigma = pm.HalfNormal("sigma", 80)
        pm.Normal("progression", intercept + x @ slope, sigma, observed=score, dims="patient")
    return model


def report(model, idata, features, score):
    """Forecast held-out patients, and set the result against their true scores."""
    pred = bd.predict_outcomes(model, idata, "progression", {"x": features}, progressbar=False)
    forecast = bd.optimize(pred, LOSS)
    print(forecast.summary()[["choice", "risk", "lower", "upper"]].head().round(1), end="\n\n")

    parts = bd.decompose(pred)
    print(f"More data could remove {float((parts.parameter / parts.variance).mean()):.1%} of the variance.\n")

    policies = {"least risk": forecast, "predictive mean": bd.optimize(pred, bd.Minkowski(2))}
    realised = bd.evaluate(policies, score, LOSS, baseline="predictive mean", random_seed=0)
    print(realised.round(2).T)
    return forecast, realised


def main():
    train_features, train_score, features, score = load_data()
    model = build_model(train_features, train_score)
    report(model, pm.sample(model=model, chains=4, random_seed=0), features, score)


if __name__ == "__main__":
    main()
