"""Run every benchmark, or those named, each in a process of its own, and print one Markdown table."""

import multiprocessing
import os
import pkgutil
import platform
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version

import benchmarks


def seconds(value):
    return "" if value is None else f"{value:.3g} s"


def main():
    found = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name.startswith("bench_")]
    versions = ", ".join(f"{name} {version(name)}" for name in ("pymc", "numpy", "xarray", "dask"))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}\n")
    print("| Work | Time | Baseline | Speed-up | Target | Met | Notes |\n|---|---|---|---|---|---|---|")
    missed = False
    for name in sys.argv[1:] or [name.removeprefix("bench_") for name in found]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows = pool.submit(benchmarks.rows_of, name).result()
        for row in rows:
            before = row["baseline_seconds"]
            baseline = f"{row['baseline']}: {seconds(before)}" if before else row["baseline"] or ""
            ratio = f"{before / row['seconds']:.3g}×" if before else ""
            cells = [row["work"], seconds(row["seconds"]), baseline, ratio, row["target"]]
            print("|", " | ".join([*cells, "yes" if row["met"] else "NO", row["note"]]), "|", flush=True)
            missed |= not row["met"]
    sys.exit("A target was missed." if missed else 0)


if __name__ == "__main__":
    main()
