"""Evaluates a PyTensor graph for one row at a time, over many draws and rows at once, with NumPy.

``lowering`` turns the graph into `Term`s, of a few kinds and with known shapes; ``logspace`` keeps their
logarithms exact in the tails; ``one_row`` cuts them down to a single row, which proves that rows are
independent; ``program`` runs the result with the functions in ``kernels``. Nothing is compiled.
"""
