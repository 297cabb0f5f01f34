"""What DimOS loads: its blueprints, modules and adapters. Only this folder imports dimos."""

import lazy_loader

# Each loads on first use, since each needs DimOS.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
