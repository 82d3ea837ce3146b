"""Speed and memory against what an analyst would write by hand. `make bench` runs them all."""
