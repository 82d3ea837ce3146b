"""The inference stage: the only code that imports PyMC or PyTensor."""
