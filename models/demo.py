"""From a joint model to decisions about held-out patients: `make demo`, or `python -m models.demo`."""

import logging
import warnings

import arviz as az
import pymc as pm
from threadpoolctl import threadpool_limits

import bayes_decisions as bd
from models import breast_cancer


def costs(missed_cancer):
    """Losses in units of one needless treatment. They are illustrative, not clinical figures."""
    return bd.LossMatrix(
        {"benign": {"discharge": 0, "treat": 1}, "malignant": {"discharge": missed_cancer, "treat": 0}}
    )


def show(pred, truth, missed_cancer, referral):
    """Decide, then compare with picking the likeliest diagnosis, on what turned out true."""
    loss = costs(missed_cancer)
    print(f"\n== A missed cancer costs {missed_cancer}, a needless treatment 1, a referral {referral} ==\n")
    decision = bd.decide(pred, loss, reject=bd.Reject(cost=referral))
    print(decision)
    print(f"\nShare referred: {1 - decision.coverage:.1%}")
    policies = {
        "least risk, with referral": decision,
        "least risk": bd.decide(pred, loss),
        "likeliest class": bd.decide(pred, costs(1)).choice,
    }
    print("\nRealised loss a patient, with its 89% interval, and the loss that the model expected:")
    table = bd.evaluate(policies, truth, loss, reject_cost=referral, random_seed=0)
    print(table[["loss", "lower", "upper", "expected"]].to_string(float_format="{:.3f}".format, na_rep=""))


def fit(model):
    """Sample without the remarks on speed and on NUTS's first wild steps. `main` prints the checks that matter."""
    logging.getLogger("pytensor.tensor.blas").setLevel(logging.ERROR)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")
        warnings.filterwarnings("ignore", "(overflow|invalid value) encountered", RuntimeWarning, "pytensor|pymc")
        return pm.sample(model=model, chains=4, target_accept=0.9, random_seed=0, progressbar=False)


def main():
    x_train, x_test, y_train, y_test = breast_cancer.load()
    model = breast_cancer.build(x_train, y_train)
    print(f"Fitting p(x, y) to {len(x_train)} patients of the Wisconsin breast cancer data ...")
    idata = fit(model)
    names = [rv.name for rv in model.free_RVs]
    r_hat, ess = az.rhat(idata, var_names=names), az.ess(idata, var_names=names)
    print(
        f"Sampler: {int(idata.sample_stats['diverging'].sum())} divergences, "
        f"largest R-hat {max(float(r_hat[name].max()) for name in names):.3f}, "
        f"smallest effective sample size {min(float(ess[name].min()) for name in names):,.0f}."
    )

    pred = bd.predict_proba(model, idata, "diagnosis", {"x": x_test}, states=breast_cancer.STATES)
    truth = y_test.map(dict(enumerate(breast_cancer.STATES)))
    show(pred, truth, missed_cancer=20, referral=0.4)
    print("\nNew costs need no refit.")
    show(pred, truth, missed_cancer=100, referral=0.7)


if __name__ == "__main__":
    main()
