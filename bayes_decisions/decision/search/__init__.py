"""The search for each case's best numeric action, on plain arrays with the cases on the first axis."""
