"""The regression behind `evppi` and `evsi`, on plain arrays. Other code imports only `GainEstimator`."""
