"""`evppi` for a group of four parameters on 10,000 draws, with curves and interactions, beside the true value."""

import time

import numpy as np
import pandas as pd

import bayes_decisions as bd

DRAWS, TARGET = 10_000, 2.0


def expected_benefits(a, b, c, d):
    """Each of three actions' net benefit, given the four parameters."""
    return np.stack([np.full_like(a, 0.3), a * b + np.sin(c), np.exp(d / 2) - 1.5 + a * c * d / 2], axis=-1)


def run() -> list[dict]:
    rng = np.random.default_rng(0)
    params = pd.DataFrame(rng.normal(size=(DRAWS, 4)), columns=list("abcd"))
    decision = bd.decide(utility=pd.DataFrame(expected_benefits(*params.to_numpy().T) + rng.normal(size=(DRAWS, 3))))
    times = []
    for _ in range(4):
        start = time.perf_counter()
        found = bd.evppi(decision, params, {"four": list(params)})
        times.append(time.perf_counter() - start)
    first, seconds = times[0], float(np.median(times[1:]))

    benefits = expected_benefits(*rng.normal(size=(4, 2_000_000)))
    truth = benefits.max(axis=1).mean() - benefits.mean(axis=0).max()
    value, se = found["value"].item(), found["se"].item()
    return [
        {
            "work": "evppi, a group of 4 on 10,000 draws, 3 actions",
            "baseline": None,
            "baseline_seconds": None,
            "seconds": seconds,
            "target": f"under {TARGET:g} s",
            "met": bool(seconds < TARGET and abs(value - truth) < 3 * se),
            "note": f"{value:.3f} ± {se:.3f}, true value {truth:.3f}; the first call, with imports, {first:.2g} s",
        }
    ]


if __name__ == "__main__":
    print(*run(), sep="\n")
