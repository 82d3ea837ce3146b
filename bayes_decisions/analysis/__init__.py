"""Questions about a decision: evaluation, curves, value of information."""
