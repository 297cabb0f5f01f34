"""Tick-exact cameras and lidars for MuJoCo, rendered outside the physics loop."""

import sys

import lazy_loader

from tickcam.version import __version__ as __version__

if sys.platform == "win32":
    raise ImportError("tickcam runs on Linux and macOS. On Windows, install it inside WSL 2.")

# Names load on first use, so that `import tickcam` costs nothing and a worker never loads MuJoCo.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name not in ("gym", "__version__")]  # `gym` needs an extra.
