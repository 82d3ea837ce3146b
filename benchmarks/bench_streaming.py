"""A million rows from a PyMC model to decisions, block by block.

The data and the posterior draws are simulated.
"""

import threading
import time

import numpy as np
import psutil
import pymc as pm
import xarray as xr

import bayes_decisions as bd
from benchmarks.bench_decide import LOSS, STATES, row

ROWS, DRAWS, CHUNK = 1_000_000, 1000, 2000
CENTRES = np.array([[0.0, 0.0], [2.0, 0.5], [0.5, 2.5]])


class PeakMemory(threading.Thread):
    """The largest resident memory of this process and its children together, sampled ten times a second."""

    def __init__(self):
        super().__init__(daemon=True)
        self.peak, self.done = 0, threading.Event()

    def run(self):
        me = psutil.Process()
        while not self.done.wait(0.1):
            self.peak = max(self.peak, sum(p.memory_info().rss for p in [me, *me.children(recursive=True)]))


def problem():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=300)
    with pm.Model() as model:
        share = pm.Dirichlet("share", np.ones(3))
        mu = pm.Normal("mu", 0, 3, shape=(3, 2))
        label = pm.Categorical("y", share, observed=y)
        pm.Normal("x", mu[label], 1, observed=rng.normal(CENTRES[y]))
    posterior = xr.Dataset(
        {
            "share": (["chain", "draw", "k"], rng.dirichlet(1 + np.bincount(y), (4, DRAWS // 4))),
            "mu": (["chain", "draw", "k", "feature"], rng.normal(CENTRES, 0.1, (4, DRAWS // 4, 3, 2))),
        }
    )
    return model, posterior, rng.normal(CENTRES[rng.integers(3, size=ROWS)])


def decide(model, posterior, x, chunks):
    pred = bd.predict_proba(model, posterior, "y", {"x": x}, states=STATES, chunks=chunks)
    return bd.decide(pred, LOSS, reject=bd.Reject(cost=2.5)).compute(progressbar=False)


def measure(where):
    model, posterior, x = problem()
    memory, start = PeakMemory(), time.perf_counter()
    memory.start()
    decision = decide(model, posterior, x, CHUNK)
    seconds = time.perf_counter() - start
    memory.done.set()
    memory.join()
    np.testing.assert_allclose(decision.risk[-500:], decide(model, posterior, x[-500:], None).risk)
    work = f"model to decisions, 1,000,000 rows × 1,000 draws × 3 classes, {where}"
    note = f"peak memory {memory.peak / 1e9:.2f} GB, all processes together"
    return row(work, "", None, seconds, "under 2 GB", memory.peak < 2e9, note)


def run():
    return [measure("on threads")]


if __name__ == "__main__":
    print(*run(), sep="\n")
