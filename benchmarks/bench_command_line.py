"""The command line on a netCDF file of simulated probabilities, and on one ten times as large."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import psutil
import xarray as xr

from benchmarks.bench_decide import row

CASES, DRAWS = 12_500, 4000
COMMAND = "decide p.nc --states well,ill --loss loss.csv --out out.csv"


def measure(cases):
    """The seconds that the command takes, its peak resident memory, and the file's size."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        p = dask.array.random.default_rng(0).random((4, DRAWS // 4, cases), chunks=(1, 50, -1))
        xr.Dataset({"p": (("chain", "draw", "case"), p)}).to_netcdf(folder / "p.nc", engine="h5netcdf")
        (folder / "loss.csv").write_text("state,wait,treat\nwell,0,1\nill,4,0\n")
        script = "import sys; from bayes_decisions.cli import main; sys.exit(main())"
        peak, start = 0, time.perf_counter()
        job = psutil.Popen([sys.executable, "-c", script, *COMMAND.split()], cwd=folder, stdout=subprocess.DEVNULL)
        while job.poll() is None:
            peak = max(peak, job.memory_info().rss)
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        with xr.open_dataset(folder / "p.nc", engine="h5netcdf") as saved:
            expected = 1 - saved["p"][..., -100:].mean(["chain", "draw"])
        np.testing.assert_allclose(pd.read_csv(folder / "out.csv")["risk"][-100:], expected)
        return seconds, peak, p.nbytes


def run():
    (before, small, _), (seconds, large, size) = measure(CASES), measure(10 * CASES)
    work = f"command line, {10 * CASES:,} cases × {DRAWS:,} draws in {size / 1e9:.1f} GB of netCDF"
    note = f"peak memory {large / 1e9:.2f} GB; a tenth of the cases took {before:.1f} s and {small / 1e9:.2f} GB"
    met = large < 2 * small and seconds < 12 * before
    return [row(work, "", None, seconds, "under 12× the time and 2× the memory of a tenth", met, note)]


if __name__ == "__main__":
    print(*run(), sep="\n")
