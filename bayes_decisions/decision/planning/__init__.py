"""The search for a plan. `limits` and `each_case` know the labels; `multistart.solve` leads to the rest, on plain arrays."""
