"""`optimize` against loops of SciPy's ``minimize_scalar``, on 4,000 simulated draws of 1,000 cases.

Run with ``python -m benchmarks.bench_optimize``.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import minimize_scalar

import bayes_decisions as bd

CHAINS, DRAWS, CASES, GRID = 4, 1000, 1000, 201
SIZE = f"{CHAINS * DRAWS:,} draws × {CASES:,} cases"
BOUNDS = (0.0, 30.0)


def stock_loss(demand: Any, order: Any) -> Any:
    """A kink: lost sales cost 3 a unit, and waste the square of its amount."""
    return 3 * np.maximum(demand - order, 0) + np.maximum(order - demand, 0) ** 2


def bid_loss(price: Any, bid: Any) -> Any:
    """A jump: a bid wins, at a cost of 4, only if it is under the rival's price."""
    return (bid < price) * (4 - bid)


def simulated() -> xr.DataArray:
    """Skewed outcomes, in the order of dims that PyMC gives."""
    rng = np.random.default_rng(0)
    values = rng.lognormal(rng.uniform(2, 2.5, CASES), 0.3, (CHAINS, DRAWS, CASES))
    return xr.DataArray(values, dims=("chain", "draw", "obs"), coords={"obs": np.arange(CASES)})


def each_case(draws: xr.DataArray) -> np.ndarray:
    """A contiguous row of draws for each case, which is what suits a loop best."""
    return np.ascontiguousarray(draws.to_numpy().reshape(-1, CASES).T)


def loop_with_grid(draws: xr.DataArray, loss: Callable[..., Any]) -> np.ndarray:
    """Each case's least risk: the grid, then ``minimize_scalar`` between the best point's neighbours."""
    grid, risks = np.linspace(*BOUNDS, GRID), []
    for outcomes in each_case(draws):
        # A few points at a time stay in cache, which beats both one at a time and all at once.
        scan = np.concatenate([loss(outcomes, part[:, None]).mean(axis=1) for part in np.array_split(grid, 51)])
        best = int(scan.argmin())
        bracket = grid[max(best - 1, 0)], grid[min(best + 1, GRID - 1)]
        found = minimize_scalar(lambda a, y=outcomes: loss(y, a).mean(), bounds=bracket, method="bounded")
        risks.append(min(found.fun, scan[best]))
    return np.array(risks)


def loop_of_powers(draws: xr.DataArray) -> np.ndarray:
    """Each case's optimum and risk under ``|error| ** 1.5``."""
    found = [
        minimize_scalar(lambda a, y=y: (abs(y - a) ** 1.5).mean(), bounds=(y.min(), y.max()), method="bounded")
        for y in each_case(draws)
    ]
    return np.array([(each.x, each.fun) for each in found]).T


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The shortest wall time of a few runs, and the answer."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), answer


def custom_row(draws: xr.DataArray, loss: Callable[..., Any], kind: str) -> dict[str, Any]:
    baseline, risks = timed(lambda: loop_with_grid(draws, loss), 2)
    seconds, found = timed(lambda: bd.optimize(draws, loss, bounds=BOUNDS, grid=GRID), 2)
    excess = (found.risk.to_numpy() - risks) / abs(risks)
    np.testing.assert_allclose(found.risk, risks, rtol=0.01)
    higher, lower = int((excess > 1e-9).sum()), int((excess < -1e-9).sum())
    return {
        "work": f"optimize, a custom loss with a {kind}, {SIZE}",
        "baseline": "a NumPy loop: the same grid, then minimize_scalar",
        "baseline_seconds": baseline,
        "seconds": seconds,
        "target": "no slower, with a risk as low",
        "met": seconds <= baseline and not higher,
        "note": f"risk lower than the loop's in {lower:,} cases and higher in {higher:,}",
    }


def power_row(draws: xr.DataArray) -> dict[str, Any]:
    """The loop's time is mostly ``**``, which NumPy vectorises only with AVX-512. `optimize` takes square roots."""
    kernel = np.lib.introspect.opt_func_info("^power$", "float64")["power"]["ddd"]["current"]
    baseline, (choices, risks) = timed(lambda: loop_of_powers(draws), 3)
    seconds, found = timed(lambda: bd.optimize(draws, bd.Minkowski(1.5)), 9)
    np.testing.assert_allclose(found.choice, choices, atol=1e-4)
    np.testing.assert_allclose(found.risk, risks, rtol=1e-9)
    return {
        "work": f"optimize, Minkowski(1.5), {SIZE}",
        "baseline": "a loop of bounded minimize_scalar",
        "baseline_seconds": baseline,
        "seconds": seconds,
        "target": "8× faster",
        "met": 8 * seconds <= baseline,
        "note": f"optimize also gives intervals and Monte Carlo errors; the loop's ** ran NumPy's {kernel} code",
    }


def run() -> list[dict[str, Any]]:
    """A row for each comparison. It raises if the answers differ from the baseline's."""
    draws = simulated()
    return [custom_row(draws, stock_loss, "kink"), custom_row(draws, bid_loss, "jump"), power_row(draws)]


if __name__ == "__main__":
    for row in run():
        times = f"{row['seconds']:.3f} s against {row['baseline_seconds']:.3f} s"
        verdict = f"{row['baseline_seconds'] / row['seconds']:.1f}×, {'met' if row['met'] else 'NOT met'}"
        print(f"{row['work']}: {times} ({verdict}); {row['note']}")
