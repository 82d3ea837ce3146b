"""The search for a plan. `limits` and `each_case` know labels; `multistart` leads to the rest, on plain arrays."""
