"""How good a policy is: against a baseline, against the truth, and at best."""
