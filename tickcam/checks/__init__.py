"""Checks that a user can run on a rig or a scene, from the command line or from pytest."""

import lazy_loader

# Each loads on first use: alignment needs Numba and trimesh, which the others do not.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
