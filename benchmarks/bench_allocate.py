"""How `allocate` grows: a capacity for each of 500 actions, with 200 cases and with ten times as many."""

import time
import tracemalloc

import numpy as np
import pandas as pd
import scipy.optimize

import bayes_decisions as bd

CASES, ACTIONS, SECONDS, GROWTH = 200, 500, 5, 20


def measure(cases, capacity):
    """The seconds taken, the peak of NumPy's memory in MB, and whether the plan is right."""
    rng = np.random.default_rng(0)
    risk = rng.random((cases, ACTIONS)) + rng.random(ACTIONS)
    decision, limits = bd.decide(loss=pd.DataFrame(risk), sample_dims=()), dict.fromkeys(range(ACTIONS), capacity)
    tracemalloc.start()
    bd.allocate(decision, max_count=limits)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    start = time.perf_counter()
    plan = bd.allocate(decision, max_count=limits)
    seconds = time.perf_counter() - start
    right = np.bincount(plan["choice"].to_numpy().astype(int)).max() <= capacity
    if capacity == 1:  # With a column for each place, the Hungarian method would take far longer than allocate.
        right &= np.isclose(plan["total_risk"].item(), risk[scipy.optimize.linear_sum_assignment(risk)].sum(), 1e-9)
    return seconds, peak, right


def run() -> list[dict]:
    small, small_peak, small_right = measure(CASES, 1)
    large, large_peak, large_right = measure(10 * CASES, 10)
    shared = {"baseline": None, "baseline_seconds": None}
    return [
        shared
        | {
            "work": f"allocate, {CASES} cases, {ACTIONS} actions with a capacity each",
            "seconds": small,
            "target": f"under {SECONDS} s",
            "met": bool(small < SECONDS and small_right),
            "note": f"{small_peak:.0f} MB of arrays",
        },
        shared
        | {
            "work": f"allocate, {10 * CASES:,} cases, {ACTIONS} actions with a capacity each",
            "seconds": large,
            "target": f"under {GROWTH} times as long",
            "met": bool(large < GROWTH * small and large_right),
            "note": f"{large / small:.1f} times as long; {large_peak:.0f} MB of arrays",
        },
    ]


if __name__ == "__main__":
    print(*run(), sep="\n")
