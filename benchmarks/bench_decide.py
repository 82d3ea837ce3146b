"""`decide` against xarray and NumPy by hand, on simulated class probabilities."""

import time
import tracemalloc

import numpy as np
import xarray as xr

import bayes_decisions as bd

STATES, ACTIONS = ["a", "b", "c"], ["w", "x", "y", "z"]
TABLE = np.array([[0.0, 1.0, 4.0, 9.0], [6.0, 2.5, 1.0, 4.0], [14.0, 8.0, 5.0, 0.5]])
LOSS = bd.LossMatrix(TABLE, states=STATES, actions=ACTIONS)
SAMPLE, TAILS = ["chain", "draw"], [0.055, 0.945]


def probabilities(cases, dtype):
    rng = np.random.default_rng(0)
    centres = rng.dirichlet([0.7] * 3, cases).astype(dtype) + dtype(0.01)
    values = np.empty((4, 1000, cases, 3), dtype)
    for draw in values.reshape(4000, cases, 3):
        draw[...] = centres * (0.5 + rng.random((cases, 3), dtype))
        draw /= (draw @ np.ones(3, dtype))[:, None]
    return xr.DataArray(values, dims=[*SAMPLE, "obs", "state"], coords={"state": STATES})


def xarray_by_hand(p):
    losses = xr.dot(p, LOSS.values, dim="state")
    risk, least = losses.mean(SAMPLE), losses.min("action")
    interval = losses.quantile(TAILS, SAMPLE).transpose(..., "quantile")
    return risk, interval, (losses == least).mean(SAMPLE), risk.min("action") - least.mean(SAMPLE)


def numpy_by_hand(p):
    losses = p.values.reshape(4000, -1, 3) @ TABLE
    risk, least = losses.mean(0), losses.min(-1, keepdims=True)
    interval = np.moveaxis(np.quantile(losses, TAILS, axis=0), 0, -1)
    return risk, interval, (losses == least).mean(0), risk.min(-1) - least.mean(0)[:, 0]


def ours(p):
    d = bd.decide(p, LOSS)
    return d.risk, d.interval, d.prob_best, d.evpi


def timed(function, argument, repeats):
    """The least time over the repeats, and the answer."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = function(argument)
        times.append(time.perf_counter() - start)
    return min(times), answer


def extra_memory(p):
    """The peak that decide allocates, as a share of the input."""
    tracemalloc.start()
    ours(p)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / p.nbytes


def check(found, expected, tolerance=1e-9):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)


def row(work, baseline, baseline_seconds, seconds, target, met, note=""):
    return dict(locals())


def run():
    p = probabilities(5000, np.float64)
    seconds, found = timed(ours, p, 5)
    by_xarray, expected = timed(xarray_by_hand, p, 2)
    check(found, expected)
    by_numpy, expected = timed(numpy_by_hand, p, 2)
    check(found, expected)
    read, memory = timed(np.sum, p.values, 5)[0], extra_memory(p)
    rows = [
        row(
            "decide, 4,000 draws × 5,000 cases × 3 states × 4 actions",
            "xarray by hand",
            by_xarray,
            seconds,
            "10× faster, aiming for 20×; extra memory under 15%",
            by_xarray >= 10 * seconds and memory < 0.15,
            f"{by_numpy / seconds:.1f}× faster than NumPy by hand; {seconds / read:.0f}× one read of the input; "
            f"extra memory {memory:.1%}",
        )
    ]
    times = []
    for order in (["obs", "state", *SAMPLE], ["state", *SAMPLE, "obs"], ["obs", *SAMPLE, "state"]):
        moved = p.transpose(*order)
        took, answer = timed(ours, moved.copy(data=np.ascontiguousarray(moved)), 3)
        check(answer, found)
        times.append(took)
    slowest = max(times)
    rows.append(
        row(
            "decide, slowest of three other dim orders",
            "the first row",
            seconds,
            slowest,
            "about equal",
            slowest < 1.5 * seconds,
        )
    )
    one = timed(ours, p.isel(obs=0).copy(), 20)[0]
    del p, moved

    p = probabilities(50_000, np.float32)
    large, found = timed(ours, p, 2)
    check([field[-200:] for field in found], numpy_by_hand(p[:, :, -200:].astype(float)), 1e-3)
    memory = extra_memory(p)
    met = large <= 12 * seconds and memory < 0.15
    note = f"extra memory {memory:.1%}"
    rows.append(
        row("decide, 50,000 cases in float32", "the first row", seconds, large, "at most 12× the time", met, note)
    )
    rows.append(row("decide, one case", "", None, one, "under 20 ms", one < 0.02))
    return rows


if __name__ == "__main__":
    print(*run(), sep="\n")
