"""Reading a PyMC model, its posterior and the new rows."""
