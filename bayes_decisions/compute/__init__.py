"""Working through large arrays a block at a time, with threads, Dask and progress."""
