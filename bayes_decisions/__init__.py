"""From a posterior to a decision.

The inference stage turns a PyMC model into labelled draws. The decision stage turns draws and a loss into
actions. The public names are those in ``__init__.pyi``; each is imported on first use, so the decision stage
loads neither PyMC, ArviZ nor Matplotlib.
"""

from importlib.metadata import version

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version("bayes-decisions")
