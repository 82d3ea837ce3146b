"""Random replicates of an outcome."""
