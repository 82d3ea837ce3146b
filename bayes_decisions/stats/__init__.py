"""Statistics of draws, on plain arrays: means, intervals and Monte Carlo error."""
