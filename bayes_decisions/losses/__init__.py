"""Loss matrices, loss functions and risk criteria."""
