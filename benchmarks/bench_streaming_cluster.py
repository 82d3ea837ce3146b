"""The streaming benchmark on a cluster of two worker processes."""

import dask
import distributed

from benchmarks.bench_streaming import measure

# By default workers hand freed memory back at once, and then spend most of their time asking for it again.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}


def run():
    settings = {f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in KEEP_FREED_MEMORY.items()}
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with dask.config.set(settings), distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        return [measure("on two worker processes")]


if __name__ == "__main__":
    print(*run(), sep="\n")
