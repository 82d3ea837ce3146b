"""The search for a plan, on plain arrays. `multistart.solve` is the way in."""
