"""How `estimate_prior` grows from 10 classes to 100, and how often its 89% interval covers where classes overlap.

``python -m benchmarks.bench_estimate_prior`` also prints the coverage.
"""

import time

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr

import bayes_decisions as bd

DRAWS, CASES, GROWTH = 100, 200, 20
#: Classes, cases, the distance between neighbouring classes, and simulations.
OVERLAPS = ((10, 300, 0.5, 100), (30, 300, 0.5, 40), (100, 300, 0.5, 15), (100, 300, 0.05, 15))


def seconds(classes, method):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (CASES, classes)) + rng.normal(0, 0.3, (DRAWS, 1, classes))
    p = xr.DataArray(scipy.special.softmax(logits, axis=-1), {"state": range(classes)}, ["draw", "case", "state"])
    times = []
    for _ in range(3):
        start = time.perf_counter()
        bd.estimate_prior(p, [1] * classes, method=method, random_seed=0)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def coverage(classes, cases, distance, simulations):
    """The share of true shares in their intervals, and its standard error. The classes are unit normals in a row."""
    rng, means, covered = np.random.default_rng(0), distance * np.arange(classes), []
    for _ in range(simulations):
        shares = rng.dirichlet(np.ones(classes))
        x = rng.normal(rng.choice(means, cases, p=shares))
        p = pd.DataFrame(scipy.special.softmax(-((x[:, None] - means) ** 2) / 2, axis=-1))
        found = bd.estimate_prior(p, [1] * classes, n_draws=DRAWS, random_seed=rng)
        # By this rule, an interval from a few exact draws has exactly its nominal coverage.
        lower, upper = found.quantile([0.055, 0.945], "draw", method="weibull").to_numpy()
        covered.append(np.mean((lower <= shares) & (shares <= upper)))
    return np.mean(covered), np.std(covered, ddof=1) / np.sqrt(simulations)


def run() -> list[dict]:
    rows = []
    for method in ("posterior", "em"):
        small, large = seconds(10, method), seconds(100, method)
        rows.append(
            {
                "work": f"estimate_prior by {method!r}, 100 classes, {CASES} cases, {DRAWS} draws",
                "baseline": None,
                "baseline_seconds": None,
                "seconds": large,
                "target": f"under {GROWTH} times as long as 10 classes",
                "met": large < GROWTH * small,
                "note": f"{large / small:.1f} times the {small:.2g} s of 10 classes",
            }
        )
    return rows


if __name__ == "__main__":
    print(*run(), sep="\n")
    for overlap in OVERLAPS:
        print(*overlap, "{:.1%} ± {:.1%}".format(*coverage(*overlap)), flush=True)
