"""Sinks that carry a simulation into another stack."""

import lazy_loader

# Each loads on first use, since each needs its own extra.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
