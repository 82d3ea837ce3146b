"""The value of information, and cost-effectiveness."""
